//! A rule's body in a small subset of Rego, and the proof that it fails on an input.
//!
//! Evaluation gives `None` for "unknown": the interpreter might error, or the body leaves the
//! subset. Operators and built-in functions are the ones that the interpreter calls.
//!
//! # Statement order
//!
//! The proof needs the interpreter to run these statements as written, and before any that follow.
//! regorus's scheduler makes a first pass in written order. That pass takes each test, `some … in`
//! and assignment whose variables are bound by then, except an assignment with a variable in a
//! pattern on both sides, such as `a := b`. The subset leaves that one out, and admits a variable
//! only below its declaration, so the first pass takes all of a body's leading statements in order.

use std::borrow::Cow;
use std::time::Instant;

use regorus::Value;
use regorus::unstable::numbers::arithmetic_operation;
use regorus::unstable::{ArithOp, BoolOp, BuiltinFcn, Expr, ExprRef, comparison};

use super::paths::PathId;
use crate::policy::builtins::Override;

pub(super) struct Body {
    pub statements: Vec<Statement>,
    /// How many local variables it has, a function's parameters first. A `usize` elsewhere is the
    /// index of one.
    pub variables: usize,
}

pub(super) enum Statement {
    Test(Term),
    Not(Term),
    /// `x := term`
    Assign(usize, Term),
    /// `[x, y] := term`
    Destructure(Vec<usize>, Term),
    /// `some x in term`
    SomeIn(usize, Term),
    /// The rest of the body is outside the subset.
    Unknown,
}

pub(super) enum Term {
    Constant(Value),
    Input(PathId),
    Variable(usize),
    /// A collection and a key.
    Index(Box<[Term; 2]>),
    Array(Vec<Term>),
    Compare(BoolOp, Box<[Term; 2]>),
    /// An element and a collection.
    Membership(Box<[Term; 2]>),
    /// regorus's operators and functions take the source expression, for their error messages.
    Arithmetic(ArithOp, ExprRef, Box<[Term; 2]>),
    Call(Function, ExprRef, Vec<Term>),
    /// A helper rule or function that is true if any of its bodies holds.
    Condition {
        bodies: Vec<Body>,
        arguments: Vec<Term>,
    },
    /// A helper rule, and its value where it is otherwise undefined.
    Default(Box<Term>, Value),
}

pub(super) enum Function {
    Builtin(BuiltinFcn),
    Override(Override),
    /// Never called here. The result is known only when an argument is undefined.
    Costly,
}

pub(super) struct Evaluation<'a> {
    /// The value of each [`PathId`].
    pub inputs: &'a [&'a Value],
    pub deadline: Instant,
}

impl Evaluation<'_> {
    /// Any answer also means that the interpreter would not error in this body.
    pub fn holds(&self, body: &Body, arguments: &[Value]) -> Option<bool> {
        let mut variables = Vec::with_capacity(body.variables);
        variables.extend_from_slice(arguments);
        variables.resize(body.variables, Value::Undefined);
        self.run(&body.statements, &mut variables)
    }

    fn run(&self, statements: &[Statement], variables: &mut [Value]) -> Option<bool> {
        for (position, statement) in statements.iter().enumerate() {
            let holds = match statement {
                Statement::Test(term) => is_truthy(&*self.value(term, variables)?),
                Statement::Not(term) => !is_truthy(&*self.value(term, variables)?),
                Statement::Assign(variable, term) => {
                    variables[*variable] = self.value(term, variables)?.into_owned();
                    is_defined(&variables[*variable])
                }
                Statement::Destructure(targets, term) => {
                    match &self.value(term, variables)?.into_owned() {
                        Value::Array(items) if items.len() == targets.len() => {
                            for (target, item) in targets.iter().zip(items.iter()) {
                                variables[*target] = item.clone();
                            }
                            true
                        }
                        _ => false,
                    }
                }
                Statement::SomeIn(variable, term) => {
                    let collection = self.value(term, variables)?.into_owned();
                    let elements: Vec<&Value> = match &collection {
                        Value::Array(items) => items.iter().collect(),
                        Value::Set(items) => items.iter().collect(),
                        Value::Object(members) => members.values().collect(),
                        Value::Undefined => Vec::new(),
                        _ => return None,
                    };
                    // Goes on after a success, because a later element may error.
                    let mut any_holds = false;
                    for element in elements {
                        if Instant::now() >= self.deadline {
                            return None;
                        }
                        variables[*variable] = element.clone();
                        any_holds |= self.run(&statements[position + 1..], variables)?;
                    }
                    return Some(any_holds);
                }
                Statement::Unknown => return None,
            };
            if !holds {
                return Some(false);
            }
        }
        Some(true)
    }

    fn value<'a>(&'a self, term: &'a Term, variables: &'a [Value]) -> Option<Cow<'a, Value>> {
        let both = |[left, right]: &'a [Term; 2]| {
            Some((self.value(left, variables)?, self.value(right, variables)?))
        };
        let all = |terms: &'a [Term]| -> Option<Vec<Value>> {
            let owned = |term| self.value(term, variables).map(Cow::into_owned);
            terms.iter().map(owned).collect()
        };
        let computed = match term {
            Term::Constant(value) => return Some(Cow::Borrowed(value)),
            Term::Input(path) => return Some(Cow::Borrowed(self.inputs[*path])),
            Term::Variable(variable) => return Some(Cow::Borrowed(&variables[*variable])),
            Term::Index(operands) => return both(operands).and_then(index),
            Term::Default(term, default) => {
                let value = self.value(term, variables)?;
                return Some(if is_defined(&value) {
                    value
                } else {
                    Cow::Borrowed(default)
                });
            }
            Term::Array(items) => strictly(all(items)?, |items| Some(items.into())),
            Term::Compare(operator, operands) => {
                let (left, right) = both(operands)?;
                match (&*left, &*right) {
                    (Value::Undefined, _) | (_, Value::Undefined) => Some(Value::Undefined),
                    (left, right) => comparison::compare(operator, left, right).ok(),
                }
            }
            Term::Membership(operands) => {
                let (element, collection) = both(operands)?;
                Some(Value::Bool(match &*collection {
                    Value::Array(items) => items.contains(&element),
                    Value::Set(items) => items.contains(&element),
                    Value::Object(members) => members.values().any(|item| *item == *element),
                    _ => false,
                }))
            }
            Term::Arithmetic(operator, source, operands) => {
                let (left, right) = both(operands)?;
                match (left.into_owned(), right.into_owned()) {
                    (Value::Undefined, _) | (_, Value::Undefined) => Some(Value::Undefined),
                    (left @ Value::Number(_), right @ Value::Number(_)) => {
                        let span = source.span();
                        arithmetic_operation(span, operator, source, source, left, right, true).ok()
                    }
                    _ => None,
                }
            }
            Term::Call(function, source, arguments) => {
                strictly(all(arguments)?, |arguments| match (function, &**source) {
                    (Function::Builtin((call, _)), Expr::Call { span, params, .. }) => {
                        call(span, params, &arguments, true).ok()
                    }
                    (Function::Override(call), _) => call(arguments).ok(),
                    _ => None,
                })
            }
            Term::Condition { bodies, arguments } => strictly(all(arguments)?, |arguments| {
                let mut value = Value::Undefined;
                // The interpreter evaluates every definition, even after one holds.
                for body in bodies {
                    if self.holds(body, &arguments)? {
                        value = Value::Bool(true);
                    }
                }
                Some(value)
            }),
        };
        computed.map(Cow::Owned)
    }
}

fn index<'a>((collection, key): (Cow<'a, Value>, Cow<'_, Value>)) -> Option<Cow<'a, Value>> {
    match (&*collection, &*key) {
        (_, Value::String(_) | Value::Undefined) | (Value::Array(_), Value::Number(_)) => {}
        // In an object under `data`, the interpreter also tries a number as text.
        _ => return None,
    }
    Some(match collection {
        Cow::Borrowed(collection) => Cow::Borrowed(&collection[&*key]),
        Cow::Owned(collection) => Cow::Owned(collection[&*key].clone()),
    })
}

fn is_truthy(value: &Value) -> bool {
    !matches!(value, Value::Bool(false) | Value::Undefined)
}

fn is_defined(value: &Value) -> bool {
    !matches!(value, Value::Undefined)
}

/// Undefined if any operand is, and otherwise the result of `apply`.
fn strictly(
    operands: Vec<Value>,
    apply: impl FnOnce(Vec<Value>) -> Option<Value>,
) -> Option<Value> {
    if operands.iter().all(is_defined) {
        apply(operands)
    } else {
        Some(Value::Undefined)
    }
}
