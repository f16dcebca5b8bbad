//! A tool's input schema, reduced to what Lango needs: which values can stand where.
//!
//! The validator has the last word on a call. A [`Shape`] answers the questions that it cannot:
//! whether a manifest's path can exist, which type a value was meant to have, and which members an
//! object declares. References and combinations are resolved once, when the tool is loaded.

mod conform;
pub mod dialect;

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::base::source::did_you_mean;
use crate::model::argument_path::{ArgumentPath, Step, written};

/// Past either limit, a part of a schema counts as allowing anything. Schemas can be recursive.
const MAX_DEPTH: usize = 16;
const MAX_PARTS: usize = 5000;

/// A set of JSON types.
pub type Types = u8;
const NULL: Types = 1;
const BOOLEAN: Types = 2;
pub const INTEGER: Types = 4;
const FRACTION: Types = 8;
pub const NUMBER: Types = INTEGER | FRACTION;
pub const STRING: Types = 16;
pub const ARRAY: Types = 32;
pub const OBJECT: Types = 64;
pub const ANY: Types = 127;

#[derive(Clone, Debug)]
pub struct Shape {
    pub types: Types,
    pub members: BTreeMap<String, Shape>,
    /// No other member is possible, so a manifest cannot name one.
    pub is_closed: bool,
    pub items: Option<Box<Shape>>,
    /// The object that holds it must have it.
    pub is_required: bool,
    pub default: Option<Value>,
    /// The only values that it can have. Empty if the schema lists none.
    pub choices: Vec<Value>,

    /// A manifest's path goes through it, so it must be the object or list that the path expects,
    /// and may hold no unknown member.
    pub is_on_a_path: bool,
    /// It is sent as a string that holds JSON.
    pub is_json_text: bool,
    pub is_multiline: bool,
    /// The manifest decides its value.
    pub is_pinned: bool,
}

static UNKNOWN: Shape = Shape::anything();

impl Default for Shape {
    fn default() -> Self {
        Self::anything()
    }
}

impl Shape {
    const fn anything() -> Self {
        Self {
            types: ANY,
            members: BTreeMap::new(),
            is_closed: false,
            items: None,
            is_required: false,
            default: None,
            choices: Vec::new(),
            is_on_a_path: false,
            is_json_text: false,
            is_multiline: false,
            is_pinned: false,
        }
    }

    /// For a schema that [`dialect::standard`] has been through.
    pub fn of(schema: &Map<String, Value>) -> Self {
        let (root, mut parts_left) = (Value::Object(schema.clone()), MAX_PARTS);
        Self::compile(&root, &root, 0, &mut parts_left)
    }

    fn compile(schema: &Value, root: &Value, depth: usize, parts_left: &mut usize) -> Self {
        let mut shape = Self::anything();
        // The arguments themselves are always listed, however much the earlier ones took.
        if depth > MAX_DEPTH || (*parts_left == 0 && depth > 1) {
            return shape;
        }
        *parts_left = parts_left.saturating_sub(1);
        let mut inner = |schema| Self::compile(schema, root, depth + 1, parts_left);
        let list = |keyword| schema[keyword].as_array().map_or(&[][..], Vec::as_slice);

        shape.types = match &schema["type"] {
            _ if schema == false || schema["not"].as_object().is_some_and(Map::is_empty) => 0,
            Value::Null => ANY,
            Value::Array(names) => names.iter().fold(0, |all, name| all | types_named(name)),
            name => types_named(name),
        };
        shape.choices = list("enum").to_vec();
        shape.choices.extend(schema.get("const").cloned());
        if !shape.choices.is_empty() {
            shape.types &= (shape.choices.iter()).fold(0, |all, choice| all | type_of(choice));
        }
        shape.default = schema.get("default").cloned();
        shape.is_closed =
            schema["additionalProperties"] == false && schema.get("patternProperties").is_none();
        for (name, member) in schema["properties"].as_object().into_iter().flatten() {
            shape.members.insert(name.clone(), inner(member));
        }
        if schema["items"].is_object() && schema.get("prefixItems").is_none() {
            shape.items = Some(Box::new(inner(&schema["items"])));
        }
        for part in referenced(schema, root).into_iter().chain(list("allOf")) {
            shape = shape.and(inner(part));
        }
        for keyword in ["anyOf", "oneOf"] {
            if let Some(either) = list(keyword).iter().map(&mut inner).reduce(Self::or) {
                shape = shape.and(either);
            }
        }
        for name in list("required").iter().filter_map(Value::as_str) {
            if let Some(member) = shape.members.get_mut(name) {
                member.is_required = true;
            }
        }
        shape
    }

    /// A value must fit both.
    fn and(mut self, other: Self) -> Self {
        self.types &= other.types;
        self.is_closed |= other.is_closed;
        self.is_required |= other.is_required;
        self.default = self.default.or(other.default);
        if self.choices.is_empty() {
            self.choices = other.choices;
        }
        merge(&mut self.members, other.members, Self::and);
        self.items = match (self.items, other.items) {
            (Some(ours), Some(theirs)) => Some(Box::new(ours.and(*theirs))),
            (ours, theirs) => ours.or(theirs),
        };
        self
    }

    /// A value must fit either.
    fn or(mut self, other: Self) -> Self {
        let is_unlisted = |shape: &Self| shape.choices.is_empty() && shape.can_be(!NULL);
        if is_unlisted(&self) || is_unlisted(&other) {
            self.choices.clear();
        } else {
            self.choices.extend(other.choices.iter().cloned());
        }
        self.is_closed = [&self, &other]
            .iter()
            .all(|shape| shape.is_closed || !shape.can_be(OBJECT));
        let both_are_lists = self.can_be(ARRAY) && other.can_be(ARRAY);
        self.items = match (self.items, other.items) {
            (Some(ours), Some(theirs)) => Some(Box::new(ours.or(*theirs))),
            _ if both_are_lists => None,
            (ours, theirs) => ours.or(theirs),
        };
        self.types |= other.types;
        self.is_required &= other.is_required;
        merge(&mut self.members, other.members, Self::or);
        self
    }

    pub fn can_be(&self, types: Types) -> bool {
        self.types & types != 0
    }

    pub fn member(&self, name: &str) -> &Self {
        self.members.get(name).unwrap_or(&UNKNOWN)
    }

    pub fn item(&self) -> &Self {
        self.items.as_deref().unwrap_or(&UNKNOWN)
    }

    pub fn at(&self, steps: &[Step]) -> &Self {
        steps.iter().fold(self, |shape, step| match step {
            Step::Member(name) => shape.member(name),
            Step::EachItem => shape.item(),
        })
    }

    /// Adds a path that a manifest names, and returns the shape at its end. With `closes`, the
    /// objects on the way take no unknown member from then on. The error says why the path cannot
    /// exist, and continues a sentence about it.
    pub fn declare(&mut self, path: &ArgumentPath, closes: bool) -> Result<&mut Self, String> {
        let mut shape = self;
        for (index, step) in path.steps().iter().enumerate() {
            let parent = || written(&path.steps()[..index]);
            let (needed, noun) = match step {
                Step::Member(_) => (OBJECT, "an object"),
                Step::EachItem => (ARRAY, "a list"),
            };
            if !shape.can_be(needed) {
                let advice = match shape.types & !NULL {
                    STRING => "; if that text holds JSON, list it under `json`",
                    ARRAY => "; write `[]` after the name of a list",
                    _ => "",
                };
                return Err(format!("but `{}` is not {noun}{advice}", parent()));
            }
            if closes {
                shape.is_on_a_path = true;
                shape.types &= needed | NULL;
            }
            shape = match step {
                Step::Member(name) if shape.is_closed && !shape.members.contains_key(name) => {
                    let known = shape.members.keys().map(String::as_str);
                    let suggestion = match shape.members.contains_key(path.as_str()) {
                        true => "; put `\\` before a dot that is part of a name".to_owned(),
                        false => did_you_mean(name, known),
                    };
                    return Err(format!("which the tool does not have{suggestion}"));
                }
                Step::Member(name) => shape.members.entry(name.clone()).or_default(),
                Step::EachItem => shape.items.get_or_insert_default(),
            };
        }
        Ok(shape)
    }

    /// Every value that it describes, outer ones first.
    pub fn paths(&self) -> Vec<(ArgumentPath, &Self)> {
        let mut all: Vec<_> = (self.members.iter())
            .map(|(name, shape)| (ArgumentPath::top_level(name, 0), shape))
            .collect();
        let mut next = 0;
        while let Some((path, shape)) = all.get(next).cloned() {
            let members = shape.members.iter();
            all.extend(members.map(|(name, inner)| (path.then(Step::Member(name.clone())), inner)));
            all.extend((shape.items.as_deref()).map(|item| (path.then(Step::EachItem), item)));
            next += 1;
        }
        all
    }
}

/// The part of the same document that `$ref` points to.
fn referenced<'a>(schema: &Value, root: &'a Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}

fn merge(
    ours: &mut BTreeMap<String, Shape>,
    theirs: BTreeMap<String, Shape>,
    combine: fn(Shape, Shape) -> Shape,
) {
    for (name, shape) in theirs {
        let combined = match ours.remove(&name) {
            Some(known) => combine(known, shape),
            None => shape,
        };
        ours.insert(name, combined);
    }
}

fn types_named(name: &Value) -> Types {
    match name.as_str().unwrap_or_default() {
        "null" => NULL,
        "boolean" => BOOLEAN,
        "integer" => INTEGER,
        "number" => NUMBER,
        "string" => STRING,
        "array" => ARRAY,
        "object" => OBJECT,
        _ => ANY,
    }
}

pub fn type_of(value: &Value) -> Types {
    match value {
        Value::Null => NULL,
        Value::Bool(_) => BOOLEAN,
        Value::Number(number) if number.as_str().contains(['.', 'e', 'E']) => FRACTION,
        Value::Number(_) => INTEGER,
        Value::String(_) => STRING,
        Value::Array(_) => ARRAY,
        Value::Object(_) => OBJECT,
    }
}
