//! A path to a value within a call's arguments, such as `request.amount` or `transfers[].amount`.

use std::cmp::Ordering;
use std::fmt;

use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;

type Arguments = Map<String, Value>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Member(String),
    /// `[]`. There is no step to one item, since the other items would go unchecked.
    EachItem,
}

/// Paths are equal when their steps are.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Spanned<String>")]
pub struct ArgumentPath {
    text: String,
    /// Never empty, and the first is a member.
    steps: Vec<Step>,
    /// Where its manifest names it, in bytes.
    pub offset: usize,
}

impl ArgumentPath {
    pub fn parse(text: &str, offset: usize) -> Result<Self, String> {
        let invalid = || {
            format!(
                "`{text}` is not a path such as `request.amount` or `transfers[].amount`; \
                 put `\\` before a dot or a bracket that is part of a name"
            )
        };
        let (mut steps, mut rest) = (Vec::new(), text.chars().peekable());
        loop {
            let mut name = String::new();
            while let Some(letter) = rest.next_if(|letter| !".[]".contains(*letter)) {
                name.push(match letter {
                    '\\' => rest.next().ok_or_else(invalid)?,
                    plain => plain,
                });
            }
            if name.is_empty() {
                return Err(invalid());
            }
            steps.push(Step::Member(name));
            while rest.next_if_eq(&'[').is_some() {
                rest.next_if_eq(&']').ok_or_else(invalid)?;
                steps.push(Step::EachItem);
            }
            match rest.next() {
                Some('.') => {}
                Some(_) => return Err(invalid()),
                None => return Ok(Self::of_steps(steps, offset)),
            }
        }
    }

    /// The argument of exactly this name.
    pub fn top_level(name: &str, offset: usize) -> Self {
        Self::of_steps(vec![Step::Member(name.to_owned())], offset)
    }

    /// A path that a call's record holds as text.
    pub fn stored(text: &str) -> Self {
        Self::parse(text, 0).unwrap_or_else(|_| Self::top_level(text, 0))
    }

    pub fn then(&self, step: Step) -> Self {
        Self::of_steps([&self.steps[..], &[step]].concat(), self.offset)
    }

    fn of_steps(steps: Vec<Step>, offset: usize) -> Self {
        Self {
            text: written(&steps),
            steps,
            offset,
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The name of the last member that it passes.
    pub fn name(&self) -> &str {
        let last = self.steps.iter().rev().find_map(|step| match step {
            Step::Member(name) => Some(name.as_str()),
            Step::EachItem => None,
        });
        last.unwrap_or_default()
    }

    pub fn is_top_level(&self) -> bool {
        self.steps.len() == 1
    }

    /// Whether it leads to a value within the one at `outer`.
    pub fn is_within(&self, outer: &Self) -> bool {
        self.steps.len() > outer.steps.len() && self.steps.starts_with(&outer.steps)
    }

    /// The innermost list that it goes through.
    pub fn list(&self) -> Option<Self> {
        let end = (self.steps.iter()).rposition(|step| *step == Step::EachItem)?;
        Some(Self::of_steps(self.steps[..end].to_vec(), self.offset))
    }

    /// For a path through no list.
    pub fn get<'a>(&self, arguments: &'a Arguments) -> Option<&'a Value> {
        self.in_item(arguments, 0)
    }

    /// The value that the path reaches if `[]` stands for the item at `index`.
    pub fn in_item<'a>(&self, arguments: &'a Arguments, index: usize) -> Option<&'a Value> {
        let (first, rest) = self.split();
        rest.iter()
            .try_fold(arguments.get(first)?, |value, step| match step {
                Step::Member(name) => value.get(name),
                Step::EachItem => value.get(index),
            })
    }

    pub fn in_item_mut<'a>(
        &self,
        arguments: &'a mut Arguments,
        index: usize,
    ) -> Option<&'a mut Value> {
        let (first, rest) = self.split();
        rest.iter()
            .try_fold(arguments.get_mut(first)?, |value, step| match step {
                Step::Member(name) => value.get_mut(name),
                Step::EachItem => value.get_mut(index),
            })
    }

    /// What the path reaches through every item, with `None` wherever a step is missing.
    pub fn in_each_item<'a>(&self, arguments: &'a Arguments) -> Vec<Option<&'a Value>> {
        fn collect<'a>(value: Option<&'a Value>, steps: &[Step], all: &mut Vec<Option<&'a Value>>) {
            match (value, steps) {
                (_, []) => all.push(value),
                (Some(value), [Step::Member(name), rest @ ..]) => {
                    collect(value.get(name), rest, all);
                }
                (Some(Value::Array(items)), [Step::EachItem, rest @ ..]) => {
                    items.iter().for_each(|item| collect(Some(item), rest, all));
                }
                _ => all.push(None),
            }
        }
        let ((first, rest), mut all) = (self.split(), Vec::new());
        collect(arguments.get(first), rest, &mut all);
        all
    }

    pub fn is_given(&self, arguments: &Arguments) -> bool {
        self.in_each_item(arguments).iter().any(Option::is_some)
    }

    /// Calls `change` with each value that the path reaches.
    pub fn update(&self, arguments: &mut Arguments, mut change: impl FnMut(&mut Value)) {
        let (first, rest) = self.split();
        if let Some(value) = arguments.get_mut(first) {
            visit(value, rest, false, &mut change);
        }
    }

    /// Puts `value` wherever the path leads, and creates the objects on the way.
    pub fn insert(&self, arguments: &mut Arguments, value: &Value) {
        self.create(arguments, |slot| slot.clone_from(value));
    }

    /// The same, but only where there is no value, or null.
    pub fn insert_if_absent(&self, arguments: &mut Arguments, value: &Value) {
        self.create(arguments, |slot| {
            if slot.is_null() {
                slot.clone_from(value);
            }
        });
    }

    fn create(&self, arguments: &mut Arguments, mut fill: impl FnMut(&mut Value)) {
        let (first, rest) = self.split();
        if arguments.contains_key(first) || !rest.contains(&Step::EachItem) {
            let value = arguments.entry(first).or_insert(Value::Null);
            visit(value, rest, true, &mut fill);
        }
    }

    /// For a path that ends in a member.
    pub fn remove(&self, arguments: &mut Arguments) {
        let (first, rest) = self.split();
        match (rest.split_last(), arguments.get_mut(first)) {
            (Some((_, parents)), Some(value)) => visit(value, parents, false, &mut |parent| {
                if let Some(members) = parent.as_object_mut() {
                    members.remove(self.name());
                }
            }),
            _ => drop(arguments.remove(first)),
        }
    }

    /// The top-level argument that it starts from, and the other steps.
    pub fn split(&self) -> (&str, &[Step]) {
        match &self.steps[..] {
            [Step::Member(first), rest @ ..] => (first, rest),
            _ => ("", &[]),
        }
    }
}

/// With `creates`, a missing member is added as null, unless a list would have to be made up too.
fn visit(value: &mut Value, steps: &[Step], creates: bool, change: &mut dyn FnMut(&mut Value)) {
    let may_create = creates && !steps.contains(&Step::EachItem);
    if may_create && value.is_null() && !steps.is_empty() {
        *value = Map::new().into();
    }
    match (value, steps) {
        (value, []) => change(value),
        (Value::Object(members), [Step::Member(name), rest @ ..])
            if may_create || members.contains_key(name) =>
        {
            let member = members.entry(name).or_insert(Value::Null);
            visit(member, rest, creates, change);
        }
        (Value::Array(items), [Step::EachItem, rest @ ..]) => {
            for item in items {
                visit(item, rest, creates, change);
            }
        }
        _ => {}
    }
}

/// Steps as a manifest writes them.
pub fn written(steps: &[Step]) -> String {
    let mut text = String::new();
    for step in steps {
        let Step::Member(name) = step else {
            text.push_str("[]");
            continue;
        };
        if !text.is_empty() {
            text.push('.');
        }
        for letter in name.chars() {
            if ".[]\\".contains(letter) {
                text.push('\\');
            }
            text.push(letter);
        }
    }
    text
}

impl TryFrom<Spanned<String>> for ArgumentPath {
    type Error = String;

    fn try_from(text: Spanned<String>) -> Result<Self, String> {
        Self::parse(text.get_ref(), text.span().start)
    }
}

impl fmt::Display for ArgumentPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl PartialEq for ArgumentPath {
    fn eq(&self, other: &Self) -> bool {
        self.steps == other.steps
    }
}

impl Eq for ArgumentPath {}

impl PartialOrd for ArgumentPath {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for ArgumentPath {
    fn cmp(&self, other: &Self) -> Ordering {
        self.steps.cmp(&other.steps)
    }
}
