//! The operator's data files, which policies see as `data`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use crate::payee::{Payee, PayeeForms};
use crate::source::{Source, SourceError, did_you_mean};

/// Lists that the shipped rules read. Their entries are made canonical, as payees in calls are.
pub(super) const PAYEE_LISTS: [&str; 2] = ["blocked_payees", "allowed_payees"];

#[derive(Clone, Default)]
pub(super) struct Data {
    documents: Map<String, Value>,
    /// Rego sets, so that a lookup does not grow with the list, and the engines share this one copy.
    payee_lists: BTreeMap<&'static str, regorus::Value>,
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
        self.add_to_list(list, super::sheet::payees(source, forms)?.into_iter().map(Ok))
    }

    /// A list that nothing reads blocks nobody, though its author believes that it does.
    pub fn check_all_read(&mut self, is_mentioned: impl Fn(&str) -> bool) -> Result<(), SourceError> {
        std::mem::take(&mut self.roots)
            .into_iter()
            .find(|(root, _)| !is_mentioned(root))
            .map_or(Ok(()), |(_, error)| Err(error))
    }

    /// The names at a path. The payee lists may be absent, and their members are not told.
    pub fn members(&self, path: &[String]) -> Option<Vec<String>> {
        let Some((root, within)) = path.split_first() else {
            return Some(self.documents.keys().cloned().chain(PAYEE_LISTS.map(str::to_owned)).collect());
        };
        let found = self.documents.get(root).and_then(|root| within.iter().try_fold(root, |it, key| it.get(key)));
        let names = found.and_then(Value::as_object).into_iter().flat_map(Map::keys);
        (!PAYEE_LISTS.contains(&root.as_str())).then(|| names.cloned().collect())
    }

    pub fn has_document(&self, name: &str) -> bool {
        self.documents.contains_key(name)
    }

    pub fn is_empty(&self) -> bool {
        self.documents.is_empty() && self.payee_lists.is_empty()
    }

    pub fn payee_list_sizes(&self) -> BTreeMap<&'static str, usize> {
        self.payee_lists.iter().map(|(list, payees)| (*list, payees.as_set().map_or(0, |set| set.len()))).collect()
    }

    fn add_payees(
        &mut self,
        list: &'static str,
        entries: &[Value],
        source: &Source,
        forms: &PayeeForms,
    ) -> Result<(), SourceError> {
        let payees = entries.iter().filter_map(|entry| {
            let text = entry.as_str().map_or_else(|| entry.to_string(), str::to_owned);
            let fault = |error| source.error_near(&entry.to_string(), error);
            (!text.trim().is_empty()).then(|| forms.parse(&text).map_err(fault))
        });
        self.add_to_list(list, payees)
    }

    fn add_to_list(
        &mut self,
        list: &'static str,
        payees: impl Iterator<Item = Result<Payee, SourceError>>,
    ) -> Result<(), SourceError> {
        let listed =
            self.payee_lists.get(list).and_then(|set| set.as_set().ok()).into_iter().flat_map(|set| set.iter());
        let payees = payees.map(|payee| payee.map(|payee| regorus::Value::from(payee.as_str())));
        // Built in one go, the set's nodes are full.
        let set = listed.cloned().map(Ok).chain(payees).collect::<Result<BTreeSet<_>, _>>()?;
        self.payee_lists.insert(list, set.into());
        Ok(())
    }

    fn folder(&mut self, path: &[String]) -> Option<&mut Map<String, Value>> {
        path.iter().try_fold(&mut self.documents, |parent, name| {
            parent.entry(name).or_insert_with(|| Map::new().into()).as_object_mut()
        })
    }

    pub fn to_rego(&self) -> regorus::Value {
        let documents = self.documents.iter().map(|(key, value)| (key.as_str().into(), value.clone().into()));
        let lists = self.payee_lists.iter().map(|(list, payees)| ((*list).into(), payees.clone()));
        documents.chain(lists).collect::<BTreeMap<regorus::Value, regorus::Value>>().into()
    }

    pub fn canonical_text(&self) -> String {
        serde_json::to_string(&(&self.documents, &self.payee_lists)).unwrap_or_default()
    }
}
