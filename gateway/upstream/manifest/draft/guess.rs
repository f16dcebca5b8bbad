//! Guesses where a tool's money is, from the names in its schema and those of the other tools.

use std::collections::BTreeMap;

use rmcp::model::Tool;

use super::toml_text;
use crate::model::argument_path::{ArgumentPath, Step};
use crate::upstream::manifest::names::{has_word, words};
use crate::upstream::schema::{ANY, ARRAY, NUMBER, OBJECT, STRING, Shape, dialect};

const AMOUNT_WORDS: [&str; 6] = ["amount", "cents", "total", "price", "value", "sum"];
const FEE_WORDS: [&str; 3] = ["fee", "fees", "tip"];
const PHONE_WORDS: [&str; 2] = ["phone", "msisdn"];
const PAYEE_WORDS: [&str; 7] = [
    "payee",
    "recipient",
    "receiver",
    "account",
    "address",
    "destination",
    "to",
];
/// Things that one call makes or shows, and that a later one pays by.
const PRICED_KINDS: [&str; 2] = ["quote", "order"];
const PAYEE_KINDS: [&str; 2] = ["recipient", "beneficiary"];
const SOURCE_VERBS: [&str; 2] = ["create", "get"];
const SELECTORS: [&str; 5] = ["service", "method", "action", "operation", "command"];

pub(super) struct Guess<'a> {
    pub tool: &'a Tool,
    pub shape: Shape,
    /// Its texts and numbers at any depth, outer ones first.
    values: Vec<ArgumentPath>,
}

/// A `remember` entry that one tool's draft needs on another tool.
pub(super) struct Needed {
    pub tool: String,
    pub entry: String,
}

impl<'a> Guess<'a> {
    pub fn all(tools: &'a BTreeMap<String, Tool>) -> Vec<Self> {
        let guess = |tool: &'a Tool| {
            let shape = Shape::of(&dialect::standard(&tool.input_schema));
            let values = shape.paths().into_iter();
            let values = values.filter(|(_, value)| value.can_be(STRING | NUMBER));
            Self {
                values: values.map(|(path, _)| path).collect(),
                shape,
                tool,
            }
        };
        tools.values().map(guess).collect()
    }

    /// Money can be anywhere within an object or a list.
    pub fn has_nested_arguments(&self) -> bool {
        let mut members = self.shape.members.values();
        members.any(|shape| shape.types != ANY && shape.can_be(OBJECT | ARRAY))
    }

    pub fn mentions_an_amount(&self) -> bool {
        (self.shape.members.keys()).any(|name| has_word(name, &AMOUNT_WORDS))
    }

    /// The arguments that seem to say what a call does.
    pub fn selectors(&self) -> impl Iterator<Item = (&'static str, &Shape)> {
        (SELECTORS.into_iter()).filter_map(|name| Some((name, self.shape.members.get(name)?)))
    }

    /// The string arguments whose name or description says that they hold JSON.
    pub fn json_arguments(&self) -> Vec<ArgumentPath> {
        let properties = self.tool.input_schema.get("properties");
        let is_json = |(name, shape): &(&String, &Shape)| {
            let says = |keyword| {
                let text = properties.and_then(|all| all[name.as_str()][keyword].as_str());
                text.is_some_and(|text| has_word(text, &["json"]))
            };
            shape.can_be(STRING)
                && (has_word(name, &["json"]) || says("description") || says("contentMediaType"))
        };
        let texts = self.shape.members.iter().filter(is_json);
        texts
            .map(|(name, _)| ArgumentPath::top_level(name, 0))
            .collect()
    }

    /// In a list, only one with a payee beside it: the lines of an order are no payments.
    pub fn amount(&self) -> Option<&ArgumentPath> {
        let is_a_payment = |path: &&ArgumentPath| {
            let mut payees = self
                .values
                .iter()
                .filter(|other| other.list() == path.list());
            path.list().is_none() || payees.any(is_payee)
        };
        AMOUNT_WORDS.iter().find_map(|word| {
            (self.values.iter().filter(is_a_payment))
                .find(|path| has_word(path.name(), &[word]) && !has_word(path.as_str(), &FEE_WORDS))
        })
    }

    /// The value with one of these words in its name that is nearest to `anchor`, and in no other
    /// list.
    fn near(&self, anchor: Option<&ArgumentPath>, wanted: &[&str]) -> Option<&ArgumentPath> {
        let steps = anchor.map_or(&[][..], ArgumentPath::steps);
        let shared = |path: &&ArgumentPath| {
            let pairs = path.steps().iter().zip(steps);
            pairs.take_while(|(ours, theirs)| ours == theirs).count()
        };
        let list = anchor.and_then(ArgumentPath::list);
        let is_in_reach = |path: &&ArgumentPath| {
            Some(*path) != anchor && (path.list().is_none() || path.list() == list)
        };
        wanted.iter().find_map(|word| {
            let named = self.values.iter().rev().filter(is_in_reach);
            named
                .filter(|path| has_word(path.name(), &[word]))
                .max_by_key(shared)
        })
    }

    /// The tools that seem to make or show things of this kind.
    fn sources<'b>(&self, all: &'b [Self], kind: &str) -> Vec<&'b Self> {
        let is_source = |other: &&Self| {
            let name = &other.tool.name;
            *name != self.tool.name && has_word(name, &[kind]) && has_word(name, &SOURCE_VERBS)
        };
        all.iter().filter(is_source).collect()
    }

    /// The kind of earlier result that holds the amount, and the argument that names it.
    pub fn priced_by(&self, all: &[Self]) -> Option<(&'static str, &ArgumentPath)> {
        let is_made_here = has_word(&self.tool.name, &["update", "cancel", "get"]);
        let mut kinds = PRICED_KINDS.into_iter().filter(|_| !is_made_here);
        kinds.find_map(|kind| {
            let is_named_for_it = has_word(&self.tool.name, &[kind]);
            let id = self.near(None, &[kind]);
            let id = id.or(self.near(None, &["id"]).filter(|_| is_named_for_it))?;
            (!self.sources(all, kind).is_empty()).then_some((kind, id))
        })
    }

    /// The keys that state its payment, if it seems to have one.
    pub fn payment(&self, all: &[Self], needed: &mut Vec<Needed>) -> Option<Vec<String>> {
        let mut lines = Vec::new();
        let (amount, mut priced_by) = (self.amount(), None);
        if let Some(amount) = amount {
            let is_minor = has_word(amount.name(), &["cents", "minor", "kobo"]);
            lines.push(format!(
                "amount = {{ argument = {}, unit = \"{}\" }}  # major is shillings; minor is cents",
                text(amount),
                if is_minor { "minor" } else { "major" }
            ));
            lines.push(match self.near(Some(amount), &["currency"]) {
                Some(path) => format!("currency_argument = {}", text(path)),
                None => {
                    "# currency = \"KES\"  # no argument names it, so say which it is".to_owned()
                }
            });
            lines.extend(self.fees(amount));
        } else {
            let (kind, id) = *priced_by.insert(self.priced_by(all)?);
            lines.push(format!(
                "amount = {{ from = \"{kind}\", argument = {} }}",
                text(id)
            ));
        }

        let account = self.near(amount, &PAYEE_WORDS);
        let mut kinds = PAYEE_KINDS.into_iter();
        let payee_from = match account {
            Some(id) => kinds
                .find(|kind| !self.sources(all, kind).is_empty())
                .zip(Some(id)),
            None => priced_by,
        };
        let phone = self.near(amount, &PHONE_WORDS);
        let payee_from = payee_from.filter(|_| phone.is_none());
        lines.push(match (phone, payee_from, account) {
            (Some(path), ..) => format!("payee = {{ phone = {} }}", text(path)),
            (_, Some((kind, id)), _) => {
                format!("payee = {{ from = \"{kind}\", argument = {} }}", text(id))
            }
            (.., Some(path)) => format!(
                "payee = {{ account = {} }}  # or {{ phone = … }}",
                toml_text(&format!("account:{{{path}}}"))
            ),
            _ => "# payee = { phone = \"ARGUMENT\" }  # no argument looks like one".to_owned(),
        });

        let (priced_by, payee_from) = (priced_by.unzip().0, payee_from.unzip().0);
        let mut kinds: Vec<&str> = priced_by.into_iter().chain(payee_from).collect();
        kinds.dedup();
        for kind in kinds {
            let mut fields = String::new();
            if Some(kind) == priced_by {
                fields += "amount = { field = \"FIELD\", unit = \"major\" }, currency_field = \"FIELD\", ";
            }
            if Some(kind) == payee_from {
                fields += "payee = { account = \"account:{FIELD}\" }, ";
            }
            let sources = self.sources(all, kind).into_iter();
            needed.extend(sources.map(|source| source.to_remember(kind, &fields)));
        }
        Some(lines)
    }

    fn fees(&self, amount: &ArgumentPath) -> Option<String> {
        let is_fee = |path: &&ArgumentPath| {
            has_word(path.as_str(), &FEE_WORDS)
                && path.list() == amount.list()
                && (has_word(path.name(), &FEE_WORDS) || has_word(path.name(), &AMOUNT_WORDS))
        };
        let fees = self.values.iter().filter(is_fee);
        let fees: Vec<_> = fees
            .map(|path| format!("{{ argument = {} }}", text(path)))
            .collect();
        (!fees.is_empty())
            .then(|| format!("fees = [{}]  # if on top of the amount", fees.join(", ")))
    }

    /// The keys of a second step, if it takes a one-time code and no amount.
    pub fn second_step(&self, all: &[Self], needed: &mut Vec<Needed>) -> Option<Vec<String>> {
        let otp = self
            .near(None, &["otp"])
            .filter(|_| self.amount().is_none())?;
        let id = self.near(Some(otp), &["code", "reference", "id"])?;
        let own_words = words(&self.tool.name);
        let own_words: Vec<&str> = own_words.iter().map(String::as_str).collect();
        let first = all.iter().find(|other| {
            has_word(&other.tool.name, &own_words)
                && other.amount().is_some_and(|amount| amount.list().is_none())
        })?;
        needed.push(first.to_remember("first_step", ""));
        Some(vec![
            format!(
                "completes = {{ kind = \"first_step\", argument = {} }}",
                text(id)
            ),
            format!("secret = [{}]", text(otp)),
        ])
    }

    /// The key for a tool that seems to alter what another pays by.
    pub fn changes(&self, all: &[Self]) -> Option<String> {
        let name = &self.tool.name;
        let mut paid_by = all.iter().filter(|other| other.amount().is_none());
        let (kind, _) = paid_by.find_map(|other| {
            other
                .priced_by(all)
                .filter(|(kind, _)| has_word(name, &[kind]))
        })?;
        let id = self.near(None, &[kind, "id"])?;
        has_word(name, &["update"])
            .then(|| format!("changes = {{ kind = \"{kind}\", argument = {} }}", text(id)))
    }

    fn to_remember(&self, kind: &str, fields: &str) -> Needed {
        Needed {
            tool: self.tool.name.to_string(),
            entry: format!("{{ kind = \"{kind}\", id = \"FIELD\", {fields}lasts = \"30m\" }}"),
        }
    }
}

fn is_payee(path: &ArgumentPath) -> bool {
    let is_item = path.steps().last() == Some(&Step::EachItem);
    !is_item && (has_word(path.name(), &PHONE_WORDS) || has_word(path.name(), &PAYEE_WORDS))
}

pub(super) fn text(path: &ArgumentPath) -> String {
    toml_text(path.as_str())
}
