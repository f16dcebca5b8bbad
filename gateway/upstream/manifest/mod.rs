//! What each tool of an upstream does with money, stated as data.

mod answer;
mod arguments;
mod callback;
mod cases;
mod details;
pub mod draft;
mod earlier;
mod escrow;
mod fees;
mod look_up;
mod names;
mod outcome;
mod payee;
mod payment;
mod route;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

pub use answer::Answer;
pub use arguments::ImpossiblePath;
pub use callback::CallbackSpec;
use cases::Selector;
pub use details::DetailsSpec;
use earlier::{RememberSpec, ResultArgument};
use escrow::{EscrowFields, EscrowSpec};
use fees::FeeSpec;
use look_up::LookUpSpec;
pub use names::is_result_url;
pub use outcome::{OutcomeRule, classify};
pub use payee::PayeeSpec;
pub use payment::{AmountSpec, Payments, StatedPayment};
pub use route::Route;
pub use status::{FiguresSpec, StatusSpec};

use crate::base::source::{Source, SourceError, did_you_mean};
use crate::model::argument_path::ArgumentPath;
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

/// The form of the key that an upstream is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyFormat {
    Hex,
    Uuid,
}

/// What is wrong with a manifest, and where in its text.
pub struct Fault {
    offset: usize,
    cause: String,
}

/// The entry of one tool, or of one case of a tool. `docs/reference/manifests.md` explains each key.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolSpec {
    #[serde(rename = "effect")]
    written_effect: Option<Effect>,
    /// For a tool with cases, the gravest of theirs.
    #[serde(skip)]
    pub effect: Effect,
    /// Where its heading is in the manifest, in bytes.
    #[serde(skip)]
    offset: usize,
    #[serde(default, rename = "cases")]
    written_cases: BTreeMap<Spanned<String>, ToolSpec>,
    #[serde(skip)]
    pub cases: BTreeMap<String, Arc<ToolSpec>>,
    /// Its name, if it is a case.
    #[serde(skip)]
    pub case: Option<String>,
    #[serde(default)]
    pub when: BTreeMap<ArgumentPath, Selector>,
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
    pub currency_argument: Option<ArgumentPath>,
    pub payee: Option<PayeeSpec>,
    #[serde(default)]
    fees: Vec<FeeSpec>,
    /// The list whose items are its payments.
    #[serde(skip)]
    list: Option<ArgumentPath>,
    #[serde(default)]
    pub remember: Vec<RememberSpec>,
    pub changes: Option<ResultArgument>,
    pub completes: Option<ResultArgument>,
    #[serde(skip)]
    pub pays_by_changeable_result: bool,
    #[serde(default)]
    pub implicit_amount: bool,
    moves_money: Option<bool>,
    #[serde(default)]
    pub lango_pay: bool,
    pub escrow: Option<EscrowSpec>,
    #[serde(default)]
    pub always_ask: bool,

    #[serde(default)]
    pub json: Vec<ArgumentPath>,
    #[serde(default)]
    allow: Vec<ArgumentPath>,
    #[serde(default)]
    pub set: BTreeMap<ArgumentPath, Value>,
    #[serde(default)]
    pub deny: Vec<ArgumentPath>,
    #[serde(default)]
    pub require: Vec<ArgumentPath>,
    routes: Option<String>,
    /// The routes that `routes` names.
    #[serde(skip)]
    allowed_routes: Vec<Route>,
    #[serde(default)]
    pub patterns: BTreeMap<ArgumentPath, Pattern>,
    #[serde(default)]
    pub multiline: Vec<ArgumentPath>,
    #[serde(default)]
    pub personal: Vec<ArgumentPath>,
    #[serde(default)]
    pub secret: Vec<ArgumentPath>,
    #[serde(default)]
    pub secret_fields: Vec<String>,
    #[serde(default)]
    pub approver_gives: Vec<ArgumentPath>,
    pub idempotency_argument: Option<ArgumentPath>,
    pub idempotency_format: Option<KeyFormat>,
    pub actor_argument: Option<ArgumentPath>,
    pub callback: Option<CallbackSpec>,

    #[serde(default)]
    outcomes: Vec<String>,
    /// The rules that `outcomes` names, in order.
    #[serde(skip)]
    rules: Vec<OutcomeRule>,
    pub reference: Option<String>,
    #[serde(default)]
    pub details: DetailsSpec,
    pub status: Option<StatusSpec>,
    looks_up: Option<LookUpSpec>,
    /// The arguments that other tools' `status` and `poll` entries give to this one.
    #[serde(skip)]
    status_arguments: Vec<ArgumentPath>,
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
    /// Every tool and every case, as written.
    fn entries(&self) -> impl Iterator<Item = &ToolSpec> {
        let cases = self
            .tools
            .values()
            .flat_map(|tool| tool.written_cases.values());
        self.tools.values().chain(cases)
    }

    /// The entry of a tool, or of a case of it, if that is a read which is not withheld.
    fn served_read(&self, tool: &str, case: Option<&str>) -> Option<&ToolSpec> {
        let tool = self.tools.get(tool).filter(|tool| tool.is_served())?;
        let entry = case.map_or(Some(tool), |case| tool.written_cases.get(case))?;
        (entry.written_effect == Some(Effect::Read) && entry.is_served()).then_some(entry)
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
    /// The served entries that have `looks_up`, each with the name of its tool.
    look_ups: Vec<(String, Arc<ToolSpec>)>,
    source: Source,
}

impl Manifest {
    pub fn load(source: &Source) -> Result<Self, SourceError> {
        let file: ManifestFile = source.toml()?;
        if file.tools.is_empty() {
            return Err(source.error("it lists no tool; each needs a table such as [tools.pay]"));
        }
        let keys: toml::Table = source.toml()?;
        let mut tools = BTreeMap::new();
        for (name, written) in &file.tools {
            let (mut spec, offset) = (written.clone(), name.span().start);
            let name = name.get_ref();
            spec.offset = offset;
            let mut keys = keys["tools"][name].as_table().into_iter().flatten();
            let completed = if spec.written_cases.is_empty() {
                (spec.complete(name, &file)).map_err(|cause| Fault { offset, cause })
            } else if let Some((key, _)) =
                keys.find(|(key, _)| !cases::SHARED_KEYS.contains(&key.as_str()))
            {
                let cause = format!("it has cases, so `{key}` belongs in each of them");
                Err(Fault { offset, cause })
            } else if spec.is_served() {
                spec.complete_cases(name, &file)
            } else {
                Ok(())
            };
            completed.map_err(|fault| fault.located(source, name))?;
            tools.insert(name.clone(), Arc::new(spec));
        }
        let mut look_ups = Vec::new();
        for (name, tool) in tools.iter().filter(|(_, tool)| tool.is_served()) {
            let entries = [tool].into_iter().chain(tool.cases.values());
            let entries = entries.filter(|entry| entry.is_served() && entry.looks_up.is_some());
            look_ups.extend(entries.map(|entry| (name.clone(), entry.clone())));
        }
        Ok(Self {
            look_ups,
            tools,
            is_simulated: file.simulated,
            preconditions: file.preconditions,
            withheld_resources: file.withheld_resources,
            source: source.clone(),
        })
    }

    /// The entry that a call was made by.
    pub fn entry(&self, tool: &str, case: Option<&str>) -> Option<&Arc<ToolSpec>> {
        let tool = self.tools.get(tool)?;
        case.map_or(Some(tool), |case| tool.cases.get(case))
    }

    pub fn is_shipped(&self) -> bool {
        (crate::base::shipped::MANIFESTS.all()).any(|(_, source)| source.name == self.source.name)
    }

    /// The file and line at which the entry of `tool` names `path`.
    pub fn locate(&self, tool: &str, path: ImpossiblePath) -> SourceError {
        Fault::from(path).located(&self.source, tool)
    }

    pub fn reason_to_withhold(&self, spec: &ToolSpec, attested: &[String]) -> Option<String> {
        if spec.unconfirmed {
            return Some(
                "its manifest entry is a guess; check it, then delete `unconfirmed = true`"
                    .to_owned(),
            );
        }
        let unmet = self.preconditions.iter().find(|(name, _)| {
            spec.cases.is_empty() && spec.may_move_money() && !attested.contains(name)
        });
        let unmet = unmet.map(|(name, condition)| {
            format!("an operator must add \"{name}\" to `attest` once {condition}")
        });
        spec.withhold.clone().or(unmet)
    }
}

impl Fault {
    fn located(self, source: &Source, tool: &str) -> SourceError {
        source.error_at(self.offset, format!("tool {tool}: {}", self.cause))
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
            && self.completes.is_none()
            && self.moves_money != Some(false);
        is_opaque_write || self.implicit_amount
    }

    /// Whether its manifest neither withholds it nor calls it a guess.
    pub fn is_served(&self) -> bool {
        self.withhold.is_none() && !self.unconfirmed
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

    /// Checks an entry as it was written, and fills in what follows from the rest of the file.
    fn complete(&mut self, unprefixed_name: &str, file: &ManifestFile) -> Result<(), String> {
        // A case can be withheld without a thought of what it does.
        let unstated = (self.case.is_some() && !self.is_served()).then_some(Effect::Write);
        self.effect = self
            .written_effect
            .or(unstated)
            .ok_or("missing field `effect`")?;
        if !self.is_served() {
            return Ok(());
        }
        if self.case.is_none() && !self.when.is_empty() {
            return Err("`when` is for a case, such as [tools.NAME.cases.refund]".to_owned());
        }
        self.json.sort();
        self.json.dedup();
        self.check_money()?;
        self.complete_list()?;
        self.complete_escrow(file)?;
        self.complete_earlier(file)?;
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
            && (self.effect != Effect::Pay
                || self.amount.is_none()
                || self.implicit_amount
                || self.pays_a_list()
                || self.uses_earlier_results())
        {
            return Err(
                "`lango_pay` is for a `pay` tool that states its whole amount and one payee"
                    .to_owned(),
            );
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
            self.require.extend(
                routes
                    .iter()
                    .flat_map(|route| route.arguments.keys())
                    .map(|name| ArgumentPath::top_level(name, self.offset)),
            );
            self.require.sort_unstable();
            self.require.dedup();
            self.allowed_routes.clone_from(routes);
        }
        self.check_look_up(file.entries())?;
        self.expect_queries(unprefixed_name, file);
        self.check_arguments()?;
        if let Some(callback) = &self.callback {
            callback.check(&self.allowed_routes)?;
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
        if let Some(status) = &mut self.status {
            let read = file.served_read(&status.tool, status.case.as_deref());
            let Some(read) = read.filter(|_| self.reference.is_some()) else {
                return Err(format!(
                    "`status` needs a `reference`, and {} listed here as a read that is not withheld; \
                     of a tool with cases, name the `case`",
                    status.tool
                ));
            };
            status.selecting_arguments = (read.selecting_arguments())
                .ok_or("the `case` of `status` must be chosen by values, and by no pattern")?;
            status.rules = file.rules(&status.outcomes, true)?;
            if status.rules.is_empty() {
                return Err(
                    "`status` needs `outcomes`, or no answer could settle a call".to_owned(),
                );
            }
        }
        self.rules = file.rules(&self.outcomes, self.may_move_money())?;
        if self.amount.is_some() && self.rules.is_empty() {
            return Err(
                "a tool that moves money needs `outcomes`, or every result is unknown".to_owned(),
            );
        }
        if matches!(self.effect, Effect::Pay | Effect::Collect) {
            let rail = self.rail.as_ref().or(file.rail.as_ref());
            self.rail = rail.map(|rail| rail.to_lowercase());
            if self.rail.is_none() && !self.has_a_rail_on_each_route() {
                return Err(
                    "it needs a `rail`, or the profile's `payment_rails` could not limit it; \
                     write one such as rail = \"bank\" at the top of the file"
                        .to_owned(),
                );
            }
        }
        Ok(())
    }

    /// Notes the arguments that other tools' `status` and `poll` entries give to this one.
    fn expect_queries(&mut self, unprefixed_name: &str, file: &ManifestFile) {
        for other in file.entries() {
            let mut names = Vec::new();
            if let Some(status) = &other.status
                && (status.tool.as_str(), &status.case) == (unprefixed_name, &self.case)
            {
                self.status_arguments.push(status.argument.clone());
                names.extend(status.when.keys());
            }
            if let Some(poll) = other.poll().filter(|poll| poll.tool == unprefixed_name) {
                names.extend(poll.arguments.iter().chain(&poll.id_argument));
            }
            let path = |name: &String| ArgumentPath::top_level(name, self.offset);
            self.status_arguments.extend(names.into_iter().map(path));
        }
    }
}
