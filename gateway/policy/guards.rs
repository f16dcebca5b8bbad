//! Keeps an absent value from letting a call through where OPA would not. The text that the engine runs
//! has extra statements, called guards, that fail when a value is undefined. Line numbers stay as written.
//!
//! # Negations
//!
//! OPA evaluates the operands of `not input.payment.amount_minor > 500` before it negates. If one is
//! undefined, as on a call with no payment, the statement fails. regorus negates the undefined
//! comparison, so the statement holds, and a waiver that rests on it is given. So a guard goes first:
//!
//! `is_array([input.payment.amount_minor]); not input.payment.amount_minor > 500`
//!
//! A statement that can only add a block, an escalation or a deferral gets no guard. There regorus's reading is the
//! stricter one, and `not input.arguments.country in allowed` goes on refusing a call with no country.
//!
//! # Results in a loop
//!
//! In `block contains finding(row.name) if some row in rows`, OPA passes over a row that has no name.
//! regorus discards what the earlier rows gave as well. So a body that may loop ends in a guard of
//! what the rule's head reads.

use std::collections::BTreeSet;
use std::ops::Range;

use regorus::unstable::{
    BoolOp, Expr, ExprRef, Literal, LiteralStmt, Query, Rule as Definition, RuleBody, RuleHead,
    Span,
};

use super::module::Module;
use crate::base::source::SourceError;
use crate::model::finding::Rule;

/// Gives each of the operator's modules its guarded text.
pub(super) fn add(modules: &mut [Module]) -> Result<(), SourceError> {
    let restrictive_rules = restrictive_rules(modules);
    for module in modules.iter_mut().filter(|module| !module.is_shipped) {
        let mut guards = Guards {
            text: &module.source.text,
            insertions: Vec::new(),
            negated_wildcard: None,
        };
        for (head, definition) in module.heads.iter().zip(&module.tree.policy) {
            guards.rule(definition, restrictive_rules.contains(head.name()));
        }
        if let Some(line) = guards.negated_wildcard {
            let cause = "`not` with `[_]` holds if any one element fails, and OPA refuses it; \
                         write `not x in list`, or use `every`";
            return Err(module.source.error_on(line as usize, cause));
        }
        module.guarded_text =
            (!guards.insertions.is_empty()).then(|| guards.render(0..guards.text.len()));
    }
    Ok(())
}

/// The rules that can only make a decision stricter by holding more often.
///
/// Starts from `block`, `escalate` and `defer`, and repeatedly adds each true-or-undefined helper that is
/// used only as a whole statement of a rule already in the set. Names are compared without their
/// packages. A clash can only keep a rule out of the set, and that rule then gets guards, as in
/// OPA.
fn restrictive_rules(modules: &[Module]) -> BTreeSet<String> {
    let custom = || modules.iter().filter(|module| !module.is_shipped);
    let rules = || custom().flat_map(|module| module.heads.iter().zip(&module.tree.policy));
    let uses_of = |name: &str| custom().map(|module| module.uses_of(name)).sum::<usize>();
    let decisions = [Rule::Block, Rule::Escalate, Rule::Defer].map(|rule| rule.to_string());
    let mut names: BTreeSet<String> = decisions
        .into_iter()
        .filter(|name| uses_of(name) == 0)
        .collect();
    loop {
        let bodies = rules()
            .filter(|(head, _)| names.contains(head.name()))
            .flat_map(|(_, rule)| bodies_of(rule));
        let required: Vec<&str> = bodies
            .flat_map(|body| required_rules(&body.query))
            .collect();
        let qualifies = |name: &&str| {
            let mut definitions = rules().filter(|(head, _)| head.name() == *name).peekable();
            !names.contains(*name)
                && required.iter().filter(|other| *other == name).count() == uses_of(name)
                && definitions.peek().is_some()
                && definitions.all(|(head, rule)| head.text == *name && is_true_when_it_holds(rule))
        };
        let Some(helper) = required.iter().copied().find(qualifies) else {
            return names;
        };
        names.insert(helper.to_owned());
    }
}

fn bodies_of(rule: &Definition) -> &[RuleBody] {
    match rule {
        Definition::Spec { bodies, .. } => bodies,
        Definition::Default { .. } => &[],
    }
}

/// The last name of each statement that is only a rule, or a call of a function.
fn required_rules(query: &Query) -> impl Iterator<Item = &str> {
    query.stmts.iter().filter_map(|statement| {
        let Literal::Expr { expr, .. } = &statement.literal else {
            return None;
        };
        match if let Expr::Call { fcn, .. } = &**expr {
            &**fcn
        } else {
            &**expr
        } {
            Expr::Var { span, .. }
            | Expr::RefDot {
                field: (span, _), ..
            } => Some(span.text()),
            _ => None,
        }
    })
}

fn is_true_when_it_holds(rule: &Definition) -> bool {
    match rule {
        Definition::Spec {
            head: RuleHead::Compr { assign, .. } | RuleHead::Func { assign, .. },
            bodies,
            ..
        } => {
            let mut values = assign
                .iter()
                .chain(bodies.iter().flat_map(|body| &body.assign));
            values.all(|assign| assign.value.span().text() == "true")
        }
        Definition::Spec { .. } => false,
        Definition::Default { value, .. } => value.span().text() == "false",
    }
}

struct Guards<'a> {
    text: &'a str,
    /// Each with the offset in `text` before which it goes.
    insertions: Vec<(usize, String)>,
    /// The line of a negation over `[_]`, which no guard can give a meaning.
    negated_wildcard: Option<u32>,
}

impl Guards<'_> {
    fn rule(&mut self, rule: &Definition, is_restrictive: bool) {
        let (name, value) = match rule {
            Definition::Spec {
                head: RuleHead::Set { refr, key, .. },
                ..
            } => (refr, key.as_ref()),
            Definition::Spec {
                head: RuleHead::Compr { refr, assign, .. } | RuleHead::Func { refr, assign, .. },
                ..
            } => (refr, assign.as_ref().map(|assign| &assign.value)),
            Definition::Default { refr, value, .. } => (refr, Some(value)),
        };
        [name]
            .into_iter()
            .chain(value)
            .for_each(|expr| self.expr(expr));
        for body in bodies_of(rule) {
            body.assign
                .iter()
                .for_each(|assign| self.expr(&assign.value));
            let mut is_guarded = self.query(&body.query, is_restrictive);
            let (Some(first), Some(last)) = (body.query.stmts.first(), body.query.stmts.last())
            else {
                continue;
            };
            let (start, mut end) = (range(&first.span).start, range(&last.span).end);
            // The span of a string leaves out its closing quote.
            if self.text[end..].starts_with(['"', '`']) {
                end += 1;
            }
            let value = body
                .assign
                .as_ref()
                .map(|assign| &assign.value)
                .or(value.filter(|_| !body.is_else));
            let mut results = within_reference(name);
            results.extend(value.into_iter().flat_map(|value| maybe_undefined(value)));
            if let Some(guard) = self.guard_of(results).filter(|_| may_loop(&body.query)) {
                self.insertions.push((end, format!("; {guard}")));
                is_guarded = true;
            }
            // A body of one statement needs no braces, until it has a guard.
            if is_guarded && body.query.span.start == first.span.start {
                let is_string_first = self.text[..start].ends_with(['"', '`']);
                self.insertions
                    .insert(0, (start - usize::from(is_string_first), "{ ".to_owned()));
                self.insertions.push((end, " }".to_owned()));
            }
        }
    }

    /// Returns whether a statement directly in this query got a guard.
    fn query(&mut self, query: &Query, is_restrictive: bool) -> bool {
        let mut is_guarded = false;
        for statement in &query.stmts {
            match &statement.literal {
                Literal::Expr { expr, .. }
                | Literal::SomeIn {
                    collection: expr, ..
                } => self.expr(expr),
                Literal::Every { domain, query, .. } => {
                    self.expr(domain);
                    self.query(query, is_restrictive);
                }
                Literal::NotExpr { expr, .. } => {
                    self.expr(expr);
                    if has_wildcard_index(expr) {
                        self.negated_wildcard = Some(statement.span.line);
                    }
                    if let Some(guard) = self
                        .guard_of(evaluated_first(expr))
                        .filter(|_| !is_restrictive)
                    {
                        let modifiers = self.modifiers_of(statement);
                        self.insertions.push((
                            range(&statement.span).start,
                            format!("{guard}{modifiers}; "),
                        ));
                        is_guarded = true;
                    }
                }
                Literal::SomeVars { .. } => {}
            }
        }
        is_guarded
    }

    /// A statement's `with` clauses, under which its operands are evaluated too.
    fn modifiers_of(&self, statement: &LiteralStmt) -> String {
        let Some(first) = statement.with_mods.first() else {
            return String::new();
        };
        let mut clauses = range(&first.span).start..range(&statement.span).end;
        // The span of a string leaves out its closing quote.
        clauses.end += usize::from(self.text[clauses.end..].starts_with(['"', '`']));
        format!(" {}", self.render(clauses))
    }

    /// A statement that fails if one of the expressions is undefined.
    fn guard_of(&self, exprs: Vec<&Expr>) -> Option<String> {
        let texts: Vec<String> = exprs
            .into_iter()
            .map(|expr| self.render(range(expr.span())))
            .collect();
        (!texts.is_empty()).then(|| format!("is_array([{}])", texts.join(", ")))
    }

    /// Guards the statements of each comprehension within an expression.
    fn expr(&mut self, expr: &Expr) {
        match expr {
            Expr::ArrayCompr { term, query, .. } | Expr::SetCompr { term, query, .. } => {
                self.expr(term);
                self.query(query, false);
            }
            Expr::ObjectCompr {
                key, value, query, ..
            } => {
                self.expr(key);
                self.expr(value);
                self.query(query, false);
            }
            _ => operands(expr)
                .into_iter()
                .for_each(|operand| self.expr(operand)),
        }
    }

    /// A part of the text, with the insertions that lie inside it.
    fn render(&self, part: Range<usize>) -> String {
        let is_whole = part.len() == self.text.len();
        let is_inside = |offset: usize| is_whole || (part.start < offset && offset < part.end);
        let mut insertions: Vec<_> = self
            .insertions
            .iter()
            .filter(|(offset, _)| is_inside(*offset))
            .collect();
        insertions.sort_by_key(|(offset, _)| *offset);
        let (mut rendered, mut from) = (String::new(), part.start);
        for (offset, inserted) in insertions {
            rendered.extend([&self.text[from..*offset], inserted]);
            from = *offset;
        }
        rendered + &self.text[from..part.end]
    }
}

fn range(span: &Span) -> Range<usize> {
    span.start as usize..span.end as usize
}

/// The parts of a negated expression that OPA evaluates outside the negation, and that may be undefined.
/// A reference stays inside if it is the whole expression or one side of an equality, but its indexes do not.
fn evaluated_first(negated: &Expr) -> Vec<&Expr> {
    match negated {
        Expr::BoolExpr {
            op: BoolOp::Eq,
            lhs,
            rhs,
            ..
        }
        | Expr::AssignExpr { lhs, rhs, .. } => [lhs, rhs]
            .into_iter()
            .flat_map(|side| within_reference(side))
            .collect(),
        Expr::Var { .. } | Expr::RefDot { .. } | Expr::RefBrack { .. } => within_reference(negated),
        _ => operands(negated)
            .into_iter()
            .flat_map(|operand| maybe_undefined(operand))
            .collect(),
    }
}

fn within_reference(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::Var { .. } => Vec::new(),
        Expr::RefDot { refr, .. } => within_reference(refr),
        Expr::RefBrack { refr, index, .. } => {
            [within_reference(refr), maybe_undefined(index)].concat()
        }
        _ => maybe_undefined(expr),
    }
}

/// The references and calls on which it depends whether an expression is defined.
fn maybe_undefined(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::Var { span, .. } if span.text() == "_" => Vec::new(),
        // A message is defined if its parts are, and is often too long to repeat on one line.
        Expr::Call { fcn, params, .. } if matches!(fcn.span().text(), "sprintf" | "concat") => {
            params
                .iter()
                .flat_map(|operand| maybe_undefined(operand))
                .collect()
        }
        Expr::Var { .. } | Expr::RefDot { .. } | Expr::RefBrack { .. } | Expr::Call { .. } => {
            vec![expr]
        }
        _ => operands(expr)
            .into_iter()
            .flat_map(|operand| maybe_undefined(operand))
            .collect(),
    }
}

fn has_wildcard_index(expr: &Expr) -> bool {
    matches!(expr, Expr::RefBrack { index, .. } if matches!(&**index, Expr::Var { span, .. } if span.text() == "_"))
        || operands(expr)
            .into_iter()
            .any(|operand| has_wildcard_index(operand))
}

fn may_loop(query: &Query) -> bool {
    let mut statements = query.stmts.iter();
    statements.any(|statement| {
        matches!(statement.literal, Literal::SomeIn { .. }) || statement.span.text().contains('[')
    })
}

/// A literal has none, nor has a comprehension, which is always defined.
pub(super) fn operands(expr: &Expr) -> Vec<&ExprRef> {
    match expr {
        Expr::Array { items, .. } | Expr::Set { items, .. } | Expr::Call { params: items, .. } => {
            items.iter().collect()
        }
        Expr::Object { fields, .. } => fields
            .iter()
            .flat_map(|(_, key, value)| [key, value])
            .collect(),
        Expr::UnaryExpr { expr, .. } | Expr::RefDot { refr: expr, .. } => vec![expr],
        Expr::RefBrack {
            refr: lhs,
            index: rhs,
            ..
        }
        | Expr::BinExpr { lhs, rhs, .. }
        | Expr::BoolExpr { lhs, rhs, .. }
        | Expr::ArithExpr { lhs, rhs, .. }
        | Expr::AssignExpr { lhs, rhs, .. } => vec![lhs, rhs],
        Expr::Membership {
            key,
            value,
            collection,
            ..
        } => key.iter().chain([value, collection]).collect(),
        _ => Vec::new(),
    }
}
