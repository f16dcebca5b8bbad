//! A manifest whose paths, cases or earlier results could not hold fails at load.

use serde_json::json;

use super::{MANIFEST, act, assert_refused, prepare, started};
use crate::harness::Bed;

/// The manifest with one edit, and the line of that edit.
#[track_caller]
fn edited(old: &str, new: &str) -> (String, usize) {
    let line = MANIFEST[..MANIFEST.find(old).expect(old)]
        .matches('\n')
        .count()
        + 1;
    (MANIFEST.replacen(old, new, 1), line)
}

#[tokio::test]
async fn a_path_that_the_schema_cannot_have_fails_with_its_file_and_line() {
    let mut bed = started(|_| {}).await;
    bed.stop().await;
    for (old, new, cause) in [
        (
            "transfers[].amount",
            "transfers[].amont",
            "did you mean `amount`",
        ),
        (
            "transfers[].to\"",
            "transfers[].to.number\"",
            "`transfers[].to` is not an object",
        ),
        (
            "transfers[].currency",
            "transfers.currency",
            "write `[]` after",
        ),
        ("recipients[]", "amount[]", "`amount` is not a list"),
        ("request.payment_id", "service.id", "list it under `json`"),
        (
            "\"request.money.currency\"",
            "\"request\"",
            "neither text nor a number",
        ),
        ("method = \"payment\"", "method = 7", "never 7"),
        (
            "\"transfer_code\"",
            "\"code\"",
            "which the tool does not have",
        ),
    ] {
        let (manifest, line) = edited(old, new);
        bed.write("bank.toml", manifest);
        let checked = bed.lango(&["check"]).await;
        checked.fails_with(&format!("bank.toml:{line}: "));
        checked.fails_with(cause);
    }
    let (manifest, line) = edited("transfers[].amount", "transfers[].amont");
    bed.write("bank.toml", &manifest);
    let place = format!("bank.toml:{line}: ");
    bed.lango(&["serve"]).await.fails_with(&place);

    // Before the server has ever been listed, it is the tool that fails to load.
    let bed = started(|bed| _ = bed.write("bank.toml", manifest)).await;
    let refused = act(&bed.agent("agent"), "bulk", "a", json!({})).await;
    assert_refused(&refused, "TOOL_WITHHELD", &place);
}

#[tokio::test]
async fn an_entry_that_would_bind_nothing_is_refused_with_its_cause() {
    let mut bed = Bed::new();
    prepare(&mut bed);
    bed.write_config();
    let get_refund = "when = { service = \"refunds\", method = \"getPayment\" }";
    let look = "when = { service = [\"cards\", \"customers\"], method = { matches = 'get|list' } }";
    for (old, new, cause) in [
        (get_refund, "", "needs `when`"),
        (
            look,
            "when = { service = \"Refunds\", method = { matches = 'p.*' } }",
            "could match both",
        ),
        (
            look,
            "when = { service = \"cards\" }",
            "leaves `method` to the agent",
        ),
        (look, "when = { request.method = \"GET\" }", "needs quotes"),
        (
            "rail = \"bank\"",
            "[tools.api]\neffect = \"read\"",
            "`effect` belongs in each",
        ),
        ("case = \"get_refund\", ", "", "name the `case`"),
        ("case = \"get_refund\"", "case = \"refund\"", "as a read"),
        (
            "[tools.wire]",
            "[tools.wire]\nwhen = { to = \"1\" }",
            "is for a case",
        ),
        (
            "\"request.complete\" = true",
            "request.complete = true",
            "needs quotes",
        ),
        (
            "secret = [\"request.pin\"]",
            "secret = [\"request.money\"]",
            "neither secret nor denied",
        ),
        (
            "secret = [\"request.pin\"]",
            "secret = [\"method\"]",
            "decides what a call is",
        ),
        ("transfers[].to\"", "others[].to\"", "one list only"),
        ("transfers[].amount", "transfers[0].amount", "is not a path"),
        (
            "request.tip.amount",
            "request.tips[].amount",
            "amount or its payee in each item",
        ),
        (
            "from = \"quote\"",
            "from = \"qoute\"",
            "did you mean `quote`",
        ),
        (
            "amount = { from = \"quote\"",
            "amount = { from = \"recipient\"",
            "lacks the amount",
        ),
        (
            "amount = { from = \"quote\"",
            "currency = \"KES\"\namount = { from = \"quote\"",
            "its own currency",
        ),
        (
            "kind = \"transfer\", argument",
            "kind = \"quote\", argument",
            "makes one payment",
        ),
        (
            "kind = \"quote\"\nid",
            "kind = \"price\"\nid",
            "no tool uses",
        ),
        (
            "currency_field = \"currency\"\n",
            "",
            "either `currency` or",
        ),
        (
            "always_ask = true",
            "always_ask = true\nmoves_money = false",
            "without `moves_money`",
        ),
        (
            "fixed = \"10 KES\"",
            "fixed = \"10 USD\"",
            "currency of its payment",
        ),
        (
            "percent = \"1.5\"",
            "percent = \"-1.5\"",
            "write a percentage",
        ),
    ] {
        bed.write("bank.toml", edited(old, new).0);
        let checked = bed.lango(&["check"]).await;
        checked.fails_with("bank.toml:");
        checked.fails_with(cause);
    }
}
