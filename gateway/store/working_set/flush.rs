//! The writes that can wait for the end of a batch, and how a list of them becomes one statement
//! for each table. Several writes to one row become one.

use std::collections::BTreeMap;
use std::sync::Arc;

use rmcp::model::CallToolResult;
use uuid::Uuid;

use crate::ledger::audit::Record;
use crate::ledger::{Call, Callback, StoreError, Stored};
use crate::model::audit::Kind;
use crate::model::budget::{Bucket, Entry};
use crate::model::mandate::Mandate;
use crate::store::compression::Dictionaries;
use crate::store::connection::ColumnType::{Bytes, Id, Integer, Text};
use crate::store::connection::{Database, Param, SetStatement, params};
use crate::store::rows::{Packed, hash_bytes, pack_result, remembered_until};

type Fingerprints = (i64, Option<i64>);
type NewResult = Option<Arc<CallToolResult>>;

pub enum Write {
    NewCall {
        call: Arc<Call>,
        fingerprints: Fingerprints,
    },
    /// A stored result stays unless there is a new one, since a call from a list may lack its own.
    ChangedCall {
        call: Arc<Call>,
        fingerprint: i64,
        new_result: NewResult,
    },
    Reference {
        name: String,
        call: Uuid,
    },
    Callback {
        fingerprint: String,
        callback: Arc<Callback>,
    },
    Entry(Entry),
    Balance {
        bucket: Bucket,
        amount: i64,
    },
    Count {
        name: String,
        second: i64,
        amount: i64,
    },
    Mandate {
        agent: String,
        mandate: Arc<Mandate>,
    },
    Record {
        record: Record,
        shape: u64,
        /// `None` if the record cannot be read.
        kind: Option<Kind>,
        run: Option<String>,
        call: Option<Uuid>,
    },
}

static INSERT_CALL: SetStatement = SetStatement {
    sql: "INSERT INTO calls (id, state, remembered_until, due_at, check_at, dictionary, body, result_bytes, result,
                             agent, key, payee, fingerprint, payment_fingerprint)
          VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14)",
    types: &[Id, Text, Integer, Integer, Integer, Integer, Bytes, Integer, Bytes, Text, Text, Text, Integer, Integer],
};
static UPDATE_CALL: SetStatement = SetStatement {
    sql: "UPDATE calls SET state = ?2, remembered_until = ?3, due_at = ?4, check_at = ?5, dictionary = ?6, body = ?7,
              result_bytes = coalesce(?8, result_bytes), result = coalesce(?9, result)
          WHERE id = ?1",
    types: &[Id, Text, Integer, Integer, Integer, Integer, Bytes, Integer, Bytes],
};
static INSERT_REFERENCE: SetStatement = SetStatement {
    sql: "INSERT INTO names VALUES (?1, ?2) ON CONFLICT DO NOTHING",
    types: &[Text, Id],
};
static PUT_CALLBACK: SetStatement = SetStatement {
    sql: "INSERT INTO callbacks (fingerprint, match_at, relay_at, is_erased, dictionary, body)
          VALUES (?1, ?2, ?3, ?4, ?5, ?6)
          ON CONFLICT (fingerprint) DO UPDATE SET match_at = excluded.match_at, relay_at = excluded.relay_at,
              is_erased = excluded.is_erased, dictionary = excluded.dictionary, body = excluded.body",
    types: &[Text, Integer, Integer, Integer, Integer, Bytes],
};
static INSERT_ENTRY: SetStatement = SetStatement {
    sql: "INSERT INTO entries (names_payee, dictionary, body) VALUES (?1, ?2, ?3)",
    types: &[Integer, Integer, Bytes],
};
static ADD_TO_BALANCE: SetStatement = SetStatement {
    sql: "INSERT INTO balances VALUES (?1, ?2, ?3, ?4)
          ON CONFLICT (meter, starts_at, holder) DO UPDATE SET spent = balances.spent + excluded.spent",
    types: &[Text, Integer, Text, Integer],
};
static ADD_TO_COUNTER: SetStatement = SetStatement {
    sql: "INSERT INTO counters VALUES (?1, ?2, ?3)
          ON CONFLICT (name, second) DO UPDATE SET amount = counters.amount + excluded.amount",
    types: &[Text, Integer, Integer],
};
static PUT_MANDATE: SetStatement = SetStatement {
    sql: "INSERT INTO mandates VALUES (?1, ?2, ?3, ?4) ON CONFLICT (id) DO UPDATE SET body = excluded.body",
    types: &[Id, Text, Integer, Text],
};
static INSERT_RECORD: SetStatement = SetStatement {
    sql: "INSERT INTO audit (seq, hash, personal_digest, run, call, dictionary, body, personal)
          VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
    types: &[Integer, Bytes, Bytes, Text, Id, Integer, Bytes, Bytes],
};
static INSERT_RARE_RECORD: SetStatement = SetStatement {
    sql: "INSERT INTO rare_records VALUES (?1, ?2) ON CONFLICT (seq) DO UPDATE SET event = excluded.event",
    types: &[Integer, Text],
};
static INSERT_DICTIONARY: SetStatement = SetStatement {
    sql: "INSERT INTO dictionaries VALUES (?1, ?2) ON CONFLICT DO NOTHING",
    types: &[Integer, Bytes],
};

pub(super) fn send(
    database: &mut dyn Database,
    dictionaries: &mut Dictionaries,
    writes: &[Write],
) -> Stored<()> {
    let mut flush = Flush {
        database,
        dictionaries,
        writes,
    };
    if !writes.is_empty() {
        flush.calls()?;
        flush.callbacks()?;
        flush.money()?;
        flush.records()?;
    }
    let unwritten = std::mem::take(&mut flush.dictionaries.unwritten);
    flush.run(&INSERT_DICTIONARY, &unwritten, |dictionary, row| {
        row.extend(params![dictionary.id, &dictionary.words]);
    })
}

struct Flush<'a> {
    database: &'a mut dyn Database,
    dictionaries: &'a mut Dictionaries,
    writes: &'a [Write],
}

impl Flush<'_> {
    fn run<'r, R>(
        &mut self,
        statement: &'static SetStatement,
        rows: impl IntoIterator<Item = R>,
        bind: impl Fn(R, &mut Vec<Param<'r>>),
    ) -> Stored<()> {
        let mut params = Vec::new();
        rows.into_iter().for_each(|row| bind(row, &mut params));
        if params.is_empty() {
            return Ok(());
        }
        self.database.run_for_each(statement, &params)
    }

    fn calls(&mut self) -> Stored<()> {
        let mut latest =
            BTreeMap::<Uuid, (&Call, Option<&CallToolResult>, Option<Fingerprints>)>::new();
        let mut references = Vec::new();
        for write in self.writes {
            match write {
                Write::NewCall { call, fingerprints } => {
                    let row = (&**call, call.result.as_deref(), Some(*fingerprints));
                    if latest.insert(call.id(), row).is_some() {
                        return Err(StoreError::Database(format!(
                            "call {} was inserted twice",
                            call.id()
                        )));
                    }
                }
                Write::ChangedCall {
                    call, new_result, ..
                } => {
                    let (newest, result, _) = latest.entry(call.id()).or_insert((call, None, None));
                    *newest = call;
                    *result = new_result.as_deref().or(*result);
                }
                Write::Reference { name, call } => references.push((name, call)),
                _ => {}
            }
        }
        let (mut inserted, mut updated) = (Vec::new(), Vec::new());
        for (call, result, fingerprints) in latest.into_values() {
            let packed = self.dictionaries.pack_call(call)?;
            let changing = (call, packed, result.map(pack_result).transpose()?);
            match fingerprints {
                Some(fingerprints) => inserted.push((changing, fingerprints)),
                None => updated.push(changing),
            }
        }
        self.run(
            &INSERT_CALL,
            &inserted,
            |(changing, (own, of_payment)), row| {
                bind_changing(changing, row);
                let intent = &changing.0.intent;
                let payee = intent
                    .payment
                    .as_ref()
                    .map(|payment| payment.payee.account_only());
                row.extend(params![
                    intent.agent().as_str(),
                    intent.key.as_ref(),
                    payee,
                    *own,
                    *of_payment
                ]);
            },
        )?;
        self.run(&UPDATE_CALL, &updated, bind_changing)?;
        self.run(&INSERT_REFERENCE, references, |(name, call), row| {
            row.extend(params![name, call])
        })
    }

    /// In the order of their arrival, which is the order in which they are matched.
    fn callbacks(&mut self) -> Stored<()> {
        let (mut places, mut latest) = (BTreeMap::new(), Vec::new());
        for write in self.writes {
            if let Write::Callback {
                fingerprint,
                callback,
            } = write
            {
                let row = (
                    fingerprint,
                    callback,
                    self.dictionaries.pack_callback(callback)?,
                );
                let place = *places.entry(fingerprint).or_insert(latest.len());
                match latest.get_mut(place) {
                    Some(earlier) => *earlier = row,
                    None => latest.push(row),
                }
            }
        }
        self.run(
            &PUT_CALLBACK,
            &latest,
            |(fingerprint, callback, packed), row| {
                row.extend(params![
                    *fingerprint,
                    callback.match_at,
                    callback.relay_at(),
                    callback.body.is_empty(),
                    packed.dictionary,
                    &packed.body
                ]);
            },
        )
    }

    fn money(&mut self) -> Stored<()> {
        let mut entries = Vec::new();
        let mut balances = BTreeMap::<&Bucket, i64>::new();
        let mut counts = BTreeMap::<(&String, i64), i64>::new();
        let mut mandates = BTreeMap::new();
        for write in self.writes {
            match write {
                Write::Entry(entry) => entries.push((entry, self.dictionaries.pack_entry(entry)?)),
                Write::Balance { bucket, amount } => {
                    add(balances.entry(bucket).or_default(), *amount)?
                }
                Write::Count {
                    name,
                    second,
                    amount,
                } => add(counts.entry((name, *second)).or_default(), *amount)?,
                Write::Mandate { agent, mandate } => {
                    mandates.insert(mandate.terms.id, (agent, mandate));
                }
                _ => {}
            }
        }
        let mandates = mandates
            .into_values()
            .map(|(agent, mandate)| Ok((agent, &mandate.terms, serde_json::to_string(mandate)?)))
            .collect::<Stored<Vec<_>>>()?;
        self.run(&INSERT_ENTRY, &entries, |(entry, packed), row| {
            row.extend(params![
                entry.names_payee(),
                packed.dictionary,
                &packed.body
            ]);
        })?;
        self.run(&ADD_TO_BALANCE, balances, |(bucket, amount), row| {
            row.extend(params![
                &bucket.meter,
                bucket.starts_at,
                &bucket.holder,
                amount
            ]);
        })?;
        self.run(&ADD_TO_COUNTER, counts, |((name, second), amount), row| {
            row.extend(params![name, second, amount]);
        })?;
        self.run(&PUT_MANDATE, &mandates, |(agent, terms, body), row| {
            row.extend(params![&terms.id, *agent, terms.expires_at, body]);
        })
    }

    fn records(&mut self) -> Stored<()> {
        let (mut records, mut rare) = (Vec::new(), Vec::new());
        for write in self.writes {
            if let Write::Record {
                record,
                shape,
                kind,
                run,
                call,
            } = write
            {
                let rare_kind = kind.filter(|kind| !kind.is_routine());
                rare.extend(rare_kind.map(|kind| (record.seq, <&str>::from(kind))));
                let hashes = [&record.hash, &record.personal_digest].map(|hash| hash_bytes(hash));
                let packed = self.dictionaries.pack_record(*shape, record);
                records.push((record.seq, hashes, run.as_ref(), call.as_ref(), packed));
            }
        }
        self.run(&INSERT_RARE_RECORD, rare, |(seq, event), row| {
            row.extend(params![seq, event])
        })?;
        self.run(
            &INSERT_RECORD,
            &records,
            |(seq, [hash, digest], run, call, (packed, personal)), row| {
                row.extend(params![
                    *seq,
                    hash,
                    digest,
                    *run,
                    *call,
                    packed.dictionary,
                    &packed.body,
                    personal.as_ref()
                ]);
            },
        )
    }
}

fn add(sum: &mut i64, amount: i64) -> Stored<()> {
    let overflow = || StoreError::Database("integer overflow".to_owned());
    *sum = sum.checked_add(amount).ok_or_else(overflow)?;
    Ok(())
}

/// A call, its body, and its result with that result's length.
type ChangingColumns<'a> = (&'a Call, Packed, Option<(Vec<u8>, i64)>);

/// The columns that change with a call's state, after its id.
fn bind_changing<'r>((call, packed, result): &'r ChangingColumns<'_>, row: &mut Vec<Param<'r>>) {
    row.extend(params![
        &call.intent.id,
        <&str>::from(call.state),
        remembered_until(call),
        call.due_at(),
        call.check.as_ref().map(|check| check.next_at),
        packed.dictionary,
        &packed.body,
        result.as_ref().map(|(_, length)| *length),
        result.as_ref().map(|(bytes, _)| bytes)
    ]);
}
