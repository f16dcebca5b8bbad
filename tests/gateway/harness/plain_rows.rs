//! The store's compressed rows as plain text, for tests that search them or tamper with them.
//!
//! It follows the manual's description of the format, and uses none of the gateway's code.

use std::collections::BTreeMap;

use lz4_flex::block::{compress_prepend_size, decompress_size_prepended_with_dict};
use rusqlite::{Connection, params, params_from_iter};

use super::Store;

const RESULT_WORDS: &[u8] = include_bytes!("../../../gateway/store/result_dictionary.txt");

/// The columns of an audit record after its number: hash, personal digest, body and personal part.
type RecordTexts = [Option<Vec<u8>>; 4];

impl Store {
    /// Runs SQLite's SQL on a plain copy of `audit`, `calls`, `callbacks` and `entries`, and gives
    /// the first column. Changes to `audit` are written back to the store.
    pub fn plain_sql(&self, statement: &str) -> Vec<String> {
        let copy = self.plain_copy();
        let before = records_of(&copy);
        let mut prepared = copy.prepare(statement).unwrap();
        let rows = prepared.query_map([], |row| row.get(0)).unwrap();
        let rows = rows.map(Result::unwrap).collect();
        let after = records_of(&copy);
        for seq in before.keys().filter(|seq| !after.contains_key(seq)) {
            self.sql(&format!("DELETE FROM audit WHERE seq = {seq}"));
        }
        for (seq, texts) in after
            .iter()
            .filter(|(seq, texts)| before.get(seq) != Some(texts))
        {
            self.put_record(*seq, texts);
        }
        rows
    }

    /// All that is compressed, and the dictionaries.
    pub fn unpacked_text(&self) -> String {
        let texts = self.plain_sql(
            "SELECT body || coalesce(personal, '') FROM audit UNION ALL SELECT body || coalesce(result, '') FROM calls
             UNION ALL SELECT body FROM callbacks UNION ALL SELECT body FROM entries",
        );
        let words = Vec::from_iter(self.dictionaries().into_values()).concat();
        texts.concat() + &String::from_utf8_lossy(&words)
    }

    /// SQL for a column's bytes as hex, or `-` for NULL.
    pub fn hex_of(&self, column: &str) -> String {
        let hex = if self.is_postgres() {
            format!("encode({column}, 'hex')")
        } else {
            format!("hex({column})")
        };
        format!("CASE WHEN {column} IS NULL THEN '-' ELSE {hex} END")
    }

    pub fn bytes_literal(&self, hex: &str) -> String {
        if self.is_postgres() {
            format!("'\\x{hex}'")
        } else {
            format!("x'{hex}'")
        }
    }

    fn put_record(&self, seq: i64, [hash, digest, body, personal]: &RecordTexts) {
        let literal = |bytes: Option<Vec<u8>>| {
            bytes.map_or("NULL".to_owned(), |bytes| {
                self.bytes_literal(&hex::encode(bytes))
            })
        };
        let [hash, digest] = [hash, digest]
            .map(|text| literal(text.clone().map(|text| hex::decode(&text).unwrap_or(text))));
        let [body, personal] =
            [body, personal].map(|text| literal(text.as_deref().map(compress_prepend_size)));
        self.sql(&format!(
            "INSERT INTO audit (seq, hash, personal_digest, dictionary, body, personal)
             VALUES ({seq}, {hash}, {digest}, 0, {body}, {personal})
             ON CONFLICT (seq) DO UPDATE SET hash = excluded.hash, personal_digest = excluded.personal_digest,
                 body = excluded.body, personal = excluded.personal"
        ));
    }

    /// Each row's columns, which must be text without a `|`.
    fn table(&self, table: &str, columns: &[&str]) -> Vec<Vec<String>> {
        let rows = self.sql(&format!(
            "SELECT {} FROM {table}",
            columns.join(" || '|' || ")
        ));
        Vec::from_iter(
            rows.iter()
                .map(|row| row.split('|').map(str::to_owned).collect()),
        )
    }

    fn dictionaries(&self) -> BTreeMap<String, Vec<u8>> {
        let rows = self.table("dictionaries", &["digest", &self.hex_of("words")]);
        rows.into_iter()
            .map(|row| (row[0].clone(), hex::decode(&row[1]).unwrap()))
            .collect()
    }

    fn plain_copy(&self) -> Connection {
        let copy = Connection::open_in_memory().unwrap();
        copy.execute_batch(
            "CREATE TABLE audit (seq INTEGER PRIMARY KEY, hash, personal_digest, body, personal);
             CREATE TABLE calls (body, fingerprint, result); CREATE TABLE callbacks (body, fingerprint);
             CREATE TABLE entries (body)",
        )
        .unwrap();
        let [body, result, personal, hash, digest] =
            ["body", "result", "personal", "hash", "personal_digest"]
                .map(|column| self.hex_of(column));
        let fingerprint = "coalesce(CAST(fingerprint AS TEXT), '')";
        let calls = self.table("calls", &["dictionary", &body, fingerprint, &result]);
        let callbacks = self.table("callbacks", &["dictionary", &body, fingerprint]);
        let entries = self.table("entries", &["dictionary", &body]);
        let audit = self.table(
            "audit",
            &["dictionary", &body, &personal, "seq", &hash, &digest],
        );
        // After the rows, since a running gateway may be adding both.
        let dictionaries = self.dictionaries();
        let text = |row: &[String], column: usize| {
            unpack(
                &row[column],
                dictionaries.get(&row[0]).map_or(&[], Vec::as_slice),
            )
        };
        for row in &calls {
            let values = params![text(row, 1), row[2], unpack(&row[3], RESULT_WORDS)];
            copy.execute("INSERT INTO calls VALUES (?, ?, ?)", values)
                .unwrap();
        }
        for row in &callbacks {
            copy.execute(
                "INSERT INTO callbacks VALUES (?, ?)",
                params![text(row, 1), row[2]],
            )
            .unwrap();
        }
        for row in &entries {
            copy.execute("INSERT INTO entries VALUES (?)", [text(row, 1)])
                .unwrap();
        }
        for row in &audit {
            let [seq, hash, digest] = [3, 4, 5].map(|column| Some(row[column].to_lowercase()));
            let values = params_from_iter([seq, hash, digest, text(row, 1), text(row, 2)]);
            copy.execute("INSERT INTO audit VALUES (?, ?, ?, ?, ?)", values)
                .unwrap();
        }
        copy
    }
}

fn unpack(hex: &str, dictionary: &[u8]) -> Option<String> {
    let text = decompress_size_prepended_with_dict(&hex::decode(hex).ok()?, dictionary).unwrap();
    Some(String::from_utf8_lossy(&text).into_owned())
}

fn records_of(copy: &Connection) -> BTreeMap<i64, RecordTexts> {
    let mut prepared = copy.prepare("SELECT * FROM audit").unwrap();
    let read = |row: &rusqlite::Row<'_>| {
        let bytes = |column: usize| {
            row.get_ref(column)
                .unwrap()
                .as_bytes()
                .ok()
                .map(<[u8]>::to_vec)
        };
        Ok((row.get(0)?, [1, 2, 3, 4].map(bytes)))
    };
    prepared
        .query_map([], read)
        .unwrap()
        .map(Result::unwrap)
        .collect()
}
