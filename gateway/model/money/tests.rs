use proptest::prelude::{ProptestConfig, Strategy, prop_assert, prop_assert_eq, proptest};
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::{Cost, Currency, MAX_AMOUNT_MINOR, Money, MoneyError, Unit};

fn kes() -> Currency {
    "KES".parse().unwrap()
}

fn any_money() -> impl Strategy<Value = Money> {
    let currencies = select(vec!["KES", "UGX", "TND", "USDC"]);
    (1..=MAX_AMOUNT_MINOR, 0..15_u32, currencies).prop_map(|(amount, shift, code)| Money {
        amount_minor: (amount / 10_i64.pow(shift)).max(1),
        currency: code.parse().unwrap(),
    })
}

#[test]
fn people_may_write_an_amount_in_the_usual_ways() {
    for text in [
        "1,500.50 KES",
        "1500.5 kes",
        "KES 1,500.50",
        " KES1500.50 ",
        "1\u{a0}500.50\u{a0}KES",
    ] {
        assert_eq!(
            text.parse::<Money>().unwrap().amount_minor,
            150_050,
            "{text}"
        );
    }
    assert_eq!("5,000 UGX".parse::<Money>().unwrap().amount_minor, 5_000);
    assert_eq!("0.000001 USDC".parse::<Money>().unwrap().amount_minor, 1);
}

#[test]
fn an_amount_that_could_be_read_two_ways_is_refused() {
    for text in [
        "1,50 KES",
        "1.500 KES",
        "1.500,50 KES",
        "1.000.000 KES",
        "0,500 KES",
        "15,00,000 KES",
    ] {
        assert!(
            matches!(text.parse::<Money>(), Err(MoneyError::Ambiguous(_))),
            "{text}"
        );
    }
}

#[test]
fn written_money_needs_a_number_and_a_known_currency() {
    for text in [
        "",
        "100",
        "KES",
        "-5 KES",
        "1e3 KES",
        "100 KSH",
        "100 XAU",
        "KES 100 KES",
        "1. KES",
    ] {
        assert!(text.parse::<Money>().is_err(), "{text}");
    }
}

#[test]
fn each_bad_argument_names_its_cause() {
    let read = |text| Money::from_argument(text, Unit::Major, kes()).unwrap_err();
    assert_eq!(read("-1"), MoneyError::NotPositive);
    assert_eq!(read("0"), MoneyError::NotPositive);
    assert_eq!(read("1e400"), MoneyError::OutOfRange);
    assert_eq!(read("1e-400"), MoneyError::OutOfRange);
    assert_eq!(read("10000000000000"), MoneyError::OutOfRange);
    assert_eq!(
        read("1.00000000000000000000000000000001e2"),
        MoneyError::OutOfRange
    );
    assert_eq!(
        read("10.005"),
        MoneyError::TooPrecise {
            currency: kes(),
            decimals: 2
        }
    );
    for text in ["nan", "inf", "1_000", "1,000", "+1", " 1", ".5", "", "١٢"] {
        assert!(matches!(read(text), MoneyError::NotANumber(_)), "{text}");
    }
}

#[test]
fn other_spellings_of_a_number_become_one() {
    for text in ["1000", "1000.0", "1e3", "1E+3", "01000", "100000e-2"] {
        let money = Money::from_argument(text, Unit::Major, kes()).unwrap();
        assert_eq!(money.to_argument(Unit::Major), "1000", "{text}");
    }
}

#[test]
fn costs_keep_fractions_of_a_cent() {
    let cost = Cost::try_from("0.0025 USD".to_owned()).unwrap();
    assert_eq!(
        (cost.micro_usd, String::from(cost).as_str()),
        (2_500, "0.0025 USD")
    );
    assert_eq!(
        Cost::try_from("1 KES".to_owned()),
        Err(MoneyError::CostCurrency(kes()))
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(402), failure_persistence: None, ..ProptestConfig::with_cases(2_000) })]

    #[test]
    fn what_is_written_reads_back(money in any_money()) {
        prop_assert_eq!(money.to_string().parse(), Ok(money));
    }

    #[test]
    fn what_is_forwarded_reads_back(money in any_money(), unit in select(vec![Unit::Major, Unit::Minor])) {
        prop_assert_eq!(Money::from_argument(&money.to_argument(unit), unit, money.currency), Ok(money));
    }

    #[test]
    fn an_accepted_argument_equals_its_digits(whole in 0..10_000_000_i64, thousandths in 0..1_000_i64) {
        let read = Money::from_argument(&format!("{whole}.{thousandths:03}"), Unit::Major, kes());
        let exact = thousandths % 10 == 0 && whole + thousandths > 0;
        prop_assert_eq!(read.ok().map(|money| money.amount_minor), exact.then_some(whole * 100 + thousandths / 10));
    }

    #[test]
    fn no_text_gives_an_amount_out_of_range(text in "[-+0-9eE.,_ ]{0,40}( KES)?") {
        if let Ok(money) = Money::from_argument(&text, Unit::Major, kes()) {
            prop_assert!((1..=MAX_AMOUNT_MINOR).contains(&money.amount_minor));
        }
        if let Ok(money) = text.parse::<Money>() {
            prop_assert!((0..=MAX_AMOUNT_MINOR).contains(&money.amount_minor));
        }
    }
}
