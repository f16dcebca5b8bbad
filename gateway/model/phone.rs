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
        // The table is slow, and could not change such a number.
        if compact.starts_with('+') && is_plain_e164(digits) {
            return Some(Self { e164: compact });
        }
        let as_e164 = |number: PhoneNumber| number.format().mode(Mode::E164).to_string();
        let e164 = listed(&compact, home).map(as_e164).or_else(|| {
            let e164 = if compact.starts_with('+') {
                international(digits)?
            } else {
                national(digits, plan_of(home?)?)?
            };
            Some(listed(&e164, None).map_or(e164, as_e164))
        })?;
        Some(Self { e164 })
    }

    pub fn is_in(&self, country: Country) -> bool {
        let code = plan_of(country).map(Metadata::country_code);
        let Some(code) = code.filter(|code| self.e164[1..].starts_with(&code.to_string())) else {
            return false;
        };
        // Only the table tells apart the countries that share a code.
        DATABASE
            .region(&code)
            .is_some_and(|countries| countries.len() == 1)
            || listed(&self.e164, None).is_none_or(|number| number.country().id() == Some(country))
    }

    /// Whether `digits`, from which this was read without a country code, can only mean a phone.
    ///
    /// Landline ranges are so wide that a merchant's number, an identity number or a date often
    /// falls in one. In an unlisted range, only the trunk prefix tells a phone from those.
    pub fn is_plainly_a_phone(&self, digits: &str) -> bool {
        match listed(&self.e164, None) {
            Some(number) => matches!(
                number.number_type(&DATABASE),
                Type::Mobile | Type::FixedLineOrMobile
            ),
            None => digits.starts_with('0'),
        }
    }
}

/// `None` for a number in a range that the table does not have.
fn listed(compact: &str, home: Option<Country>) -> Option<PhoneNumber> {
    let number = if compact.starts_with('+') {
        // Given a default country, the library strips its trunk prefix from foreign numbers too.
        phonenumber::parse(None, compact).ok()
    } else {
        phonenumber::parse(home, compact)
            .ok()
            .filter(|number| number.country().id() == home)
    };
    number.filter(phonenumber::is_valid)
}

/// Whether `digits` are a country code and a number of mobile length, with no prefix between them
/// and none that the country would rewrite.
fn is_plain_e164(digits: &str) -> bool {
    with_plans(digits).any(|(rest, plans)| {
        let is_plain = |plan: &&Metadata| {
            let prefix = plan.national_prefix_for_parsing();
            prefix.is_none_or(|prefix| Some(prefix.as_str()) == plan.national_prefix())
                && of_mobile_length(rest, plan).is_some_and(|e164| e164[1..] == *digits)
        };
        plans.iter().all(is_plain)
    })
}

/// Each way to read the start of `digits` as a country code: what follows it, and its countries.
fn with_plans(digits: &str) -> impl Iterator<Item = (&str, Vec<&'static Metadata>)> {
    (1..=MAX_COUNTRY_CODE_DIGITS).filter_map(move |length| {
        let (code, rest) = digits
            .split_at_checked(length)
            .filter(|_| !digits.starts_with('0'))?;
        Some((rest, DATABASE.by_code(&code.parse::<u16>().ok()?)?))
    })
}

pub(super) fn without_grouping(phone: &str) -> String {
    phone.replace(|c: char| c.is_whitespace() || "-.()".contains(c), "")
}

fn plan_of(country: Country) -> Option<&'static Metadata> {
    DATABASE.by_id(country.as_ref())
}

fn international(digits: &str) -> Option<String> {
    with_plans(digits).find_map(|(rest, plans)| {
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

#[cfg(test)]
mod tests {
    use super::{DATABASE, Mode, is_plain_e164, listed};

    #[test]
    fn the_table_changes_no_number_that_is_taken_without_it() {
        let (mut random, mut compared) = (fastrand::Rng::with_seed(1), 0);
        for plan in DATABASE.iter() {
            let example = plan
                .descriptors()
                .mobile()
                .and_then(|mobile| mobile.example());
            let Some(example) = example else { continue };
            // Each start of the example, with other digits after it and perhaps one before it.
            for kept in 0..=example.len() {
                let rest: String = (kept..example.len()).map(|_| random.digit(10)).collect();
                for prefix in ["", "0", "1", "9"] {
                    let digits =
                        format!("{}{prefix}{}{rest}", plan.country_code(), &example[..kept]);
                    let e164 = format!("+{digits}");
                    if is_plain_e164(&digits)
                        && let Some(number) = listed(&e164, None)
                    {
                        assert_eq!(number.format().mode(Mode::E164).to_string(), e164);
                        compared += 1;
                    }
                }
            }
        }
        assert!(
            compared > 1000 && is_plain_e164("254712345678"),
            "{compared}"
        );
    }
}
