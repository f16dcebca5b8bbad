//! The operator's data files, which policies see as `data`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use crate::payee::{Payee, PayeeForms};
use crate::source::{Source, SourceError, did_you_mean};

/// Lists that the shipped rules read. Their entries are made canonical, as payees in calls are.
const PAYEE_LISTS: [&str; 2] = ["blocked_payees", "allowed_payees"];

#[derive(Clone, Default)]
pub(super) struct Data {
    documents: Map<String, Value>,
    payee_lists: BTreeMap<&'static str, BTreeSet<Payee>>,
    /// Each name directly under `data`, with the complaint to make if no rule mentions it.
    roots: BTreeMap<String, SourceError>,
}

impl Data {
    /// As in OPA, a file's members land at the path of its folder, whatever the file is called.
    pub fn add(&mut self, source: &Source, folders: &[String], forms: &PayeeForms) -> Result<(), SourceError> {
        let is_payee_file = source.name.to_lowercase().ends_with("payees.json");
        for (key, value) in source.json::<Map<String, Value>>()? {
            let fault = |cause: String| source.error_near(&format!("\"{key}\""), cause);
            let near_miss = PAYEE_LISTS.iter().any(|list| strsim::levenshtein(list, &key.to_lowercase()) <= 2);
            if let Some(list) = PAYEE_LISTS.into_iter().find(|list| *list == key) {
                let entries = value.as_array().ok_or_else(|| fault(format!("{list} must be a list of payees")))?;
                self.add_payees(list, entries, source, forms)?;
            } else if is_payee_file || near_miss {
                let suggestion = did_you_mean(&key, PAYEE_LISTS);
                return Err(fault(format!("unknown list `{key}`, expected {}{suggestion}", PAYEE_LISTS.join(" or "))));
            } else if folders.first().unwrap_or(&key) == "lango" {
                return Err(fault("`data.lango` is where the rules live; put data under another name".to_owned()));
            } else if self.folder(folders).is_none_or(|folder| folder.insert(key.clone(), value).is_some()) {
                return Err(fault(format!("`{key}` is also defined by another data file")));
            } else {
                let root = folders.first().unwrap_or(&key);
                let cause =
                    format!("no rule reads `data.{root}`; the shipped rules read {}", PAYEE_LISTS.join(" and "));
                self.roots.entry(root.clone()).or_insert_with(|| fault(cause));
            }
        }
        Ok(())
    }

    /// A sheet holds one list, which its name says: `blocked_payees.csv`, or as typed, `Blocked payees.csv`.
    pub fn add_sheet(&mut self, stem: &str, source: &Source, forms: &PayeeForms) -> Result<(), SourceError> {
        let name = stem.replace([' ', '-'], "_");
        let unknown = || source.error(format!("a sheet's name must start with {}", PAYEE_LISTS.join(" or ")));
        let list = PAYEE_LISTS.into_iter().find(|list| name.starts_with(list)).ok_or_else(unknown)?;
        self.payee_lists.entry(list).or_default().extend(super::sheet::payees(source, forms)?);
        Ok(())
    }

    /// A list that nothing reads blocks nobody, though its author believes that it does.
    pub fn check_all_read(&mut self, is_mentioned: impl Fn(&str) -> bool) -> Result<(), SourceError> {
        std::mem::take(&mut self.roots)
            .into_iter()
            .find(|(root, _)| !is_mentioned(root))
            .map_or(Ok(()), |(_, error)| Err(error))
    }

    pub fn is_empty(&self) -> bool {
        self.documents.is_empty() && self.payee_lists.is_empty()
    }

    pub fn payee_list_sizes(&self) -> BTreeMap<&'static str, usize> {
        self.payee_lists.iter().map(|(list, payees)| (*list, payees.len())).collect()
    }

    fn add_payees(
        &mut self,
        list: &'static str,
        entries: &[Value],
        source: &Source,
        forms: &PayeeForms,
    ) -> Result<(), SourceError> {
        let payees = self.payee_lists.entry(list).or_default();
        for entry in entries {
            let text = entry.as_str().map_or_else(|| entry.to_string(), str::to_owned);
            if !text.trim().is_empty() {
                payees.insert(forms.parse(&text).map_err(|error| source.error_near(&entry.to_string(), error))?);
            }
        }
        Ok(())
    }

    fn folder(&mut self, path: &[String]) -> Option<&mut Map<String, Value>> {
        path.iter().try_fold(&mut self.documents, |parent, name| {
            parent.entry(name).or_insert_with(|| Map::new().into()).as_object_mut()
        })
    }

    /// Payee lists become sets, so a lookup does not grow with the list.
    pub fn to_rego(&self) -> regorus::Value {
        let documents = self.documents.iter().map(|(key, value)| (key.as_str().into(), value.clone().into()));
        let lists = self.payee_lists.iter().map(|(list, payees)| {
            let set: BTreeSet<regorus::Value> = payees.iter().map(|payee| payee.as_str().into()).collect();
            ((*list).into(), set.into())
        });
        documents.chain(lists).collect::<BTreeMap<regorus::Value, regorus::Value>>().into()
    }

    pub fn canonical_text(&self) -> String {
        serde_json::to_string(&(&self.documents, &self.payee_lists)).unwrap_or_default()
    }
}
