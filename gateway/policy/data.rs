//! The operator's data files, which policies see as `data`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::folder::PolicyFile;
use super::lint::PathSegment;
use super::table::{TABLES, Table, identifier};
use crate::base::sheet::Sheet;
use crate::base::source::{Source, SourceError, did_you_mean};
use crate::model::payee::{PayeeForms, TypedPayee};

/// Lists that the shipped rules read. Their entries are made canonical, as payees in calls are.
pub(super) const PAYEE_LISTS: [&str; 2] = [BLOCKED, ALLOWED];
pub(super) const BLOCKED: &str = "blocked_payees";
pub(super) const ALLOWED: &str = "allowed_payees";
/// The looser forms in which the block list also matches: national numbers, and accounts without punctuation.
const BLOCKED_ALIASES: &str = "blocked_aliases";
/// The names under `data` that Lango fills.
pub(super) const RESERVED: [&str; 3] = [BLOCKED, ALLOWED, BLOCKED_ALIASES];

#[derive(Clone, Default)]
pub(super) struct Data {
    documents: Map<String, Value>,
    /// Rego sets, so that a lookup does not grow with the list, and the engines share this one copy.
    payee_lists: BTreeMap<&'static str, regorus::Value>,
    /// The path of each top-level member of a data file, with the error to report if no rule reads
    /// it.
    origins: BTreeMap<Vec<String>, SourceError>,
    /// The columns of each table, by its name under `data.tables`.
    columns: BTreeMap<String, Vec<String>>,
}

impl Data {
    /// As in OPA, a file's members land at the path of its folder, whatever the file is called.
    pub fn add(
        &mut self,
        source: &Source,
        folders: &[String],
        forms: &PayeeForms,
    ) -> Result<(), SourceError> {
        self.add_members(source.json()?, source, folders, forms)
    }

    pub fn add_yaml(
        &mut self,
        source: &Source,
        folders: &[String],
        forms: &PayeeForms,
    ) -> Result<(), SourceError> {
        let members = super::yaml::members(source)?;
        for list in PAYEE_LISTS {
            let entries = members.get(list).and_then(Value::as_array);
            if let Some(number) = entries
                .into_iter()
                .flatten()
                .find(|entry| entry.is_number())
            {
                let cause =
                    format!("put each payee of {list} in quotes, or YAML reads it as a number");
                return Err(source.error_near(&number.to_string(), cause));
            }
        }
        self.add_members(members, source, folders, forms)
    }

    fn add_members(
        &mut self,
        members: Map<String, Value>,
        source: &Source,
        folders: &[String],
        forms: &PayeeForms,
    ) -> Result<(), SourceError> {
        let name = source.name.to_lowercase();
        let (stem, extension) = name.rsplit_once('.').unwrap_or_default();
        let is_payee_file = stem.ends_with("payees");
        for (key, value) in members {
            let written = match extension {
                "yaml" | "yml" => format!("{key}:"),
                _ => format!("\"{key}\""),
            };
            let fault = |cause: String| source.error_near(&written, cause);
            let near_miss = PAYEE_LISTS
                .iter()
                .any(|list| strsim::levenshtein(list, &key.to_lowercase()) <= 2);
            if let Some(list) = PAYEE_LISTS.into_iter().find(|list| *list == key) {
                let Value::Array(entries) = value else {
                    return Err(fault(format!("{list} must be a list of payees")));
                };
                self.add_to_list(list, source, payees_in(entries, source, forms)?)?;
            } else if is_payee_file || near_miss {
                let suggestion = did_you_mean(&key, PAYEE_LISTS);
                return Err(fault(format!(
                    "unknown list `{key}`, expected {}{suggestion}",
                    PAYEE_LISTS.join(" or ")
                )));
            } else if folders.first().unwrap_or(&key) == "lango" {
                return Err(fault(
                    "`data.lango` is where the rules live; put data under another name".to_owned(),
                ));
            } else if let Some(name) = RESERVED
                .iter()
                .find(|name| folders.first().unwrap_or(&key) == *name)
            {
                return Err(fault(format!(
                    "`data.{name}` is Lango's own; put this data under another name"
                )));
            } else if self
                .folder(folders)
                .is_none_or(|folder| folder.insert(key.clone(), value).is_some())
            {
                return Err(fault(format!(
                    "`{key}` is also defined by another data file"
                )));
            } else {
                let root = folders.first().unwrap_or(&key);
                let cause = format!(
                    "no rule reads `data.{root}`; the shipped rules read {}",
                    PAYEE_LISTS.join(" and ")
                );
                self.origins
                    .insert([folders, std::slice::from_ref(&key)].concat(), fault(cause));
            }
        }
        Ok(())
    }

    /// Adds a spreadsheet. Its file name selects a payee list, in any folder: `blocked_payees.csv`,
    /// or loosely, `Blocked payees.csv`. Any other is a table, and only in the folder of tables.
    pub fn add_sheet(
        &mut self,
        stem: &str,
        file: &PolicyFile,
        forms: &PayeeForms,
    ) -> Result<(), SourceError> {
        let (path, folders) = (&file.path, &file.within[..]);
        let error = |cause: String| SourceError::new(path.display(), cause);
        if let Some(list) = list_named(stem) {
            // A list in text may be larger than any other sheet.
            let sheet = match path.extension().is_some_and(|ending| {
                ending
                    .to_ascii_lowercase()
                    .to_string_lossy()
                    .starts_with("xls")
            }) {
                true => file.sheet()?,
                false => Sheet::from(file.source()?),
            };
            let payees = super::sheet::payees_in(sheet, forms)?;
            let named = Source::new(path.display().to_string(), "");
            return self.add_to_list(list, &named, payees.into_iter().map(Ok));
        }
        let (name, lists) = (identifier(stem), PAYEE_LISTS.join(" or "));
        if !matches!(folders, [folder] if folder.eq_ignore_ascii_case(TABLES)) {
            return Err(error(format!(
                "a sheet's name must start with {lists}; if this is a table for your own rules, \
                 move it into the folder `{TABLES}`"
            )));
        }
        let start = |list: &str| String::from_iter(name.chars().take(list.len()));
        let is_near = |list: &&str| strsim::osa_distance(list, &start(list)) <= 2;
        if let Some(list) = PAYEE_LISTS.into_iter().find(is_near) {
            return Err(error(format!(
                "this name is nearly that of the payee list {list}; correct it, or give the table another"
            )));
        }
        let table = Table::read(file.sheet()?, forms)?;
        let tables = self.folder(&[TABLES.to_owned()]);
        if tables.is_none_or(|tables| tables.insert(name.clone(), table.rows.into()).is_some()) {
            return Err(error(format!(
                "`data.{TABLES}.{name}` is also defined by another file"
            )));
        }
        let unread = format!("no rule reads `data.{TABLES}.{name}`; a payee list is named {lists}");
        self.origins
            .insert(vec![TABLES.to_owned(), name.clone()], error(unread));
        self.columns.insert(name, table.columns);
        Ok(())
    }

    /// The columns of the table that a path leads to or into.
    pub fn columns_at(&self, path: &[PathSegment]) -> Option<&[String]> {
        match path {
            [PathSegment::Key(root), PathSegment::Key(name), ..] if root == TABLES => {
                self.columns.get(name).map(Vec::as_slice)
            }
            _ => None,
        }
    }

    /// Rejects data that no rule reads: an unread block list would look effective and block nobody.
    /// `is_read` takes a dotted path, and `is_named` a word that a rule may have.
    pub fn check_all_read(
        &self,
        is_read: impl Fn(&str) -> bool,
        is_named: impl Fn(&str) -> bool,
    ) -> Result<(), SourceError> {
        for (path, unread) in &self.origins {
            let columns = match &path[..] {
                [root, name] if root == TABLES => self.columns.get(name),
                _ => None,
            };
            if !is_read(&columns.map_or(path[0].clone(), |_| path.join("."))) {
                return Err(unread.clone());
            }
            // Without headings, the table's first row has been taken for them, and is lost.
            if let Some(columns) = columns.filter(|all| !all.iter().any(|name| is_named(name))) {
                let cause = format!(
                    "no rule names any column of this table ({}); its first row must hold the headings",
                    columns.join(", ")
                );
                return Err(SourceError::new(&unread.file, cause));
            }
        }
        Ok(())
    }

    /// Every value of the data files that a path can lead to.
    pub fn values_at(&self, path: &[PathSegment]) -> Vec<&Value> {
        let Some((PathSegment::Key(root), within)) = path.split_first() else {
            return Vec::new();
        };
        let mut values = Vec::from_iter(self.documents.get(root));
        for step in within {
            values = match step {
                PathSegment::Key(key) => values
                    .into_iter()
                    .filter_map(|value| value.get(key))
                    .collect(),
                PathSegment::Any => values.into_iter().flat_map(children).collect(),
            };
        }
        values
    }

    /// The first file that defines something on this path.
    pub fn file_of(&self, path: &[PathSegment]) -> Option<&str> {
        let is_on_path =
            |member: &[String]| path.iter().zip(member).all(|(step, key)| step.admits(key));
        self.origins
            .iter()
            .find(|(member, _)| is_on_path(member))
            .map(|(_, origin)| origin.file.as_str())
    }

    /// The keys at a path. `None` within a payee list, whose members the linter does not check.
    pub fn members(&self, path: &[String]) -> Option<Vec<String>> {
        let Some((root, within)) = path.split_first() else {
            return Some(
                self.documents
                    .keys()
                    .cloned()
                    .chain(RESERVED.map(str::to_owned))
                    .collect(),
            );
        };
        let found = self
            .documents
            .get(root)
            .and_then(|root| within.iter().try_fold(root, |parent, key| parent.get(key)));
        let names = found
            .and_then(Value::as_object)
            .into_iter()
            .flat_map(Map::keys);
        (!RESERVED.contains(&root.as_str())).then(|| names.cloned().collect())
    }

    pub fn has_document(&self, name: &str) -> bool {
        self.documents.contains_key(name)
    }

    pub fn is_empty(&self) -> bool {
        self.documents.is_empty() && self.payee_lists.is_empty()
    }

    pub fn payee_list_sizes(&self) -> BTreeMap<&'static str, usize> {
        let lists = self
            .payee_lists
            .iter()
            .filter(|(name, _)| PAYEE_LISTS.contains(name));
        lists
            .map(|(list, payees)| (*list, payees.as_set().map_or(0, |set| set.len())))
            .collect()
    }

    /// A list may have a million payees, so each is converted as it is read.
    fn add_to_list(
        &mut self,
        list: &'static str,
        source: &Source,
        payees: impl Iterator<Item = Result<TypedPayee, SourceError>>,
    ) -> Result<(), SourceError> {
        let (mut exact, mut aliases) = (Vec::new(), Vec::new());
        for typed in payees {
            let typed = typed?;
            exact.push(typed.payee.as_str().into());
            if list == BLOCKED {
                let alias = typed.national_number.or(typed.payee.without_punctuation());
                aliases.extend(alias.map(regorus::Value::from));
            }
        }
        let is_empty = exact.is_empty();
        self.add_to_set(list, exact);
        if is_empty {
            return Ok(());
        }
        let cause = format!(
            "no rule reads `data.{list}`, as your package `lango.rules.payees` replaces the one that does"
        );
        self.origins
            .entry(vec![list.to_owned()])
            .or_insert_with(|| source.error(format!("{cause}; rename yours")));
        if list == BLOCKED {
            self.add_to_set(BLOCKED_ALIASES, aliases);
        }
        Ok(())
    }

    fn add_to_set(&mut self, name: &'static str, mut members: Vec<regorus::Value>) {
        let earlier = self.payee_lists.get(name).and_then(|set| set.as_set().ok());
        members.extend(earlier.into_iter().flat_map(|set| set.iter()).cloned());
        // Bulk construction packs the B-tree's nodes, which uses less memory than inserting.
        let set = BTreeSet::from_iter(members);
        self.payee_lists.insert(name, set.into());
    }

    fn folder(&mut self, path: &[String]) -> Option<&mut Map<String, Value>> {
        path.iter().try_fold(&mut self.documents, |parent, name| {
            parent
                .entry(name)
                .or_insert_with(|| Map::new().into())
                .as_object_mut()
        })
    }

    pub fn to_rego(&self) -> regorus::Value {
        let documents = self
            .documents
            .iter()
            .map(|(key, value)| (key.as_str().into(), value.clone().into()));
        let lists = self
            .payee_lists
            .iter()
            .map(|(list, payees)| ((*list).into(), payees.clone()));
        documents
            .chain(lists)
            .collect::<BTreeMap<regorus::Value, regorus::Value>>()
            .into()
    }

    pub fn canonical_text(&self) -> String {
        serde_json::to_string(&(&self.documents, &self.payee_lists)).unwrap_or_default()
    }
}

/// The list that a file of this name holds. The name is in lower case.
pub(super) fn list_named(name: &str) -> Option<&'static str> {
    let name = name.replace([' ', '-'], "_");
    PAYEE_LISTS.into_iter().find(|list| name.starts_with(list))
}

fn payees_in(
    entries: Vec<Value>,
    source: &Source,
    forms: &PayeeForms,
) -> Result<impl Iterator<Item = Result<TypedPayee, SourceError>>, SourceError> {
    let is_blank = |entry: &Value| entry.as_str().is_some_and(|text| text.trim().is_empty());
    if let Some(blank) = entries.first().filter(|_| entries.iter().all(is_blank)) {
        return Err(source.error_near(
            &blank.to_string(),
            "every entry of this list is blank; to list nobody, write []",
        ));
    }
    let entries = entries.into_iter().filter(move |entry| !is_blank(entry));
    Ok(entries.map(|entry| {
        let read = match &entry {
            Value::String(text) => forms.read(text),
            other => forms.read(&other.to_string()),
        };
        read.map_err(|error| source.error_near(&entry.to_string(), error))
    }))
}

fn children(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(members) => members.values().collect(),
        _ => Vec::new(),
    }
}
