//! Short texts: money, payees, run ids, the store's URL, and what is masked.

use std::path::{Component, Path};

use regex::RegexSet;

use crate::model::mask::{self, Mask};
use crate::model::money::{MAX_AMOUNT_MINOR, Money, Unit};
use crate::model::payee::{Country, PayeeForms};
use crate::model::run::RunId;
use crate::store::Server;

pub(super) fn payee_forms() -> PayeeForms {
    PayeeForms {
        other_homes: Vec::new(),
        home: Some(Country::KE),
        kinds: ["shortcode", "address"].map(str::to_owned).into(),
    }
}

#[test]
fn written_money_keeps_its_digits_and_reads_back_as_it_is_shown() {
    fuzz!(
        5000,
        &[
            "1,500.50 KES",
            "KES 20",
            "9 999 UGX",
            "0.000001 USDC",
            "999,999,999,999.999 TND",
        ],
        |text| {
            let Ok(money) = text.parse::<Money>() else {
                return false;
            };
            assert!((0..=MAX_AMOUNT_MINOR).contains(&money.amount_minor));
            assert_eq!(money.to_string().parse(), Ok(money));
            let digits = text.replace(|c: char| !c.is_ascii_digit(), "");
            assert_eq!(
                digits.trim_matches('0'),
                money.amount_minor.to_string().trim_matches('0')
            );
            true
        },
    );
}

#[test]
fn an_amount_argument_is_the_number_that_an_upstream_would_read() {
    let currency = "KES".parse().unwrap();
    fuzz!(
        5000,
        &["1500.50", "1e3", "15.005E+2", "100e-2", "9999999999999.99"],
        |text| {
            let Ok(money) = Money::from_argument(text, Unit::Major, currency) else {
                return false;
            };
            let sent = money.to_argument(Unit::Major);
            assert!((1..=MAX_AMOUNT_MINOR).contains(&money.amount_minor));
            assert_eq!(
                Money::from_argument(&sent, Unit::Major, currency),
                Ok(money)
            );
            assert_eq!(text.parse::<f64>(), sent.parse::<f64>());
            true
        },
    );
}

#[test]
fn a_payees_one_spelling_names_that_payee_again() {
    let samples = [
        "+254712345678",
        "(0712) 345-678",
        "+2250707123456",
        "Shortcode: 400200/inv 7",
        "0xAbCd",
        "address:9xQ",
    ];
    let forms = payee_forms();
    fuzz!(2000, &samples, |text| {
        let Ok(payee) = forms.parse(text) else {
            return false;
        };
        assert_eq!(forms.parse(payee.as_str()).as_ref(), Ok(&payee));
        assert!(forms.parse(payee.account_only()).unwrap().covers(&payee));
        assert!(payee.as_str().bytes().all(|byte| byte.is_ascii_graphic()));
        assert!(!mask::payee(&payee).contains(payee.account_only()));
        true
    });
}

#[test]
fn a_run_id_is_one_plain_word() {
    fuzz!(2000, &["run-7", "2026-06-01T09:00:00.a_b"], |text| {
        let Ok(run) = RunId::parse(text) else {
            return false;
        };
        assert!(matches!(
            Vec::from_iter(Path::new(run.as_str()).components())[..],
            [Component::Normal(_)]
        ));
        assert!(
            text.len() <= 128
                && text
                    .bytes()
                    .all(|byte| byte.is_ascii_graphic() && byte != b'\\')
        );
        true
    });
}

#[test]
fn a_phone_is_masked_whatever_stands_around_it() {
    let mask = Mask {
        id_formats: RegexSet::new(["^[AP][0-9]{9}[A-Z]$"]).unwrap(),
    };
    let samples = [
        "call (0733) 111-222 about INV-7",
        "A123456789Z",
        "01234567-1234-7123-8123-123456789012 é",
    ];
    fuzz!(2000, &samples, |text| {
        let (before, after) = text.split_at(text.floor_char_boundary(text.len() / 2));
        for glue in [" ", ""] {
            assert!(
                !mask
                    .text(&format!("{before}{glue}+254712345678{glue}{after}"))
                    .contains("712345678")
            );
        }
        assert!(
            !mask
                .rego(&format!("{} \"0712345678\"", text.replace('"', "")), true)
                .ends_with("0712345678\"")
        );
        mask::account(text).contains('•')
    });
}

#[test]
fn no_password_is_repeated_from_the_stores_url() {
    fuzz!(1000, &["p@ss/w?rd=1#:x", "hunter%32&a=b"], |password| {
        let url = format!("postgres://me:MARK{password}MARK@localhost:5432/pay?sslmode=disable");
        let parsed = Server::parse(&url, Path::new("."), None);
        assert!(
            !parsed
                .as_ref()
                .map_or_else(String::clone, Server::to_string)
                .contains("MARK")
        );
        parsed.is_ok()
    });
}

#[test]
fn any_store_url_is_read_or_refused() {
    let urls = [
        "postgresql://me@127.0.0.1,[::1]:5433/pay?connect_timeout=2&sslmode=disable",
        "postgres:///a?host=/run",
    ];
    fuzz!(300, &urls, |url| {
        Server::parse(url, Path::new("."), None).is_ok_and(|server| !server.to_string().is_empty())
    });
}
