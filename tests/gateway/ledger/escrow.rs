//! An escrow from its hold to a disputed refund, through the shipped singit manifest.

use serde_json::{Value, json};

use crate::harness::{Bed, Reply, Upstream, command, eventually, look_alike, structured};

pub(super) const SHOP: &str = "9xQeWvG8";

/// A bed in which `agent` has put 50 USDC into the escrow `h1` for the shop, and that call's id.
pub async fn opened() -> (Bed, String) {
    opened_with("").await
}

/// The same, with more keys in the upstream's table.
pub async fn opened_with(more: &str) -> (Bed, String) {
    let usdc = |bed: &mut Bed| {
        (bed.setup.profile, bed.setup.daily_limit) = ("usdc".to_owned(), "100 USDC")
    };
    let bed = look_alike(
        "singit",
        &format!("actors = {{ shop = \"{SHOP}\" }}\n{more}"),
        usdc,
    )
    .await;
    bed.grant(json!({ "total": "100 USDC", "per_call": "100 USDC" }))
        .await;
    stands_at(&bed, "hold", 50, 0);
    mandate_lists(&bed, &[hold("h1", 50, 0, 0)]);
    let opening = step(
        &bed,
        "agent",
        "hold",
        json!({ "mandateId": "m1", "payee": SHOP, "amount": "50000000" }),
    )
    .await;
    assert_eq!(
        (opening.state(), bed.spent("daily").await.as_str()),
        ("succeeded", "50 USDC")
    );
    (bed, opening.id().to_owned())
}

/// The server's record of a hold of 50 USDC, with figures in whole USDC. A refund leaves `captured`
/// as it is.
pub fn hold(id: &str, held: u64, captured: u64, refunded: u64) -> Value {
    let [held, captured, refunded] =
        [held, captured, refunded].map(|usdc| (usdc * 1_000_000).to_string());
    json!({
        "id": id, "mandateId": "m1", "payer": "agent", "payee": SHOP, "maximum": "50000000",
        "held": held, "captured": captured, "refunded": refunded,
        "txSigs": ["mock-tx-1"], "lastTxSig": "mock-tx-1",
    })
}

/// What `hold`, `capture`, `release` and `refund` answer.
pub fn answer_with_hold(held: u64, captured: u64, refunded: u64) -> Value {
    let hold = hold("h1", held, captured, refunded);
    json!({ "ok": true, "operationId": "op1", "replay": false, "txSig": "mock-tx-1", "hold": hold })
}

pub fn mandate_lists(bed: &Bed, holds: &[Value]) {
    let answer = json!({ "ok": true, "mandate": { "id": "m1" }, "holds": holds });
    bed.bank.script("get_mandate", structured(answer));
}

pub async fn until_spent(bed: &Bed, amount: &str) {
    eventually(amount, async || bed.spent("daily").await == amount).await;
}

fn stands_at(bed: &Bed, tool: &str, held: u64, captured: u64) {
    bed.bank
        .script(tool, structured(answer_with_hold(held, captured, 0)));
}

/// Has the buyer open the dispute `d1`. Neither its answer nor that of its resolution holds the escrow.
async fn disputed(bed: &Bed) -> [String; 2] {
    let dispute = |status: &str| json!({ "id": "d1", "holdId": "h1", "status": status });
    bed.bank.script(
        "open_dispute",
        structured(json!({ "ok": true, "dispute": dispute("open") })),
    );
    let resolved = json!({ "ok": true, "dispute": dispute("resolved"), "txSig": "mock-tx-2" });
    bed.bank.script("resolve_dispute", structured(resolved));
    approved(
        bed,
        "agent",
        "open_dispute",
        json!({ "holdId": "h1", "reason": "Never came", "evidence": [] }),
    )
    .await
}

/// Approves a resolution as a person does, typing its token.
async fn approve_with_token(bed: &Bed, id: &str) {
    let ann = bed.person("ann");
    bed.lango_as(&ann, &["holds", "approve", id])
        .await
        .fails_with("--secret approvalToken");
    let approve = ["holds", "approve", id, "--secret", "approvalToken"];
    let mut approve = command(
        bed.dir(),
        &approve,
        &[("LANGO_TOKEN", &ann.token), ("LANGO_URL", &ann.base)],
    );
    let typed = std::fs::File::open(bed.write("typed", "TOKEN-MARKER\r\n")).unwrap();
    assert!(
        approve
            .stdin(typed)
            .output()
            .await
            .unwrap()
            .status
            .success()
    );
}

pub async fn step(bed: &Bed, agent: &str, tool: &str, mut arguments: Value) -> Reply {
    if arguments["idempotency_key"].is_null() {
        arguments["idempotency_key"] = format!("{tool} {arguments}").into();
    }
    bed.agent(agent).call(tool, arguments).await
}

/// Has a step approved, and gives the amount that its approver saw and what is then spent.
async fn approved(bed: &Bed, agent: &str, tool: &str, arguments: Value) -> [String; 2] {
    let held = step(bed, agent, tool, arguments).await;
    let shown = bed.payment(held.id()).await;
    assert_eq!(
        (held.state(), &shown["payee"]),
        ("held", &json!(format!("address:{SHOP}")))
    );
    bed.person("ann").approve(held.id()).await;
    [
        shown["amount"].as_str().unwrap().to_owned(),
        bed.spent("daily").await,
    ]
}

#[tokio::test]
async fn the_budget_is_right_at_every_step_from_hold_to_disputed_refund() {
    let (bed, hold) = opened().await;
    stands_at(&bed, "capture", 20, 30);
    assert_eq!(
        approved(
            &bed,
            "shop",
            "capture",
            json!({ "holdId": "h1", "amount": "30000000" })
        )
        .await,
        ["30 USDC", "50 USDC"]
    );
    stands_at(&bed, "release", 0, 30);
    assert_eq!(
        approved(&bed, "shop", "release", json!({ "holdId": "h1" })).await,
        ["20 USDC", "30 USDC"]
    );
    bed.bank
        .script("refund", structured(answer_with_hold(0, 30, 5)));
    assert_eq!(
        approved(
            &bed,
            "shop",
            "refund",
            json!({ "holdId": "h1", "amount": "5000000" })
        )
        .await,
        ["5 USDC", "30 USDC"]
    );

    assert_eq!(disputed(&bed).await, ["30 USDC", "30 USDC"]);
    let ruling = json!({ "disputeId": "d1", "outcome": "refund", "refundAmount": "25000000" });
    let (resolve, ann) = (
        step(&bed, "agent", "resolve_dispute", ruling).await,
        bed.person("ann"),
    );
    approve_with_token(&bed, resolve.id()).await;

    assert_eq!(
        bed.bank.calls_of("resolve_dispute")[0]["approvalToken"],
        "TOKEN-MARKER"
    );
    assert_eq!(
        (
            bed.state_of(resolve.id()).await.as_str(),
            bed.spent("daily").await.as_str()
        ),
        ("succeeded", "30 USDC")
    );
    assert_eq!(
        (
            &bed.payment(&hold).await["returned"],
            &ann.get("/api/mandates").await.body[0]["remaining"]
        ),
        (&json!("20 USDC"), &json!("70 USDC"))
    );
    assert!(
        !format!(
            "{:?}{}",
            bed.audit().await,
            ann.get("/api/payments").await.body
        )
        .contains("MARKER")
    );
    let actors: Vec<Value> = bed
        .bank
        .asked("tools/call")
        .iter()
        .filter_map(|call| call["arguments"].get("actor").cloned())
        .collect();
    assert_eq!(actors, ["agent", SHOP, SHOP, SHOP, "agent", "agent"]);
}

#[tokio::test]
async fn only_the_agent_or_the_payee_can_take_a_further_step() {
    let (bed, _) = opened().await;
    let strangers = step(&bed, "stranger", "release", json!({ "holdId": "h1" })).await;
    let no_such = step(&bed, "agent", "release", json!({ "holdId": "h2" })).await;
    assert_eq!(
        (strangers.codes(), strangers.text()),
        (vec!["NOT_FOUND"], no_such.text())
    );
    assert_eq!(
        step(
            &bed,
            "agent",
            "release",
            json!({ "holdId": "h1", "actor": SHOP })
        )
        .await
        .codes(),
        ["INVALID_ARGUMENTS"]
    );
    assert_eq!(
        step(
            &bed,
            "shop",
            "capture",
            json!({ "holdId": "h1", "amount": "50000001" })
        )
        .await
        .codes(),
        ["INVALID_AMOUNT"]
    );
    assert_eq!(
        step(
            &bed,
            SHOP,
            "capture",
            json!({ "holdId": "h1", "amount": "1" })
        )
        .await
        .state(),
        "held"
    );
    assert_eq!(bed.bank.asked("tools/call").len(), 1);
}

#[tokio::test]
async fn a_ruling_has_no_balance_so_what_it_releases_returns_by_a_poll_at_once() {
    let (bed, _) = opened().await;
    disputed(&bed).await;
    let ruling = json!({ "disputeId": "d1", "outcome": "refund", "refundAmount": "0" });
    let resolve = step(&bed, "agent", "resolve_dispute", ruling).await;
    assert_eq!(bed.payment(resolve.id()).await["amount"], "50 USDC");
    mandate_lists(&bed, &[hold("h1", 0, 10, 0)]);
    approve_with_token(&bed, resolve.id()).await;

    let sent = bed.bank.calls_of("resolve_dispute");
    assert_eq!((sent.len(), &sent[0]["refundAmount"]), (1, &json!("0")));
    assert_eq!(bed.state_of(resolve.id()).await, "succeeded");
    bed.advance(0).await;
    until_spent(&bed, "10 USDC").await;
}

#[tokio::test]
async fn a_release_returns_only_what_it_is_proven_to() {
    let refusal = |code: &str| json!({ "ok": false, "code": code, "reason": "BLOCKED" });
    let open = json!({ "ok": false, "code": "OPERATION_UNKNOWN", "reason": "BLOCKED", "operationId": "op2" });
    for (answer, state, spent) in [
        (open, "unknown", "50 USDC"),
        (refusal("BACKEND_ERROR"), "unknown", "50 USDC"),
        (refusal("NOT_PAYEE"), "failed", "50 USDC"),
        (refusal("NOTHING_HELD"), "failed", "50 USDC"),
        // The shop captured 45 outside the gateway.
        (answer_with_hold(0, 45, 0), "succeeded", "45 USDC"),
    ] {
        let (bed, _) = opened().await;
        bed.bank.script("release", structured(answer.clone()));
        let release = step(&bed, "shop", "release", json!({ "holdId": "h1" })).await;
        assert_eq!(
            bed.person("ann").approve(release.id()).await.state(),
            state,
            "{answer}"
        );
        assert_eq!(
            (
                bed.bank.calls_of("release").len(),
                bed.spent("daily").await.as_str()
            ),
            (1, spent),
            "{answer}"
        );
    }
}

#[tokio::test]
async fn a_faulty_servers_answer_about_another_escrow_or_none_returns_nothing() {
    let mut another = answer_with_hold(0, 0, 0);
    another["hold"]["id"] = "h2".into();
    for answer in [another, json!({ "ok": true })] {
        let (bed, _) = opened().await;
        bed.bank.script("release", structured(answer.clone()));
        assert_eq!(
            approved(&bed, "shop", "release", json!({ "holdId": "h1" })).await[1],
            "50 USDC",
            "{answer}"
        );
    }
}

#[tokio::test]
async fn an_open_step_is_followed_unless_its_reference_may_be_another_operations() {
    for (code, is_followed) in [("OPERATION_UNKNOWN", true), ("OPERATION_PENDING", false)] {
        let (bed, _) = opened().await;
        bed.bank.script(
            "release",
            structured(json!({ "ok": false, "code": code, "operationId": "op2" })),
        );
        bed.bank.script(
            "get_operation",
            structured(json!({ "ok": true, "operation": { "state": "succeeded" } })),
        );
        let release = step(&bed, "shop", "release", json!({ "holdId": "h1" })).await;
        assert_eq!(
            bed.person("ann").approve(release.id()).await.body["next_check_at"].is_string(),
            is_followed
        );
        bed.advance(5).await;
        bed.until_state(
            release.id(),
            if is_followed { "succeeded" } else { "unknown" },
        )
        .await;
        assert_eq!(
            bed.person("ann")
                .settle(release.id(), "reversed")
                .await
                .codes(),
            ["WRONG_STATE"]
        );
    }
}

#[tokio::test]
async fn a_mandate_can_cover_a_refund_once_and_nothing_lets_an_agent_grant_authority() {
    let (mut bed, _) = opened().await;
    bed.write(
        "policies/trust.rego",
        "package lango.rules.trust\n\nwaive_approval contains {\"code\": \"TRUSTED\", \"message\": \"\"}\n",
    );
    bed.start().await;
    bed.grant(json!({ "total": "1 USDC", "per_call": "1 USDC", "tools": ["refund"] }))
        .await;
    let terms = json!({ "payer": "p", "totalBudget": "9", "perTxCap": "9", "expiresAt": 9, "allowedCounterparties": [] });
    assert_eq!(
        step(&bed, "agent", "create_mandate", terms).await.state(),
        "held"
    );

    stands_at(&bed, "refund", 20, 30);
    let refund = |key: &str| json!({ "holdId": "h1", "amount": "1", "idempotency_key": key });
    assert_eq!(
        step(&bed, "agent", "refund", refund("first-key"))
            .await
            .state(),
        "succeeded"
    );
    assert_eq!(
        step(&bed, "agent", "refund", refund("second-key"))
            .await
            .codes(),
        ["POSSIBLE_DUPLICATE"]
    );
}

#[tokio::test]
async fn an_approval_does_not_follow_an_id_that_the_server_gives_to_another_escrow() {
    let (bed, _) = opened().await;
    let capture = step(
        &bed,
        "agent",
        "capture",
        json!({ "holdId": "h1", "amount": "1" }),
    )
    .await;
    step(
        &bed,
        "agent",
        "hold",
        json!({ "mandateId": "m1", "payee": "SomeoneElse", "amount": "9" }),
    )
    .await;
    assert_eq!(
        bed.person("ann").approve(capture.id()).await.codes(),
        ["CALL_CHANGED"]
    );
    assert!(bed.bank.calls_of("capture").is_empty());
}

#[tokio::test]
async fn a_step_at_another_endpoint_takes_a_person_and_its_answer_returns_nothing() {
    let (mut bed, _) = opened().await;
    bed.grant(json!({ "total": "100 USDC", "per_call": "100 USDC", "tools": ["release"] }))
        .await;
    let first = std::mem::replace(&mut bed.bank, Upstream::start());
    let tools = first.books().tools.clone();
    bed.bank.books().tools = tools;
    stands_at(&bed, "release", 0, 0);
    bed.start().await;

    let release = step(&bed, "agent", "release", json!({ "holdId": "h1" })).await;
    assert!(release.codes().contains(&"ENDPOINT_CHANGED"), "{release:?}");
    assert!(bed.bank.calls_of("release").is_empty());
    assert_eq!(
        bed.person("ann").approve(release.id()).await.state(),
        "succeeded"
    );
    assert_eq!(bed.spent("daily").await, "50 USDC");
    let releases = [&first, &bed.bank].map(|upstream| upstream.calls_of("release").len());
    assert_eq!(releases, [0, 1]);
}

#[tokio::test]
async fn a_status_from_another_endpoint_returns_nothing_of_an_escrow() {
    for (has_moved, spent) in [(false, "0 USDC"), (true, "50 USDC")] {
        let (mut bed, _) = opened().await;
        let open = json!({ "ok": false, "code": "OPERATION_UNKNOWN", "operationId": "op2" });
        bed.bank.script("release", structured(open));
        let release = step(&bed, "agent", "release", json!({ "holdId": "h1" })).await;
        bed.person("ann").approve(release.id()).await;
        if has_moved {
            let first = std::mem::replace(&mut bed.bank, Upstream::start());
            let tools = first.books().tools.clone();
            bed.bank.books().tools = tools;
        }
        let mut status = answer_with_hold(0, 0, 0);
        status["operation"] = json!({ "state": "succeeded" });
        bed.bank.script("get_operation", structured(status));
        bed.start().await;
        bed.advance(5).await;
        bed.until_state(release.id(), "succeeded").await;
        assert_eq!(bed.spent("daily").await, spent);
        assert_eq!(bed.bank.calls_of("release").len(), usize::from(!has_moved));
    }
}
