//! Follows a module's syntax tree to every place that reads `input` or `data`, under whatever name.

use regorus::unstable::{AssignOp, BoolOp, Expr, ExprRef, Literal, Query, Rule as Definition, RuleHead};
use strum::IntoEnumIterator;

use super::references::Reference;
use super::term::{Scope, Term, declare, literal};
use super::{Read, Step, Tie};
use crate::policy::module::Module;
use crate::policy::verdict::Rule;

/// How many rules deep one alias is followed.
const MAX_DEPTH: u8 = 5;

struct Walk<'a> {
    modules: &'a [Module],
    module: &'a Module,
    depth: u8,
    reads: Vec<Read>,
    references: Vec<Reference>,
}

/// The module's reads of `input` and of `data`, and those of its findings that are written out.
pub(super) fn module(modules: &[Module], module: &Module) -> (Vec<Read>, Vec<Reference>, Vec<ExprRef>) {
    let mut walk = Walk { modules, module, depth: 0, reads: Vec::new(), references: Vec::new() };
    let (imports, mut findings) = (walk.imports(), Vec::new());
    for (head, definition) in module.heads.iter().zip(&module.tree.policy).filter(|(head, _)| !head.is_test()) {
        let values = walk.rule(definition, imports.clone());
        if Rule::iter().any(|rule| head.text == <&str>::from(rule)) {
            findings
                .extend(values.into_iter().filter_map(|it| if let Term::Written(it) = it { Some(it) } else { None }));
        }
    }
    (walk.reads, walk.references, findings)
}

impl Walk<'_> {
    fn imports(&mut self) -> Scope {
        let mut scope = Scope::new();
        for import in &self.module.tree.imports {
            let last = import.refr.span().text().rsplit(['.', '[']).next().unwrap_or_default().trim_matches(['"', ']']);
            let term = self.expr(&import.refr, &mut Scope::new());
            scope.insert(import.r#as.as_ref().map_or(last, |name| name.text()).to_owned(), term);
        }
        scope
    }

    /// The value that each of its bodies gives.
    fn rule(&mut self, definition: &Definition, mut scope: Scope) -> Vec<Term> {
        let Definition::Spec { head, bodies, .. } = definition else { return vec![Term::Unknown] };
        let value = match head {
            RuleHead::Set { key, .. } => key.as_ref(),
            RuleHead::Compr { assign, .. } => assign.as_ref().map(|assign| &assign.value),
            RuleHead::Func { args, assign, .. } => {
                args.iter().for_each(|argument| declare(argument, Term::Unknown, &mut scope));
                assign.as_ref().map(|assign| &assign.value)
            }
        };
        if bodies.is_empty() {
            return vec![value.map_or(Term::Unknown, |value| self.expr(value, &mut scope))];
        }
        let body = |body: &regorus::unstable::RuleBody| {
            let value = body.assign.as_ref().map(|assign| &assign.value).or(value.filter(|_| !body.is_else));
            self.query(&body.query, value, scope.clone())
        };
        bodies.iter().map(body).collect()
    }

    /// Walks a body and then its `results`, and gives the last of those.
    fn query<'e>(&mut self, query: &Query, results: impl IntoIterator<Item = &'e ExprRef>, mut scope: Scope) -> Term {
        let (first_read, mut ties, scope) = (self.reads.len(), Vec::new(), &mut scope);
        // Under `with`, `input` is something else.
        for statement in query.stmts.iter().filter(|statement| statement.with_mods.is_empty()) {
            match &statement.literal {
                Literal::Expr { expr, .. } => ties.extend(self.condition(expr, scope)),
                Literal::NotExpr { expr, .. } => _ = self.condition(expr, &mut scope.clone()),
                Literal::SomeVars { vars, .. } => {
                    scope.extend(vars.iter().map(|it| (it.text().to_owned(), Term::Unknown)))
                }
                Literal::SomeIn { key, value, collection, .. } => {
                    let element = self.element(collection, scope);
                    key.iter().for_each(|key| declare(key, Term::Unknown, scope));
                    declare(value, element, scope);
                }
                Literal::Every { key, value, domain, query, .. } => {
                    let (element, mut inner) = (self.element(domain, scope), scope.clone());
                    inner.extend(key.iter().map(|key| (key.text().to_owned(), Term::Unknown)));
                    inner.insert(value.text().to_owned(), element);
                    self.query(query, None, inner);
                }
            }
        }
        let result = results.into_iter().fold(Term::Unknown, |_, result| self.expr(result, scope));
        self.reads[first_read..].iter_mut().for_each(|read| read.ties.extend(ties.clone()));
        result
    }

    /// Walks an expression that must hold, and says which tools that leaves.
    fn condition(&mut self, expr: &ExprRef, scope: &mut Scope) -> Option<Tie> {
        match &**expr {
            Expr::AssignExpr { op: AssignOp::ColEq, lhs, rhs, .. } => {
                declare(lhs, self.expr(rhs, scope), scope);
                None
            }
            Expr::AssignExpr { lhs, rhs, .. } => {
                let (left, right) = (self.expr(lhs, scope), self.expr(rhs, scope));
                match (&left, &right) {
                    (Term::Unknown, Term::Input { .. }) => declare(lhs, right.clone(), scope),
                    (Term::Input { .. }, Term::Unknown) => declare(rhs, left.clone(), scope),
                    _ => {}
                }
                self.compare_either_way(expr, left, right, false)
            }
            Expr::BoolExpr { op, lhs, rhs, .. } => {
                let (left, right) = (self.expr(lhs, scope), self.expr(rhs, scope));
                let is_ordered = !matches!(op, BoolOp::Eq | BoolOp::Ne);
                self.compare_either_way(expr, left, right, is_ordered).filter(|_| *op == BoolOp::Eq)
            }
            Expr::Membership { key, value, collection, .. } => {
                self.all(key, scope);
                let (value, collection) = (self.expr(value, scope), self.expr(collection, scope));
                self.compare(expr, value, &collection.items()?, false)
            }
            _ => {
                self.expr(expr, scope);
                None
            }
        }
    }

    fn compare_either_way(&mut self, at: &Expr, left: Term, right: Term, is_ordered: bool) -> Option<Tie> {
        let (field, other) = if matches!(left, Term::Input { .. }) { (left, right) } else { (right, left) };
        self.compare(at, field, &[other], is_ordered)
    }

    fn compare(&mut self, at: &Expr, field: Term, others: &[Term], is_ordered: bool) -> Option<Tie> {
        let Term::Input { path, exact: true } = field else { return None };
        let compared: Vec<_> = others.iter().map(Term::json).collect::<Option<_>>()?;
        let read = Read { compared: compared.clone(), is_ordered, ..self.read(at.span().line, path) };
        let tie = match (read.is_within(&["tool", "name"]), read.is_within(&["tool", "upstream"])) {
            (true, _) => Some(Tie::Names(compared)),
            (_, true) => Some(Tie::Upstreams(compared)),
            _ => None,
        };
        self.reads.push(read);
        tie
    }

    fn expr(&mut self, expr: &ExprRef, scope: &mut Scope) -> Term {
        match &**expr {
            Expr::Var { span, .. } => match (scope.get(span.text()), span.text()) {
                (Some(term), _) => term.clone(),
                (None, "input") => Term::Input { path: Vec::new(), exact: true },
                (None, "data") => Term::Data(Vec::new()),
                (None, name) => self.alias(&self.module.package, name).unwrap_or(Term::Unknown),
            },
            Expr::RefDot { refr, field: (name, _), .. } => {
                let parent = self.expr(refr, scope);
                self.member(parent, Step::Key(name.text().to_owned()), name.line)
            }
            Expr::RefBrack { refr, index, .. } => {
                let (parent, step) = (self.expr(refr, scope), self.expr(index, scope).step());
                self.member(parent, step, index.span().line)
            }
            Expr::Call { fcn, params, span, .. } => match (fcn.span().text(), &self.all(params, scope)[..]) {
                ("object.get", [object, key, default]) => self.object_get(object, key, default, span.line),
                ("sprintf" | "concat", [_, _]) => Term::Written(expr.clone()),
                _ => Term::Unknown,
            },
            Expr::Array { items, .. } | Expr::Set { items, .. } => {
                self.all(items, scope);
                Term::Written(expr.clone())
            }
            Expr::Object { fields, .. } => {
                self.all(fields.iter().flat_map(|(_, key, value)| [key, value]), scope);
                Term::Written(expr.clone())
            }
            other if literal(other).is_some() => Term::Written(expr.clone()),
            other => {
                match other {
                    Expr::ArrayCompr { term, query, .. } | Expr::SetCompr { term, query, .. } => {
                        self.query(query, [term], scope.clone());
                    }
                    Expr::ObjectCompr { key, value, query, .. } => _ = self.query(query, [key, value], scope.clone()),
                    Expr::UnaryExpr { expr, .. } => _ = self.expr(expr, scope),
                    Expr::BinExpr { lhs, rhs, .. } | Expr::ArithExpr { lhs, rhs, .. } => {
                        _ = self.all([lhs, rhs], scope)
                    }
                    Expr::BoolExpr { .. } | Expr::AssignExpr { .. } | Expr::Membership { .. } => {
                        self.condition(expr, scope);
                    }
                    _ => {}
                }
                Term::Unknown
            }
        }
    }

    fn all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e ExprRef>, scope: &mut Scope) -> Vec<Term> {
        exprs.into_iter().map(|expr| self.expr(expr, scope)).collect()
    }

    fn element(&mut self, collection: &ExprRef, scope: &mut Scope) -> Term {
        let parent = self.expr(collection, scope);
        self.member(parent, Step::Any, collection.span().line)
    }

    fn member(&mut self, parent: Term, step: Step, line: u32) -> Term {
        match (parent, step) {
            (Term::Input { mut path, .. }, step) => {
                path.push(step);
                self.reads.push(self.read(line, path.clone()));
                Term::Input { path, exact: true }
            }
            (Term::Data(parent), Step::Key(key)) => self.alias(&parent.join("."), &key).unwrap_or_else(|| {
                self.references.push(Reference { line: line as usize, parent: parent.clone(), key: key.clone() });
                Term::Data([parent, vec![key]].concat())
            }),
            _ => Term::Unknown,
        }
    }

    fn object_get(&mut self, object: &Term, key: &Term, default: &Term, line: u32) -> Term {
        let keys = key.items().unwrap_or_else(|| vec![key.clone()]);
        let references = self.references.len();
        let found = keys.iter().fold(object.clone(), |parent, key| self.member(parent, key.step(), line));
        // This is how a rule says that a member may be absent.
        self.references.truncate(references);
        // A computed key may be a whole path, and a default may have members of its own.
        let is_plain = keys.iter().all(|key| key.step() != Step::Any)
            && matches!(default, Term::Written(it) if literal(it).is_some() || matches!(it.span().text(), "{}" | "[]"));
        match found {
            Term::Input { path, .. } if is_plain => Term::Input { path, exact: false },
            _ => Term::Unknown,
        }
    }

    /// What a rule stands for, or `None` if there is no such rule. Its own reads are checked where it is defined.
    fn alias(&self, package: &str, name: &str) -> Option<Term> {
        let mut definitions = self.modules.iter().filter(|module| module.package == package).flat_map(|module| {
            let rules = module.heads.iter().zip(&module.tree.policy);
            rules.filter(|(head, _)| head.name() == name).map(move |(head, definition)| (module, head, definition))
        });
        let (module, head, definition) = definitions.next()?;
        let is_value = matches!(&**definition, Definition::Spec { head: RuleHead::Compr { assign: Some(_), .. }, .. });
        if !is_value || head.text != name || definitions.next().is_some() || self.depth == MAX_DEPTH {
            return Some(Term::Unknown);
        }
        let mut walk = Walk { module, depth: self.depth + 1, reads: Vec::new(), references: Vec::new(), ..*self };
        let imports = walk.imports();
        Some(<[Term; 1]>::try_from(walk.rule(definition, imports)).map_or(Term::Unknown, |[only]| only))
    }

    fn read(&self, line: u32, path: Vec<Step>) -> Read {
        let (file, line) = (self.module.source.name.clone(), line as usize);
        Read { file, line, path, compared: Vec::new(), is_ordered: false, ties: Vec::new() }
    }
}
