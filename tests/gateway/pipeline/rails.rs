//! `lango_pay`: which upstream it picks, and when it may pick another.

use serde_json::{Value, json};

use crate::harness::{Bed, Client, MANIFEST, Reply, Upstream, look_alike, phone, structured};

/// The bank, and after it in the configuration an upstream whose name sorts before it.
async fn two_rails(first_rail: &str) -> (Bed, Upstream) {
    let backup = Upstream::start();
    let manifest = |rail: &str| {
        MANIFEST
            .replace("[tools.pay]", "[tools.pay]\nlango_pay = true")
            .replace("\"bank\"", &format!("{rail:?}"))
    };
    let bed = Bed::with(|bed| {
        bed.write("bank.toml", manifest(first_rail));
        bed.write("backup.toml", manifest("mobile_money"));
        bed.setup.tables = format!(
            "[upstreams.backup]\nurl = \"{}\"\nmanifest = \"backup.toml\"",
            backup.url()
        );
    });
    (bed.await, backup)
}

async fn pay(agent: &Client, key: &str, amount: impl Into<Value>, payee: &str) -> Reply {
    let key = format!("test-key-{key}");
    agent
        .call(
            "lango_pay",
            json!({ "amount": amount.into(), "currency": "kes", "payee": payee, "idempotency_key": key }),
        )
        .await
}

#[tokio::test]
async fn the_first_configured_rail_of_the_profile_is_used() {
    for (first_rail, tool, executions) in
        [("bank", "bank_pay", (1, 0)), ("ussd", "backup_pay", (0, 1))]
    {
        let (bed, backup) = two_rails(first_rail).await;
        let paid = pay(&bed.mandated("agent").await, "a", 10.5, "0712 000 001").await;
        assert_eq!(
            (paid.state(), &paid.decision()["tool"]),
            ("succeeded", &json!(tool))
        );
        assert_eq!(
            (
                (bed.bank.executions(), backup.executions()),
                bed.spent("daily").await.as_str()
            ),
            (executions, "10.50 KES")
        );
    }
}

#[tokio::test]
async fn it_fails_over_before_sending_and_the_key_then_holds_on_every_rail() {
    let (mut bed, backup) = two_rails("bank").await;
    let agent = bed.mandated("agent").await;
    bed.bank.stop().await;
    let paid = pay(&agent, "a", 10, &phone(1)).await;
    assert_eq!(
        (paid.state(), &paid.decision()["rail"]),
        ("succeeded", &json!("mobile_money"))
    );

    bed.bank.resume();
    bed.start().await;
    let agent = bed.agent("agent");
    assert_eq!(
        pay(&agent, "a", "10.00", "0712000001").await.id(),
        paid.id()
    );
    assert_eq!(
        pay(&agent, "a", 11, &phone(1)).await.codes(),
        ["IDEMPOTENCY_CONFLICT"]
    );
    assert_eq!(agent.pay("b", 10, 1).await.codes(), ["POSSIBLE_DUPLICATE"]);
    assert_eq!((bed.bank.executions(), backup.executions()), (0, 1));
}

#[tokio::test]
async fn nothing_fails_over_once_it_was_sent() {
    let (bed, backup) = two_rails("bank").await;
    let agent = bed.mandated("agent").await;
    for (n, status, state) in [(1, "declined", "failed"), (2, "maybe", "unknown")] {
        bed.bank
            .script("pay", structured(json!({ "status": status })));
        for _ in 0..2 {
            assert_eq!(pay(&agent, status, 10, &phone(n)).await.state(), state);
        }
    }
    assert_eq!(
        (bed.bank.calls_of("pay").len(), backup.executions()),
        (2, 0)
    );
}

#[tokio::test]
async fn an_approver_sees_the_rail_and_the_hold_keeps_to_it() {
    let (mut bed, backup) = two_rails("bank").await;
    let held = pay(&bed.agent("agent"), "a", 10, &phone(1)).await;
    let shown = bed.payment(held.id()).await;
    assert_eq!(
        (&shown["tool"], &shown["rail"]),
        (&json!("bank_pay"), &json!("bank"))
    );

    bed.bank.stop().await;
    assert_eq!(bed.person("ann").approve(held.id()).await.state(), "queued");
    assert_eq!(
        pay(&bed.agent("agent"), "a", 10, &phone(1)).await.state(),
        "queued"
    );
    bed.bank.resume();
    bed.until_state(held.id(), "succeeded").await;
    assert_eq!((bed.bank.executions(), backup.executions()), (1, 0));
}

#[tokio::test]
async fn currency_country_and_kind_of_payee_choose_the_tool() {
    let nigeria = |bed: &mut Bed| {
        (bed.setup.profile, bed.setup.daily_limit) = ("en-NG".to_owned(), "1,000 NGN")
    };
    let bed = look_alike(
        "africa-payments-full",
        crate::upstream::known_servers::ATTESTED_WITH_CALLBACKS,
        nigeria,
    )
    .await;
    let transfer = json!({ "amount": 20, "currency": "NGN", "payee": "bank:058-0123456789", "idempotency_key": "test-key-a" });
    let held = bed.agent("agent").call("lango_pay", transfer).await;
    let expected = json!({ "amount": 20, "currency": "NGN", "provider": "paystack", "bank_code": "058", "account_number": "0123456789" });
    assert_eq!(bed.payment(held.id()).await["arguments"], expected);

    for (payee, cause) in [
        ("+254712000001", "mpesa is not a rail"),
        ("+256772123456", "no other country"),
        ("shortcode:400200", "No upstream"),
    ] {
        let refused = pay(&bed.agent("agent"), "b", 10, payee).await;
        assert!(
            refused.codes() == ["NO_RAIL"] && refused.text().contains(cause),
            "{}",
            refused.text()
        );
    }
    assert_eq!(
        pay(&bed.agent("agent"), "b", 0, &phone(1)).await.codes(),
        ["INVALID_AMOUNT"]
    );
    assert_eq!(
        pay(
            &bed.holder_of("agent", "payments:status"),
            "b",
            0,
            &phone(1)
        )
        .await
        .status,
        403
    );
}

#[tokio::test]
async fn it_is_listed_only_where_it_can_pay() {
    for (more, is_listed) in [("", true), ("lango_pay = false", false)] {
        let bed = look_alike(
            "africa-payments",
            &format!("attest = [\"no-retries\"]\n{more}"),
            |_| {},
        )
        .await;
        assert_eq!(
            bed.agent("agent")
                .tool_names()
                .await
                .contains(&"lango_pay".to_owned()),
            is_listed
        );
    }
}
