//! One tool as the gateway serves it: its pinned definition joined with its manifest entry.

use std::borrow::Cow;
use std::sync::Arc;

use rmcp::model::{JsonObject, ToolAnnotations};
use serde_json::{Value, json};

use crate::base::redact::{REDACTED, Redactor};
use crate::model::effect::Effect;
use crate::model::money::Cost;
use crate::policy::ToolInput;
use crate::upstream::connection::{Upstream, definition_digest};
use crate::upstream::manifest::{Answer, ToolSpec};

pub const KEY_ARGUMENT: &str = "idempotency_key";
pub const KEY_CHARS: std::ops::RangeInclusive<usize> = 8..=255;
/// The protocol allows 128, but common model APIs refuse a whole tool list over one name above 64.
const MAX_NAME_CHARS: usize = 64;

/// The MCP requests that cross the pipeline. All but the first are reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Method {
    #[strum(serialize = "tools/call")]
    CallTool,
    #[strum(serialize = "resources/read")]
    ReadResource,
    #[strum(serialize = "prompts/get")]
    GetPrompt,
    #[strum(serialize = "completion/complete")]
    Complete,
}

pub struct Tool {
    pub method: Method,
    pub has_manifest: bool,
    pub upstream: Arc<Upstream>,
    pub spec: Arc<ToolSpec>,
    /// What agents see, under the name they call it by.
    pub listed: rmcp::model::Tool,
    pub for_policy: Arc<ToolInput>,
    pub definition: String,
    pub cost: Cost,
    /// The upstream's own argument for an idempotency key.
    pub own_key_argument: Option<String>,
    pub(super) schema: Arc<JsonObject>,
    pub(super) validator: Option<jsonschema::Validator>,
}

impl Tool {
    /// Fails with the reason why the tool must be withheld.
    pub fn new(upstream: &Arc<Upstream>, pinned: &rmcp::model::Tool) -> Result<Self, String> {
        let settings = &upstream.settings;
        if pinned.name.contains(REDACTED) {
            return Err(
                "its name holds a value that is kept secret, as each one from `${NAME}` is; \
                        if it is no secret, write that value in lango.toml"
                    .to_owned(),
            );
        }
        let hints = pinned.annotations.clone().unwrap_or_default();
        let mut spec = match &settings.manifest {
            Some(manifest) => manifest
                .tools
                .get(&*pinned.name)
                .cloned()
                .ok_or("its manifest does not list it")?,
            None => Arc::new(ToolSpec::from_annotations(
                hints.read_only_hint == Some(true),
                hints.open_world_hint != Some(false),
            )),
        };
        if let Some(reason) = settings
            .manifest
            .as_ref()
            .and_then(|manifest| manifest.reason_to_withhold(&spec, &settings.attested))
        {
            return Err(reason);
        }
        let name = format!("{}{}", settings.prefix, pinned.name);
        if name.len() > MAX_NAME_CHARS {
            return Err(format!(
                "the name {name} is over {MAX_NAME_CHARS} characters; set a shorter prefix"
            ));
        }
        if name.is_empty()
            || !name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
        {
            return Err("its name holds characters that clients refuse".to_owned());
        }
        let declares = |argument: &str| {
            properties(&pinned.input_schema).is_some_and(|all| all.contains_key(argument))
        };
        let fitted = Arc::make_mut(&mut spec);
        fitted.fit_to_schema(&pinned.input_schema, settings.manifest.is_some())?;
        if settings.callback_url(fitted).is_none() {
            fitted.withhold_without_callback_route(&settings.name)?;
        }
        let validator = jsonschema::validator_for(&Value::Object((*pinned.input_schema).clone()))
            .map_err(|error| format!("its input schema cannot be used: {error}"))?;
        let own_key_argument = (spec.idempotency_argument.clone())
            .or_else(|| declares(KEY_ARGUMENT).then(|| KEY_ARGUMENT.to_owned()))
            .filter(|_| spec.effect.is_side_effect());

        Ok(Self {
            has_manifest: settings.manifest.is_some(),
            validator: Some(validator),
            ..Self::unchecked(upstream, pinned, name, spec, own_key_argument)
        })
    }

    /// A pseudo-tool for a non-tool method, so that scope, policy and audit apply to it as to a
    /// read.
    pub(super) fn for_method(upstream: &Arc<Upstream>, method: Method) -> Self {
        let name = <&str>::from(method);
        let definition = rmcp::model::Tool::new(name, "", JsonObject::new());
        let spec = Arc::new(ToolSpec::from_annotations(true, true));
        Self {
            method,
            ..Self::unchecked(upstream, &definition, name.to_owned(), spec, None)
        }
    }

    fn unchecked(
        upstream: &Arc<Upstream>,
        pinned: &rmcp::model::Tool,
        name: String,
        spec: Arc<ToolSpec>,
        own_key_argument: Option<String>,
    ) -> Self {
        let settings = &upstream.settings;
        let annotations = corrected(
            pinned.annotations.clone().unwrap_or_default(),
            &spec,
            settings.manifest.is_some(),
        );
        let mut listed = pinned.clone();
        listed.name = name.into();
        listed.annotations = Some(annotations.clone());
        listed.input_schema = Arc::new(listed_schema(
            &pinned.input_schema,
            &spec,
            own_key_argument.as_ref(),
        ));
        Self {
            method: Method::CallTool,
            has_manifest: false,
            for_policy: Arc::new(ToolInput {
                name: pinned.name.to_string(),
                upstream: settings.name.clone(),
                effect: spec.effect,
                annotations,
                rail: spec.rail.clone(),
                remote: !spec.local || !settings.is_on_this_machine(),
                implicit_amount: spec.implicit_amount,
            }),
            cost: settings
                .costs
                .get(&*pinned.name)
                .copied()
                .or(settings.default_cost)
                .or(spec.cost)
                .unwrap_or_default(),
            definition: definition_digest(pinned),
            schema: pinned.input_schema.clone(),
            upstream: upstream.clone(),
            own_key_argument,
            validator: None,
            listed,
            spec,
        }
    }

    pub fn name(&self) -> &str {
        &self.listed.name
    }

    /// A redactor for the upstream's credentials and the secret fields of `answer`.
    pub fn redactor(&self, answer: Option<&Answer<'_>>) -> Cow<'_, Redactor> {
        let mut redactor = self.upstream.redactor();
        let secrets = answer.into_iter().flat_map(|answer| {
            self.spec
                .secret_fields
                .iter()
                .flat_map(|name| answer.members_named(name))
        });
        secrets.for_each(|secret| redactor.to_mut().add_value(secret));
        redactor
    }

    /// Whether only the server's `readOnlyHint` says that this is a read. Some servers mark paying
    /// tools read-only, so such a call is never retried, and a freeze stops it.
    pub fn is_presumed_read(&self) -> bool {
        self.method == Method::CallTool && !self.has_manifest && self.spec.effect == Effect::Read
    }

    pub fn unprefixed_name(&self) -> &str {
        &self.for_policy.name
    }
}

pub(super) fn properties(schema: &JsonObject) -> Option<&JsonObject> {
    schema.get("properties")?.as_object()
}

fn corrected(mut hints: ToolAnnotations, spec: &ToolSpec, has_manifest: bool) -> ToolAnnotations {
    hints.read_only_hint = Some(spec.effect == Effect::Read);
    hints.destructive_hint = Some(match spec.effect {
        Effect::Read => false,
        Effect::Write => has_manifest || hints.destructive_hint != Some(false),
        Effect::Collect | Effect::Pay => true,
    });
    // The key makes a repeat of any side effect harmless.
    hints.idempotent_hint =
        Some(has_manifest || spec.effect.is_side_effect() || hints.idempotent_hint == Some(true));
    hints.open_world_hint = Some(!spec.local);
    hints
}

/// The upstream's schema without the arguments that are not the agent's to give, and with the key.
fn listed_schema(
    schema: &JsonObject,
    spec: &ToolSpec,
    own_key_argument: Option<&String>,
) -> JsonObject {
    let hidden: Vec<&String> = spec
        .filled_arguments()
        .chain(&spec.deny)
        .chain(own_key_argument)
        .collect();
    if hidden.is_empty() && spec.effect == Effect::Read && spec.require.is_empty() {
        return schema.clone();
    }
    let mut properties = properties(schema).cloned().unwrap_or_default();
    let mut required = schema
        .get("required")
        .and_then(Value::as_array)
        .cloned()
        .unwrap_or_default();
    properties.retain(|name, _| !hidden.contains(&name));
    required.retain(|name| !hidden.iter().any(|hidden| name == *hidden));
    for name in &spec.require {
        if !required.iter().any(|known| known == name) {
            required.push(name.as_str().into());
        }
        let choices = spec.choices_for(name);
        if !choices.is_empty()
            && let Some(Value::Object(property)) = properties.get_mut(name)
        {
            property.insert("enum".to_owned(), json!(choices));
        }
    }
    if spec.effect.is_side_effect() {
        properties.insert(KEY_ARGUMENT.to_owned(), key_schema());
        required.push(KEY_ARGUMENT.into());
    }
    let mut listed = schema.clone();
    listed.insert("properties".to_owned(), properties.into());
    listed.insert("required".to_owned(), required.into());
    listed
}

pub fn key_schema() -> Value {
    json!({
        "type": "string",
        "minLength": KEY_CHARS.start(),
        "maxLength": KEY_CHARS.end(),
        "description": "A unique name that you choose for this action, such as an invoice number or a UUID. \
            Repeating the call with the same key never runs it twice: it returns the first call's result.",
    })
}
