//! Validates a call's arguments and canonicalises them, so that policy, approvers and the upstream
//! all see the same values.

use rmcp::model::JsonObject;
use serde_json::Value;

use super::tool::{KEY_ARGUMENT, KEY_CHARS, Method, Tool, properties};
use crate::base::digest::digest;
use crate::base::redact::REDACTED;
use crate::base::source::did_you_mean;
use crate::base::text::quoted;
use crate::ledger::{Intent, SecretArguments};
use crate::model::caller::Identity;
use crate::model::payee::Country;
use crate::model::payment::Payment;
use crate::model::reason::{Code, Reason};
use crate::upstream::manifest::is_result_url;

const MAX_FAULTS_REPORTED: usize = 3;

pub struct Checked {
    pub key: Option<String>,
    /// With secret values replaced.
    pub arguments: JsonObject,
    pub secrets: SecretArguments,
    pub payment: Option<Payment>,
    /// The route's rail, or else the tool's.
    pub rail: Option<String>,
}

fn invalid(cause: impl std::fmt::Display) -> Reason {
    Code::InvalidArguments.because(format!("The arguments are not valid: {cause}."))
}

impl Tool {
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
        self.check_agent_may_give(&arguments)?;
        self.check_declared(&arguments)?;
        if let Some(missing) = spec
            .require
            .iter()
            .find(|name| !arguments.contains_key(*name))
        {
            return Err(invalid(format!("`{missing}` must be given")));
        }
        // Apply the schema's default currency here, or the server would apply it after policy has
        // run. An amount or a payee gets no default.
        if let Some(name) = &spec.currency_argument
            && !spec.set.contains_key(name)
            && let Some(default) =
                properties(&self.schema).and_then(|all| all.get(name)?.get("default"))
        {
            arguments.entry(name).or_insert_with(|| default.clone());
        }
        self.check_fixed_payment(&arguments, home)?;
        arguments.extend(spec.set.clone());
        arguments.extend(
            spec.actor_argument
                .clone()
                .map(|name| (name, self.upstream.settings.actor_for(agent).into())),
        );
        for name in &spec.approver_gives {
            arguments.entry(name).or_insert(REDACTED.into());
        }
        if let (Some(name), Some(key)) = (&self.own_key_argument, &key) {
            // The upstream sees Lango as one client, so hash in the agent to keep two agents' keys
            // from colliding.
            arguments.insert(name.clone(), digest([agent.as_str(), key])[..32].into());
        }
        let (payment, route) = spec.read_payment(&mut arguments, home)?;
        let rail = route
            .and_then(|route| route.rail.as_ref())
            .map(|rail| rail.to_lowercase());
        let rail = rail.or_else(|| spec.rail.clone());

        for (name, value) in &arguments {
            let one_line = self.has_manifest && !spec.multiline.contains(name);
            check_value(value, one_line)
                .map_err(|cause| invalid(format!("{} {cause}", quoted(name))))?;
            if let Some(pattern) = spec.patterns.get(name)
                && !pattern.is_match(
                    &value
                        .as_str()
                        .map_or_else(|| value.to_string(), str::to_owned),
                )
            {
                return Err(invalid(format!("`{name}` must match {}", pattern.as_str())));
            }
        }
        // The schema may require the callback URL. That URL holds a secret, so it is taken out
        // again here, and put back only as the call is sent.
        self.upstream
            .settings
            .fill_callback(self.unprefixed_name(), &mut arguments);
        let mut arguments = self.check_schema(arguments)?;
        arguments.retain(|name, _| !spec.callback_arguments().any(|callback| callback == name));

        let mut secrets = SecretArguments::default();
        for (name, value) in arguments
            .iter_mut()
            .filter(|(name, _)| spec.secret.contains(name))
        {
            secrets
                .0
                .insert(name.clone(), std::mem::replace(value, REDACTED.into()));
        }
        Ok(Checked {
            key,
            arguments,
            secrets,
            payment,
            rail,
        })
    }

    /// The arguments to send for a call that was checked earlier.
    pub fn arguments_to_send(intent: &Intent, secrets: &SecretArguments) -> JsonObject {
        let mut arguments = intent.arguments.clone();
        arguments.extend(secrets.0.clone());
        arguments
    }

    fn check_agent_may_give(&self, arguments: &JsonObject) -> Result<(), Reason> {
        let spec = &self.spec;
        let mut denied = spec
            .deny
            .iter()
            .chain(&spec.actor_argument)
            .chain(spec.callback_arguments());
        if let Some(name) = denied.find(|name| arguments.contains_key(*name)) {
            return Err(invalid(format!(
                "`{name}` is not allowed through this gateway"
            )));
        }
        if let Some(name) = self
            .result_url_in(arguments)
            .filter(|_| self.method == Method::CallTool)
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
            |name: &&str| spec.set.contains_key(*name) && arguments.contains_key(*name);
        let Some(name) = spec.money_arguments().find(is_overruled) else {
            return Ok(());
        };
        let payment_with = |first: &JsonObject, over: &JsonObject| {
            let mut merged = first.clone();
            merged.extend(over.clone());
            spec.read_payment(&mut merged, home)
                .ok()
                .map(|(payment, _)| payment)
        };
        if payment_with(&spec.set, arguments) == payment_with(arguments, &spec.set) {
            return Ok(());
        }
        Err(invalid(format!(
            "`{name}` is fixed by this gateway, so leave it out"
        )))
    }

    /// The name of an argument, at any depth, that says where a provider is to post a result.
    fn result_url_in<'a>(&self, arguments: &'a JsonObject) -> Option<&'a String> {
        let top = arguments
            .keys()
            .find(|name| self.spec.refuses_as_result_url(name));
        // What the manifest sets replaces the agent's value whole.
        let from_agent = arguments
            .iter()
            .filter(|(name, _)| !self.spec.set.contains_key(*name));
        top.or_else(|| {
            from_agent
                .map(|(_, value)| value)
                .find_map(nested_result_url)
        })
    }

    /// Servers ignore or act on undeclared arguments as they please, so a tool with a manifest
    /// takes none. Without a manifest, the tool's own schema decides.
    fn check_declared(&self, arguments: &JsonObject) -> Result<(), Reason> {
        let declared = || {
            properties(&self.schema)
                .into_iter()
                .flat_map(|all| all.keys())
                .map(String::as_str)
        };
        match arguments
            .keys()
            .find(|name| self.has_manifest && !declared().any(|known| known == *name))
        {
            Some(name) => Err(Code::InvalidArguments.because(format!(
                "This tool has no argument {}{}",
                quoted(name),
                did_you_mean(name, declared())
            ))),
            None => Ok(()),
        }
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
            let faults: Vec<String> = validator
                .iter_errors(&document)
                .take(MAX_FAULTS_REPORTED)
                .map(describe)
                .collect();
            return Err(invalid(faults.join("; ")));
        }
        match document {
            Value::Object(arguments) => Ok(arguments),
            _ => Err(invalid("they are not an object")),
        }
    }
}

fn take_key(arguments: &mut JsonObject) -> Result<String, Reason> {
    match arguments.remove(KEY_ARGUMENT) {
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

fn nested_result_url(value: &Value) -> Option<&String> {
    match value {
        Value::Object(members) => members
            .keys()
            .find(|name| is_result_url(name))
            .or_else(|| members.values().find_map(nested_result_url)),
        Value::Array(items) => items.iter().find_map(nested_result_url),
        _ => None,
    }
}

fn check_value(value: &Value, one_line: bool) -> Result<(), &'static str> {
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
            .try_for_each(|item| check_value(item, one_line)),
        Value::Object(members) => members
            .values()
            .try_for_each(|member| check_value(member, one_line)),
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
