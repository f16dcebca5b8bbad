//! A tool's definition as agents see it: with corrected annotations, and a schema that strict
//! clients take and that asks only for what is the agent's to give.

use rmcp::model::{JsonObject, ToolAnnotations};
use serde_json::{Value, json};

use super::tool::{KEY_ARGUMENT, KEY_CHARS};
use crate::model::argument_path::{ArgumentPath, Step};
use crate::model::effect::Effect;
use crate::upstream::manifest::ToolSpec;
use crate::upstream::schema::dialect;

pub(super) fn corrected(
    mut hints: ToolAnnotations,
    spec: &ToolSpec,
    has_manifest: bool,
) -> ToolAnnotations {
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
pub(super) fn listed_schema(
    schema: &JsonObject,
    spec: &ToolSpec,
    own_key_argument: Option<&ArgumentPath>,
) -> JsonObject {
    let mut listed = dialect::flattened(schema);
    listed.entry("properties").or_insert_with(|| json!({}));
    let filled = spec.filled_arguments();
    for path in filled.iter().chain(&spec.deny).chain(own_key_argument) {
        if let Some(parent) = parent_in(&mut listed, path) {
            if let Some(Value::Object(properties)) = parent.get_mut("properties") {
                properties.remove(path.name());
            }
            if let Some(Value::Array(required)) = parent.get_mut("required") {
                required.retain(|name| name != path.name());
            }
        }
    }
    for path in &spec.require {
        if let Some(parent) = parent_in(&mut listed, path) {
            require(parent, path.name());
        }
        let choices = spec.choices_for(path.as_str());
        if !choices.is_empty()
            && let Some(Value::Object(property)) = listed["properties"].get_mut(path.name())
        {
            property.insert("enum".to_owned(), json!(choices));
        }
    }
    if spec.effect.is_side_effect() {
        listed["properties"][KEY_ARGUMENT] = key_schema();
        if spec.entries().all(|case| case.effect.is_side_effect()) {
            require(&mut listed, KEY_ARGUMENT);
        }
    }
    listed
}

/// The schema of the object that holds a path's last member, unless a reference leads there: that
/// schema may describe other arguments too.
fn parent_in<'a>(schema: &'a mut JsonObject, path: &ArgumentPath) -> Option<&'a mut JsonObject> {
    let (Step::Member(_), parents) = path.steps().split_last()? else {
        return None;
    };
    parents.iter().try_fold(schema, |schema, step| match step {
        Step::Member(name) => schema.get_mut("properties")?.get_mut(name)?.as_object_mut(),
        Step::EachItem => schema.get_mut("items")?.as_object_mut(),
    })
}

fn require(schema: &mut JsonObject, name: &str) {
    if let Value::Array(required) = schema.entry("required").or_insert_with(|| json!([]))
        && !required.iter().any(|known| known == name)
    {
        required.push(name.into());
    }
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
