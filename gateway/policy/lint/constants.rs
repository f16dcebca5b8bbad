//! Resolves a term to the constants that it may equal or contain, from rule literals or data files.

use regorus::unstable::{Expr, ExprRef};
use serde_json::Value;

use super::term::Term;
use super::{PathSegment, written};
use crate::policy::data::Data;

/// Some texts, numbers or booleans. There is at least one.
#[derive(Clone)]
pub(super) struct Constants {
    pub values: Vec<Value>,
    /// A description of their location, if they come from a data file.
    pub origin: Option<String>,
    pub are_keys: bool,
}

impl Constants {
    /// What the term itself may be.
    pub fn of(term: &Term, data: &Data) -> Option<Self> {
        match term {
            Term::Written(expr) => Self::written([expr], false),
            Term::OneOf(constants) => Some(Self::clone(constants)),
            Term::Data(path) => {
                Self::from_data(data.values_at(path).into_iter().cloned(), path, data, false)
            }
            _ => None,
        }
    }

    /// What `in` finds in a collection. For an object, that is its values.
    pub fn members(collection: &Term, data: &Data) -> Option<Self> {
        match collection {
            Term::Written(expr) => match &**expr {
                Expr::Array { items, .. } | Expr::Set { items, .. } => Self::written(items, false),
                Expr::Object { fields, .. } => {
                    Self::written(fields.iter().map(|(_, _, value)| value), false)
                }
                _ => None,
            },
            Term::Data(path) => {
                Self::of(&Term::Data([&path[..], &[PathSegment::Any]].concat()), data)
            }
            _ => None,
        }
    }

    /// The valid keys of a collection. For an array, that is an index.
    pub fn keys(collection: &Term, data: &Data) -> Option<Self> {
        match collection {
            Term::Written(expr) => match &**expr {
                Expr::Array { .. } => Some(Self {
                    values: vec![0.into()],
                    origin: None,
                    are_keys: true,
                }),
                Expr::Set { items, .. } => Self::written(items, true),
                Expr::Object { fields, .. } => {
                    Self::written(fields.iter().map(|(_, key, _)| key), true)
                }
                _ => None,
            },
            Term::Data(path) => {
                let keys = data
                    .values_at(path)
                    .into_iter()
                    .flat_map(|value| match value {
                        Value::Object(members) => {
                            members.keys().map(|key| key.as_str().into()).collect()
                        }
                        Value::Array(_) => vec![0.into()],
                        _ => Vec::new(),
                    });
                Self::from_data(keys, path, data, true)
            }
            _ => None,
        }
    }

    fn written<'e>(exprs: impl IntoIterator<Item = &'e ExprRef>, are_keys: bool) -> Option<Self> {
        let values: Vec<Value> = exprs
            .into_iter()
            .map(|expr| Term::Written(expr.clone()).json())
            .collect::<Option<_>>()?;
        (!values.is_empty()).then_some(Self {
            values,
            origin: None,
            are_keys,
        })
    }

    fn from_data(
        values: impl Iterator<Item = Value>,
        path: &[PathSegment],
        data: &Data,
        are_keys: bool,
    ) -> Option<Self> {
        let values: Vec<Value> = values
            .filter(|value| !value.is_array() && !value.is_object())
            .collect();
        let part = if are_keys { "keys" } else { "values" };
        let origin = format!(
            "the {part} of `{}`, in {}",
            written("data", path),
            data.file_of(path)?
        );
        (!values.is_empty()).then_some(Self {
            values,
            origin: Some(origin),
            are_keys,
        })
    }
}
