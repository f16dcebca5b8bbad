//! The abstract value of an expression: what is known without evaluating it.

use std::collections::HashMap;
use std::rc::Rc;

use regorus::Value;
use regorus::unstable::{Expr, ExprRef};

use super::PathSegment;
use super::constants::Constants;

/// What an expression is known to stand for.
#[derive(Clone)]
pub(super) enum Term {
    /// `object.get` may have put a `default` in its place.
    Input {
        path: Vec<PathSegment>,
        default: Option<serde_json::Value>,
    },
    /// A path under `data` that does not pass through a rule: to a package, or into the data files.
    Data(Vec<PathSegment>),
    /// A literal, a collection that is written out, or formatted text.
    Written(ExprRef),
    /// Any one of some constants, such as the keys of a table.
    OneOf(Rc<Constants>),
    /// The result of arithmetic, or of a function that gives a number.
    Number,
    Unknown,
}

pub(super) type Scope = HashMap<String, Term>;

pub(super) fn literal(expr: &Expr) -> Option<&Value> {
    match expr {
        Expr::String { value, .. }
        | Expr::RawString { value, .. }
        | Expr::Number { value, .. }
        | Expr::Bool { value, .. }
        | Expr::Null { value, .. } => Some(value),
        _ => None,
    }
}

impl Term {
    pub fn step(&self) -> PathSegment {
        let Self::Written(expr) = self else {
            return PathSegment::Any;
        };
        literal(expr)
            .and_then(|value| value.as_string().ok())
            .map_or(PathSegment::Any, |key| PathSegment::Key(key.to_string()))
    }

    pub fn items(&self) -> Option<Vec<Self>> {
        let Self::Written(expr) = self else {
            return None;
        };
        let (Expr::Array { items, .. } | Expr::Set { items, .. }) = &**expr else {
            return None;
        };
        Some(items.iter().cloned().map(Self::Written).collect())
    }

    pub fn json(&self) -> Option<serde_json::Value> {
        let Self::Written(expr) = self else {
            return None;
        };
        serde_json::from_str(&literal(expr)?.to_json_str().ok()?).ok()
    }
}

/// Declares the variables of a pattern, which then hide any rule or import of their name.
pub(super) fn declare(pattern: &Expr, term: Term, scope: &mut Scope) {
    match pattern {
        Expr::Var { span, .. } => _ = scope.insert(span.text().to_owned(), term),
        Expr::Array { items, .. } => items
            .iter()
            .for_each(|item| declare(item, Term::Unknown, scope)),
        Expr::Object { fields, .. } => fields
            .iter()
            .for_each(|(_, _, value)| declare(value, Term::Unknown, scope)),
        _ => {}
    }
}
