//! Seeded mutants of a target's samples, which stand in for the fuzzer in an ordinary test run.
//!
//! Without coverage guidance bolero feeds random bytes, which stop at a parser's first check.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

/// The mutation dictionary: tokens that often break parsers, separated by spaces.
const DICTIONARY: &str = "\" ' \\ { } [ ] ( ) , ; : . / - + = @ % ? & # * _ \n \r \t \0 0 1 9 00 e E+ e-28 e28 1e400 -0 0x \
    9223372036854775807 18446744073709551616 79228162514264337593543950335 null true {} [] \"\" \\u0000 \\ud800 \\u0061 \
    é İ ß ４ ٤ \u{a0} \u{feff} \u{202e} \u{2028} 📊 • \"$serde_json::private::Number\": \"$serde_json::private::RawValue\":";
const MAX_INPUT_BYTES: usize = 64 * 1024;

/// Runs `check` on the samples, and then on `rounds` mutants of them.
pub fn run(rounds: u32, samples: &[impl AsRef<[u8]>], check: impl Fn(&[u8]) -> bool) {
    let samples: Vec<&[u8]> = samples.iter().map(AsRef::as_ref).collect();
    let run = |input: &[u8]| {
        catch_unwind(AssertUnwindSafe(|| check(input))).unwrap_or_else(|_| {
            panic!(
                "a fault was found with {:?}",
                String::from_utf8_lossy(input)
            )
        })
    };
    for sample in &samples {
        assert!(
            run(sample),
            "a sample is refused, so its mutants show little: {}",
            String::from_utf8_lossy(sample)
        );
    }
    let mut random = Rng::with_seed(0);
    for _ in 0..rounds {
        let mut input = samples[random.usize(..samples.len())].to_vec();
        for _ in 0..1 << random.usize(..3) {
            let other = samples[random.usize(..samples.len())];
            mutate(&mut input, other, &mut random);
        }
        run(&input);
    }
}

fn mutate(input: &mut Vec<u8>, other: &[u8], random: &mut Rng) {
    let (span, borrowed) = (span_of(input, random), &other[span_of(other, random)]);
    let token = random
        .choice(DICTIONARY.split(' ').chain([" "]).collect::<Vec<_>>())
        .unwrap_or_default()
        .as_bytes();
    let here = span.start..span.start;
    let (replaced, with) = match random.u8(..8) {
        0 => (span, Vec::new()),
        1 => (span, token.to_vec()),
        2 => (here, token.to_vec()),
        3 => (span, borrowed.to_vec()),
        4 => (here, borrowed.to_vec()),
        5 => (here, input[span].repeat(1 << random.usize(..8))),
        6 => (
            span.start..span.end.min(span.start + 1),
            vec![random.u8(..)],
        ),
        _ => (
            span.start..span.end.min(span.start + 1),
            vec![random.digit(10) as u8],
        ),
    };
    input.splice(replaced, with);
    input.truncate(MAX_INPUT_BYTES);
}

/// A few bytes, a word or a line. The last two keep a structured text well formed more often.
fn span_of(text: &[u8], random: &mut Rng) -> std::ops::Range<usize> {
    let at = random.usize(..=text.len());
    let is_edge: fn(&u8) -> bool = match random.u8(..3) {
        0 => return at..text.len().min(at + random.usize(1..8)),
        1 => |byte| !byte.is_ascii_alphanumeric() && *byte != b'_',
        _ => |byte| *byte == b'\n',
    };
    let start = text[..at]
        .iter()
        .rposition(is_edge)
        .map_or(0, |edge| edge + 1);
    start
        ..text[at..]
            .iter()
            .position(is_edge)
            .map_or(text.len(), |length| at + length)
}
