//! What each tool of an upstream does with money, stated as data.

mod answer;
mod arguments;
mod callback;
pub mod draft;
mod escrow;
mod names;
mod outcome;
mod payment;
mod route;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;

use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;

pub use answer::Answer;
pub use callback::CallbackSpec;
use escrow::{EscrowFields, EscrowSpec};
pub use names::is_result_url;
pub use outcome::{OutcomeRule, classify};
pub use payment::{AmountSpec, PayeeSpec};
pub use route::Route;
pub use status::{FiguresSpec, StatusSpec};

use crate::base::source::{Source, SourceError, did_you_mean};
use crate::model::effect::Effect;
use crate::model::money::{Cost, Currency};
use crate::model::scope;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(Regex);

impl Pattern {
    pub fn is_match(&self, text: &str) -> bool {
        self.0.is_match(text)
    }

    /// Whether it starts with `^`, after any flags such as `(?i)`.
    fn is_anchored(&self) -> bool {
        let flags = self
            .as_str()
            .strip_prefix("(?")
            .and_then(|rest| rest.split_once(')'));
        let body = flags
            .filter(|(flags, _)| flags.chars().all(char::is_alphabetic))
            .map_or(self.as_str(), |(_, body)| body);
        body.starts_with('^') || body.starts_with("\\A")
    }

    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(text: String) -> Result<Self, regex::Error> {
        Regex::new(&text).map(Self)
    }
}

/// One tool's entry. `docs/manifests.md` explains each key.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolSpec {
    pub effect: Effect,
    withhold: Option<String>,
    #[serde(default)]
    unconfirmed: bool,
    pub scope: Option<String>,
    pub rail: Option<String>,
    pub cost: Option<Cost>,
    #[serde(default)]
    pub local: bool,

    pub amount: Option<AmountSpec>,
    pub currency: Option<Currency>,
    pub currency_argument: Option<String>,
    pub payee: Option<PayeeSpec>,
    #[serde(default)]
    pub implicit_amount: bool,
    moves_money: Option<bool>,
    #[serde(default)]
    pub lango_pay: bool,
    pub escrow: Option<EscrowSpec>,
    #[serde(default)]
    pub always_ask: bool,

    #[serde(default)]
    pub set: Map<String, Value>,
    #[serde(default)]
    pub deny: Vec<String>,
    #[serde(default)]
    pub require: Vec<String>,
    routes: Option<String>,
    /// The routes that `routes` names.
    #[serde(skip)]
    allowed_routes: Vec<Route>,
    #[serde(default)]
    pub patterns: BTreeMap<String, Pattern>,
    #[serde(default)]
    pub multiline: Vec<String>,
    #[serde(default)]
    pub personal: Vec<String>,
    #[serde(default)]
    pub secret: Vec<String>,
    #[serde(default)]
    pub secret_fields: Vec<String>,
    #[serde(default)]
    pub approver_gives: Vec<String>,
    pub idempotency_argument: Option<String>,
    pub actor_argument: Option<String>,
    pub callback: Option<CallbackSpec>,

    #[serde(default)]
    outcomes: Vec<String>,
    /// The rules that `outcomes` names, in order.
    #[serde(skip)]
    rules: Vec<OutcomeRule>,
    pub reference: Option<String>,
    pub status: Option<StatusSpec>,
    /// The arguments that other tools' `status` and `poll` entries give to this one.
    #[serde(skip)]
    status_arguments: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ManifestFile {
    rail: Option<String>,
    #[serde(default)]
    simulated: bool,
    escrow: Option<EscrowFields>,
    #[serde(default)]
    outcomes: BTreeMap<String, Vec<OutcomeRule>>,
    #[serde(default)]
    routes: BTreeMap<String, Vec<Route>>,
    #[serde(default)]
    preconditions: BTreeMap<String, String>,
    #[serde(default)]
    withheld_resources: BTreeMap<String, String>,
    #[serde(default)]
    tools: BTreeMap<Spanned<String>, ToolSpec>,
}

impl ManifestFile {
    fn serves_as_read(&self, tool: &str) -> bool {
        self.tools.get(tool).is_some_and(|tool| {
            tool.effect == Effect::Read && tool.withhold.is_none() && !tool.unconfirmed
        })
    }

    /// Resolves the named outcome rules. If `may_move_money`, each rule must also rest on evidence
    /// in the response.
    fn rules(&self, names: &[String], may_move_money: bool) -> Result<Vec<OutcomeRule>, String> {
        let mut rules = Vec::new();
        for name in names {
            let known = || did_you_mean(name, self.outcomes.keys().map(String::as_str));
            let list = self
                .outcomes
                .get(name)
                .ok_or_else(|| format!("there is no [[outcomes.{name}]]{}", known()))?;
            for (index, rule) in list.iter().enumerate() {
                let fault =
                    |cause: &str| format!("rule {} of [[outcomes.{name}]] {cause}", index + 1);
                if rules.last().is_some_and(OutcomeRule::matches_every_result)
                    && !rule.is_for_rpc_errors()
                {
                    return Err(fault(
                        "is never reached; move it above the rule that has no condition",
                    ));
                }
                if may_move_money {
                    rule.check_evidence().map_err(fault)?;
                }
                rules.push(rule.clone());
            }
        }
        Ok(rules)
    }
}

#[derive(Debug)]
pub struct Manifest {
    pub tools: BTreeMap<String, Arc<ToolSpec>>,
    /// The server moves no real money.
    pub is_simulated: bool,
    /// What must be true of the server before it may move money, by the name that attests to it.
    pub preconditions: BTreeMap<String, String>,
    /// Why the resources whose URIs start this way are not served.
    pub withheld_resources: BTreeMap<String, String>,
}

impl Manifest {
    pub fn load(source: &Source) -> Result<Self, SourceError> {
        let file: ManifestFile = source.toml()?;
        if file.tools.is_empty() {
            return Err(source.error("it lists no tool; each needs a table such as [tools.pay]"));
        }
        let mut tools = BTreeMap::new();
        for (name, spec) in &file.tools {
            let complete = spec.completed_from(name.get_ref(), &file);
            let spec = complete.map_err(|cause| {
                source.error_at(name.span().start, format!("tool {name}: {cause}"))
            })?;
            tools.insert(name.get_ref().clone(), Arc::new(spec));
        }
        Ok(Self {
            tools,
            is_simulated: file.simulated,
            preconditions: file.preconditions,
            withheld_resources: file.withheld_resources,
        })
    }

    pub fn reason_to_withhold(&self, spec: &ToolSpec, attested: &[String]) -> Option<String> {
        if spec.unconfirmed {
            return Some(
                "its manifest entry is a guess; check it, then delete `unconfirmed = true`"
                    .to_owned(),
            );
        }
        let unmet = self
            .preconditions
            .iter()
            .find(|(name, _)| spec.may_move_money() && !attested.contains(name));
        let unmet = unmet.map(|(name, condition)| {
            format!("an operator must add \"{name}\" to `attest` once {condition}")
        });
        spec.withhold.clone().or(unmet)
    }
}

impl ToolSpec {
    /// All that is known of a tool whose upstream has no manifest.
    pub fn from_annotations(read_only: bool, open_world: bool) -> Self {
        let effect = if read_only {
            Effect::Read
        } else {
            Effect::Write
        };
        Self {
            effect,
            local: !open_world,
            ..Self::default()
        }
    }

    /// Whether a call may move money that no budget, limit or mandate can count.
    pub fn is_unmetered(&self) -> bool {
        let is_opaque_write = self.effect == Effect::Write
            && self.escrow.is_none()
            && self.moves_money != Some(false);
        is_opaque_write || self.implicit_amount
    }

    fn may_move_money(&self) -> bool {
        self.effect.is_side_effect() && self.moves_money != Some(false)
    }

    pub fn scope(&self) -> &str {
        match self.effect {
            Effect::Read => self.scope.as_deref().unwrap_or(scope::STATUS),
            Effect::Write | Effect::Collect | Effect::Pay => scope::EXECUTE,
        }
    }

    fn completed_from(&self, unprefixed_name: &str, file: &ManifestFile) -> Result<Self, String> {
        let mut spec = self.clone();
        if self.withhold.is_some() || self.unconfirmed {
            return Ok(spec);
        }
        self.check_money()?;
        spec.complete_escrow(file)?;
        let allows_moves_money = match self.effect {
            Effect::Read => self.moves_money == Some(false),
            Effect::Write => self.escrow.is_none() && !self.implicit_amount,
            Effect::Collect | Effect::Pay => false,
        };
        if self.moves_money.is_some() && !allows_moves_money {
            let cause = "`moves_money = false` is for a `read`, or a `write` with no `escrow` and no `implicit_amount`";
            return Err(cause.to_owned());
        }
        if self.lango_pay
            && (self.effect != Effect::Pay || self.amount.is_none() || self.implicit_amount)
        {
            return Err("`lango_pay` is for a `pay` tool that states its whole amount".to_owned());
        }
        if self.always_ask && !self.effect.is_side_effect() {
            return Err("a read cannot be held, so it cannot have `always_ask`".to_owned());
        }
        if self
            .approver_gives
            .iter()
            .any(|name| !self.always_ask || !self.secret.contains(name))
        {
            return Err(
                "`approver_gives` needs `always_ask = true`, and its arguments listed as `secret`"
                    .to_owned(),
            );
        }
        if self.secret_fields.iter().any(|name| name.contains('.')) {
            return Err(
                "`secret_fields` takes plain names, which are found at any depth".to_owned(),
            );
        }
        if let Some(name) = &self.routes {
            let known = || did_you_mean(name, file.routes.keys().map(String::as_str));
            let routes = file
                .routes
                .get(name)
                .ok_or_else(|| format!("there is no [[routes.{name}]]{}", known()))?;
            if routes.is_empty() || routes.iter().any(|route| route.arguments.is_empty()) {
                return Err(format!(
                    "[[routes.{name}]] would allow any call; give each route its `arguments`"
                ));
            }
            spec.require.extend(
                routes
                    .iter()
                    .flat_map(|route| route.arguments.keys().cloned()),
            );
            spec.require.sort_unstable();
            spec.require.dedup();
            spec.allowed_routes.clone_from(routes);
        }
        spec.check_arguments()?;
        if let Some(callback) = &self.callback {
            callback.check(&spec.allowed_routes)?;
        }
        let statuses = file.tools.values().filter_map(|tool| tool.status.as_ref());
        for status in statuses.filter(|status| status.tool == unprefixed_name) {
            spec.status_arguments
                .extend(status.when.keys().chain([&status.argument]).cloned());
        }
        let polls = file.tools.values().filter_map(Self::poll);
        for poll in polls.filter(|poll| poll.tool == unprefixed_name) {
            spec.status_arguments
                .extend(poll.arguments.iter().chain(&poll.id_argument).cloned());
        }
        if self
            .scope
            .as_ref()
            .is_some_and(|name| self.effect.is_side_effect() || !scope::is_well_formed(name))
        {
            return Err(
                "only a read can name its own scope, which is one word such as payments:quote"
                    .to_owned(),
            );
        }
        if let Some(status) = &mut spec.status {
            if !file.serves_as_read(&status.tool) || self.reference.is_none() {
                return Err(format!(
                    "`status` needs a `reference`, and {} listed here as a read that is not withheld",
                    status.tool
                ));
            }
            status.rules = file.rules(&status.outcomes, true)?;
            if status.rules.is_empty() {
                return Err(
                    "`status` needs `outcomes`, or no answer could settle a call".to_owned(),
                );
            }
        }
        spec.rules = file.rules(&self.outcomes, self.may_move_money())?;
        if self.amount.is_some() && spec.rules.is_empty() {
            return Err(
                "a tool that moves money needs `outcomes`, or every result is unknown".to_owned(),
            );
        }
        if matches!(self.effect, Effect::Pay | Effect::Collect) {
            let rail = self.rail.as_ref().or(file.rail.as_ref());
            spec.rail = rail.map(|rail| rail.to_lowercase());
        }
        Ok(spec)
    }
}
