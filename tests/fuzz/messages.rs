//! Fuzzes the parsers of messages from agents, upstreams and providers.

use std::collections::BTreeMap;

use http::Method;
use jiff::Timestamp;
use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::{Value, json};

use crate::base::json::{MAX_DEPTH, check};
use crate::base::shipped;
use crate::base::source::Source;
use crate::ledger::Callback;
use crate::model::state::State;
use crate::server::mcp::screen::screen;
use crate::upstream::attached;
use crate::upstream::callback::{Format, Route};
use crate::upstream::manifest::{Answer, Manifest};

const MESSAGES: [&str; 3] = [
    r#"{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"pay","arguments":{"amount":10.50,"to":"\u002b254"}}}"#,
    r#"{"jsonrpc":"2.0","id":"a","params":{"_meta":{"lango/run":"r"},"arguments":{"a":[[{"b":[1e3,null]}]]},"name":"é"},"method":"tools/call"}"#,
    r#" {"jsonrpc": "2.0", "method": "ping", "params": {"$serde_json::private::Numbe": "1", "a": {}, "b": -0}} "#,
];

/// The example in the x402 specification, whose signature is real.
const PAYMENT: &str = r#"{"x402Version":2,
"accepted":{"scheme":"exact","network":"eip155:84532","amount":"10000",
"asset":"0x036CbD53842c5426634e7929541eC2318f3dCF7e","payTo":"0x209693Bc6afc0C5328bA36FaF03C514EF312287C"},
"payload":{"signature":"0x2d6a7588d6acca505cbf0d9a4a227e0c52c6c34008c8e8986a1283259764173608a2ce6496642e377d6da8dbbf5836e9bd15092f9ecab05ded3d6293af148b571c",
"authorization":{"from":"0x857b06519E91e3A54538791bDbb0E22373e36b66","to":"0x209693Bc6afc0C5328bA36FaF03C514EF312287C",
"value":"10000","validAfter":"1740672089","validBefore":"1740672154",
"nonce":"0xf3746613c2d920b5fdabc0856f2aeb2d4f88ee6037b8cc5d04a71a4462f13480"}}}"#;

/// The depth of a JSON text and how many members it has, counted without a parser.
fn shape_of(text: &[u8]) -> (usize, usize) {
    let (mut depth, mut deepest, mut members, mut is_in_string, mut bytes) =
        (0, 0, 0, false, text.iter());
    while let Some(byte) = bytes.next() {
        match (byte, is_in_string) {
            (b'"', _) => is_in_string = !is_in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) => (depth, deepest) = (depth + 1, deepest.max(depth + 1)),
            (b']' | b'}', false) => depth -= 1,
            (b':', false) => members += 1,
            _ => {}
        }
    }
    (deepest, members)
}

#[test]
fn json_that_passes_the_check_loses_nothing_when_it_is_parsed() {
    let disguised = r#"{"amount":{"$serde_json::private::Numbe":"900"}}"#;
    fuzz_bytes!(5000, &[&MESSAGES[..], &[disguised]].concat(), |bytes| {
        let parsed = serde_json::from_slice::<Value>(bytes);
        let shapes = parsed.map(|value| (shape_of(bytes), shape_of(value.to_string().as_bytes())));
        let is_faithful =
            shapes.is_ok_and(|(written, read)| written == read && written.0 <= MAX_DEPTH);
        let is_accepted = check(bytes).is_ok();
        assert!(
            is_accepted == is_faithful
                || (!is_accepted && String::from_utf8_lossy(bytes).contains("::private::"))
        );
        is_accepted
    });
}

#[test]
fn the_screen_names_the_tool_that_a_parser_would_call() {
    fuzz_bytes!(5000, &MESSAGES, |bytes| {
        let Ok(call) = screen(bytes) else {
            return false;
        };
        let tool = call.map(|call| {
            let arguments = call.params.arguments.map(Value::Object);
            (call.params.name.into_owned(), arguments.unwrap_or_default())
        });
        let message: Value = serde_json::from_slice(bytes).unwrap();
        let params = &message["params"];
        let name =
            (params["name"].as_str()).map(|name| (name.to_owned(), params["arguments"].clone()));
        assert_eq!(
            tool,
            (message["method"] == "tools/call").then(|| name.unwrap())
        );
        let arguments = &message["params"]["arguments"];
        assert!(tool.is_none() || arguments.is_object() || arguments.is_null());
        true
    });
}

#[test]
fn a_changed_x402_payment_is_refused_or_meters_the_same() {
    let assets: BTreeMap<String, Vec<attached::Asset>> =
        Source::new("assets", shipped::X402_ASSETS).toml().unwrap();
    let assets: Vec<_> = assets.into_values().flatten().collect();
    let meter = |text: &str| {
        let meta = [("x402/payment".to_owned(), serde_json::from_str(text).ok()?)];
        attached::meter(&meta.into_iter().collect(), &assets, true).ok()
    };
    let signed = meter(PAYMENT);
    let first_version = PAYMENT.replace(":2,", r#":1,"scheme":"exact","network":"base-sepolia","#);
    fuzz!(200, &[PAYMENT, &first_version], |text| {
        meter(text)
            .inspect(|metered| assert_eq!(Some(metered), signed.as_ref()))
            .is_some()
    });
}

#[test]
fn every_shipped_manifest_classifies_any_answer_as_an_outcome() {
    let manifests: Vec<_> = shipped::MANIFESTS
        .all()
        .map(|(_, source)| Manifest::load(&source).unwrap())
        .collect();
    let answers = [
        r#"{"success":true,"status":"succeeded","reference":"R1","ConversationID":"AG_1","ResponseCode":"0"}"#,
        r#"{"ok":true,"operationId":"op","hold":{"id":"h1","held":"20000000","captured":"30000000"}}"#,
        "✅ Money sent\n📊 Status: pending\n🆔 Provider ID: tx_1\n💰 Amount: KES 100",
    ];
    fuzz!(500, &answers, |text| {
        let mut is_understood = false;
        for result in [CallToolResult::success, CallToolResult::error]
            .map(|of| of(vec![ContentBlock::text(text)]))
        {
            let answer = Answer::of_result(&result);
            for spec in manifests
                .iter()
                .flat_map(|manifest| manifest.tools.values())
            {
                let state = spec.classify(&answer);
                assert!(
                    state.is_reported_end() || matches!(state, State::Pending | State::Unknown)
                );
                let balance = spec
                    .escrow_update(&answer, "USDC".parse().ok())
                    .held_and_captured;
                assert!(balance.is_none_or(|(held, captured)| held >= 0 && captured >= 0));
                is_understood |= spec.reference_in(&answer).is_some();
            }
        }
        is_understood
    });
}

#[test]
fn arguments_that_were_read_as_a_payment_read_as_that_payment_again() {
    let manifest = Manifest::load(&Source::new(
        "bank",
        include_str!("../../tests/gateway/fixtures/bank.toml"),
    ))
    .unwrap();
    let read = |arguments: &mut _| {
        manifest.tools["pay"].read_payments(arguments, Some(crate::model::payee::Country::KE))
    };
    let samples = [
        r#"{"amount":1.50e2,"currency":"kes","to":"0712 345 678"}"#,
        r#"{"amount":"7","currency":"UGX","to":"+256772123456"}"#,
    ];
    fuzz!(2000, &samples, |text| {
        let Ok(mut arguments) = serde_json::from_str(text) else {
            return false;
        };
        let Ok((payment, _)) = read(&mut arguments) else {
            return false;
        };
        let mut again = arguments.clone();
        assert_eq!((read(&mut again).unwrap().0, again), (payment, arguments));
        true
    });
}

pub(super) fn callback_bodies() -> [String; 3] {
    let parameters = json!({ "ResultParameter": [{ "Key": "TransactionAmount", "Value": 100 }] });
    let data =
        json!({ "reference": "R1", "transfer_code": "T1", "amount": 10_000, "currency": "KES" });
    [
        json!({ "Result": { "ResultCode": 0, "ConversationID": "R1", "ResultParameters": parameters } }),
        json!({ "event": "transfer.success", "data": data }),
        json!({ "externalId": "R1", "amount": "100", "currency": "KES", "status": "SUCCESSFUL" }),
    ]
    .map(|body| body.to_string())
}

pub(super) fn route(format: &Source) -> Option<Route> {
    let (name, upstream) = (format.name.clone(), "bank".to_owned());
    Some(Route {
        name,
        upstream,
        format: Format::load(format).ok()?,
        secret: "secret".into(),
        previous_secret: None,
        relay: None,
    })
}

/// Says whether the route found a notice in the body.
pub(super) fn check_callback(route: &Route, body: &str) -> bool {
    let callback = route.read(&Method::POST, body.to_owned(), Timestamp::UNIX_EPOCH);
    let stored: Callback =
        serde_json::from_str(&serde_json::to_string(&callback).unwrap()).unwrap();
    assert_eq!(
        (&stored, stored.fingerprint()),
        (&callback, callback.fingerprint())
    );
    let Some(notice) = callback.notice else {
        return false;
    };
    assert!(
        check(body.as_bytes()).is_ok()
            && notice
                .references
                .iter()
                .all(|reference| !reference.is_empty())
    );
    let asked = "100 KES".parse().unwrap();
    assert!(!notice.report.figures.beside(asked).is_empty());
    true
}

#[test]
fn any_callback_can_be_stored_and_read_back() {
    let routes: Vec<_> = shipped::CALLBACKS
        .all()
        .map(|(_, format)| route(&format).unwrap())
        .collect();
    fuzz!(1000, &callback_bodies(), |body| {
        routes
            .iter()
            .filter(|route| check_callback(route, body))
            .count()
            > 0
    });
}
