//! Reads a phone number into E.164.
//!
//! Regulators open new ranges faster than any compiled table follows, and a number in one is as
//! real as any other. So a number is taken if the table lists it, or else if it is as long as its
//! country's mobile numbers. Lengths change rarely, and still catch a missing or an extra digit.

use phonenumber::country::Id as Country;
use phonenumber::metadata::DATABASE;
use phonenumber::{Metadata, Mode, PhoneNumber, Type};

const MAX_DIGITS: usize = 20;
const MAX_COUNTRY_CODE_DIGITS: usize = 3;

pub(super) struct Phone {
    pub e164: String,
    /// `None` for a number in a range that the table does not have.
    listed: Option<PhoneNumber>,
}

impl Phone {
    /// A number without a `+` is taken to be in `home`.
    pub fn parse(text: &str, home: Option<Country>) -> Option<Self> {
        // The library would also read letters as keypad digits and drop extensions.
        let compact = without_grouping(text);
        let digits = compact.strip_prefix('+').unwrap_or(&compact);
        if digits.len() > MAX_DIGITS || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        Self::listed(&compact, home).or_else(|| {
            let e164 = if compact.starts_with('+') {
                international(digits)?
            } else {
                national(digits, plan_of(home?)?)?
            };
            Self::listed(&e164, None).or(Some(Self { e164, listed: None }))
        })
    }

    fn listed(compact: &str, home: Option<Country>) -> Option<Self> {
        let number = if compact.starts_with('+') {
            // Given a default country, the library strips its trunk prefix from foreign numbers too.
            phonenumber::parse(None, compact).ok()
        } else {
            phonenumber::parse(home, compact)
                .ok()
                .filter(|number| number.country().id() == home)
        };
        let number = number.filter(phonenumber::is_valid)?;
        Some(Self {
            e164: number.format().mode(Mode::E164).to_string(),
            listed: Some(number),
        })
    }

    pub fn is_in(&self, country: Country) -> bool {
        match &self.listed {
            Some(number) => number.country().id() == Some(country),
            None => plan_of(country)
                .is_some_and(|plan| self.e164[1..].starts_with(&plan.country_code().to_string())),
        }
    }

    /// Whether `digits`, from which this was read without a country code, can only mean a phone.
    ///
    /// Landline ranges are so wide that a merchant's number, an identity number or a date often
    /// falls in one. In an unlisted range, only the trunk prefix tells a phone from those.
    pub fn is_plainly_a_phone(&self, digits: &str) -> bool {
        match &self.listed {
            Some(number) => matches!(
                number.number_type(&DATABASE),
                Type::Mobile | Type::FixedLineOrMobile
            ),
            None => digits.starts_with('0'),
        }
    }
}

pub(super) fn without_grouping(phone: &str) -> String {
    phone.replace(|c: char| c.is_whitespace() || "-.()".contains(c), "")
}

fn plan_of(country: Country) -> Option<&'static Metadata> {
    DATABASE.by_id(country.as_ref())
}

fn international(digits: &str) -> Option<String> {
    (1..=MAX_COUNTRY_CODE_DIGITS).find_map(|length| {
        let (code, rest) = digits
            .split_at_checked(length)
            .filter(|_| !digits.starts_with('0'))?;
        let plans = DATABASE.by_code(&code.parse::<u16>().ok()?)?;
        plans
            .into_iter()
            .find_map(|plan| of_mobile_length(rest, plan))
    })
}

fn national(digits: &str, plan: &Metadata) -> Option<String> {
    // What starts with the country code is never read as a national number too, or else a number
    // with its last digits missing could pass for another.
    let rest = digits.strip_prefix(&plan.country_code().to_string());
    of_mobile_length(rest.unwrap_or(digits), plan)
}

/// `digits` follow the country code, and may start with the trunk prefix.
fn of_mobile_length(digits: &str, plan: &Metadata) -> Option<String> {
    let mut number = digits;
    if let Some(trunk_prefix) = plan.national_prefix() {
        number = digits.strip_prefix(trunk_prefix).unwrap_or(digits);
        if number.starts_with(trunk_prefix) || number.starts_with('0') {
            return None;
        }
    }
    let lengths = plan.descriptors().mobile()?.possible_length();
    let fits = lengths
        .iter()
        .any(|length| usize::from(*length) == number.len());
    fits.then(|| format!("+{}{number}", plan.country_code()))
}
