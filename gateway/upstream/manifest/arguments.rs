//! Validates a manifest entry's argument settings, against each other and against the tool's
//! schema.

use serde_json::{Map, Value};

use super::ToolSpec;
use super::names::{has_word, is_result_url};
use crate::model::effect::Effect;
use crate::model::scope;

impl ToolSpec {
    /// Every argument that this entry says something about. A misspelt one would protect nothing.
    pub fn named_arguments(&self) -> impl Iterator<Item = &str> {
        let listed = self
            .patterns
            .keys()
            .chain(&self.multiline)
            .chain(&self.personal)
            .chain(&self.secret);
        let listed = listed
            .chain(&self.deny)
            .chain(&self.require)
            .chain(self.filled_arguments());
        let status = self
            .status
            .iter()
            .flat_map(|status| status.when.keys())
            .chain(&self.status_arguments);
        let escrow = self.escrow.iter().flat_map(|escrow| {
            escrow
                .argument
                .iter()
                .chain(escrow.amount.iter().map(|amount| &amount.argument))
                .chain(escrow.poll.iter().flat_map(|poll| &poll.arguments))
        });
        listed
            .chain(status)
            .chain(escrow)
            .map(String::as_str)
            .chain(self.money_arguments())
    }

    /// The arguments that Lango or an approver gives.
    pub fn filled_arguments(&self) -> impl Iterator<Item = &String> {
        let by_lango = self
            .set
            .keys()
            .chain(&self.idempotency_argument)
            .chain(&self.actor_argument);
        by_lango
            .chain(&self.approver_gives)
            .chain(self.callback_arguments())
    }

    pub fn callback_arguments(&self) -> impl Iterator<Item = &String> {
        self.callback
            .iter()
            .flat_map(|callback| &callback.arguments)
    }

    /// Whether an agent may not give this argument, because it says where a result is posted.
    /// A pattern is the operator's own statement of where that may be.
    pub fn refuses_as_result_url(&self, argument: &str) -> bool {
        is_result_url(argument)
            && !self.patterns.contains_key(argument)
            && !self.set.contains_key(argument)
    }

    pub(super) fn check_arguments(&self) -> Result<(), String> {
        let filled: Vec<&String> = self.filled_arguments().collect();
        for (index, name) in filled.iter().enumerate() {
            if filled[..index].contains(name) {
                return Err(format!("`{name}` is filled in two ways; keep one"));
            }
        }
        if let Some(name) = self
            .require
            .iter()
            .find(|name| filled.contains(name) || self.deny.contains(name))
        {
            return Err(format!(
                "`require` or a route asks the agent for `{name}`, which is also denied or filled in"
            ));
        }
        if let Some((name, _)) = self
            .patterns
            .iter()
            .find(|(_, pattern)| !pattern.is_anchored())
        {
            return Err(format!(
                "the pattern for `{name}` would match anywhere in a value; write it as '^…$'"
            ));
        }
        Ok(())
    }

    /// Fits this entry to the tool's input schema. Fails with the reason to withhold the tool.
    pub fn fit_to_schema(
        &mut self,
        schema: &Map<String, Value>,
        has_manifest: bool,
    ) -> Result<(), String> {
        let declared: Vec<&String> = schema
            .get("properties")
            .and_then(Value::as_object)
            .into_iter()
            .flat_map(Map::keys)
            .collect();
        if let Some(missing) = self
            .named_arguments()
            .find(|named| !declared.iter().any(|name| name == named))
        {
            return Err(format!(
                "its manifest names the argument `{missing}`, which the tool does not have"
            ));
        }
        let result_urls: Vec<String> = declared
            .iter()
            .filter(|name| self.refuses_as_result_url(name))
            .map(|name| (*name).clone())
            .collect();
        self.deny.extend(result_urls);

        let is_filled = |name: &String| self.filled_arguments().any(|filled| filled == name);
        let required = schema
            .get("required")
            .and_then(Value::as_array)
            .map_or(&[][..], Vec::as_slice);
        if let Some(name) = self
            .deny
            .iter()
            .find(|name| required.iter().any(|needed| needed == *name) && !is_filled(name))
        {
            return Err(format!(
                "it needs `{name}`, which agents may not give; fill it in a manifest, with `callback` or `set`"
            ));
        }
        if !has_manifest {
            return Ok(());
        }
        let is_the_agents_choice = |name: &String| {
            let is_pinned = self.patterns.contains_key(name) || !self.choices_for(name).is_empty();
            !is_pinned && !is_filled(name) && !self.deny.contains(name)
        };
        let open_argument = |words: &[&str]| {
            declared
                .iter()
                .find(|name| has_word(name, words) && is_the_agents_choice(name))
        };
        if let (Some(currency), Some(name)) = (self.currency, open_argument(&["currency"])) {
            return Err(format!(
                "its manifest counts every call in {currency}, but an agent could name another in `{name}`; \
                 make that its `currency_argument`, or `set` or `deny` it"
            ));
        }
        let is_harmless = self.moves_money == Some(false) || self.scope() == scope::QUOTE;
        match declared
            .iter()
            .find(|name| has_word(name, &["amount", "cents"]))
        {
            Some(name) if self.effect == Effect::Read && !is_harmless => Err(format!(
                "its manifest calls it a read, but it takes `{name}`; make it a `pay`, or add `moves_money = false`"
            )),
            _ => Ok(()),
        }
    }
}
