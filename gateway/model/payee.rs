//! Canonicalises payees, so that rules, mandates, budgets and duplicate checks agree on who is
//! paid.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

pub use phonenumber::country::Id as Country;

use super::phone::{Phone, without_grouping};
use crate::base::text::quoted;

const MAX_PAYEE_BYTES: usize = 200;
/// A bare number of these lengths is too short for a mobile phone, and usual for a merchant's
/// account.
const SHORT_NUMBER_DIGITS: std::ops::RangeInclusive<usize> = 4..=8;

/// A wildcard, a second payee or a name after an account. Any of them would become part of its
/// number.
static MORE_THAN_AN_ACCOUNT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\*|^[^/]*[,;()]|[,; ]\s*[a-z_]+:|^[^:]*:\s*\d+\s[\s-]*\p{L}")
        .expect("the pattern is valid")
});

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PayeeError {
    #[error("{0} is not a valid phone number; write it like +254712345678")]
    NotAPhone(String),
    #[error("{0} is not a {1:?} phone number, and this tool reaches no other country")]
    WrongCountry(String, Country),
    #[error(
        "{0} is not an account; write it like shortcode:400200 or shortcode:400200/INV-7, in plain ASCII"
    )]
    NotAnAccount(String),
    #[error(
        "no manifest pays accounts of the kind in {0}, so it would match nothing; write a phone as it is, or use one of {1}"
    )]
    UnknownKind(String, String),
    #[error(
        "{typed} is ambiguous; if it is a phone, write {phone}, and if it is an account, one of {accounts}"
    )]
    Ambiguous {
        typed: String,
        phone: String,
        accounts: String,
    },
    #[error("{0} is not a valid phone number; if it is an account, write one of {1}")]
    MissingKind(String, String),
    #[error(
        "{0} is more than one account's number; leave out any name or wildcard, and give each payee by itself"
    )]
    NotOneAccount(String),
    #[error("{0} is a phone in more than one team's country; write {1} or {2}")]
    SeveralCountries(String, Payee, Payee),
}

/// The context for parsing a payee that a person typed.
#[derive(Clone, Debug, Default)]
pub struct PayeeForms {
    /// The default country for phone numbers without a country code.
    pub home: Option<Country>,
    /// Those of teams that have another, where it is not known which team the text is for.
    pub other_homes: Vec<Country>,
    /// The kinds of account that manifests pay.
    pub kinds: BTreeSet<String>,
}

/// A payee as a person typed it.
#[derive(Clone, Debug)]
pub struct TypedPayee {
    pub payee: Payee,
    /// For a phone without a country code: its digits, after any leading zeros.
    pub national_number: Option<String>,
}

impl PayeeForms {
    pub fn parse(&self, text: &str) -> Result<Payee, PayeeError> {
        Ok(self.read(text)?.payee)
    }

    pub fn read(&self, text: &str) -> Result<TypedPayee, PayeeError> {
        if !is_account(text.trim()) {
            return self.read_phone(text);
        }
        let payee = Payee::parse(text, self.home)?;
        if payee
            .0
            .split_once(':')
            .is_some_and(|(kind, _)| !self.kinds.contains(kind))
        {
            return Err(PayeeError::UnknownKind(quoted(text), self.as_each_kind("")));
        }
        if MORE_THAN_AN_ACCOUNT.is_match(text.trim()) {
            return Err(PayeeError::NotOneAccount(quoted(text)));
        }
        Ok(TypedPayee {
            payee,
            national_number: None,
        })
    }

    fn read_phone(&self, text: &str) -> Result<TypedPayee, PayeeError> {
        let mut read = self.read_phone_in(text, self.home);
        for home in &self.other_homes {
            match (&read, self.read_phone_in(text, Some(*home))) {
                (Ok(one), Ok(other)) if one.payee != other.payee => {
                    let one = one.payee.clone();
                    return Err(PayeeError::SeveralCountries(quoted(text), one, other.payee));
                }
                (Err(_), Ok(other)) => read = Ok(other),
                _ => {}
            }
        }
        read
    }

    /// Every account that a search for `text` could mean, each without a subaccount. Where
    /// [`Self::parse`] would refuse a number as ambiguous, this gives each of its meanings.
    pub fn readings(&self, text: &str) -> Vec<String> {
        let homes = self
            .other_homes
            .iter()
            .copied()
            .map(Some)
            .chain([self.home]);
        let mut payees: Vec<_> = homes.map(|home| Payee::parse(text, home)).collect();
        let number = text
            .split('/')
            .next()
            .map(without_grouping)
            .unwrap_or_default();
        let is_plainly_a_phone = self.parse(text).is_ok();
        if !is_account(text)
            && !is_plainly_a_phone
            && number.bytes().all(|byte| byte.is_ascii_digit())
        {
            let as_kind = |kind| Payee::account(&format!("{kind}:{text}"));
            payees.extend(self.kinds.iter().map(as_kind));
        }
        let accounts = payees
            .iter()
            .flatten()
            .map(|payee| payee.account_only().to_owned());
        Vec::from_iter(BTreeSet::from_iter(accounts))
    }

    /// Without a country code, only what is plainly a mobile number is taken for a phone.
    fn read_phone_in(&self, text: &str, home: Option<Country>) -> Result<TypedPayee, PayeeError> {
        let digits = without_grouping(text);
        let is_short = SHORT_NUMBER_DIGITS.contains(&digits.len())
            && digits.bytes().all(|byte| byte.is_ascii_digit());
        let number = match parse_phone(text, home) {
            Err(_) if is_short => {
                return Err(PayeeError::MissingKind(
                    quoted(text),
                    self.as_each_kind(&digits),
                ));
            }
            number => number?,
        };
        let payee = Payee(number.e164.clone());
        if digits.starts_with('+') || payee.0.strip_prefix('+') == Some(&digits) {
            return Ok(TypedPayee {
                payee,
                national_number: None,
            });
        }
        if !number.is_plainly_a_phone(&digits) {
            let accounts = self.as_each_kind(&digits);
            return Err(PayeeError::Ambiguous {
                typed: quoted(text),
                phone: payee.0,
                accounts,
            });
        }
        Ok(TypedPayee {
            payee,
            national_number: Some(digits.trim_start_matches('0').to_owned()),
        })
    }

    fn as_each_kind(&self, number: &str) -> String {
        self.kinds
            .iter()
            .map(|kind| format!("{kind}:{number}"))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

fn is_account(text: &str) -> bool {
    text.contains(':') || text.starts_with("0x")
}

/// A phone in E.164 (`+254712345678`), or an account as `kind:number` or `kind:number/subaccount`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Payee(String);

impl Payee {
    fn parse(text: &str, home: Option<Country>) -> Result<Self, PayeeError> {
        match text.trim() {
            account if account.contains(':') => Self::account(account),
            address if address.starts_with("0x") => Self::account(&format!("address:{address}")),
            phone => Self::phone(phone, home),
        }
    }

    pub fn is_canonical(text: &str) -> bool {
        Self::parse(text, None).is_ok_and(|payee| payee.0 == text)
    }

    pub fn phone(text: &str, home: Option<Country>) -> Result<Self, PayeeError> {
        Ok(Self(parse_phone(text, home)?.e164))
    }

    /// A phone that must belong to `country`.
    pub fn phone_in(text: &str, country: Country) -> Result<Self, PayeeError> {
        let number = parse_phone(text, Some(country))?;
        if !number.is_in(country) {
            return Err(PayeeError::WrongCountry(quoted(text), country));
        }
        Ok(Self(number.e164))
    }

    /// Accounts ignore letter case and blanks, except chain addresses, where case can be the
    /// only difference between two owners.
    pub fn account(text: &str) -> Result<Self, PayeeError> {
        let invalid = || PayeeError::NotAnAccount(quoted(text));
        let compact = text.replace(' ', "");
        let (kind, id) = compact.split_once(':').ok_or_else(invalid)?;
        let kind = kind.to_ascii_lowercase();
        let plain = !kind.is_empty()
            && kind
                .bytes()
                .all(|byte| byte.is_ascii_lowercase() || byte == b'_')
            && id.bytes().all(|byte| byte.is_ascii_graphic())
            && !id.starts_with('/');
        if !plain || id.is_empty() || compact.len() > MAX_PAYEE_BYTES {
            return Err(invalid());
        }
        let id = match kind.as_str() {
            "address" if id.to_ascii_lowercase().starts_with("0x") => id.to_ascii_lowercase(),
            "address" => id.to_owned(),
            _ => id.trim_end_matches('/').to_ascii_uppercase(),
        };
        Ok(Self(format!("{kind}:{id}")))
    }

    /// Whether a list entry `self` matches `other`. An account covers its subaccounts.
    pub fn covers(&self, other: &Self) -> bool {
        self == other || other.account_only() == self.0
    }

    /// The payee without its subaccount.
    pub fn account_only(&self) -> &str {
        self.0
            .split_once('/')
            .map_or(&self.0, |(account, _)| account)
    }

    /// An account with only its letters and digits, and the marks that end its kind and its number.
    /// Only block lists compare this form, and the shipped rule `payees` derives it in the same
    /// way.
    pub fn without_punctuation(&self) -> Option<String> {
        if !is_account(&self.0) {
            return None;
        }
        let plain = |part: &str| part.replace(|c: char| !c.is_ascii_alphanumeric() && c != ':', "");
        Some(
            self.0
                .splitn(2, '/')
                .map(plain)
                .collect::<Vec<_>>()
                .join("/"),
        )
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn parse_phone(text: &str, home: Option<Country>) -> Result<Phone, PayeeError> {
    Phone::parse(text, home).ok_or_else(|| PayeeError::NotAPhone(quoted(text)))
}

impl fmt::Display for Payee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::{Country, Payee, PayeeError};

    fn parse(text: &str) -> Result<String, PayeeError> {
        Payee::parse(text, Some(Country::KE)).map(|payee| payee.0)
    }

    #[test]
    fn every_spelling_of_a_phone_is_one_payee() {
        for text in [
            "+254712345678",
            "0712 345 678",
            "254712345678",
            "712345678",
            "(0712) 345-678",
            "+254 (0)712 345 678",
            "\u{a0}+254 712 345678 ",
        ] {
            assert_eq!(parse(text).unwrap(), "+254712345678", "{text}");
        }
    }

    #[test]
    fn a_foreign_phone_keeps_its_country() {
        assert_eq!(parse("+2348031234567").unwrap(), "+2348031234567");
        assert_eq!(parse("+2250707123456").unwrap(), "+2250707123456");
        assert!(matches!(
            Payee::phone_in("+255712345678", Country::KE),
            Err(PayeeError::WrongCountry(..))
        ));
    }

    #[test]
    fn a_range_that_is_newer_than_the_table_is_a_phone_in_every_spelling() {
        for range in ["146", "135", "180"] {
            for start in ["0", "", "254", "+254", "+254 (0)", "2540"] {
                let text = format!("{start}{range} 123456");
                assert_eq!(
                    parse(&text).unwrap(),
                    format!("+254{range}123456"),
                    "{text}"
                );
                assert!(Payee::phone_in(&text, Country::KE).is_ok(), "{text}");
                for wrong_length in [&text[..text.len() - 1], &format!("{text}7")] {
                    assert!(parse(wrong_length).is_err(), "{wrong_length}");
                }
            }
        }
        for (text, home, canonical) in [
            ("0921 234 5678", Country::NG, "+2349212345678"),
            ("0912 345678", Country::UG, "+256912345678"),
            ("091 234 5678", Country::GH, "+233912345678"),
            ("09 12 34 56 78", Country::CI, "+2250912345678"),
            ("(299) 555-0123", Country::US, "+12995550123"),
        ] {
            assert_eq!(Payee::phone_in(text, home).unwrap().0, canonical);
            assert!(Payee::is_canonical(canonical));
            let elsewhere = Payee::phone_in(canonical, Country::KE);
            assert!(
                matches!(elsewhere, Err(PayeeError::WrongCountry(..))),
                "{text}"
            );
        }
    }

    #[test]
    fn what_is_not_plainly_a_phone_is_refused() {
        for text in [
            "",
            "+",
            "0712",
            "071234567",
            "254712345",
            "0012345678",
            "+0254146123456",
            "++254712345678",
            "0712345678x1",
            "07123ALICE",
            "2.54712E+11",
            "07123456789",
            "0002250707123456",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn accounts_ignore_case_but_addresses_do_not() {
        assert_eq!(
            parse("Shortcode: 400200/inv 7").unwrap(),
            "shortcode:400200/INV7"
        );
        assert_eq!(parse("0xAbCd").unwrap(), "address:0xabcd");
        assert_eq!(parse("address:9xQeWv").unwrap(), "address:9xQeWv");
        assert!(parse("shortcode:４００２００").is_err());
    }

    #[test]
    fn an_account_covers_its_subaccounts_and_nothing_else() {
        let payee = |text| Payee::account(text).unwrap();
        assert!(payee("shortcode:400200").covers(&payee("shortcode:400200/A")));
        assert!(!payee("shortcode:40020").covers(&payee("shortcode:400200/A")));
        assert!(!payee("shortcode:400200/A").covers(&payee("shortcode:400200")));
    }
}
