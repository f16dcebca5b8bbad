//! Look-up tools: reads that give the name in which a payee's account is registered.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::earlier::Stated;
use super::{Answer, Manifest, PayeeSpec, ToolSpec};
use crate::model::argument_path::ArgumentPath;
use crate::model::effect::Effect;
use crate::model::payee::Payee;
use crate::model::state::State;

const MAX_NAME_CHARS: usize = 200;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LookUpSpec {
    /// How the tool's arguments name a payee.
    payee: PayeeSpec,
    /// The fields that hold the parts of the name, in order.
    name: Vec<String>,
}

impl LookUpSpec {
    pub(super) fn arguments(&self) -> &[ArgumentPath] {
        self.payee.arguments()
    }

    /// A tool that takes no subaccount is asked about the account.
    fn arguments_for(&self, payee: &Payee) -> Option<Map<String, Value>> {
        let account = Payee::account(payee.account_only()).ok();
        [payee].into_iter().chain(&account).find_map(|asked| {
            let mut arguments = self.payee.write(asked)?;
            // Reading them back refuses a phone of another country, and a subaccount that the
            // template would take for a part of the account.
            let read = self.payee.read(&mut arguments, 0, None, None);
            matches!(read, Ok(Stated::Given(read)) if read == *asked).then_some(arguments)
        })
    }
}

impl ToolSpec {
    /// Refuses a look-up that could never be made.
    pub(super) fn check_look_up<'a>(
        &self,
        mut entries: impl Iterator<Item = &'a ToolSpec>,
    ) -> Result<(), String> {
        let Some(LookUpSpec { payee, name }) = &self.looks_up else {
            return Ok(());
        };
        let is_paid_here = |entry: &ToolSpec| {
            let paid = entry.payee.as_ref();
            let may_be_its_kind = |paid: &PayeeSpec| {
                paid.earlier_kind().is_some() || paid.account_kind() == payee.account_kind()
            };
            entry.written_effect == Some(Effect::Pay) && paid.is_some_and(may_be_its_kind)
        };
        let cause = if self.effect != Effect::Read || self.cost.is_some() {
            "`looks_up` is for a `read` with no `cost`, since no budget counts Lango's own calls"
        } else if payee.earlier_kind().is_some() || name.is_empty() {
            "`looks_up` needs a `payee` with `phone` or `account`, and the fields of the `name`"
        } else if self.selecting_arguments().is_none() {
            "a case with `looks_up` must be chosen by values, and by no pattern"
        } else if !entries.any(is_paid_here) {
            "no `pay` tool here has the kind of payee that `looks_up` takes"
        } else {
            return Ok(());
        };
        Err(cause.to_owned())
    }

    /// The name in a look-up's answer.
    pub fn name_in(&self, answer: &Answer<'_>) -> Option<String> {
        let is_success = self.classify(answer) == State::Succeeded;
        let fields = &self.looks_up.as_ref().filter(|_| is_success)?.name;
        let parts = fields.iter().filter_map(|field| answer.field_text(field));
        let name = Vec::from_iter(parts.flat_map(str::split_whitespace)).join(" ");
        (!name.is_empty()).then(|| name.chars().take(MAX_NAME_CHARS).collect())
    }
}

impl Manifest {
    /// The tool and the arguments that look `payee` up.
    pub fn look_up(&self, payee: &Payee) -> Option<(&str, Map<String, Value>)> {
        self.look_ups.iter().find_map(|(tool, entry)| {
            let mut arguments = entry.looks_up.as_ref()?.arguments_for(payee)?;
            for (path, selector) in &entry.when {
                path.insert(&mut arguments, selector.values().first()?);
            }
            Some((tool.as_str(), arguments))
        })
    }

    pub fn has_look_ups(&self) -> bool {
        !self.look_ups.is_empty()
    }
}
