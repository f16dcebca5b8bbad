//! Validates a call's arguments and canonicalises them, so that policy, approvers and the upstream
//! all see the same values.

use std::collections::BTreeMap;

use rmcp::model::JsonObject;
use serde_json::Value;

use super::tool::{KEY_ARGUMENT, KEY_CHARS, Method, Tool};
use crate::base::digest::digest;
use crate::base::redact::REDACTED;
use crate::base::source::did_you_mean;
use crate::base::text::quoted;
use crate::ledger::{Intent, SecretArguments};
use crate::model::argument_path::{ArgumentPath, Step};
use crate::model::caller::Identity;
use crate::model::payee::Country;
use crate::model::reason::{Code, Reason};
use crate::upstream::manifest::{KeyFormat, Payments, StatedPayment, is_result_url};
use crate::upstream::schema::{INTEGER, Shape, type_of};

const MAX_FAULTS_REPORTED: usize = 3;

pub struct Checked {
    pub key: Option<String>,
    /// With secret values replaced, and JSON text decoded.
    pub arguments: JsonObject,
    pub secrets: SecretArguments,
    /// Empty for a tool that takes its money from earlier results.
    pub payments: Payments,
    /// For such a tool: what the arguments themselves say.
    pub stated: Vec<StatedPayment>,
    /// The route's rail, or else the tool's.
    pub rail: Option<String>,
}

pub(super) fn invalid(cause: impl std::fmt::Display) -> Reason {
    Code::InvalidArguments.because(format!("The arguments are not valid: {cause}."))
}

impl Tool {
    /// For a tool that [`Tool::select`] has given.
    pub fn check(
        &self,
        mut arguments: JsonObject,
        agent: &Identity,
        home: Option<Country>,
    ) -> Result<Checked, Reason> {
        let spec = &self.spec;
        let key = spec
            .effect
            .is_side_effect()
            .then(|| take_key(&mut arguments))
            .transpose()?;
        self.shape.conform(&mut arguments).map_err(invalid)?;
        if !self.cases.is_empty() || !spec.is_selected_by(&arguments) {
            return Err(invalid("they match no case of this tool"));
        }
        spec.spell_selectors(&mut arguments);
        self.check_agent_may_give(&arguments)?;
        check_members(&self.shape, &arguments, &|| None)?;
        let is_missing = |path: &&ArgumentPath| {
            let values = path.in_each_item(&arguments);
            values.iter().any(|value| value.is_none_or(Value::is_null))
        };
        if let Some(missing) = spec.require.iter().find(is_missing) {
            return Err(invalid(format!("`{missing}` must be given")));
        }
        self.fill_defaults(&mut arguments);
        self.check_fixed_payment(&arguments, home)?;
        self.fill(&mut arguments, agent, key.as_deref());
        let (mut stated, route) = spec.read_payments(&mut arguments, home)?;
        let payments = match spec.uses_earlier_results() {
            true => Payments::default(),
            false => spec.complete_payments(&std::mem::take(&mut stated), &BTreeMap::new())?,
        };
        let rail = route
            .and_then(|route| route.rail.as_ref())
            .map(|rail| rail.to_lowercase());
        let rail = rail.or_else(|| spec.rail.clone());

        for (name, value) in &arguments {
            check_value(self.shape.member(name), value, self.has_manifest)
                .map_err(|cause| invalid(format!("{} {cause}", quoted(name))))?;
        }
        self.check_patterns(&arguments)?;
        // The schema may require the callback URL. That URL holds a secret, so it is taken out
        // again here, and put back only as the call is sent.
        self.upstream
            .settings
            .fill_callback(self.unprefixed_name(), &mut arguments);
        if spec.json.is_empty() {
            arguments = self.check_schema(arguments)?;
        } else {
            self.check_schema(self.encoded(arguments.clone()))?;
        }
        arguments.retain(|name, _| !spec.callback_arguments().any(|callback| callback == name));

        let mut secrets = SecretArguments::default();
        for path in &spec.secret {
            path.update(&mut arguments, |value| {
                let value = std::mem::replace(value, REDACTED.into());
                secrets.0.insert(path.to_string(), value);
            });
        }
        Ok(Checked {
            key,
            arguments,
            secrets,
            payments,
            stated,
            rail,
        })
    }

    /// The arguments to send for a call that was checked earlier.
    pub fn arguments_to_send(intent: &Intent, secrets: &SecretArguments) -> JsonObject {
        let mut arguments = intent.arguments.clone();
        // A secret that holds another is put back after it.
        for (path, value) in secrets.0.iter().rev() {
            match arguments.get_mut(path) {
                Some(top_level) => top_level.clone_from(value),
                None => ArgumentPath::stored(path).insert(&mut arguments, value),
            }
        }
        for path in intent.json_arguments.iter().rev() {
            encode(&ArgumentPath::stored(path), &mut arguments);
        }
        arguments
    }

    /// Checked arguments, with JSON as text again where the tool takes it so.
    pub fn encoded(&self, mut arguments: JsonObject) -> JsonObject {
        for path in self.spec.json.iter().rev() {
            encode(path, &mut arguments);
        }
        arguments
    }

    /// Takes the actor out of arguments that Lango filled, so that they can be checked again.
    pub fn remove_actor(&self, arguments: &mut JsonObject) {
        // It may be within JSON text. If that cannot be decoded, the check will say so.
        if let Some(path) = &self.spec.actor_argument
            && self.shape.conform(arguments).is_ok()
        {
            path.remove(arguments);
        }
    }

    pub(super) fn fill_defaults(&self, arguments: &mut JsonObject) {
        for (path, default) in &self.defaults {
            path.insert_if_absent(arguments, default);
        }
    }

    /// Adds the arguments that Lango gives, and a placeholder for each that an approver will.
    fn fill(&self, arguments: &mut JsonObject, agent: &Identity, key: Option<&str>) {
        let spec = &self.spec;
        for (path, value) in &spec.set {
            path.insert(arguments, value);
        }
        if let Some(path) = &spec.actor_argument {
            path.insert(arguments, &self.upstream.settings.actor_for(agent).into());
        }
        for path in &spec.approver_gives {
            path.insert_if_absent(arguments, &REDACTED.into());
        }
        if let (Some(path), Some(key)) = (&self.own_key_argument, key) {
            // The upstream sees Lango as one client, so hash in the agent to keep two agents' keys
            // from colliding.
            let mut own_key = digest([agent.as_str(), key])[..32].to_owned();
            if spec.idempotency_format == Some(KeyFormat::Uuid) {
                let bytes = u128::from_str_radix(&own_key, 16)
                    .unwrap_or_default()
                    .to_be_bytes();
                own_key = uuid::Builder::from_random_bytes(bytes)
                    .into_uuid()
                    .to_string();
            }
            path.insert(arguments, &own_key.into());
        }
    }

    fn check_agent_may_give(&self, arguments: &JsonObject) -> Result<(), Reason> {
        let spec = &self.spec;
        let mut denied = spec.deny.iter().chain(&spec.actor_argument);
        let mut callbacks = spec.callback_arguments().map(String::as_str);
        if let Some(name) = (denied.find(|path| path.is_given(arguments)))
            .map(ArgumentPath::as_str)
            .or_else(|| callbacks.find(|name| arguments.contains_key(*name)))
        {
            return Err(invalid(format!(
                "`{name}` is not allowed through this gateway"
            )));
        }
        if let Some(name) =
            result_url_in(&self.shape, arguments).filter(|_| self.method == Method::CallTool)
        {
            return Err(invalid(format!(
                "{} says where results are posted, which agents may not choose",
                quoted(name)
            )));
        }
        Ok(())
    }

    /// Paying the manifest's amount or payee in place of the one that the agent gave would mislead
    /// the agent.
    fn check_fixed_payment(
        &self,
        arguments: &JsonObject,
        home: Option<Country>,
    ) -> Result<(), Reason> {
        let spec = &self.spec;
        let is_overruled =
            |path: &&ArgumentPath| spec.set.contains_key(path) && path.is_given(arguments);
        let Some(path) = spec.money_arguments().find(is_overruled) else {
            return Ok(());
        };
        let payments_after = |fill: fn(&ArgumentPath, &mut JsonObject, &Value)| {
            let mut merged = arguments.clone();
            for (path, value) in &spec.set {
                fill(path, &mut merged, value);
            }
            let read = spec.read_payments(&mut merged, home);
            read.ok().map(|(payments, _)| payments)
        };
        if payments_after(ArgumentPath::insert) == payments_after(ArgumentPath::insert_if_absent) {
            return Ok(());
        }
        Err(invalid(format!(
            "`{path}` is fixed by this gateway, so leave it out"
        )))
    }

    /// The arguments that hold only a placeholder, which no pattern or schema can judge.
    fn awaited_from_approver<'a>(
        &'a self,
        arguments: &'a JsonObject,
    ) -> impl Iterator<Item = &'a ArgumentPath> {
        let paths = self.spec.approver_gives.iter();
        paths.filter(|path| path.get(arguments).is_some_and(|value| value == REDACTED))
    }

    fn check_patterns(&self, arguments: &JsonObject) -> Result<(), Reason> {
        for (path, pattern) in &self.spec.patterns {
            let matches = |value: &Value| match value {
                Value::String(text) => pattern.is_match(text),
                other => pattern.is_match(&other.to_string()),
            };
            if !path
                .in_each_item(arguments)
                .into_iter()
                .flatten()
                .all(matches)
                && self
                    .awaited_from_approver(arguments)
                    .all(|awaited| awaited != path)
            {
                return Err(invalid(format!("`{path}` must match {}", pattern.as_str())));
            }
        }
        Ok(())
    }

    fn check_schema(&self, arguments: JsonObject) -> Result<JsonObject, Reason> {
        let document = Value::Object(arguments);
        if let Some(validator) = self
            .validator
            .as_ref()
            .filter(|validator| !validator.is_valid(&document))
        {
            // Masked, because a value may be a secret.
            let describe = |fault: jsonschema::ValidationError<'_>| {
                let path = fault.instance_path().to_string();
                let subject = path
                    .strip_prefix('/')
                    .map_or("the arguments".to_owned(), quoted);
                fault
                    .masked_with(subject)
                    .to_string()
                    .chars()
                    .take(300)
                    .collect::<String>()
            };
            let awaited = (document.as_object().into_iter())
                .flat_map(|arguments| self.awaited_from_approver(arguments));
            let awaited: Vec<_> = awaited
                .map(|path| format!("/{path}").replace('.', "/"))
                .collect();
            let faults: Vec<String> = validator
                .iter_errors(&document)
                .filter(|fault| !awaited.contains(&fault.instance_path().to_string()))
                .take(MAX_FAULTS_REPORTED)
                .map(describe)
                .collect();
            if !faults.is_empty() {
                return Err(invalid(faults.join("; ")));
            }
        }
        match document {
            Value::Object(arguments) => Ok(arguments),
            _ => Err(invalid("they are not an object")),
        }
    }
}

pub fn take_key(arguments: &mut JsonObject) -> Result<String, Reason> {
    let as_text = |key: Value| match type_of(&key) {
        // A host may have rounded a longer number, and so made two keys into one.
        INTEGER if key.to_string().len() <= 15 => key.to_string().into(),
        _ => key,
    };
    match arguments.remove(KEY_ARGUMENT).map(as_text) {
        Some(Value::String(key)) if KEY_CHARS.contains(&key.chars().count()) && !key.contains(char::is_control) => {
            Ok(key)
        }
        _ => Err(Code::InvalidIdempotencyKey.because(format!(
            "This tool needs `{KEY_ARGUMENT}`: text of {} to {} characters that names this one action, such as a UUID.",
            KEY_CHARS.start(),
            KEY_CHARS.end()
        ))),
    }
}

fn encode(path: &ArgumentPath, arguments: &mut JsonObject) {
    path.update(arguments, |value| {
        if !value.is_null() {
            *value = value.to_string().into();
        }
    });
}

/// The name of an argument, at any depth, that says where a provider is to post a result.
fn result_url_in<'a>(shape: &Shape, members: &'a JsonObject) -> Option<&'a String> {
    fn within<'a>(shape: &Shape, value: &'a Value) -> Option<&'a String> {
        match value {
            Value::Object(members) => result_url_in(shape, members),
            Value::Array(items) => items.iter().find_map(|item| within(shape.item(), item)),
            _ => None,
        }
    }
    members
        .iter()
        .find_map(|(name, value)| match shape.member(name) {
            shape if shape.is_pinned => None,
            _ if is_result_url(name) => Some(name),
            shape => within(shape, value),
        })
}

/// Refuses an unknown member of any object that a manifest's path goes through. A server may act on
/// it, or take it for another spelling of the member that was checked. `at` is the object's path.
fn check_members(
    shape: &Shape,
    members: &JsonObject,
    at: &dyn Fn() -> Option<ArgumentPath>,
) -> Result<(), Reason> {
    fn check(shape: &Shape, value: &Value, at: &dyn Fn() -> ArgumentPath) -> Result<(), Reason> {
        match value {
            _ if !shape.is_on_a_path => Ok(()),
            _ if !shape.can_be(type_of(value)) => {
                let kind = if shape.members.is_empty() {
                    "a list"
                } else {
                    "an object"
                };
                Err(invalid(format!("`{}` must be {kind}", at())))
            }
            Value::Object(members) => check_members(shape, members, &|| Some(at())),
            Value::Array(items) => (items.iter())
                .try_for_each(|item| check(shape.item(), item, &|| at().then(Step::EachItem))),
            _ => Ok(()),
        }
    }
    for (name, value) in members.iter().filter(|_| shape.is_on_a_path) {
        let path = || match at() {
            Some(parent) => parent.then(Step::Member(name.clone())),
            None => ArgumentPath::top_level(name, 0),
        };
        let Some(member) = shape.members.get(name) else {
            let suggestion = did_you_mean(name, shape.members.keys().map(String::as_str));
            return Err(Code::InvalidArguments.because(format!(
                "This tool has no argument {}{suggestion}",
                quoted(path().as_str())
            )));
        };
        check(member, value, &path)?;
    }
    Ok(())
}

fn check_value(shape: &Shape, value: &Value, one_line: bool) -> Result<(), &'static str> {
    let one_line = one_line && !shape.is_multiline;
    match value {
        // Servers echo text into their results, where a line break can forge a status line.
        Value::String(text)
            if one_line
                && text.contains(|c: char| c.is_control() || "\u{2028}\u{2029}".contains(c)) =>
        {
            Err("holds a line break or another control character")
        }
        Value::Number(number) if !is_exact(number) => {
            Err("is a number with more digits than can be checked exactly")
        }
        Value::Array(items) => items
            .iter()
            .try_for_each(|item| check_value(shape.item(), item, one_line)),
        Value::Object(members) => members
            .iter()
            .try_for_each(|(name, member)| check_value(shape.member(name), member, one_line)),
        _ => Ok(()),
    }
}

/// Rego holds numbers as 64-bit integers or doubles. It must not judge a rounded copy.
fn is_exact(number: &serde_json::Number) -> bool {
    let mantissa = number.as_str().split(['e', 'E']).next().unwrap_or_default();
    let digits = mantissa.replace(['-', '.'], "");
    let significant = digits.trim_matches('0').len();
    let is_integer = !number.as_str().contains(['.', 'e', 'E']);
    let fits_a_double = significant <= 17
        && number
            .as_f64()
            .is_some_and(|double| double.is_normal() || significant == 0);
    number.is_i64() || number.is_u64() || (!is_integer && fits_a_double)
}
