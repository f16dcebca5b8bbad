//! Follows the references from the operator's decision rules, and refuses a call of a function that
//! is unknown, impure or spread over files, and a rule that depends on itself.
//!
//! The interpreter would find these only when a call reaches them. A definition that no decision
//! rule reaches is not checked, so a shared library may have functions that Lango could not run.

use std::collections::{BTreeMap, BTreeSet};

use regorus::Value;
use regorus::unstable::{AssignOp, Expr, ExprRef, Literal, Query, Rule as Definition, RuleHead};

use super::term::literal;
use crate::base::source::SourceError;
use crate::policy::builtins;
use crate::policy::guards::operands;
use crate::policy::module::Module;

/// The constant steps with which a reference starts.
type Path = Vec<String>;

/// One definition of a rule or a function.
struct Node<'a> {
    module: &'a Module,
    line: usize,
    is_decision: bool,
    is_default: bool,
    /// `None` for a rule.
    parameters: Option<usize>,
    uses: Uses<'a>,
}

#[derive(Default)]
struct Uses<'a> {
    references: Vec<Path>,
    /// Each function as it is written, with its arguments.
    calls: Vec<(&'a Expr, &'a [ExprRef])>,
    /// What `with` puts in the place of something else, which may be a function.
    replacements: Vec<&'a Expr>,
    /// The variables declared anywhere in the definition. They may hide rules.
    variables: BTreeSet<&'a str>,
    /// What the head gives.
    result: Option<&'a Expr>,
}

/// The definitions by their paths under `data`.
struct Graph<'a>(BTreeMap<Path, Vec<Node<'a>>>);

pub(super) fn check(modules: &[Module]) -> Result<(), SourceError> {
    let mut graph = Graph(BTreeMap::new());
    for module in modules {
        for (head, definition) in module.heads.iter().zip(&module.tree.policy) {
            let (name, parameters, uses) = Uses::of(definition);
            let is_decision = module.is_consulted()
                && (module.decision_rules()).any(|rule| head.text == <&str>::from(rule));
            let path = [package_of(module), path_of(name)].concat();
            graph.0.entry(path).or_default().push(Node {
                module,
                line: head.line,
                is_decision,
                is_default: matches!(**definition, Definition::Default { .. }),
                parameters,
                uses,
            });
        }
    }
    let decisions = (graph.0.iter()).filter(|(_, nodes)| nodes.iter().any(|node| node.is_decision));
    let mut pending = Vec::from_iter(decisions.map(|(path, _)| path));
    let mut dependencies = BTreeMap::<&Path, BTreeSet<&Path>>::new();
    while let Some(path) = pending.pop() {
        if dependencies.contains_key(path) {
            continue;
        }
        let certain = dependencies.entry(path).or_default();
        check_in_one_file(&graph.0[path])?;
        for node in &graph.0[path] {
            (node.uses.result.iter()).try_for_each(|result| graph.check_names(node, result))?;
            let called = graph.check_calls(node)?;
            pending.extend(&called);
            certain.extend(called);
            for reference in &node.uses.references {
                let target = resolve(node.module, reference);
                pending.extend(graph.above(&target).chain(graph.below(&target)));
                if !node.uses.variables.contains(reference[0].as_str()) {
                    certain.extend(graph.above(&target));
                }
            }
        }
    }
    match on_a_cycle(dependencies) {
        Some(path) => {
            let (node, name) = (&graph.0[path][0], path.join("."));
            let cause = format!(
                "`data.{name}` depends on itself, and Rego has no recursion; use `walk` or `graph.reachable`"
            );
            Err(node.module.source.error_on(node.line, cause))
        }
        None => Ok(()),
    }
}

/// regorus runs every definition of a function with the plans that it made for the first one's file.
fn check_in_one_file(definitions: &[Node<'_>]) -> Result<(), SourceError> {
    let mut functions =
        (definitions.iter()).filter(|node| node.parameters.is_some() && !node.is_default);
    let Some(first) = functions.next() else {
        return Ok(());
    };
    let Some(other) = functions.find(|node| !std::ptr::eq(node.module, first.module)) else {
        return Ok(());
    };
    let cause = format!(
        "this function is also defined in {}; put all of its definitions in one file",
        first.module.source.name
    );
    Err(other.module.source.error_on(other.line, cause))
}

/// Removes the rules that depend on none that is left, until no more can go. Each of the rest
/// depends on another of them, so following those dependencies must come round.
fn on_a_cycle<'a>(mut dependencies: BTreeMap<&'a Path, BTreeSet<&'a Path>>) -> Option<&'a Path> {
    loop {
        let left: BTreeSet<&Path> = dependencies.keys().copied().collect();
        dependencies.retain(|_, others| {
            others.retain(|other| left.contains(other));
            !others.is_empty()
        });
        if dependencies.len() == left.len() {
            break;
        }
    }
    let (mut at, mut seen) = (*dependencies.keys().next()?, BTreeSet::new());
    while seen.insert(at) {
        at = dependencies[at].first()?;
    }
    Some(at)
}

impl<'a> Graph<'a> {
    /// The rules at the path, or whose value it leads into.
    fn above<'g>(&'g self, path: &[String]) -> impl Iterator<Item = &'g Path> {
        (1..=path.len()).filter_map(|steps| Some(self.0.get_key_value(&path[..steps])?.0))
    }

    /// The rules that are part of the value at the path.
    fn below<'g>(&'g self, path: &[String]) -> impl Iterator<Item = &'g Path> {
        let from = self.0.range(path.to_vec()..).map(|(other, _)| other);
        from.take_while(|other| other.starts_with(path))
    }

    /// Refuses a name in a head that stands for nothing. regorus itself checks only the bodies.
    fn check_names(&self, node: &Node<'a>, expr: &Expr) -> Result<(), SourceError> {
        let name = match expr {
            Expr::Var { span, .. } => span.text(),
            // An index may be a new variable.
            Expr::RefBrack { refr, .. } => return self.check_names(node, refr),
            _ => {
                return operands(expr)
                    .into_iter()
                    .try_for_each(|part| self.check_names(node, part));
            }
        };
        let path = resolve(node.module, &[name.to_owned()]);
        let is_imported = node
            .module
            .tree
            .imports
            .iter()
            .any(|import| match &import.r#as {
                Some(alias) => alias.text() == name,
                None => path_of(&import.refr)
                    .last()
                    .is_some_and(|last| last == name),
            });
        let mentions = node.uses.references.iter().filter(|other| other[0] == name);
        if matches!(name, "input" | "data" | "_")
            || is_imported
            || node.uses.variables.contains(name)
            || mentions.count() > 1
            || self.below(&path).next().is_some()
        {
            return Ok(());
        }
        let cause = format!("`{name}` is no rule, and nothing gives it a value");
        Err(node
            .module
            .source
            .error_on(expr.span().line as usize, cause))
    }

    /// Gives the policy's own functions that the definition calls.
    fn check_calls(&self, node: &Node<'a>) -> Result<Vec<&Path>, SourceError> {
        let mut called = Vec::new();
        let fault = |at: &Expr, cause| node.module.source.error_on(at.span().line as usize, cause);
        for replacement in &node.uses.replacements {
            let name = path_of(replacement).join(".");
            if !node.uses.variables.contains(name.as_str()) {
                builtins::check_is_pure(&name).map_err(|cause| fault(replacement, cause))?;
            }
        }
        for (function, arguments) in &node.uses.calls {
            let written = path_of(function);
            let (name, given) = (written.join("."), arguments.len());
            let own = self.0.get_key_value(&resolve(node.module, &written));
            let own = own.and_then(|(path, nodes)| Some((path, nodes[0].parameters?)));
            called.extend(own.map(|(path, _)| path));
            let checked = match own.map(|(_, parameters)| parameters) {
                // One argument more receives the result.
                Some(wanted) if given == wanted || given == wanted + 1 => Ok(()),
                Some(wanted) => Err(format!("`{name}` is called with {given} arguments, and takes {wanted}")),
                None if name.starts_with("time.") && arguments.iter().any(|at| is_local_time(at)) => Err(
                    "the zone \"Local\" differs between machines; use `input.profile.time_zone`".to_owned(),
                ),
                None => {
                    let own = Vec::from_iter(node.module.heads.iter().map(|head| head.name()));
                    builtins::check_call(&name, given, &own)
                }
            };
            checked.map_err(|cause| fault(function, cause))?;
        }
        Ok(called)
    }
}

fn is_local_time(argument: &Expr) -> bool {
    let Expr::Array { items, .. } = argument else {
        return false;
    };
    items.get(1).and_then(|zone| literal(zone)) == Some(&Value::from("Local"))
}

fn package_of(module: &Module) -> Path {
    path_of(&module.tree.package.refr)
}

/// The path under `data` that a reference in this module stands for, if it names a rule.
fn resolve(module: &Module, reference: &[String]) -> Path {
    let Some((first, rest)) = reference.split_first() else {
        return package_of(module);
    };
    let imported = module.tree.imports.iter().find_map(|import| {
        let path = path_of(&import.refr);
        let alias = import.r#as.as_ref().map(|alias| alias.text());
        (path.first()? == "data" && alias.or(path.last().map(String::as_str))? == first)
            .then(|| path[1..].to_vec())
    });
    match imported {
        Some(path) => [&path, rest].concat(),
        None if first == "data" => rest.to_vec(),
        None => [&package_of(module), reference].concat(),
    }
}

/// Empty if the expression does not start with a name.
fn path_of(expr: &Expr) -> Path {
    fn extend(expr: &Expr, path: &mut Path) -> Option<()> {
        let step = match expr {
            Expr::Var { span, .. } => span.text(),
            Expr::RefDot { refr, field, .. } => extend(refr, path).map(|()| field.0.text())?,
            Expr::RefBrack { refr, index, .. } => {
                extend(refr, path)?;
                literal(index)?.as_string().ok()?
            }
            _ => return None,
        };
        path.push(step.to_owned());
        Some(())
    }
    let mut path = Vec::new();
    extend(expr, &mut path);
    path
}

impl<'a> Uses<'a> {
    /// Also gives the definition's name, and the number of its parameters if it is a function.
    fn of(definition: &'a Definition) -> (&'a Expr, Option<usize>, Self) {
        let mut uses = Self::default();
        let (head, bodies) = match definition {
            Definition::Spec { head, bodies, .. } => (head, bodies),
            Definition::Default {
                refr, args, value, ..
            } => {
                uses.expr(value);
                return (refr, (!args.is_empty()).then_some(args.len()), uses);
            }
        };
        let (name, value, parameters) = match head {
            RuleHead::Set { refr, key, .. } => (refr, key.as_ref(), None),
            RuleHead::Compr { refr, assign, .. } => {
                (refr, assign.as_ref().map(|assign| &assign.value), None)
            }
            RuleHead::Func {
                refr, assign, args, ..
            } => {
                args.iter().for_each(|parameter| uses.declare(parameter));
                (
                    refr,
                    assign.as_ref().map(|assign| &assign.value),
                    Some(args.len()),
                )
            }
        };
        uses.indexes(name);
        uses.result = value.map(|value| &**value);
        value.into_iter().for_each(|value| uses.expr(value));
        for body in bodies {
            body.assign
                .iter()
                .for_each(|assign| uses.expr(&assign.value));
            uses.query(&body.query);
        }
        (name, parameters, uses)
    }

    fn declare(&mut self, pattern: &'a Expr) {
        match pattern {
            Expr::Var { span, .. } => _ = self.variables.insert(span.text()),
            _ => operands(pattern)
                .into_iter()
                .for_each(|part| self.declare(part)),
        }
    }

    fn query(&mut self, query: &'a Query) {
        for statement in &query.stmts {
            for with in &statement.with_mods {
                self.replacements.push(&with.r#as);
                self.expr(&with.r#as);
            }
            match &statement.literal {
                Literal::Expr { expr, .. } | Literal::NotExpr { expr, .. } => self.expr(expr),
                Literal::SomeVars { vars, .. } => {
                    self.variables.extend(vars.iter().map(|name| name.text()));
                }
                Literal::SomeIn {
                    key,
                    value,
                    collection,
                    ..
                } => {
                    key.iter()
                        .chain([value])
                        .for_each(|pattern| self.declare(pattern));
                    self.expr(collection);
                }
                Literal::Every {
                    key,
                    value,
                    domain,
                    query,
                    ..
                } => {
                    self.variables
                        .extend(key.iter().chain([value]).map(|name| name.text()));
                    self.expr(domain);
                    self.query(query);
                }
            }
        }
    }

    fn expr(&mut self, expr: &'a Expr) {
        match expr {
            Expr::Var { .. } | Expr::RefDot { .. } | Expr::RefBrack { .. } => {
                self.references
                    .extend(Some(path_of(expr)).filter(|path| !path.is_empty()));
                self.indexes(expr);
            }
            Expr::Call { fcn, params, .. } => {
                self.calls.push((fcn, params));
                params.iter().for_each(|argument| self.expr(argument));
            }
            Expr::AssignExpr {
                op: AssignOp::ColEq,
                lhs,
                rhs,
                ..
            } => {
                self.declare(lhs);
                self.expr(rhs);
            }
            Expr::ArrayCompr { term, query, .. } | Expr::SetCompr { term, query, .. } => {
                self.expr(term);
                self.query(query);
            }
            Expr::ObjectCompr {
                key, value, query, ..
            } => {
                self.expr(key);
                self.expr(value);
                self.query(query);
            }
            _ => operands(expr)
                .into_iter()
                .for_each(|operand| self.expr(operand)),
        }
    }

    /// The expressions within a reference.
    fn indexes(&mut self, reference: &'a Expr) {
        match reference {
            Expr::Var { .. } => {}
            Expr::RefDot { refr, .. } => self.indexes(refr),
            Expr::RefBrack { refr, index, .. } => {
                self.indexes(refr);
                self.expr(index);
            }
            other => self.expr(other),
        }
    }
}
