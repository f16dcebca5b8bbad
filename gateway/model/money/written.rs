//! Money as people write and read it: `1,500.50 KES`.

use std::fmt;

use super::{Currency, Money, MoneyError, parse_number, scale};
use crate::base::text::quoted;

/// Separates the number from the currency code, which may stand on either side.
pub(super) fn split(text: &str) -> Result<(&str, Currency), MoneyError> {
    let text = text.trim();
    let is_letter = |c: char| c.is_ascii_alphabetic();
    let (number, code) = if text.starts_with(is_letter) {
        let number = text.trim_start_matches(is_letter);
        (number, &text[..text.len() - number.len()])
    } else {
        text.split_at(text.trim_end_matches(is_letter).len())
    };
    if number.trim().is_empty() || code.is_empty() {
        return Err(MoneyError::NotMoney(quoted(text)));
    }
    Ok((number.trim(), code.parse()?))
}

pub(super) fn read(number: &str, currency: Currency) -> Result<Money, MoneyError> {
    let is_separator = |c: char| c == ',' || c.is_whitespace();
    if !number
        .chars()
        .all(|c| c.is_ascii_digit() || c == '.' || is_separator(c))
    {
        return Err(MoneyError::NotANumber(quoted(number)));
    }
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let groups: Vec<&str> = whole.split(is_separator).collect();
    let in_thousands = |first: &str, rest: &[&str]| {
        (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && rest.iter().all(|group| group.len() == 3)
    };
    let well_grouped = groups.len() == 1 || in_thousands(groups[0], &groups[1..]);
    // Much of the world reads `1.500 KES` as fifteen hundred, so surplus zeros are not dropped.
    let surplus_zeros = fraction.len() == 3 && currency.decimals() < 3 && fraction.ends_with('0');
    if !well_grouped || surplus_zeros || fraction.contains(|c: char| !c.is_ascii_digit()) {
        return Err(MoneyError::Ambiguous(quoted(number)));
    }
    let plain = parse_number(&number.replace(is_separator, ""))?;
    Ok(Money {
        amount_minor: scale(plain, currency.decimals(), currency)?,
        currency,
    })
}

pub(super) fn write(money: Money, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let decimals = money.currency.decimals();
    let one = 10_u64.pow(decimals);
    let minor = money.amount_minor.unsigned_abs();
    if money.amount_minor < 0 {
        f.write_str("-")?;
    }
    let whole = (minor / one).to_string();
    for (index, digit) in whole.chars().enumerate() {
        let comma = if index > 0 && (whole.len() - index).is_multiple_of(3) {
            ","
        } else {
            ""
        };
        write!(f, "{comma}{digit}")?;
    }
    if !minor.is_multiple_of(one) {
        let fraction = format!("{:0width$}", minor % one, width = decimals as usize);
        let shown = fraction
            .trim_end_matches('0')
            .len()
            .max(2)
            .min(fraction.len());
        write!(f, ".{}", &fraction[..shown])?;
    }
    write!(f, " {}", money.currency)
}
