//! Translates regorus's syntax tree into a [`Body`], up to the first statement outside the subset.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use regorus::Value;
use regorus::unstable::{
    AssignOp, BUILTINS, Expr, ExprRef, Literal, LiteralStmt, Module as Tree, Ref,
    Rule as Definition, RuleBody, RuleHead,
};

use super::body::{Body, Function, Statement, Term};
use super::first_segment;
use super::paths::{InputPaths, ROOT};
use crate::model::finding::Rule;
use crate::policy::builtins::override_of;
use crate::policy::module::Module;

/// regorus errors at 64 nested evaluations. A level of expression takes at most three, so nothing
/// in the subset comes near that limit.
const MAX_DEPTH: usize = 12;
/// Helper rules and functions are inlined. This bounds the size of one definition's translation.
const MAX_INLINED_HELPERS: usize = 32;
/// A call cannot be interrupted, and the interpreter may have to repeat it. So the prefilter calls
/// only functions whose cost is linear in the length of each argument.
const CHEAP_BUILTINS: [&str; 31] = [
    "abs",
    "contains",
    "count",
    "endswith",
    "is_array",
    "is_boolean",
    "is_null",
    "is_number",
    "is_object",
    "is_set",
    "is_string",
    "lower",
    "max",
    "min",
    "object.get",
    "object.keys",
    "regex.match",
    "split",
    "startswith",
    "substring",
    "sum",
    "time.clock",
    "time.date",
    "time.weekday",
    "to_number",
    "trim_left",
    "trim_prefix",
    "trim_space",
    "trim_suffix",
    "type_name",
    "upper",
];

/// What the names in one package stand for.
pub(super) struct Package<'a> {
    definitions: BTreeMap<&'a str, Vec<&'a Definition>>,
    imports: BTreeSet<&'a str>,
    /// The members of `data` that hold rules.
    package_roots: BTreeSet<&'a str>,
    data: &'a Value,
    paths: &'a RefCell<InputPaths>,
    inlined_helpers: Cell<usize>,
}

/// The local variables of the body that is being translated.
#[derive(Default)]
struct Scope<'a> {
    declared: Vec<&'a str>,
    /// How many of the first are a function's parameters.
    parameters: usize,
    /// Every word in the body's patterns. A variable hides a rule even above its declaration.
    pattern_words: BTreeSet<&'a str>,
}

impl<'a> Package<'a> {
    pub fn new(
        name: &str,
        modules: &'a [Module],
        trees: &'a [Ref<Tree>],
        data: &'a Value,
        paths: &'a RefCell<InputPaths>,
    ) -> Self {
        let mut definitions = BTreeMap::<_, Vec<&Definition>>::new();
        let mut imports = BTreeSet::new();
        for (module, tree) in modules.iter().zip(trees) {
            if module.package != name {
                continue;
            }
            for (head, definition) in module.heads.iter().zip(&tree.policy) {
                definitions.entry(head.name()).or_default().push(definition);
            }
            for import in &tree.imports {
                let alias = import.r#as.as_ref().unwrap_or(import.refr.span());
                imports.extend(words(alias.text()).last());
            }
        }
        let package_roots = modules.iter().map(|module| first_segment(&module.package));
        Self {
            definitions,
            imports,
            package_roots: package_roots.chain(["lango"]).collect(),
            data,
            paths,
            inlined_helpers: Cell::new(0),
        }
    }

    pub fn bodies_of(&self, rule: Rule) -> Vec<Body> {
        let translate = |definition: &&'a Definition| {
            self.inlined_helpers.set(0);
            let body = match definition {
                Definition::Spec {
                    head: RuleHead::Set { refr, .. },
                    bodies,
                    ..
                } if is_name(refr) && bodies.len() == 1 => self.body(&bodies[0], &[], 0),
                _ => None,
            };
            body.unwrap_or_else(|| Body {
                statements: vec![Statement::Unknown],
                variables: 0,
            })
        };
        let definitions = &self.definitions[<&str>::from(rule)];
        definitions.iter().map(translate).collect()
    }

    /// Gives `None` unless each parameter is a name that stands for nothing else.
    fn body(&self, body: &'a RuleBody, parameters: &'a [ExprRef], depth: usize) -> Option<Body> {
        let written = &body.query.stmts;
        let patterns = written.iter().flat_map(patterns_of);
        let mut scope = Scope {
            pattern_words: patterns.flat_map(words).collect(),
            parameters: parameters.len(),
            declared: Vec::new(),
        };
        for parameter in parameters {
            self.declare(parameter, &mut scope)?;
            scope
                .pattern_words
                .insert(parameter.span().text())
                .then_some(())?;
        }
        let mut statements = Vec::new();
        for statement in written {
            let Some(statement) = self.statement(statement, &mut scope, depth) else {
                statements.push(Statement::Unknown);
                break;
            };
            statements.push(statement);
        }
        Some(Body {
            statements,
            variables: scope.declared.len(),
        })
    }

    fn statement(
        &self,
        statement: &'a LiteralStmt,
        scope: &mut Scope<'a>,
        depth: usize,
    ) -> Option<Statement> {
        if !statement.with_mods.is_empty() {
            return None;
        }
        match &statement.literal {
            Literal::NotExpr { expr, .. } => self.term(expr, scope, depth).map(Statement::Not),
            Literal::Expr { expr, .. } => {
                let Expr::AssignExpr {
                    op: AssignOp::ColEq,
                    lhs,
                    rhs,
                    ..
                } = &**expr
                else {
                    return self.term(expr, scope, depth).map(Statement::Test);
                };
                let term = self.term(rhs, scope, depth)?;
                // The scheduler would take these for patterns, and run later statements first.
                if matches!(term, Term::Variable(_) | Term::Array(_)) {
                    return None;
                }
                let Expr::Array { items, .. } = &**lhs else {
                    return Some(Statement::Assign(self.declare(lhs, scope)?, term));
                };
                let targets = items.iter().map(|item| self.declare(item, scope));
                Some(Statement::Destructure(
                    targets.collect::<Option<_>>()?,
                    term,
                ))
            }
            Literal::SomeIn {
                key: None,
                value,
                collection,
                ..
            } => {
                let term = self.term(collection, scope, depth)?;
                Some(Statement::SomeIn(self.declare(value, scope)?, term))
            }
            _ => None,
        }
    }

    /// Accepts only a name that stands for nothing else.
    fn declare(&self, pattern: &'a Expr, scope: &mut Scope<'a>) -> Option<usize> {
        let name = pattern.span().text();
        let is_taken = matches!(name, "input" | "data")
            || self.is_global(name)
            || (name != "_" && scope.declared.contains(&name));
        if !is_name(pattern) || is_taken {
            return None;
        }
        scope.declared.push(name);
        Some(scope.declared.len() - 1)
    }

    fn is_global(&self, name: &str) -> bool {
        self.definitions.contains_key(name) || self.imports.contains(name)
    }

    fn term(&self, expr: &'a ExprRef, scope: &Scope<'a>, depth: usize) -> Option<Term> {
        if depth >= MAX_DEPTH {
            return None;
        }
        if let Some(value) = constant(expr, depth) {
            return Some(Term::Constant(value));
        }
        let term = |expr: &'a ExprRef| self.term(expr, scope, depth + 1);
        let both = |left, right| Some(Box::new([term(left)?, term(right)?]));
        let all = |exprs: &'a [ExprRef]| exprs.iter().map(term).collect::<Option<Vec<_>>>();
        match &**expr {
            Expr::Var { span, .. } => self.name(span.text(), scope, depth),
            Expr::RefDot { refr, field, .. } => {
                let key = field.0.text();
                if !(is_name(refr) && refr.span().text() == "data") {
                    return Some(self.member(term(refr)?, key.into()));
                }
                let is_datum =
                    !self.package_roots.contains(key) && !scope.pattern_words.contains("data");
                is_datum.then(|| Term::Constant(self.data[key].clone()))
            }
            Expr::RefBrack { refr, index, .. } => match &**index {
                Expr::String { value, .. } => Some(self.member(term(refr)?, value.clone())),
                Expr::Number { .. }
                | Expr::RefDot { .. }
                | Expr::RefBrack { .. }
                | Expr::Call { .. } => both(refr, index).map(Term::Index),
                Expr::Var { span, .. }
                    if scope.declared[..scope.parameters].contains(&span.text()) =>
                {
                    both(refr, index).map(Term::Index)
                }
                // The scheduler may make a loop of any other variable, or of a pattern.
                _ => None,
            },
            Expr::Array { items, .. } => all(items).map(Term::Array),
            Expr::BoolExpr { op, lhs, rhs, .. } => Some(Term::Compare(op.clone(), both(lhs, rhs)?)),
            Expr::ArithExpr { op, lhs, rhs, .. } => {
                Some(Term::Arithmetic(op.clone(), expr.clone(), both(lhs, rhs)?))
            }
            Expr::Membership {
                key: None,
                value,
                collection,
                ..
            } => both(value, collection).map(Term::Membership),
            Expr::Call { fcn, params, .. } => {
                let name = dotted(fcn)?;
                if self.definitions.contains_key(name.as_str()) {
                    return self.call(&name, all(params)?, scope, depth + 2);
                }
                let function = self.builtin(&name, params.len(), scope)?;
                Some(Term::Call(function, expr.clone(), all(params)?))
            }
            _ => None,
        }
    }

    fn member(&self, parent: Term, key: Value) -> Term {
        match parent {
            Term::Input(path) => Term::Input(self.paths.borrow_mut().child(path, key)),
            Term::Constant(value) => Term::Constant(value[&key].clone()),
            parent => Term::Index(Box::new([parent, Term::Constant(key)])),
        }
    }

    fn name(&self, name: &str, scope: &Scope<'a>, depth: usize) -> Option<Term> {
        if matches!(name, "_" | "data") {
            return None;
        }
        if let Some(variable) = scope.declared.iter().position(|other| *other == name) {
            return Some(Term::Variable(variable));
        }
        if scope.pattern_words.contains(name) || self.imports.contains(name) {
            return None;
        }
        if name == "input" {
            return Some(Term::Input(ROOT));
        }
        self.helper(self.definitions.get(name)?, depth + 1)
    }

    /// Inlines a rule whose definitions cannot conflict: a single `name := value`, or any number of
    /// `name if { … }`. Either may have a constant `default`.
    fn helper(&self, definitions: &[&'a Definition], depth: usize) -> Option<Term> {
        self.count_inlining()?;
        let (mut values, mut conditions, mut defaults) = (Vec::new(), Vec::new(), Vec::new());
        for definition in definitions {
            match *definition {
                Definition::Spec {
                    head: RuleHead::Compr { refr, assign, .. },
                    bodies,
                    ..
                } if is_name(refr) => match (assign, &bodies[..]) {
                    (Some(assign), []) => values.push(&assign.value),
                    (None, [body]) if body.assign.is_none() => {
                        conditions.push(self.body(body, &[], depth)?);
                    }
                    _ => return None,
                },
                Definition::Default {
                    refr, args, value, ..
                } if is_name(refr) && args.is_empty() => defaults.push(constant(value, depth)?),
                _ => return None,
            }
        }
        let term = match values[..] {
            [] => Term::Condition {
                bodies: conditions,
                arguments: Vec::new(),
            },
            [value] if conditions.is_empty() => self.term(value, &Scope::default(), depth)?,
            _ => return None,
        };
        match &defaults[..] {
            [] => Some(term),
            [default] => Some(Term::Default(Box::new(term), default.clone())),
            _ => None,
        }
    }

    /// Inlines a function of the package whose definitions are all `name(a, b) if { … }`.
    fn call(
        &self,
        name: &str,
        arguments: Vec<Term>,
        scope: &Scope<'a>,
        depth: usize,
    ) -> Option<Term> {
        self.count_inlining()?;
        // regorus makes a loop of any call of `walk`.
        if name == "walk" || scope.pattern_words.contains(name) || self.imports.contains(name) {
            return None;
        }
        let translate = |definition: &&'a Definition| match definition {
            Definition::Spec {
                head:
                    RuleHead::Func {
                        refr,
                        args,
                        assign: None,
                        ..
                    },
                bodies,
                ..
            } if is_name(refr) && args.len() == arguments.len() => match &bodies[..] {
                [body] if body.assign.is_none() => self.body(body, args, depth),
                _ => None,
            },
            _ => None,
        };
        let bodies = self.definitions.get(name)?.iter().map(translate);
        Some(Term::Condition {
            bodies: bodies.collect::<Option<_>>()?,
            arguments,
        })
    }

    fn count_inlining(&self) -> Option<()> {
        self.inlined_helpers.set(self.inlined_helpers.get() + 1);
        (self.inlined_helpers.get() <= MAX_INLINED_HELPERS).then_some(())
    }

    fn builtin(&self, name: &str, arguments: usize, scope: &Scope<'a>) -> Option<Function> {
        let root = first_segment(name);
        let builtin = *BUILTINS.get(name)?;
        // One argument more would receive the result, and `walk` is a loop.
        if usize::from(builtin.1) != arguments
            || name == "walk"
            || self.is_global(root)
            || scope.pattern_words.contains(root)
        {
            return None;
        }
        Some(match override_of(name) {
            _ if !CHEAP_BUILTINS.contains(&name) => Function::Costly,
            Some(function) => Function::Override(function),
            None => Function::Builtin(builtin),
        })
    }
}

/// The value of a literal, or of a collection of literals.
fn constant(expr: &Expr, depth: usize) -> Option<Value> {
    if depth >= MAX_DEPTH {
        return None;
    }
    let inner = |expr: &ExprRef| constant(expr, depth + 1);
    match expr {
        Expr::String { value, .. }
        | Expr::RawString { value, .. }
        | Expr::Number { value, .. }
        | Expr::Bool { value, .. }
        | Expr::Null { value, .. } => Some(value.clone()),
        Expr::Array { items, .. } => {
            let items: Option<Vec<_>> = items.iter().map(inner).collect();
            items.map(Value::from)
        }
        Expr::Set { items, .. } => {
            let items: Option<BTreeSet<_>> = items.iter().map(inner).collect();
            items.map(Value::from)
        }
        Expr::Object { fields, .. } => {
            let mut members = BTreeMap::new();
            for (_, key, value) in fields {
                members.insert(inner(key)?, inner(value)?);
            }
            Some(members.into())
        }
        _ => None,
    }
}

/// The text of each pattern with which a statement declares variables.
fn patterns_of(statement: &LiteralStmt) -> Vec<&str> {
    match &statement.literal {
        Literal::SomeVars { vars, .. } => vars.iter().map(|name| name.text()).collect(),
        Literal::SomeIn { key, value, .. } => {
            let patterns = key.iter().chain([value]);
            patterns.map(|pattern| pattern.span().text()).collect()
        }
        Literal::Expr { expr, .. } | Literal::NotExpr { expr, .. } => match &**expr {
            Expr::AssignExpr {
                op: AssignOp::ColEq,
                lhs,
                ..
            } => vec![lhs.span().text()],
            _ => Vec::new(),
        },
        Literal::Every { .. } => Vec::new(),
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_alphanumeric() && character != '_')
        .filter(|word| !word.is_empty())
}

fn is_name(expr: &Expr) -> bool {
    matches!(expr, Expr::Var { .. })
}

/// A function's name, such as `time.clock`.
fn dotted(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Var { span, .. } => Some(span.text().to_owned()),
        Expr::RefDot { refr, field, .. } => Some(format!("{}.{}", dotted(refr)?, field.0.text())),
        _ => None,
    }
}
