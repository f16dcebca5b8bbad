//! Functions of text, numbers, addresses and dates, as OPA has them.

use std::net::IpAddr;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use regex::Regex;
use regorus::Value;

use super::bounded::{MAX_TEXT_BYTES, check_number};
use super::{original, text};
use crate::policy::causes::{BAD_ARGUMENT, NOT_A_NUMBER, TOO_LARGE, UNREADABLE};

/// regorus counts UTF-16 units, so an emoji would be two characters.
pub(super) fn count(arguments: Vec<Value>) -> Result<Value> {
    Ok(Value::from(match &arguments[0] {
        Value::String(text) => text.chars().count(),
        Value::Array(items) => items.len(),
        Value::Set(items) => items.len(),
        Value::Object(members) => members.len(),
        _ => anyhow::bail!(BAD_ARGUMENT),
    }))
}

/// OPA maps each character to exactly one.
fn recased(arguments: &[Value], recase: fn(char) -> char) -> Result<Value> {
    Ok(String::from_iter(text(&arguments[0])?.chars().map(recase)).into())
}

pub(super) fn lower(arguments: Vec<Value>) -> Result<Value> {
    recased(&arguments, |character| {
        character.to_lowercase().next().unwrap_or(character)
    })
}

pub(super) fn upper(arguments: Vec<Value>) -> Result<Value> {
    recased(&arguments, |character| {
        let mut capitals = character.to_uppercase();
        if capitals.len() == 1 {
            capitals.next().unwrap_or(character)
        } else {
            character
        }
    })
}

/// regorus reads the text as JSON, which refuses `007` and allows spaces around the number.
pub(super) fn to_number(arguments: Vec<Value>) -> Result<Value> {
    static DECIMAL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$").expect("it is valid")
    });
    let Value::String(number) = &arguments[0] else {
        return original("to_number", &arguments);
    };
    ensure!(DECIMAL.is_match(number), NOT_A_NUMBER);
    check_number(number)?;
    Value::from_numeric_string(number)
        .ok()
        .context(NOT_A_NUMBER)
}

/// regorus replaces one text after another, so a replacement could itself be replaced.
pub(super) fn replace_each(arguments: Vec<Value>) -> Result<Value> {
    let pairs = arguments[0]
        .as_object()
        .ok()
        .context(BAD_ARGUMENT)?
        .iter_sorted();
    let pairs = pairs.map(|(old, new)| Ok((text(old)?, text(new)?)));
    let pairs = pairs.collect::<Result<Vec<_>>>()?;
    ensure!(pairs.iter().all(|(old, _)| !old.is_empty()), BAD_ARGUMENT);
    let (mut rest, mut replaced) = (text(&arguments[1])?, String::new());
    while let Some(character) = rest.chars().next() {
        let kept = &rest[..character.len_utf8()];
        let found = pairs.iter().find(|(old, _)| rest.starts_with(old));
        let (old, new) = found.copied().unwrap_or((kept, kept));
        replaced += new;
        ensure!(replaced.len() <= MAX_TEXT_BYTES, TOO_LARGE);
        rest = &rest[old.len()..];
    }
    Ok(replaced.into())
}

/// OPA has no position for the empty text.
pub(super) fn index_of(name: &str, arguments: &[Value]) -> Result<Value> {
    ensure!(!text(&arguments[1])?.is_empty(), BAD_ARGUMENT);
    original(name, arguments)
}

/// OPA knows fewer units than regorus, and drops a fraction of a byte.
pub(super) fn quantity(arguments: &[Value], is_bytes: bool) -> Result<Value> {
    static QUANTITY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^[+-]?[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?([kKmMgGtTpPeE][iI]?)?$")
            .expect("it is valid")
    });
    let mut written = text(&arguments[0])?.to_owned();
    if is_bytes {
        written.make_ascii_uppercase();
        let unit = written
            .strip_suffix('B')
            .filter(|rest| rest.ends_with(char::is_alphabetic));
        written.truncate(unit.map_or(written.len(), str::len));
    }
    check_number(&written)?;
    ensure!(QUANTITY.is_match(&written), UNREADABLE);
    let number = original("units.parse", &[written.into()])?;
    match is_bytes {
        true => original("floor", &[number]),
        false => Ok(number),
    }
}

/// OPA allows a `v` before a version.
pub(super) fn version(name: &str, arguments: &[Value]) -> Result<Value> {
    let bare = |version| text(version).map_or("", |text| text.strip_prefix('v').unwrap_or(text));
    original(
        name,
        &Vec::from_iter(arguments.iter().map(bare).map(Value::from)),
    )
}

/// To OPA, `::ffff:10.1.2.3` is `10.1.2.3`, and an address with a leading zero is none.
pub(super) fn network_contains(arguments: Vec<Value>) -> Result<Value> {
    let canonical = |network: &Value| -> Result<Value> {
        let network = text(network)?;
        let (address, prefix) = network.split_at(network.find('/').unwrap_or(network.len()));
        let address = address.parse::<IpAddr>().ok().context(UNREADABLE)?;
        Ok(format!("{}{prefix}", address.to_canonical()).into())
    };
    original(
        "net.cidr_contains",
        &[canonical(&arguments[0])?, canonical(&arguments[1])?],
    )
}

/// regorus also takes a space or a small letter for the `T` and the `Z`.
pub(super) fn parse_rfc3339(arguments: Vec<Value>) -> Result<Value> {
    ensure!(!text(&arguments[0])?.contains([' ', 't', 'z']), UNREADABLE);
    original("time.parse_rfc3339_ns", &arguments)
}

/// Days that a month lacks run over into the next: a month after 31 January is in March. regorus
/// stops at the month's end, and has no answer for a year after 29 February.
pub(super) fn add_date(arguments: Vec<Value>) -> Result<Value> {
    let Value::Number(_) = &arguments[0] else {
        return original("time.add_date", &arguments);
    };
    let added = || -> Result<i64> {
        let number = |at: usize| arguments[at].as_i64();
        let start = Timestamp::from_nanosecond(number(0)?.into())?;
        let start = TimeZone::UTC.to_datetime(start);
        let months = Span::new().try_years(number(1)?)?;
        let first: Date = start.date().first_of_month().checked_add(months)?;
        let first = first.checked_add(Span::new().try_months(number(2)?)?)?;
        let days = number(3)?.saturating_add(i64::from(start.day()) - 1);
        let end = first.checked_add(Span::new().try_days(days)?)?;
        let end = TimeZone::UTC.to_timestamp(end.to_datetime(start.time()))?;
        Ok(end.as_nanosecond().try_into()?)
    };
    added().ok().map(Value::from).context(BAD_ARGUMENT)
}

/// regorus takes `2027-1-8` for the layout `2006-01-02`. In OPA those fields have a fixed width.
pub(super) fn parse_time(arguments: Vec<Value>) -> Result<Value> {
    static FIXED_WIDTH: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(2006|0[1245]|15|[-/:. T])+$").expect("it is valid"));
    let (layout, time) = (text(&arguments[0])?, text(&arguments[1])?);
    ensure!(
        time.len() >= layout.len() || !FIXED_WIDTH.is_match(layout),
        UNREADABLE
    );
    original("time.parse_ns", &arguments)
}

/// Without a layout, OPA writes no zeros at the end of a fraction of a second.
pub(super) fn format_time(arguments: Vec<Value>) -> Result<Value> {
    let formatted = original("time.format", &arguments)?;
    let has_layout = arguments[0].as_array().is_ok_and(|parts| parts.len() > 2);
    let Some((seconds, rest)) = text(&formatted)?.split_once('.').filter(|_| !has_layout) else {
        return Ok(formatted);
    };
    let (fraction, offset) = rest.split_at(rest.find(['Z', '+', '-']).unwrap_or(rest.len()));
    Ok(format!("{seconds}.{}{offset}", fraction.trim_end_matches('0')).into())
}
