//! Validates a manifest entry's argument settings, against each other and against the tool's
//! schema.

use super::names::{has_word, is_result_url};
use super::payment::SentAs;
use super::{Fault, ToolSpec};
use crate::model::argument_path::{ArgumentPath, Step};
use crate::model::effect::Effect;
use crate::model::scope;
use crate::upstream::schema::{ANY, NUMBER, STRING, Shape, type_of};

/// A path that a tool's schema rules out.
pub struct ImpossiblePath {
    pub path: ArgumentPath,
    cause: String,
}

impl From<ImpossiblePath> for Fault {
    fn from(ImpossiblePath { path, cause }: ImpossiblePath) -> Self {
        Self {
            offset: path.offset,
            cause: format!("its manifest names the argument `{path}`, {cause}"),
        }
    }
}

impl ToolSpec {
    fn top_level<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Vec<ArgumentPath> {
        let path = |name: &String| ArgumentPath::top_level(name, self.offset);
        names.into_iter().map(path).collect()
    }

    /// The arguments on which this entry's protections rest. A misspelt one would protect nothing.
    fn guarded_arguments(&self) -> Vec<ArgumentPath> {
        let results = self.changes.iter().chain(&self.completes);
        let escrow_amount = self.escrow.iter().flat_map(|escrow| &escrow.amount);
        let paths = (self.money_arguments().chain(self.when.keys()))
            .chain(self.patterns.keys())
            .chain(&self.secret)
            .chain(&self.deny)
            .chain(&self.require)
            .chain(&self.allow)
            .chain(&self.status_arguments)
            .chain(self.looks_up.iter().flat_map(|look_up| look_up.arguments()))
            .chain(results.map(|result| &result.argument))
            .chain(escrow_amount.map(|amount| &amount.argument));
        let status = self.status.iter().flat_map(|status| status.when.keys());
        let escrow = self.escrow.iter().flat_map(|escrow| &escrow.argument);
        let escrow = escrow.chain(self.poll().into_iter().flat_map(|poll| &poll.arguments));
        (paths.cloned().chain(self.filled_arguments()))
            .chain(self.top_level(status.chain(escrow)))
            .collect()
    }

    /// The arguments that Lango or an approver gives.
    pub fn filled_arguments(&self) -> Vec<ArgumentPath> {
        let paths = (self.set.keys().chain(&self.idempotency_argument))
            .chain(&self.actor_argument)
            .chain(&self.approver_gives);
        (paths
            .cloned()
            .chain(self.top_level(self.callback_arguments())))
        .collect()
    }

    /// Those of which the tool's schema does not tell what policy sees.
    pub fn arguments_beyond_schema(&self) -> impl Iterator<Item = &ArgumentPath> {
        let added = self.allow.iter().filter(|path| path.is_top_level());
        self.json.iter().chain(added)
    }

    pub fn callback_arguments(&self) -> impl Iterator<Item = &String> {
        self.callback
            .iter()
            .flat_map(|callback| &callback.arguments)
    }

    pub(super) fn check_arguments(&self) -> Result<(), String> {
        let (filled, guarded) = (self.filled_arguments(), self.guarded_arguments());
        for (index, path) in filled.iter().enumerate() {
            if filled[..index].contains(path) {
                return Err(format!("`{path}` is filled in two ways; keep one"));
            }
            if let Some(inner) = guarded.iter().find(|inner| inner.is_within(path)) {
                return Err(format!(
                    "`{path}` is filled in whole, which would replace `{inner}`; \
                     a path as a key needs quotes, as in \"request.confirm\""
                ));
            }
        }
        let is_not_the_agents = |path: &&ArgumentPath| {
            let mut denied = self.deny.iter();
            filled.contains(path) || denied.any(|outer| *path == outer || path.is_within(outer))
        };
        if let Some(path) = self.require.iter().find(is_not_the_agents) {
            return Err(format!(
                "`require` or a route asks the agent for `{path}`, which is also denied or filled in"
            ));
        }
        let results = self.changes.iter().chain(&self.completes);
        let deciding = self
            .when
            .keys()
            .chain(results.map(|result| &result.argument));
        for path in deciding {
            let mut secret = self.secret.iter();
            if is_not_the_agents(&path)
                || secret.any(|outer| path == outer || path.is_within(outer))
            {
                return Err(format!(
                    "`{path}` decides what a call is, so it cannot be denied, secret or filled in"
                ));
            }
        }
        let mut single = (self.secret.iter().chain(&self.json))
            .chain(&self.idempotency_argument)
            .chain(&self.actor_argument)
            .chain(self.status.iter().map(|status| &status.argument));
        if let Some(path) = single.find(|path| path.list().is_some()) {
            return Err(format!("`{path}` must name one value, and no list"));
        }
        if let Some((path, _)) = self
            .patterns
            .iter()
            .find(|(_, pattern)| !pattern.is_anchored())
        {
            return Err(format!(
                "the pattern for `{path}` would match anywhere in a value; write it as '^…$'"
            ));
        }
        if self.idempotency_format.is_some() && !self.effect.is_side_effect() {
            return Err("a read has no key, so it cannot have `idempotency_format`".to_owned());
        }
        Ok(())
    }

    /// The shape of the calls that this entry takes, given that of the tool's schema.
    pub fn narrow(&self, mut shape: Shape) -> Result<Shape, ImpossiblePath> {
        fn declare<'a>(
            shape: &'a mut Shape,
            path: &ArgumentPath,
            closes: bool,
        ) -> Result<&'a mut Shape, ImpossiblePath> {
            (shape.declare(path, closes)).map_err(|cause| impossible(path, &cause))
        }
        for path in self.allow.iter().filter(|path| path.is_top_level()) {
            declare(&mut shape, path, true)?;
        }
        // Servers ignore or act on undeclared arguments as they please, so none is taken.
        (shape.is_closed, shape.is_on_a_path) = (true, true);
        // In this order, text within text comes after the text that holds it.
        for path in &self.json {
            let text = declare(&mut shape, path, true)?;
            if !text.can_be(STRING) {
                return Err(impossible(path, "as JSON text, but it is no string"));
            }
            *text = Shape {
                is_json_text: true,
                is_required: text.is_required,
                ..Shape::default()
            };
        }
        for path in &self.guarded_arguments() {
            declare(&mut shape, path, true)?;
        }
        for path in &self.personal {
            declare(&mut shape, path, false)?;
        }
        for path in &self.multiline {
            declare(&mut shape, path, false)?.is_multiline = true;
        }
        // A pattern is the operator's own statement of where a result may be posted.
        let patterned = self
            .patterns
            .keys()
            .filter(|path| is_result_url(path.name()));
        for path in self.set.keys().chain(patterned) {
            declare(&mut shape, path, true)?.is_pinned = true;
        }
        for (path, selector) in &self.when {
            let described = shape.at(path.steps());
            let is_impossible = |value: &&serde_json::Value| {
                !described.can_be(type_of(value))
                    || !(described.choices.is_empty() || described.choices.contains(value))
            };
            if let Some(value) = selector.values().iter().find(is_impossible) {
                return Err(impossible(path, &format!("which is never {value}")));
            }
        }
        if let Some(path) =
            (self.money_arguments()).find(|path| !shape.at(path.steps()).can_be(STRING | NUMBER))
        {
            return Err(impossible(path, "which is neither text nor a number"));
        }
        // Where both types are possible, one is chosen, so that each amount has one spelling.
        if let Some(amount) = self.amount.as_ref().filter(|amount| amount.from.is_none()) {
            let fees = self.fees.iter().filter_map(|fee| fee.argument.as_ref());
            for path in fees.chain([&amount.argument]) {
                let value = declare(&mut shape, path, true)?;
                let is_undescribed = value.types == ANY && path.is_top_level();
                value.types &= match amount.sent_as {
                    Some(SentAs::String) => !NUMBER,
                    None if is_undescribed || !value.can_be(NUMBER) => ANY,
                    Some(SentAs::Number) | None => !STRING,
                };
                if !value.can_be(STRING | NUMBER) {
                    return Err(impossible(path, "with a `type` that it cannot have"));
                }
            }
        }
        Ok(shape)
    }

    /// Fits this entry to the shape of the tool's own schema. Fails with the reason to withhold the
    /// tool.
    pub fn fit_to_schema(&mut self, schema: &Shape, has_manifest: bool) -> Result<(), String> {
        let declared = self.top_level(schema.members.keys());
        for path in &declared {
            if is_result_url(path.name())
                && !self.patterns.contains_key(path)
                && !self.set.contains_key(path)
            {
                self.deny.push(path.clone());
            }
        }

        let filled = self.filled_arguments();
        let is_required = |path: &ArgumentPath| {
            let steps = path.steps();
            (1..=steps.len())
                .all(|end| steps[end - 1] == Step::EachItem || schema.at(&steps[..end]).is_required)
        };
        let mut denied = self.deny.iter();
        if let Some(path) = denied.find(|path| is_required(path) && !filled.contains(path)) {
            return Err(format!(
                "it needs `{path}`, which agents may not give; fill it in a manifest, with `callback` or `set`"
            ));
        }
        if !has_manifest {
            return Ok(());
        }
        let is_ruled_out = |path: &ArgumentPath| {
            let mut fixed = filled.iter().chain(&self.deny);
            fixed.any(|outer| path == outer || path.is_within(outer))
        };
        let is_the_agents_choice = |path: &&ArgumentPath| {
            !is_ruled_out(path)
                && !self.patterns.contains_key(path)
                && !self.when.contains_key(path)
                && self.choices_for(path.as_str()).is_empty()
        };
        let nested = schema.paths().into_iter().map(|(path, _)| path);
        let described: Vec<_> = nested.chain(self.allow.iter().cloned()).collect();
        let is_near_the_amount = |path: &&ArgumentPath| {
            let parent = &path.steps()[..path.steps().len() - 1];
            (self.amount.iter()).any(|amount| amount.argument.steps().starts_with(parent))
        };
        let mut currencies = (described.iter().filter(is_near_the_amount))
            .filter(|path| has_word(path.name(), &["currency"]));
        if let (Some(currency), Some(path)) = (self.currency, currencies.find(is_the_agents_choice))
        {
            return Err(format!(
                "its manifest counts every call in {currency}, but an agent could name another in `{path}`; \
                 make that its `currency_argument`, or `set` or `deny` it"
            ));
        }
        let is_harmless = self.moves_money == Some(false) || self.scope() == scope::QUOTE;
        let is_amount = |path: &&ArgumentPath| {
            has_word(path.name(), &["amount", "cents"]) && !is_ruled_out(path)
        };
        match declared.iter().find(is_amount) {
            Some(path) if self.effect == Effect::Read && !is_harmless => Err(format!(
                "its manifest calls it a read, but it takes `{path}`; make it a `pay`, or add `moves_money = false`"
            )),
            _ => Ok(()),
        }
    }
}

fn impossible(path: &ArgumentPath, cause: &str) -> ImpossiblePath {
    ImpossiblePath {
        path: path.clone(),
        cause: cause.to_owned(),
    }
}
