//! One Rego file, and whether its rules could ever take part in a decision.

use std::collections::HashMap;

use regorus::Engine;
use regorus::unstable::{self as ast, Lexer, RuleHead, Token, TokenKind};
use strum::IntoEnumIterator;

use crate::source::{Source, SourceError, did_you_mean};

const RULES_PREFIX: &str = "data.lango.rules.";
/// What other systems call their decisions.
const FOREIGN_RULES: [&str; 4] = ["allow", "deny", "violation", "warn"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Rule {
    Block,
    Escalate,
    WaiveApproval,
}

pub(super) struct Head {
    /// As written, with any `[key]` or `.member` after the name.
    pub text: String,
    /// Built with `contains`.
    is_set: bool,
    line: usize,
}

impl Head {
    fn name(&self) -> &str {
        self.text.split(['[', '.']).next().unwrap_or_default()
    }
}

pub(super) struct Module {
    pub source: Source,
    /// With its `data.` prefix.
    pub package: String,
    pub heads: Vec<Head>,
    /// How often each identifier or whole string stands in the code, outside the heads of rules.
    words: HashMap<String, usize>,
}

impl Module {
    pub fn parse(source: Source) -> Result<Self, SourceError> {
        let unreadable = |error: anyhow::Error| syntax_error(&source, &error.to_string());
        let mut engine = Engine::new();
        let package = engine.add_policy(source.name.clone(), source.text.clone()).map_err(unreadable)?;
        let package_line = engine.get_modules().first().map_or(0, |module| module.package.span.line);
        let rules = engine.get_modules().iter().flat_map(|module| &module.policy);
        let heads: Vec<Head> = rules
            .map(|rule| {
                let (name, is_set) = match rule.as_ref() {
                    ast::Rule::Spec { head: RuleHead::Set { refr, .. }, .. } => (refr.span(), true),
                    ast::Rule::Spec { head: RuleHead::Compr { refr, .. } | RuleHead::Func { refr, .. }, .. }
                    | ast::Rule::Default { refr, .. } => (refr.span(), false),
                };
                Head { text: name.text().to_owned(), is_set, line: name.line as usize }
            })
            .collect();

        let text = regorus::Source::from_contents(source.name.clone(), source.text.clone()).map_err(unreadable)?;
        let (mut lexer, mut words) = (Lexer::new(&text), HashMap::<String, usize>::new());
        loop {
            match lexer.next_token().map_err(unreadable)? {
                Token(TokenKind::Eof, _) => break,
                // `package lango.rules.deny` is no use of a rule named `deny`.
                Token(_, span) if span.line == package_line => {}
                Token(_, span) => *words.entry(span.text().to_owned()).or_default() += 1,
            }
        }
        heads.iter().for_each(|head| {
            _ = words.entry(head.name().to_owned()).and_modify(|count| *count = count.saturating_sub(1))
        });
        Ok(Self { source, package, heads, words })
    }

    pub fn add_to(&self, engine: &mut Engine) -> Result<(), SourceError> {
        let added = engine.add_policy(self.source.name.clone(), self.source.text.clone());
        added.map(drop).map_err(|error| syntax_error(&self.source, &error.to_string()))
    }

    pub fn is_test(&self) -> bool {
        self.source.name.to_lowercase().ends_with("_test.rego") && self.decision_rules().next().is_none()
    }

    pub fn is_consulted(&self) -> bool {
        self.package.starts_with(RULES_PREFIX)
    }

    pub fn mentions(&self, word: &str) -> usize {
        self.words.get(word).copied().unwrap_or_default()
    }

    pub fn decision_rules(&self) -> impl Iterator<Item = Rule> {
        Rule::iter().filter(|rule| self.heads.iter().any(|head| head.text == <&str>::from(rule)))
    }

    /// A rule that Lango would never consult must not load as if it protected something.
    /// `decides` says whether any file of this package has a decision rule.
    pub fn check_shape(&self, decides: bool, mentions: impl Fn(&str) -> usize) -> Result<(), SourceError> {
        let decisions: Vec<&str> = Rule::iter().map(Into::into).collect();
        for head in &self.heads {
            let name = head.name();
            let suggestion = did_you_mean(name, decisions.iter().copied());
            let meant_to_decide = FOREIGN_RULES.contains(&name) || (self.is_consulted() && (head.is_set || !decides));
            let cause = match decisions.contains(&name) {
                true if !self.is_consulted() => {
                    format!("`{name}` counts only in a package under lango.rules, such as lango.rules.my_rule")
                }
                true if !(head.is_set && name == head.text) => {
                    format!("`{name}` must be a set: {name} contains {{\"code\": …, \"message\": …}} if {{ … }}")
                }
                false if meant_to_decide && mentions(name) == 0 => {
                    format!("nothing uses the rule `{name}`; Lango reads {}{suggestion}", decisions.join(", "))
                }
                _ => continue,
            };
            return Err(SourceError { line: Some(head.line), ..self.source.error(cause) });
        }
        Ok(())
    }
}

/// regorus writes `--> file:line:column`, the source line, then `error: cause`.
pub(super) fn syntax_error(source: &Source, text: &str) -> SourceError {
    let place = text.lines().find_map(|line| line.trim().strip_prefix("--> "));
    let line = place.and_then(|place| place.rsplit(':').nth(1)?.parse().ok());
    let cause = text.lines().find_map(|line| line.strip_prefix("error: ")).unwrap_or(text.trim());
    SourceError { line, ..source.error(cause) }
}
