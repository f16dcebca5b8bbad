//! Chooses the case of a tool that a call matches. Each case is served as a [`Tool`] of its own, so
//! nothing after this needs to know of cases.

use std::sync::Arc;

use rmcp::model::JsonObject;

use super::arguments::invalid;
use super::tool::{KEY_ARGUMENT, Tool};
use crate::model::caller::Caller;
use crate::model::reason::{Code, Reason};
use crate::upstream::manifest::ToolSpec;

const MAX_SUMMARY_CHARS: usize = 4000;

pub(super) struct Case {
    pub spec: Arc<ToolSpec>,
    /// Or why it is withheld.
    pub tool: Result<Arc<Tool>, String>,
}

impl Tool {
    /// Its cases that are served, or itself if it has none.
    pub fn entries(&self) -> impl Iterator<Item = &Self> {
        let cases = self
            .cases
            .iter()
            .filter_map(|case| case.tool.as_deref().ok());
        cases.chain(self.cases.is_empty().then_some(self))
    }

    /// Each case that is withheld, by its name, with the reason.
    pub(super) fn withheld_cases(&self) -> impl Iterator<Item = (&String, &String)> {
        (self.cases.iter()).filter_map(|case| case.spec.case.as_ref().zip(case.tool.as_ref().err()))
    }

    /// Whether the caller's scopes allow some call of it.
    pub fn is_open_to(&self, caller: &Caller) -> bool {
        self.entries().any(|tool| caller.has(tool.spec.scope()))
    }

    /// The tool that checks and sends this call: the matching case, or for a tool without cases,
    /// itself.
    pub fn select(self: Arc<Self>, arguments: &mut JsonObject) -> Result<Arc<Self>, Reason> {
        if self.cases.is_empty() {
            return Ok(self);
        }
        self.shape.conform(arguments).map_err(invalid)?;
        self.fill_defaults(arguments);
        let mut matching = (self.cases.iter()).filter(|case| case.spec.is_selected_by(arguments));
        let (Some(case), None) = (matching.next(), matching.next()) else {
            return Err(Code::InvalidArguments.because(format!(
                "This gateway does not serve this tool with these arguments. {}",
                self.summary_of_cases()
            )));
        };
        let tool = case.tool.clone().map_err(|reason| {
            let conditions = case.spec.conditions();
            Code::ToolWithheld.because(format!("A call with {conditions} is withheld: {reason}."))
        })?;
        // The listed schema offers a key for every case.
        if !tool.spec.effect.is_side_effect() && self.spec.effect.is_side_effect() {
            arguments.remove(KEY_ARGUMENT);
        }
        Ok(tool)
    }

    /// What a model needs to know to call it. The gravest effects come first.
    pub(super) fn summary_of_cases(&self) -> String {
        let mut served: Vec<&ToolSpec> = self.entries().map(|tool| &*tool.spec).collect();
        served.sort_by_key(|spec| !spec.effect.is_side_effect());
        let mut summary = "It takes only these calls:".to_owned();
        for spec in served {
            if summary.len() > MAX_SUMMARY_CHARS {
                return summary + "\n- and more";
            }
            let key = match spec.effect.is_side_effect() {
                true => format!(", with `{KEY_ARGUMENT}`"),
                false => String::new(),
            };
            summary += &format!("\n- {} ({}{key})", spec.conditions(), spec.effect);
        }
        summary
    }
}
