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

use std::time::Instant;

use regorus::Value;
use regorus::unstable::numbers::arithmetic_operation;
use regorus::unstable::{ArithOp, BoolOp, BuiltinFcn, Expr, ExprRef, comparison};

use crate::policy::builtins::Override;

pub(super) struct Body {
    pub statements: Vec<Statement>,
    /// How many local variables the statements declare. A `usize` elsewhere is the index of one.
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
    /// The keys of a path under `input`.
    Input(Vec<Value>),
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
    /// A helper rule that is true if any of its bodies holds.
    Condition {
        bodies: Vec<Body>,
        default: Value,
    },
}

pub(super) enum Function {
    Builtin(BuiltinFcn),
    Override(Override),
    /// Never called here. The result is known only when an argument is undefined.
    Costly,
}

pub(super) struct Evaluation<'a> {
    pub input: &'a Value,
    pub deadline: Instant,
}

impl Evaluation<'_> {
    /// Any answer also means that the interpreter would not error in this body.
    pub fn holds(&self, body: &Body) -> Option<bool> {
        let mut variables = vec![Value::Undefined; body.variables];
        self.run(&body.statements, &mut variables)
    }

    fn run(&self, statements: &[Statement], variables: &mut [Value]) -> Option<bool> {
        for (position, statement) in statements.iter().enumerate() {
            let holds = match statement {
                Statement::Test(term) => is_truthy(&self.value(term, variables)?),
                Statement::Not(term) => !is_truthy(&self.value(term, variables)?),
                Statement::Assign(variable, term) => {
                    variables[*variable] = self.value(term, variables)?;
                    is_defined(&variables[*variable])
                }
                Statement::Destructure(targets, term) => match &self.value(term, variables)? {
                    Value::Array(items) if items.len() == targets.len() => {
                        for (target, item) in targets.iter().zip(items.iter()) {
                            variables[*target] = item.clone();
                        }
                        true
                    }
                    _ => false,
                },
                Statement::SomeIn(variable, term) => {
                    let collection = self.value(term, variables)?;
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

    fn value(&self, term: &Term, variables: &[Value]) -> Option<Value> {
        let both = |[left, right]: &[Term; 2]| {
            Some((self.value(left, variables)?, self.value(right, variables)?))
        };
        let all = |terms: &[Term]| -> Option<Vec<Value>> {
            let values = terms.iter().map(|term| self.value(term, variables));
            values.collect()
        };
        match term {
            Term::Constant(value) => Some(value.clone()),
            Term::Input(keys) => {
                let member = keys.iter().fold(self.input, |parent, key| &parent[key]);
                Some(member.clone())
            }
            Term::Variable(variable) => Some(variables[*variable].clone()),
            Term::Index(operands) => match both(operands)? {
                (collection, key @ (Value::String(_) | Value::Undefined)) => {
                    Some(collection[&key].clone())
                }
                // Under `data`, the interpreter also tries a number as text.
                _ => None,
            },
            Term::Array(items) => strictly(all(items)?, |items| Some(items.into())),
            Term::Compare(operator, operands) => match both(operands)? {
                (Value::Undefined, _) | (_, Value::Undefined) => Some(Value::Undefined),
                (left, right) => comparison::compare(operator, &left, &right).ok(),
            },
            Term::Membership(operands) => {
                let (element, collection) = both(operands)?;
                Some(Value::Bool(match &collection {
                    Value::Array(items) => items.iter().any(|item| *item == element),
                    Value::Set(items) => items.contains(&element),
                    Value::Object(members) => members.values().any(|item| *item == element),
                    _ => false,
                }))
            }
            Term::Arithmetic(operator, source, operands) => match both(operands)? {
                (Value::Undefined, _) | (_, Value::Undefined) => Some(Value::Undefined),
                (left @ Value::Number(_), right @ Value::Number(_)) => {
                    let span = source.span();
                    arithmetic_operation(span, operator, source, source, left, right, true).ok()
                }
                _ => None,
            },
            Term::Call(function, source, arguments) => {
                strictly(all(arguments)?, |arguments| match (function, &**source) {
                    (Function::Builtin((call, _)), Expr::Call { span, params, .. }) => {
                        call(span, params, &arguments, true).ok()
                    }
                    (Function::Override(call), _) => call(arguments).ok(),
                    _ => None,
                })
            }
            Term::Condition { bodies, default } => {
                let mut value = default.clone();
                // The interpreter evaluates every definition, even after one holds.
                for body in bodies {
                    if self.holds(body)? {
                        value = Value::Bool(true);
                    }
                }
                Some(value)
            }
        }
    }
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
