//! Bounds the functions whose result can be far larger than their arguments. Past a bound the
//! function errors, which blocks the call.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use regorus::Value;

use super::{original, text};
use crate::policy::causes::TOO_LARGE;

/// The most elements that one call may make.
const MAX_ELEMENTS: u32 = 100_000;
pub(super) const MAX_TEXT_BYTES: usize = 16 << 20;
/// regorus writes a number out in full, so `1e999999999` would take minutes and gigabytes.
const MAX_DIGITS: usize = 1000;
const MAX_SHIFT_BITS: u64 = 4096;

/// Refuses the text of a number, with or without a unit, that has too many digits when written out.
pub(super) fn check_number(number: &str) -> Result<()> {
    let is_bounded = |after_e: &str| {
        let digits = (after_e.chars()).filter(|c| !matches!(c, '_' | '+' | '-'));
        let digits: String = digits.take_while(char::is_ascii_digit).collect();
        digits.is_empty() || digits.parse().is_ok_and(|power: usize| power <= MAX_DIGITS)
    };
    ensure!(
        number.len() <= MAX_DIGITS && number.split(['e', 'E']).skip(1).all(is_bounded),
        TOO_LARGE
    );
    Ok(())
}

/// The same for every number in a JSON text.
pub(in crate::policy) fn check_numbers(json: &str) -> Result<()> {
    let (bytes, mut at) = (json.as_bytes(), 0);
    while let Some(byte) = bytes.get(at) {
        let start = at;
        at += 1;
        if *byte == b'"' {
            while let Some(byte) = bytes.get(at).filter(|byte| **byte != b'"') {
                at += if *byte == b'\\' { 2 } else { 1 };
            }
            at += 1;
        } else if byte.is_ascii_digit() {
            while matches!(
                bytes.get(at),
                Some(b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-')
            ) {
                at += 1;
            }
            check_number(&json[start..at])?;
        }
    }
    Ok(())
}

pub(super) fn range(name: &str, arguments: &[Value]) -> Result<Value> {
    if let [Value::Number(first), Value::Number(last), step @ ..] = arguments {
        let one = Value::from(1_u32);
        if let Value::Number(step) = step.first().unwrap_or(&one) {
            let widest = step.abs().mul(Value::from(MAX_ELEMENTS).as_number()?)?;
            ensure!(last.sub(first)?.abs() <= widest, TOO_LARGE);
        }
    }
    original(name, arguments)
}

pub(super) fn shift_left(arguments: Vec<Value>) -> Result<Value> {
    ensure!(
        arguments[1].as_number().is_err() || arguments[1] <= Value::from(MAX_SHIFT_BITS),
        TOO_LARGE
    );
    original("bits.lsh", &arguments)
}

pub(super) fn expand_network(arguments: Vec<Value>) -> Result<Value> {
    if let Some((address, prefix)) = text(&arguments[0])?.split_once('/') {
        let address_bits: u32 = if address.contains(':') { 128 } else { 32 };
        let host_bits = address_bits.saturating_sub(prefix.parse().unwrap_or(0));
        ensure!(host_bits <= MAX_ELEMENTS.ilog2(), TOO_LARGE);
    }
    let addresses = original("net.cidr_expand", &arguments)?;
    Ok(BTreeSet::from_iter(addresses.as_array()?.iter().cloned()).into())
}

pub(super) fn replace(arguments: Vec<Value>) -> Result<Value> {
    let (whole, old, new) = (
        text(&arguments[0])?,
        text(&arguments[1])?,
        text(&arguments[2])?,
    );
    let added_bytes = whole.matches(old).count().saturating_mul(new.len());
    ensure!(added_bytes <= MAX_TEXT_BYTES, TOO_LARGE);
    Ok(whole.replace(old, new).into())
}

/// A graph of a few dozen nodes can have billions of paths, so their total length is counted first.
pub(super) fn reachable_paths(arguments: Vec<Value>) -> Result<Value> {
    enum Step<'a> {
        Enter(&'a Value),
        Leave(&'a Value),
    }
    fn nodes(list: &Value) -> Vec<Step<'_>> {
        match list {
            Value::Array(nodes) => nodes.iter().map(Step::Enter).collect(),
            Value::Set(nodes) => nodes.iter().map(Step::Enter).collect(),
            _ => Vec::new(),
        }
    }
    let (graph, mut steps) = (&arguments[0], nodes(&arguments[1]));
    let (mut path, mut elements) = (BTreeSet::new(), 0);
    while let Some(step) = steps.pop() {
        match step {
            Step::Leave(node) => _ = path.remove(node),
            Step::Enter(node) => {
                elements += path.len() + 1;
                ensure!(elements <= MAX_ELEMENTS as usize, TOO_LARGE);
                if path.insert(node) {
                    steps.push(Step::Leave(node));
                    steps.extend(nodes(&graph[node]));
                }
            }
        }
    }
    original("graph.reachable_paths", &arguments)
}
