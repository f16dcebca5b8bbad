//! Builds a payee from a call's arguments, or from the fields of a result.

use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;

use super::earlier::{Stated, id_in};
use crate::model::argument_path::ArgumentPath;
use crate::model::payee::{Country, Payee};
use crate::model::reason::{Code, Reason};
use crate::upstream::schema::{INTEGER, type_of};

type Arguments = Map<String, Value>;

/// Such as `shortcode:{paybill}/{account}`. `Name` is what a pair of braces holds.
#[derive(Clone, Debug)]
pub(super) struct Template<Name> {
    /// The text before each name, and after the last.
    literals: Vec<String>,
    names: Vec<Name>,
}

impl<Name: std::fmt::Display> Template<Name> {
    pub fn parse(text: &str, name: impl Fn(&str) -> Result<Name, String>) -> Result<Self, String> {
        let braces: String = text.matches(['{', '}']).collect();
        if braces != "{}".repeat(braces.len() / 2)
            || text
                .split_once(':')
                .is_none_or(|(kind, _)| kind.contains('{'))
        {
            return Err("its payee's `account` must look like \"kind:{argument}\"".to_owned());
        }
        let parts = || text.split(['{', '}']);
        Ok(Self {
            literals: parts().step_by(2).map(str::to_owned).collect(),
            names: (parts().skip(1).step_by(2).map(name)).collect::<Result<_, _>>()?,
        })
    }

    pub fn kind(&self) -> Option<String> {
        let (kind, _) = self.literals.first()?.split_once(':')?;
        Some(kind.to_ascii_lowercase())
    }

    pub fn fill(
        &self,
        mut value_of: impl FnMut(&Name) -> Result<String, String>,
    ) -> Result<Payee, String> {
        let mut account = String::new();
        for (index, literal) in self.literals.iter().enumerate() {
            account.push_str(literal);
            if let Some(name) = self.names.get(index) {
                let value = value_of(name)?;
                // Otherwise `400200/A` with `B`, and `400200` with `A/B`, would be one payee.
                if value.contains('/') && !account.contains('/') {
                    return Err(format!("`{name}` cannot contain a slash"));
                }
                account.push_str(&value);
            }
        }
        Payee::account(&account).map_err(|error| error.to_string())
    }
}

pub(super) fn phone(
    text: &str,
    only: Option<Country>,
    home: Option<Country>,
) -> Result<Payee, String> {
    let payee = match only {
        Some(country) => Payee::phone_in(text, country),
        None => Payee::phone(text, home),
    };
    payee.map_err(|error| error.to_string())
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "PayeeKeys")]
pub struct PayeeSpec(Source);

#[derive(Clone, Debug)]
enum Source {
    /// With the only country whose phones the tool reaches.
    Phone(ArgumentPath, Option<Country>),
    Account(Template<ArgumentPath>),
    /// The argument that names an earlier result, and the kind of that result.
    Earlier(ArgumentPath, String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PayeeKeys {
    phone: Option<ArgumentPath>,
    country: Option<Country>,
    account: Option<Spanned<String>>,
    from: Option<String>,
    argument: Option<ArgumentPath>,
}

impl TryFrom<PayeeKeys> for PayeeSpec {
    type Error = String;

    fn try_from(keys: PayeeKeys) -> Result<Self, String> {
        Ok(Self(
            match (keys.phone, keys.account, keys.from, keys.argument) {
                (Some(path), None, None, None) => Source::Phone(path, keys.country),
                (None, Some(text), None, None) => {
                    let path = |name: &str| ArgumentPath::parse(name, text.span().start);
                    Source::Account(Template::parse(text.get_ref(), path)?)
                }
                (None, None, Some(kind), Some(path)) => Source::Earlier(path, kind),
                _ => {
                    let cause = "its payee needs either `phone` or `account`, \
                                 or `from` with an `argument`";
                    return Err(cause.to_owned());
                }
            },
        ))
    }
}

impl PayeeSpec {
    pub(super) fn arguments(&self) -> &[ArgumentPath] {
        match &self.0 {
            Source::Phone(path, _) | Source::Earlier(path, _) => std::slice::from_ref(path),
            Source::Account(template) => &template.names,
        }
    }

    /// The kind of earlier result that it comes from.
    pub(super) fn earlier_kind(&self) -> Option<&String> {
        match &self.0 {
            Source::Earlier(_, kind) => Some(kind),
            Source::Phone(..) | Source::Account(_) => None,
        }
    }

    pub(super) fn account_kind(&self) -> Option<String> {
        match &self.0 {
            Source::Account(template) => template.kind(),
            Source::Phone(..) | Source::Earlier(..) => None,
        }
    }

    /// The arguments that would name `payee`, if it is of this kind.
    pub fn write(&self, payee: &Payee) -> Option<Arguments> {
        let values: Vec<&str> = match &self.0 {
            Source::Phone(..) if payee.as_str().starts_with('+') => vec![payee.as_str()],
            Source::Account(template) => {
                let literals = template.literals.iter().map(|text| regex::escape(text));
                let pattern = format!("(?i)^{}$", literals.collect::<Vec<_>>().join("(.+?)"));
                let parts = regex::Regex::new(&pattern).ok()?.captures(payee.as_str())?;
                let parts = parts.iter().skip(1).flatten();
                parts.map(|part| part.as_str()).collect()
            }
            Source::Phone(..) | Source::Earlier(..) => return None,
        };
        let mut arguments = Map::new();
        for (path, value) in self.arguments().iter().zip(values) {
            path.insert(&mut arguments, &value.into());
        }
        Some(arguments)
    }

    /// Reads the payee of the item at `index`, and rewrites its arguments in canonical form.
    pub(super) fn read(
        &self,
        arguments: &mut Arguments,
        index: usize,
        only: Option<Country>,
        home: Option<Country>,
    ) -> Result<Stated<Payee>, Reason> {
        let mut text_of = |path: &ArgumentPath| match path.in_item_mut(arguments, index) {
            Some(Value::String(text)) if !text.trim().is_empty() => {
                *text = text.trim().to_owned();
                Ok(text.clone())
            }
            Some(number) if type_of(number) == INTEGER => Ok(number.to_string()),
            _ => Err(format!("`{path}` must be given as text")),
        };
        let payee = match &self.0 {
            Source::Earlier(path, kind) => {
                return id_in(arguments, index, path, kind).map(Stated::Earlier);
            }
            Source::Account(template) => template.fill(text_of),
            Source::Phone(path, country) => {
                let payee = text_of(path).and_then(|text| phone(&text, only.or(*country), home));
                if let (Ok(payee), Some(value)) = (&payee, path.in_item_mut(arguments, index)) {
                    *value = payee.as_str().into();
                }
                payee
            }
        };
        let invalid = |cause| format!("The payee is not valid: {cause}.");
        (payee.map(Stated::Given)).map_err(|cause| Code::InvalidPayee.because(invalid(cause)))
    }
}
