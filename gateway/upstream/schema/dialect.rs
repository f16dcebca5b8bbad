//! Rewrites the schema dialects that servers emit as standard JSON Schema.
//!
//! Servers generate schemas from OpenAPI, from model vendors' formats and by hand. A strict client
//! that meets one which it cannot parse drops the whole list of tools, those of other upstreams
//! included. A schema that is already standard comes through unchanged.

use jsonschema::Validator;
use serde_json::{Map, Value, json};

use super::referenced;

type Schema = Map<String, Value>;

const MAPS_OF_SCHEMAS: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];
const SCHEMAS: [&str; 10] = [
    "items",
    "prefixItems",
    "additionalProperties",
    "anyOf",
    "oneOf",
    "allOf",
    "not",
    "if",
    "then",
    "else",
];
const COMBINATIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// The dialects that common validators know without fetching anything.
const DIALECTS: [&str; 5] = [
    "http://json-schema.org/draft-04/schema",
    "http://json-schema.org/draft-06/schema",
    "http://json-schema.org/draft-07/schema",
    "https://json-schema.org/draft/2019-09/schema",
    "https://json-schema.org/draft/2020-12/schema",
];

/// A schema for a tool's arguments, with the same meaning.
pub fn standard(schema: &Schema) -> Schema {
    let mut schema = standard_part(schema);
    schema.insert("type".to_owned(), "object".into());
    schema
}

fn standard_part(schema: &Schema) -> Schema {
    let mut schema = schema.clone();
    let dialect = schema.get("$schema").and_then(Value::as_str);
    let dialect = dialect.map(|uri| uri.trim_end_matches('#'));
    // Draft 4 is left behind, since its exclusive bounds are rewritten.
    let has_tuples_in_items = dialect.is_some_and(|uri| DIALECTS[1..4].contains(&uri));
    if !dialect.is_some_and(|uri| DIALECTS[1..].contains(&uri)) {
        schema.remove("$schema");
    }
    rewrite(&mut schema, has_tuples_in_items);
    schema
}

fn rewrite(schema: &mut Schema, has_tuples_in_items: bool) {
    schema.retain(|keyword, value| !value.is_null() || keyword == "default" || keyword == "const");
    rewrite_type(schema);
    for (exclusive, bound) in [
        ("exclusiveMinimum", "minimum"),
        ("exclusiveMaximum", "maximum"),
    ] {
        if schema.get(exclusive).is_some_and(Value::is_boolean)
            && schema.remove(exclusive) == Some(true.into())
            && let Some(limit) = schema.remove(bound)
        {
            schema.insert(exclusive.to_owned(), limit);
        }
    }
    if !has_tuples_in_items && schema.get("items").is_some_and(Value::is_array) {
        for (old, new) in [("items", "prefixItems"), ("additionalItems", "items")] {
            if let Some(value) = schema.remove(old) {
                schema.insert(new.to_owned(), value);
            }
        }
    }
    // Some clients refuse a list that does not say what it holds.
    if schema.get("type").is_some_and(|kind| kind == "array") {
        schema.entry("items").or_insert_with(|| json!({}));
    }
    rewrite_properties(schema);
    for (keyword, value) in schema {
        let parts: Vec<&mut Value> = match value {
            Value::Object(named) if MAPS_OF_SCHEMAS.contains(&keyword.as_str()) => {
                named.values_mut().collect()
            }
            _ if !SCHEMAS.contains(&keyword.as_str()) => continue,
            Value::Array(parts) => parts.iter_mut().collect(),
            part => vec![part],
        };
        for part in parts.into_iter().filter_map(Value::as_object_mut) {
            rewrite(part, has_tuples_in_items);
        }
    }
}

/// Reads type names in capitals or from programming languages, and OpenAPI's `nullable`.
fn rewrite_type(schema: &mut Schema) {
    let is_nullable = schema.remove("nullable") == Some(true.into());
    let Some(given) = schema.remove("type") else {
        return;
    };
    let standard_name = |name: &Value| {
        Some(match name.as_str()?.to_ascii_lowercase().as_str() {
            "string" | "str" => "string",
            "integer" | "int" | "long" => "integer",
            "number" | "float" | "double" => "number",
            "boolean" | "bool" => "boolean",
            "array" | "list" => "array",
            "object" | "dict" => "object",
            "null" => "null",
            _ => return None,
        })
    };
    let names = (given.as_array()).map_or(std::slice::from_ref(&given), Vec::as_slice);
    // A name such as `any` says nothing of the value.
    let Some(mut names) = names.iter().map(standard_name).collect::<Option<Vec<_>>>() else {
        return;
    };
    if is_nullable && !names.contains(&"null") {
        names.push("null");
    }
    let kind = match names[..] {
        [] => return,
        [name] if !given.is_array() => json!(name),
        _ => json!(names),
    };
    schema.insert("type".to_owned(), kind);
}

/// Makes each property's schema an object, and collects draft 3's `"required": true` in a list.
fn rewrite_properties(schema: &mut Schema) {
    let mut required = match schema.get("required") {
        Some(Value::Array(names)) => names.clone(),
        Some(name @ Value::String(_)) => vec![name.clone()],
        _ => Vec::new(),
    };
    if let Some(properties) = schema.get_mut("properties") {
        // PHP writes an empty object as an empty list.
        if !properties.is_object() {
            *properties = json!({});
        }
        for (name, property) in properties.as_object_mut().into_iter().flatten() {
            *property = match property.take() {
                Value::Object(property) => property.into(),
                Value::Bool(false) => json!({ "not": {} }),
                Value::String(kind) => json!({ "type": kind }),
                _ => json!({}),
            };
            if property["required"] == true && !required.iter().any(|known| known == name) {
                required.push(name.as_str().into());
            }
        }
    }
    required.retain(Value::is_string);
    if schema.remove("required").is_some_and(|old| old.is_array()) || !required.is_empty() {
        schema.insert("required".to_owned(), required.into());
    }
}

pub fn validator(schema: &Schema) -> Result<Validator, String> {
    jsonschema::validator_for(&Value::Object(schema.clone())).map_err(|error| error.to_string())
}

/// `None` for one that a client would refuse: some compile every output schema as they list tools.
pub fn standard_output(schema: &Schema) -> Option<Schema> {
    let schema = standard_part(schema);
    (schema.get("type")? == "object" && validator(&schema).is_ok()).then_some(schema)
}

/// Replaces a reference or a combination at the top of a schema by the properties within it, since
/// model APIs refuse either there. The result may allow more, so it is only for listing.
pub fn flattened(schema: &Schema) -> Schema {
    let (root, mut flat) = (Value::Object(schema.clone()), schema.clone());
    let mut parts: Vec<(&Value, bool)> = Vec::from_iter(referenced(&root, &root).zip(Some(true)));
    flat.remove("$ref");
    for keyword in COMBINATIONS {
        for part in root[keyword].as_array().into_iter().flatten() {
            parts.push((referenced(part, &root).unwrap_or(part), keyword == "allOf"));
        }
        flat.remove(keyword);
    }
    for (part, always_applies) in parts {
        let properties = flat.entry("properties").or_insert_with(|| json!({}));
        for (name, property) in part["properties"].as_object().into_iter().flatten() {
            properties[name] = match properties[name].take() {
                known if known.is_null() || known == *property => property.clone(),
                known if always_applies => json!({ "allOf": [known, property] }),
                known => json!({ "anyOf": [known, property] }),
            };
        }
        for name in part["required"].as_array().into_iter().flatten() {
            if always_applies
                && let Value::Array(required) = flat.entry("required").or_insert(json!([]))
                && !required.contains(name)
            {
                required.push(name.clone());
            }
        }
    }
    flat
}
