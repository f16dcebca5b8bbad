//! Fuzz targets for the parsers that Lango itself wrote. `tests/fuzz/run` runs one under libFuzzer.

/// Makes the enclosing test a fuzz target. `$check` panics on a bug, and otherwise returns whether
/// the parser accepted the input. This is a macro because bolero names a target for its function.
macro_rules! fuzz_bytes {
    ($rounds:expr, $samples:expr, $check:expr $(,)?) => {{
        let check = std::panic::AssertUnwindSafe(super::byte_check($check));
        if cfg!(fuzzing) {
            super::seed_corpus($samples);
            bolero::check!().for_each(|input: &[u8]| _ = check(input));
        } else {
            super::mutants::run($rounds, $samples, &*check);
        }
    }};
}

/// The same for a parser of text.
macro_rules! fuzz {
    ($rounds:expr, $samples:expr, $check:expr $(,)?) => {
        fuzz_bytes!($rounds, $samples, super::text_check($check))
    };
}

mod files;
mod messages;
mod mutants;
mod values;

/// Gives a closure's argument its type.
fn byte_check(check: impl Fn(&[u8]) -> bool) -> impl Fn(&[u8]) -> bool {
    check
}

fn text_check(check: impl Fn(&str) -> bool) -> impl Fn(&[u8]) -> bool {
    move |input| check(&String::from_utf8_lossy(input))
}

fn seed_corpus(samples: &[impl AsRef<[u8]>]) {
    let corpus = std::env::var("LANGO_FUZZ_CORPUS").expect("tests/fuzz/run names the corpus");
    for (index, sample) in samples.iter().enumerate() {
        std::fs::write(format!("{corpus}/sample-{index}"), sample).unwrap();
    }
}
