//! Checks the teams and groups that rules name against the configuration.

use regorus::Value;
use regorus::unstable::Expr;

use super::InputRead;
use super::term::literal;
use crate::base::source::{SourceError, did_you_mean};
use crate::model::team::Teams;

/// A finding whose `approvers` is written out. One that is computed is checked on its hold.
#[derive(Clone)]
struct Demand {
    group: String,
    approvals: u64,
    file: String,
    line: usize,
}

#[derive(Clone, Default)]
pub(in crate::policy) struct TeamUses {
    demands: Vec<Demand>,
    reads: Vec<InputRead>,
}

impl TeamUses {
    pub(super) fn note_finding(&mut self, finding: &Expr) {
        let Expr::Object { fields, .. } = finding else {
            return;
        };
        let member = |name: &str| {
            let mut fields = fields.iter();
            let (.., value) = fields.find(|(_, key, _)| literal(key) == Some(&name.into()))?;
            literal(value)
        };
        if let Some(Value::String(group)) = member("approvers") {
            let approvals = member("approvals").and_then(|count| count.as_u64().ok());
            self.demands.push(Demand {
                group: group.to_string(),
                approvals: approvals.unwrap_or(1),
                file: finding.span().source.file().clone(),
                line: finding.span().line as usize,
            });
        }
    }

    pub(super) fn note_read(&mut self, read: &InputRead) {
        if read.is_within(&["agent", "team"]) && !read.is_alternative && !read.is_ordered {
            self.reads.push(read.clone());
        }
    }

    pub fn check(&self, teams: &Teams) -> Result<(), SourceError> {
        for demand in &self.demands {
            let Demand {
                group, approvals, ..
            } = demand;
            let message = match teams.groups.get(group).map(|group| group.size()) {
                None => format!(
                    "the configuration has no group `{group}`{}",
                    did_you_mean(group, teams.groups.keys().map(String::as_str))
                ),
                Some(Some(size)) if (size as u64) < *approvals => format!(
                    "this asks for {approvals} approvals from {group}, which has only {size}, so it could never be approved"
                ),
                Some(_) => continue,
            };
            return Err(SourceError {
                file: demand.file.clone(),
                line: Some(demand.line),
                message,
            });
        }
        for read in &self.reads {
            // An empty name is the usual default of `object.get`, for an agent in no team.
            let mut names = read.compared.iter().filter_map(|name| name.as_str());
            let is_unknown = |name: &&str| !name.is_empty() && !teams.by_name.contains_key(*name);
            if let Some(name) = names.find(is_unknown) {
                let suggestion = did_you_mean(name, teams.by_name.keys().map(String::as_str));
                return Err(read.fault(format!(
                    "the configuration has no team `{name}`{suggestion}"
                )));
            }
        }
        Ok(())
    }
}
