//! One tool as the gateway serves it: its pinned definition joined with its manifest entry.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use rmcp::model::JsonObject;
use serde_json::Value;

use super::cases::Case;
use super::listing::{corrected, listed_schema};
use crate::base::redact::{REDACTED, Redactor};
use crate::model::argument_path::ArgumentPath;
use crate::model::effect::Effect;
use crate::model::money::Cost;
use crate::policy::ToolInput;
use crate::upstream::connection::{Upstream, definition_digest};
use crate::upstream::manifest::{Answer, ToolSpec};
use crate::upstream::schema::{Shape, dialect};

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
    pub own_key_argument: Option<ArgumentPath>,
    pub(super) cases: Vec<Case>,
    pub(super) shape: Shape,
    pub(super) defaults: Vec<(ArgumentPath, Value)>,
    pub(super) validator: Option<Arc<jsonschema::Validator>>,
}

/// A tool's definition, with what its cases share.
struct Definition<'a> {
    pinned: &'a rmcp::model::Tool,
    /// The name that agents call it by.
    name: String,
    schema: JsonObject,
    shape: Shape,
    validator: Option<Arc<jsonschema::Validator>>,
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
        let spec = match &settings.manifest {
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
        let schema = dialect::standard(&pinned.input_schema);
        let validator = dialect::validator(&schema).map(Arc::new);
        let definition = Definition {
            pinned,
            name,
            shape: Shape::of(&schema),
            schema,
            validator: validator.clone().ok(),
        };
        let mut tool = Self::of_entry(upstream, &definition, spec.clone())?;
        validator.map_err(|error| format!("its input schema cannot be used: {error}"))?;
        let case = |spec: &Arc<ToolSpec>| Case {
            spec: spec.clone(),
            tool: Self::of_entry(upstream, &definition, spec.clone()).map(Arc::new),
        };
        tool.cases = spec.cases.values().map(case).collect();
        if tool.entries().next().is_none()
            && let Some((case, reason)) = tool.withheld_cases().next()
        {
            return Err(format!("so is each of its cases, such as {case}: {reason}"));
        }
        if !tool.cases.is_empty() {
            let own = tool.listed.description.as_deref().unwrap_or_default();
            let description = format!("{own}\n\n{}", tool.summary_of_cases());
            tool.listed.description = Some(description.trim_start().to_owned().into());
        }
        Ok(tool)
    }

    /// The tool as one entry of its manifest serves it.
    fn of_entry(
        upstream: &Arc<Upstream>,
        definition: &Definition<'_>,
        mut spec: Arc<ToolSpec>,
    ) -> Result<Self, String> {
        let settings = &upstream.settings;
        let mut shape = definition.shape.clone();
        if let Some(manifest) = &settings.manifest {
            if let Some(reason) = manifest.reason_to_withhold(&spec, &settings.attested) {
                return Err(reason);
            }
            let located = |path| manifest.locate(&definition.pinned.name, path).to_string();
            shape = spec.narrow(shape).map_err(located)?;
        }
        let fitted = Arc::make_mut(&mut spec);
        if fitted.cases.is_empty() {
            fitted.fit_to_schema(&definition.shape, settings.manifest.is_some())?;
        }
        if settings.callback_url(fitted).is_none() {
            fitted.withhold_without_callback_route(&settings.name)?;
        }
        Ok(Self {
            has_manifest: settings.manifest.is_some(),
            defaults: defaults(&spec, &shape),
            shape,
            ..Self::unchecked(upstream, definition, spec)
        })
    }

    /// A pseudo-tool for a non-tool method, so that scope, policy and audit apply to it as to a
    /// read.
    pub(super) fn for_method(upstream: &Arc<Upstream>, method: Method) -> Self {
        let name = <&str>::from(method);
        let definition = Definition {
            pinned: &rmcp::model::Tool::new(name, "", JsonObject::new()),
            name: name.to_owned(),
            schema: JsonObject::new(),
            shape: Shape::default(),
            validator: None,
        };
        let spec = Arc::new(ToolSpec::from_annotations(true, true));
        Self {
            method,
            ..Self::unchecked(upstream, &definition, spec)
        }
    }

    fn unchecked(
        upstream: &Arc<Upstream>,
        definition: &Definition<'_>,
        spec: Arc<ToolSpec>,
    ) -> Self {
        let (settings, pinned) = (&upstream.settings, definition.pinned);
        let declared_key = (definition.shape.members.contains_key(KEY_ARGUMENT))
            .then(|| ArgumentPath::top_level(KEY_ARGUMENT, 0));
        let own_key_argument = (spec.idempotency_argument.clone().or(declared_key))
            .filter(|_| spec.effect.is_side_effect());
        let annotations = corrected(
            pinned.annotations.clone().unwrap_or_default(),
            &spec,
            settings.manifest.is_some(),
        );
        let mut listed = pinned.clone();
        listed.name = definition.name.clone().into();
        listed.annotations = Some(annotations.clone());
        listed.input_schema = Arc::new(listed_schema(
            &definition.schema,
            &spec,
            own_key_argument.as_ref(),
        ));
        listed.output_schema = (pinned
            .output_schema
            .as_deref()
            .and_then(dialect::standard_output))
        .map(Arc::new);
        Self {
            method: Method::CallTool,
            has_manifest: false,
            for_policy: Arc::new(ToolInput {
                name: pinned.name.to_string(),
                case: spec.case.clone(),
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
            upstream: upstream.clone(),
            own_key_argument,
            cases: Vec::new(),
            shape: Shape::default(),
            defaults: Vec::new(),
            validator: definition.validator.clone(),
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

/// The schema's defaults for the arguments that decide what a call is. They are filled in, or the
/// server would apply them after policy has run. An amount or a payee gets no default.
fn defaults(spec: &ToolSpec, shape: &Shape) -> Vec<(ArgumentPath, Value)> {
    let selectors = spec.cases.values().flat_map(|case| case.when.keys());
    let paths: BTreeSet<_> = selectors.chain(&spec.currency_argument).collect();
    (paths
        .into_iter()
        .filter(|path| !spec.set.contains_key(path)))
    .filter_map(|path| Some((path.clone(), shape.at(path.steps()).default.clone()?)))
    .filter(|(_, default)| !default.is_null())
    .collect()
}
