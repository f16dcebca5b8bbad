//! Walks a module's syntax tree to find every read of `input` or `data`.
//!
//! This is a small abstract interpreter. Each expression evaluates to a [`Term`], and a [`Scope`]
//! binds variables and imports to terms, so a path is still recognised through an alias or a
//! function parameter. Whatever cannot be followed becomes `Term::Unknown`, and is not checked.

use std::collections::BTreeSet;

use regorus::unstable::{
    AssignOp, BoolOp, Expr, ExprRef, Literal, Query, Rule as Definition, RuleHead,
};
use strum::IntoEnumIterator;

use super::constants::Constants;
use super::references::Reference;
use super::schema::Missing;
use super::term::{Scope, Term, declare, literal};
use super::{InputRead, PathSegment, ToolFilter, written};
use crate::base::source::SourceError;
use crate::model::finding::Rule;
use crate::policy::data::Data;
use crate::policy::module::Module;

/// How many rules deep one alias or call is followed.
const MAX_DEPTH: u8 = 5;
const GIVE_A_NUMBER: [&str; 9] = [
    "abs",
    "ceil",
    "count",
    "floor",
    "product",
    "round",
    "sum",
    "to_number",
    "units.parse",
];

/// The reads, references and findings collected from one module.
#[derive(Default)]
pub(super) struct Uses {
    pub reads: Vec<InputRead>,
    /// The steps under `data` that must lead to something.
    pub references: Vec<Reference>,
    /// Every path that it takes under `data`.
    pub data_paths: Vec<Vec<PathSegment>>,
    /// The members of tables that it reads by name.
    pub named_keys: BTreeSet<String>,
    /// Those of its findings that are written out.
    pub findings: Vec<(Rule, ExprRef)>,
    /// Uses of a table, and comparisons, that can never match.
    pub faults: Vec<SourceError>,
}

struct Walk<'a> {
    modules: &'a [Module],
    module: &'a Module,
    data: &'a Data,
    depth: u8,
    /// Whether this is inside one of a function's several definitions.
    is_alternative: bool,
    uses: Uses,
}

pub(super) fn module(modules: &[Module], module: &Module, data: &Data) -> Uses {
    let mut walk = Walk {
        modules,
        module,
        data,
        depth: 0,
        is_alternative: false,
        uses: Uses::default(),
    };
    let imports = walk.imports();
    for (head, definition) in module
        .heads
        .iter()
        .zip(&module.tree.policy)
        .filter(|(head, _)| !head.is_test())
    {
        let decision = Rule::iter().find(|rule| head.text == <&str>::from(rule));
        for value in walk.rule(definition, &[], imports.clone()) {
            if let (Some(rule), Term::Written(finding)) = (decision, value) {
                walk.uses.findings.push((rule, finding));
            }
        }
    }
    walk.uses
}

impl<'a> Walk<'a> {
    fn imports(&mut self) -> Scope {
        let mut scope = Scope::new();
        for import in &self.module.tree.imports {
            let last = import
                .refr
                .span()
                .text()
                .rsplit(['.', '['])
                .next()
                .unwrap_or_default()
                .trim_matches(['"', ']']);
            let term = self.expr(&import.refr, &mut Scope::new());
            scope.insert(
                import
                    .r#as
                    .as_ref()
                    .map_or(last, |name| name.text())
                    .to_owned(),
                term,
            );
        }
        scope
    }

    /// The value that each of its bodies gives.
    fn rule(&mut self, definition: &Definition, arguments: &[Term], mut scope: Scope) -> Vec<Term> {
        let Definition::Spec { head, bodies, .. } = definition else {
            return vec![Term::Unknown];
        };
        let (RuleHead::Set { refr, .. }
        | RuleHead::Compr { refr, .. }
        | RuleHead::Func { refr, .. }) = head;
        // In `name[key] := value`, the key may read something too.
        let key = if let Expr::RefBrack { index, .. } = &**refr {
            Some(index)
        } else {
            None
        };
        let value = match head {
            RuleHead::Set { key, .. } => key.as_ref(),
            RuleHead::Compr { assign, .. } => assign.as_ref().map(|assign| &assign.value),
            RuleHead::Func { args, assign, .. } => {
                for (at, parameter) in args.iter().enumerate() {
                    declare(
                        parameter,
                        arguments.get(at).cloned().unwrap_or(Term::Unknown),
                        &mut scope,
                    );
                }
                assign.as_ref().map(|assign| &assign.value)
            }
        };
        if bodies.is_empty() {
            return vec![value.map_or(Term::Unknown, |value| self.expr(value, &mut scope))];
        }
        let body = |body: &regorus::unstable::RuleBody| {
            let value = body
                .assign
                .as_ref()
                .map(|assign| &assign.value)
                .or(value.filter(|_| !body.is_else));
            let result = self.query(&body.query, key.into_iter().chain(value), scope.clone());
            if value.is_some() {
                result
            } else {
                Term::Unknown
            }
        };
        bodies.iter().map(body).collect()
    }

    /// Walks a body and then its `results`, and gives the last of those.
    fn query<'e>(
        &mut self,
        query: &Query,
        results: impl IntoIterator<Item = &'e ExprRef>,
        mut scope: Scope,
    ) -> Term {
        let first_read = self.uses.reads.len();
        let mut tool_filters = Vec::new();
        let scope = &mut scope;
        for statement in &query.stmts {
            let references = self.uses.references.len();
            let is_modified = !statement.with_mods.is_empty();
            self.all(statement.with_mods.iter().map(|with| &with.r#as), scope);
            // Under `with`, `input` is something else.
            if is_modified {
                scope.insert("input".to_owned(), Term::Unknown);
            }
            let reads = self.uses.reads.len();
            match &statement.literal {
                Literal::Expr { expr, .. } => tool_filters.extend(self.condition(expr, scope)),
                Literal::NotExpr { expr, .. } => _ = self.condition(expr, &mut scope.clone()),
                Literal::SomeVars { vars, .. } => scope.extend(
                    vars.iter()
                        .map(|var| (var.text().to_owned(), Term::Unknown)),
                ),
                Literal::SomeIn {
                    key,
                    value,
                    collection,
                    ..
                } => {
                    let (any_key, element) = self.entry(collection, scope);
                    key.iter()
                        .for_each(|key| declare(key, any_key.clone(), scope));
                    declare(value, element, scope);
                }
                Literal::Every {
                    key,
                    value,
                    domain,
                    query,
                    ..
                } => {
                    let (any_key, element) = self.entry(domain, scope);
                    let mut inner = scope.clone();
                    inner.extend(
                        key.iter()
                            .map(|key| (key.text().to_owned(), any_key.clone())),
                    );
                    inner.insert(value.text().to_owned(), element);
                    self.query(query, None, inner);
                }
            }
            if is_modified {
                scope.remove("input");
                self.uses.reads.truncate(reads);
                self.uses.references.truncate(references);
            }
        }
        let result = results
            .into_iter()
            .fold(Term::Unknown, |_, result| self.expr(result, scope));
        self.uses.reads[first_read..]
            .iter_mut()
            .for_each(|read| read.tool_filters.extend(tool_filters.clone()));
        result
    }

    /// Walks a condition, and returns the tool filter that it implies, if any.
    fn condition(&mut self, expr: &ExprRef, scope: &mut Scope) -> Option<ToolFilter> {
        match &**expr {
            Expr::AssignExpr {
                op: AssignOp::ColEq,
                lhs,
                rhs,
                ..
            } => {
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
                self.compare_either_way(expr, left, right, is_ordered)
                    .filter(|_| *op == BoolOp::Eq)
            }
            Expr::Membership {
                key,
                value,
                collection,
                ..
            } => {
                self.all(key, scope);
                let (value, collection) = (self.expr(value, scope), self.expr(collection, scope));
                self.reach_into(&collection);
                if let (Term::Input { .. }, Term::Data(path)) = (&value, &collection)
                    && path.len() == 2
                    && self.data.columns_at(path).is_some()
                {
                    let table = written("data", path);
                    let cause = format!(
                        "`in` compares with the whole rows of a table; to find a row by its first cell, write `{table}[…]`"
                    );
                    self.fault(expr.span().line, cause);
                }
                self.compare(
                    expr,
                    &value,
                    Constants::members(&collection, self.data)?,
                    false,
                )
            }
            _ => {
                self.expr(expr, scope);
                None
            }
        }
    }

    fn compare_either_way(
        &mut self,
        at: &Expr,
        left: Term,
        right: Term,
        is_ordered: bool,
    ) -> Option<ToolFilter> {
        let (field, other) = if matches!(left, Term::Input { .. } | Term::Number) {
            (left, right)
        } else {
            (right, left)
        };
        self.compare(at, &field, Constants::of(&other, self.data)?, is_ordered)
    }

    fn compare(
        &mut self,
        at: &Expr,
        field: &Term,
        constants: Constants,
        is_ordered: bool,
    ) -> Option<ToolFilter> {
        if is_ordered && matches!(field, Term::Number) {
            self.refuse_texts(at, &constants);
        }
        let Term::Input { path, default } = field else {
            return None;
        };
        let Constants {
            values: mut compared,
            origin: compared_origin,
            are_keys: is_lookup,
        } = constants;
        let may_be_default = default
            .as_ref()
            .is_some_and(|default| compared.contains(default));
        compared.retain(|value| Some(value) != default.as_ref());
        // One definition of a function may be for lists of payees, and another for tables of them.
        if self.is_alternative && (is_lookup || compared_origin.is_some()) && !is_ordered {
            compared.retain(serde_json::Value::is_string);
        }
        let base = self.read(at.span().line, path.clone());
        let read = InputRead {
            compared: compared.clone(),
            compared_origin,
            is_lookup,
            is_ordered,
            ..base
        };
        let filter = match (
            read.is_within(&["tool", "name"]),
            read.is_within(&["tool", "upstream"]),
        ) {
            (true, _) => Some(ToolFilter::Names(compared)),
            (_, true) => Some(ToolFilter::Upstreams(compared)),
            _ => None,
        };
        self.uses.reads.push(read);
        filter.filter(|_| !may_be_default)
    }

    /// Rego orders every number before every text, so a cap that is written as text is never reached.
    fn refuse_texts(&mut self, at: &Expr, constants: &Constants) {
        let Some(text) = constants.values.iter().find(|value| value.is_string()) else {
            return;
        };
        let among = (constants.origin.as_ref()).map(|origin| format!(" (among {origin})"));
        let cause = format!(
            "this compares a number with the text {text}, which decides nothing{}; write a number, or leave it out",
            among.unwrap_or_default()
        );
        self.fault(at.span().line, cause);
    }

    fn expr(&mut self, expr: &ExprRef, scope: &mut Scope) -> Term {
        match &**expr {
            Expr::Var { span, .. } => match (scope.get(span.text()), span.text()) {
                (Some(term), _) => term.clone(),
                (None, "input") => Term::Input {
                    path: Vec::new(),
                    default: None,
                },
                (None, "data") => Term::Data(Vec::new()),
                (None, name) => self
                    .alias(&self.module.package, name)
                    .unwrap_or(Term::Unknown),
            },
            Expr::RefDot {
                refr,
                field: (name, _),
                ..
            } => {
                let parent = self.expr(refr, scope);
                self.member(parent, PathSegment::Key(name.text().to_owned()), name.line)
            }
            Expr::RefBrack { refr, index, .. } => {
                let (parent, key) = (self.expr(refr, scope), self.expr(index, scope));
                self.lookup(parent, &key, index)
            }
            Expr::Call { fcn, params, .. } => {
                match (fcn.span().text(), &self.all(params, scope)[..]) {
                    ("object.get", [object, key, default]) => {
                        self.object_get(object, key, default, expr)
                    }
                    ("sprintf" | "concat", [_, _]) => Term::Written(expr.clone()),
                    (name, arguments) => self.call(name, arguments, scope),
                }
            }
            Expr::Array { items, .. } | Expr::Set { items, .. } => {
                self.all(items, scope);
                Term::Written(expr.clone())
            }
            Expr::Object { fields, .. } => {
                self.all(
                    fields.iter().flat_map(|(_, key, value)| [key, value]),
                    scope,
                );
                Term::Written(expr.clone())
            }
            // Sets can be subtracted too, but ordering one against a text is as much a mistake.
            Expr::ArithExpr { lhs, rhs, .. } => {
                self.all([lhs, rhs], scope);
                Term::Number
            }
            other if literal(other).is_some() => Term::Written(expr.clone()),
            other => {
                match other {
                    Expr::ArrayCompr { term, query, .. } | Expr::SetCompr { term, query, .. } => {
                        self.query(query, [term], scope.clone());
                    }
                    Expr::ObjectCompr {
                        key, value, query, ..
                    } => _ = self.query(query, [key, value], scope.clone()),
                    Expr::UnaryExpr { expr, .. } => _ = self.expr(expr, scope),
                    Expr::BinExpr { lhs, rhs, .. } => _ = self.all([lhs, rhs], scope),
                    Expr::BoolExpr { .. } | Expr::AssignExpr { .. } | Expr::Membership { .. } => {
                        self.condition(expr, scope);
                    }
                    _ => {}
                }
                Term::Unknown
            }
        }
    }

    fn all<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e ExprRef>,
        scope: &mut Scope,
    ) -> Vec<Term> {
        exprs
            .into_iter()
            .map(|expr| self.expr(expr, scope))
            .collect()
    }

    /// Any key of a collection, and any element.
    fn entry(&mut self, collection: &ExprRef, scope: &mut Scope) -> (Term, Term) {
        let parent = self.expr(collection, scope);
        (
            one_of(Constants::keys(&parent, self.data)),
            self.member(parent, PathSegment::Any, collection.span().line),
        )
    }

    /// `parent[key]`. A field of `input` that is used as a key is compared with the keys that there are.
    fn lookup(&mut self, parent: Term, key: &Term, at: &Expr) -> Term {
        let is_input = matches!(key, Term::Input { .. });
        if is_input && let Some(keys) = Constants::keys(&parent, self.data) {
            self.compare(at, key, keys, false);
        }
        // A key that is computed may pick among members that have nothing in common.
        let is_computed = key.step() == PathSegment::Any && !is_input && at.span().text() != "_";
        match self.member(parent, key.step(), at.span().line) {
            Term::Data(row) if row.len() == 3 && self.data.columns_at(&row).is_some() => {
                Term::Data(row)
            }
            Term::Data(_) | Term::OneOf(_) if is_computed => Term::Unknown,
            found => found,
        }
    }

    fn member(&mut self, parent: Term, step: PathSegment, line: u32) -> Term {
        if let (Term::Data(_) | Term::Written(_) | Term::Unknown, PathSegment::Key(key)) =
            (&parent, &step)
            && key.starts_with(|c: char| c.is_alphabetic() || "_*".contains(c))
        {
            self.uses.named_keys.insert(key.clone());
        }
        match parent {
            Term::Input { mut path, .. } => {
                path.push(step);
                self.uses.reads.push(self.read(line, path.clone()));
                Term::Input {
                    path,
                    default: None,
                }
            }
            Term::Data(parent) => {
                let path = [&parent[..], std::slice::from_ref(&step)].concat();
                self.uses.data_paths.push(path.clone());
                if let ([_, _, _, PathSegment::Key(key)], Some(columns)) =
                    (&path[..], self.data.columns_at(&path))
                {
                    if !columns.contains(key) {
                        let missing = Missing {
                            parent: written("data", &parent),
                            key: key.clone(),
                            others: columns.iter().cloned().collect(),
                        };
                        self.fault(line, missing.to_string());
                    }
                    // A cell may be empty.
                    return Term::Data(path);
                }
                if let (Some(parent), PathSegment::Key(key)) = (names_of(&parent), step) {
                    if let Some(rule) = self.alias(&parent.join("."), &key) {
                        return rule;
                    }
                    let file = self.module.source.name.clone();
                    self.uses.references.push(Reference {
                        file,
                        line: line as usize,
                        parent,
                        key,
                    });
                }
                Term::Data(path)
            }
            Term::Written(_) if step == PathSegment::Any => {
                one_of(Constants::members(&parent, self.data))
            }
            _ => Term::Unknown,
        }
    }

    /// Notes that anything under a path of `data` may be read.
    fn reach_into(&mut self, term: &Term) {
        if let Term::Data(path) = term {
            self.uses
                .data_paths
                .push([&path[..], &[PathSegment::Any]].concat());
        }
    }

    fn object_get(&mut self, object: &Term, key: &Term, default: &Term, at: &Expr) -> Term {
        let keys = key.items().unwrap_or_else(|| vec![key.clone()]);
        let references = self.uses.references.len();
        let found = keys
            .iter()
            .fold(object.clone(), |parent, key| self.lookup(parent, key, at));
        // This is how a rule says that a member may be absent.
        self.uses.references.truncate(references);
        // A computed key may be a whole path, and a default may have members of its own.
        let is_plain = keys.iter().all(|key| key.step() != PathSegment::Any)
            && matches!(default, Term::Written(expr) if literal(expr).is_some() || matches!(expr.span().text(), "{}" | "[]"));
        match found {
            Term::Input { path, .. } if is_plain => Term::Input {
                path,
                default: default.json(),
            },
            Term::Data(_) => one_of(Constants::of(&found, self.data)),
            _ => Term::Unknown,
        }
    }

    /// Walks a function of the policy with what is known of its arguments, and gives its result.
    fn call(&mut self, callee: &str, arguments: &[Term], scope: &Scope) -> Term {
        let mut names: Vec<String> = callee.split('.').map(str::to_owned).collect();
        let first = names.remove(0);
        let root = match scope.get(&first) {
            _ if first == "data" => Vec::new(),
            Some(Term::Data(imported)) => names_of(imported).unwrap_or_default(),
            _ => self
                .module
                .package
                .split('.')
                .map(str::to_owned)
                .chain([first])
                .collect(),
        };
        let path = [root, names].concat();
        let Some((name, package)) = path.split_last() else {
            return Term::Unknown;
        };
        let definitions = self.definitions(&package.join("."), name);
        if definitions.is_empty() || self.depth == MAX_DEPTH {
            arguments
                .iter()
                .for_each(|argument| self.reach_into(argument));
            let is_number = definitions.is_empty() && GIVE_A_NUMBER.contains(&callee);
            return if is_number {
                Term::Number
            } else {
                Term::Unknown
            };
        }
        self.uses
            .data_paths
            .push(path.iter().cloned().map(PathSegment::Key).collect());
        let mut results = Vec::new();
        for (module, definition) in &definitions {
            let has_else =
                matches!(definition, Definition::Spec { bodies, .. } if bodies.len() > 1);
            let is_alternative = self.is_alternative || has_else || definitions.len() > 1;
            let mut walk = Walk {
                is_alternative,
                ..self.within(module)
            };
            let imports = walk.imports();
            results.extend(walk.rule(definition, arguments, imports));
            self.uses.reads.extend(walk.uses.reads);
            self.uses.data_paths.extend(walk.uses.data_paths);
            self.uses.named_keys.extend(walk.uses.named_keys);
            if !is_alternative {
                self.uses.references.extend(walk.uses.references);
                self.uses.faults.extend(walk.uses.faults);
            }
        }
        only(results)
    }

    /// What a rule stands for, or `None` if there is no such rule. Its own reads are checked where it is defined.
    fn alias(&self, package: &str, name: &str) -> Option<Term> {
        let definitions = self.definitions(package, name);
        let (module, definition) = *definitions.first()?;
        let is_value = matches!(
            definition,
            Definition::Spec { head: RuleHead::Compr { refr, assign: Some(_), .. }, .. } if refr.span().text() == name
        );
        // An imported function keeps its path, by which a call finds it.
        if matches!(
            definition,
            Definition::Spec {
                head: RuleHead::Func { .. },
                ..
            }
        ) {
            return Some(Term::Data(
                package
                    .split('.')
                    .chain([name])
                    .map(|key| PathSegment::Key(key.to_owned()))
                    .collect(),
            ));
        }
        if !is_value || definitions.len() > 1 || self.depth == MAX_DEPTH {
            return Some(Term::Unknown);
        }
        let mut walk = self.within(module);
        let imports = walk.imports();
        Some(only(walk.rule(definition, &[], imports)))
    }

    fn definitions(&self, package: &str, name: &str) -> Vec<(&'a Module, &'a Definition)> {
        let mut found = Vec::new();
        for module in self
            .modules
            .iter()
            .filter(|module| module.package == package)
        {
            let rules = module
                .heads
                .iter()
                .zip(&module.tree.policy)
                .filter(|(head, _)| head.name() == name);
            found.extend(rules.map(|(_, definition)| (module, &**definition)));
        }
        found
    }

    fn within(&self, module: &'a Module) -> Self {
        Walk {
            module,
            depth: self.depth + 1,
            uses: Uses::default(),
            ..*self
        }
    }

    fn fault(&mut self, line: u32, cause: String) {
        let fault = self.module.source.error_on(line as usize, cause);
        self.uses.faults.push(fault);
    }

    fn read(&self, line: u32, path: Vec<PathSegment>) -> InputRead {
        InputRead {
            file: self.module.source.name.clone(),
            line: line as usize,
            path,
            compared: Vec::new(),
            compared_origin: None,
            is_lookup: false,
            is_alternative: self.is_alternative,
            is_ordered: false,
            tool_filters: Vec::new(),
        }
    }
}

fn only(terms: Vec<Term>) -> Term {
    <[Term; 1]>::try_from(terms).map_or(Term::Unknown, |[only]| only)
}

fn one_of(constants: Option<Constants>) -> Term {
    constants.map_or(Term::Unknown, |constants| Term::OneOf(constants.into()))
}

/// `None` if a step is not a name.
fn names_of(path: &[PathSegment]) -> Option<Vec<String>> {
    path.iter()
        .map(|step| {
            if let PathSegment::Key(key) = step {
                Some(key.clone())
            } else {
                None
            }
        })
        .collect()
}
