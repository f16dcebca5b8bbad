//! Parses one Rego file, and checks that its rules can take part in a decision.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::num::{NonZeroU32, NonZeroUsize};

use regorus::unstable::{Lexer, RuleHead, Token, TokenKind};
use regorus::{Engine, PolicyLengthConfig, unstable as ast};
use strum::IntoEnumIterator;

use super::data::RESERVED;
use super::interpreter::ENTRY_PACKAGE;
use crate::base::source::{Source, SourceError, did_you_mean};
use crate::model::finding::Rule;

const RULES_PREFIX: &str = "lango.rules.";
/// What other systems call their decisions.
const FOREIGN_RULES: [&str; 4] = ["allow", "deny", "violation", "warn"];

/// regorus's defaults refuse a long list on one line, which OPA takes.
const LIMITS: PolicyLengthConfig = PolicyLengthConfig {
    max_col: NonZeroU32::new(60_000).expect("it is not zero"),
    max_file_bytes: NonZeroUsize::new(4 << 20).expect("it is not zero"),
    max_lines: NonZeroUsize::new(100_000).expect("it is not zero"),
};

pub(super) fn new_engine() -> Engine {
    let mut engine = Engine::new();
    engine.set_policy_length_config(LIMITS);
    engine
}

pub(super) fn tokens(source: &Source) -> anyhow::Result<Vec<Token>> {
    let (name, text) = (source.name.clone(), source.text.clone());
    let text = regorus::Source::from_contents_with_limits(
        name,
        text,
        LIMITS.max_file_bytes,
        LIMITS.max_lines,
    )?;
    let (mut lexer, mut tokens) = (Lexer::new(&text), Vec::new());
    lexer.set_max_col(LIMITS.max_col);
    loop {
        match lexer.next_token()? {
            Token(TokenKind::Eof, _) => return Ok(tokens),
            token => tokens.push(token),
        }
    }
}

/// The text of each token. A string's is a pair of quotes, so that it cannot pass for code.
pub(super) fn words_of(tokens: &[Token]) -> Vec<&str> {
    let words = tokens.iter().map(|token| match token {
        Token(TokenKind::String | TokenKind::RawString, _) => "\"\"",
        Token(_, span) => span.text(),
    });
    words.collect()
}

#[derive(Clone)]
pub(super) struct Head {
    /// As written, with any `[key]` or `.member` after the name.
    pub text: String,
    /// Built with `contains`, or written `name[member] if`.
    is_set: bool,
    /// It has a condition, and is no function.
    is_condition: bool,
    pub line: usize,
}

impl Head {
    pub fn name(&self) -> &str {
        self.text.split(['[', '.']).next().unwrap_or_default()
    }

    pub fn is_test(&self) -> bool {
        self.text.starts_with("test_")
    }
}

#[derive(Clone)]
pub(super) struct Module {
    pub source: Source,
    /// The text that the engine runs, where that is not the source: see [`super::guards`].
    pub guarded_text: Option<String>,
    pub is_shipped: bool,
    /// Without its `data.` prefix.
    pub package: String,
    pub tree: ast::Ref<ast::Module>,
    /// One for each rule of the tree, in its order.
    pub heads: Vec<Head>,
    /// Occurrence counts of each identifier, and of each string that may be a key, outside rule
    /// heads.
    names: HashMap<String, usize>,
    /// Its other strings.
    strings: HashSet<String>,
}

impl Module {
    pub fn parse(source: Source) -> Result<Self, SourceError> {
        let unreadable = |error: anyhow::Error| syntax_error(&source, &error.to_string());
        let mut engine = new_engine();
        let package = engine
            .add_policy(source.name.clone(), source.text.clone())
            .map_err(unreadable)?;
        let package = package.replacen("data.", "", 1);
        let tree = engine
            .get_modules()
            .first()
            .cloned()
            .ok_or_else(|| source.error("it holds no package"))?;
        let package_line = tree.package.span.line;
        let heads: Vec<Head> = (tree.policy.iter())
            .map(|rule| {
                let (name, is_set) = match rule.as_ref() {
                    ast::Rule::Spec { head: RuleHead::Set { refr, .. }, .. } => (refr.span(), true),
                    ast::Rule::Spec { head: RuleHead::Compr { refr, assign: None, .. }, .. } => {
                        (refr.span(), refr.span().text().contains('['))
                    }
                    ast::Rule::Spec { head: RuleHead::Compr { refr, .. } | RuleHead::Func { refr, .. }, .. }
                    | ast::Rule::Default { refr, .. } => (refr.span(), false),
                };
                let is_condition = matches!(
                    rule.as_ref(),
                    ast::Rule::Spec { head: RuleHead::Compr { .. }, bodies, .. } if !bodies.is_empty()
                );
                Head { text: name.text().to_owned(), is_set, is_condition, line: name.line as usize }
            })
            .collect();

        let (mut names, mut strings) = (HashMap::<String, usize>::new(), HashSet::new());
        let mut is_key = false;
        for Token(kind, span) in tokens(&source).map_err(unreadable)? {
            match kind {
                // `package lango.rules.deny` is no use of a rule named `deny`.
                _ if span.line == package_line => {}
                TokenKind::String | TokenKind::RawString if !is_key => {
                    _ = strings.insert(span.text().to_owned())
                }
                _ => *names.entry(span.text().to_owned()).or_default() += 1,
            }
            is_key = matches!(span.text(), "[" | ",");
        }
        for head in &heads {
            if let Some(count) = names.get_mut(head.name()) {
                *count = count.saturating_sub(1);
            }
        }
        Ok(Self {
            source,
            guarded_text: None,
            is_shipped: false,
            package,
            tree,
            heads,
            names,
            strings,
        })
    }

    pub fn shipped(source: Source) -> Result<Self, SourceError> {
        Ok(Self {
            is_shipped: true,
            ..Self::parse(source)?
        })
    }

    pub fn add_to(&self, engine: &mut Engine) -> Result<(), SourceError> {
        let text = self.guarded_text.as_ref().unwrap_or(&self.source.text);
        let added = engine.add_policy(self.source.name.clone(), text.clone());
        added
            .map(drop)
            .map_err(|error| syntax_error(&self.source, &error.to_string()))
    }

    pub fn is_test(&self) -> bool {
        // A file such as `card_test.rego` may hold rules about tests of cards, and no test of rules.
        let is_only_named_so = self.is_consulted()
            && !self.package.ends_with("_test")
            && self.heads.iter().all(|head| head.is_set);
        self.source.name.to_lowercase().ends_with("_test.rego")
            && self.decision_rules().next().is_none()
            && !is_only_named_so
    }

    pub fn is_consulted(&self) -> bool {
        self.package.starts_with(RULES_PREFIX)
    }

    pub fn names(&self, name: &str) -> bool {
        self.uses_of(name) > 0
    }

    pub fn uses_of(&self, name: &str) -> usize {
        self.names.get(name).copied().unwrap_or_default()
    }

    /// Data may also be reached by a string, as in `object.get`.
    pub fn mentions(&self, word: &str) -> bool {
        self.names(word) || self.strings.contains(word)
    }

    pub fn decision_rules(&self) -> impl Iterator<Item = Rule> {
        Rule::iter().filter(|rule| {
            self.heads
                .iter()
                .any(|head| head.text == <&str>::from(rule))
        })
    }

    /// Rejects a custom package that shares this shipped package's name by accident, and so would
    /// disable its rules. A deliberate replacement is empty, or keeps at least one of the shipped
    /// finding codes.
    pub fn check_replacement(&self, custom: &[Self]) -> Result<(), SourceError> {
        let is_code = |text: &&String| text.contains('_') && !text.contains(char::is_lowercase);
        let codes: BTreeSet<&str> = self
            .strings
            .iter()
            .filter(is_code)
            .map(String::as_str)
            .collect();
        let mut same_package = custom
            .iter()
            .filter(|module| module.package == self.package);
        if same_package
            .clone()
            .any(|module| codes.iter().any(|code| module.mentions(code)))
        {
            return Ok(());
        }
        let Some(module) = same_package.find(|module| !module.heads.is_empty()) else {
            return Ok(());
        };
        let cause = format!(
            "this package has the name of a shipped one, and would switch off {}; rename it. \
             To switch those off on purpose, use a file with only the `package` line",
            Vec::from_iter(codes).join(", ")
        );
        Err(module.error_at_package(cause))
    }

    pub fn error_at_package(&self, cause: String) -> SourceError {
        self.source
            .error_on(self.tree.package.span.line as usize, cause)
    }

    /// Rejects a package whose path overlaps reserved data, a shipped rule or the `lango.rules`
    /// namespace itself.
    pub fn check_package_path(&self, others: &[Self]) -> Result<(), SourceError> {
        let is_within = |path: &str| format!("{}.", self.package).starts_with(&format!("{path}."));
        let rules_of = |module: &Self| -> Vec<_> {
            module
                .heads
                .iter()
                .map(|head| format!("{}.{}", module.package, head.name()))
                .collect()
        };
        let shipped_rules = others
            .iter()
            .filter(|module| module.is_shipped)
            .flat_map(rules_of);
        let mut taken = RESERVED
            .into_iter()
            .chain([ENTRY_PACKAGE])
            .map(str::to_owned)
            .chain(shipped_rules);
        let cause = match taken.find(|path| is_within(path)) {
            Some(path) => format!("`data.{path}` is Lango's own; rename this package"),
            None if RULES_PREFIX.starts_with(&format!("{}.", self.package)) => {
                format!("a package needs a name of its own, such as `{RULES_PREFIX}my_rule`")
            }
            None => return Ok(()),
        };
        Err(self.error_at_package(cause))
    }

    /// Rejects a rule that looks like a decision but would never be consulted. `decides` says
    /// whether any file of this package has a decision rule.
    pub fn check_shape(
        &self,
        decides: bool,
        is_used: impl Fn(&str) -> bool,
    ) -> Result<(), SourceError> {
        let decisions: Vec<&str> = Rule::iter().map(Into::into).collect();
        for head in &self.heads {
            let name = head.name();
            if let Some((path, rule)) = head
                .text
                .rsplit_once('.')
                .filter(|(_, rule)| decisions.contains(rule))
            {
                let cause = format!(
                    "`{path}.{rule}` is never consulted; name the rule `{rule}`, in a package of its own"
                );
                return Err(self.source.error_on(head.line, cause));
            }
            let suggestion = did_you_mean(name, decisions.iter().copied());
            let looks_decisive = head.is_set || !decides || (head.is_condition && !head.is_test());
            let meant_to_decide =
                FOREIGN_RULES.contains(&name) || (self.is_consulted() && looks_decisive);
            let cause = match decisions.contains(&name) {
                true if !self.is_consulted() => {
                    let last = self
                        .package
                        .rsplit('.')
                        .next()
                        .filter(|last| !RULES_PREFIX.contains(last));
                    let meant = format!("package {RULES_PREFIX}{}", last.unwrap_or("my_rule"));
                    format!(
                        "`{name}` counts only in a package under lango.rules; did you mean `{meant}`?"
                    )
                }
                true if !(head.is_set && name == head.text) => {
                    format!(
                        "`{name}` must be a set: {name} contains {{\"code\": …, \"message\": …}} if {{ … }}"
                    )
                }
                false if meant_to_decide && !is_used(name) => {
                    format!(
                        "nothing uses the rule `{name}`; Lango reads {}{suggestion}",
                        decisions.join(", ")
                    )
                }
                _ => continue,
            };
            return Err(self.source.error_on(head.line, cause));
        }
        Ok(())
    }
}

/// regorus writes `--> file:line:column`, the source line, then `error: cause`.
pub(super) fn syntax_error(source: &Source, text: &str) -> SourceError {
    let location = text
        .lines()
        .find_map(|line| line.trim().strip_prefix("--> "));
    let line = location.and_then(|location| location.rsplit(':').nth(1)?.parse().ok());
    let cause = text
        .lines()
        .find_map(|line| line.strip_prefix("error: "))
        .unwrap_or(text.trim());
    let written = line.and_then(|line: usize| source.text.lines().nth(line.checked_sub(1)?));
    let cause = match written {
        Some(written) if written.contains("$\"") || written.contains("$`") => {
            format!(
                "{}; if this is a template string, use `sprintf`",
                cause.trim()
            )
        }
        _ => cause.to_owned(),
    };
    SourceError {
        line,
        ..source.error(cause)
    }
}
