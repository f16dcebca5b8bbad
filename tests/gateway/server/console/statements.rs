//! What the pages say of calls and their money, beside what the upstream executed.

use serde_json::json;

use super::forms::Form;
use super::{PAGES, spent, started, state_of};
use crate::harness::{Bed, Browser, eventually, phone};

const CONFIRMED: [(&str, &str); 1] = [("despite_warning", "yes")];

async fn page_of(person: &mut Browser, id: &str) -> String {
    person
        .open(&format!("/console/payments/{id}"))
        .await
        .html
        .clone()
}

#[tokio::test]
async fn an_approval_during_a_freeze_is_said_to_wait_and_does() {
    let (bed, mut ann) = started().await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    ann.client(&bed).post("/api/freeze", json!({})).await;
    let approval = Form::of_call(&mut ann, held.id(), "approve").await;
    ann.page
        .says("If this call is approved, it waits")
        .says("waits for the freeze to be lifted");
    approval
        .send_thrice(&ann, &[])
        .await
        .says("This call waits")
        .says("It has not been sent yet");
    assert_eq!(
        (
            state_of(&bed, &ann, held.id()).await.as_str(),
            bed.bank.executions()
        ),
        ("queued", 0)
    );

    Form::on(&mut ann, "/console/freeze", "unfreeze")
        .await
        .send(&ann, &[])
        .await;
    eventually("the payment", async || {
        bed.advance(5).await;
        state_of(&bed, &ann, held.id()).await == "succeeded"
    })
    .await;
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_vote_that_meets_a_sent_twin_is_answered_with_an_alert_and_another_confirmation() {
    for first_is_sent in [true, false] {
        let (bed, mut ann) = started().await;
        let mut bob = bed.enrolled(&ann.client(&bed), "bob", "").await;
        let (a, b) = (
            bed.agent("agent").pay("a", 100, 1).await,
            bed.agent("agent").pay("b", 100, 1).await,
        );
        let (sent, waiting) = if first_is_sent {
            (a.id(), b.id())
        } else {
            (b.id(), a.id())
        };
        let stale = Form::of_call(&mut ann, waiting, "approve").await;
        let old_digest = ann
            .page
            .says("The same amount and payee")
            .says(sent)
            .value_of("digest")
            .unwrap()
            .to_owned();
        assert_eq!(ann.client(&bed).approve(sent).await.state(), "succeeded");

        stale
            .send(&ann, &[])
            .await
            .says("was approved, but was not sent")
            .says("has been sent already");
        stale.send(&ann, &CONFIRMED).await.says("Approve anyway");
        // Nor does the old page count for someone who has not voted.
        bob.open(&format!("/console/payments/{waiting}")).await;
        bob.submit(&[("action", "approve"), ("digest", &old_digest), CONFIRMED[0]])
            .await
            .says("not as you were shown");
        let fresh = Form::of_call(&mut ann, waiting, "approve").await;
        fresh.send(&ann, &[]).await.says("tick its box first");
        assert_eq!(bed.bank.executions(), 1);
        fresh
            .send(&ann, &CONFIRMED)
            .await
            .says("Outcome: succeeded");
        assert_eq!(bed.bank.executions(), 2);
    }
}

#[tokio::test]
async fn a_tool_whose_money_is_not_counted_is_held_under_an_alert() {
    let bed = Bed::with(|bed| bed.setup.bank.clear()).await;
    let mut ann = bed.first_person("ann").await;
    let held = bed
        .agent("agent")
        .call("bank_rename", json!({ "idempotency_key": "test-key-a" }))
        .await;
    let approval = Form::of_call(&mut ann, held.id(), "approve").await;
    ann.page
        .says(r#"<p class="alert bad"><bdi>This tool has no manifest"#);
    assert_eq!(bed.bank.executions(), 0);
    approval.send(&ann, &[]).await;
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_call_whose_key_may_have_been_lost_is_approved_only_past_a_warning() {
    let mut bed = Bed::started().await;
    bed.stop().await;
    bed.lango(&["store", "mark-restored"]).await.ok();
    bed.start().await;
    let mut ann = bed.first_person("ann").await;
    Form::on(&mut ann, "/console/freeze", "unfreeze")
        .await
        .send(&ann, &[])
        .await
        .says("Nothing is frozen");
    let held = bed.agent("agent").pay("a", 100, 1).await;
    let approval = Form::of_call(&mut ann, held.id(), "approve").await;
    ann.page
        .says("may have paid this already")
        .says("I have checked with the provider");
    approval.send(&ann, &[]).await.says("tick its box first");
    assert_eq!(bed.bank.executions(), 0);
    approval.send(&ann, &CONFIRMED).await;
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn an_emptied_later_page_does_not_speak_for_the_whole_list() {
    let (bed, mut ann) = started().await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    let lost = bed.agent("paying").pay_noting("b", 200, 2, "odd").await;
    for (list, notice, link) in [
        ("approvals?after", "There may be calls on others", "Oldest"),
        ("payments?before", "There may be newer ones", "Newest"),
    ] {
        let page = ann.open(&format!("/console/{list}={}", held.id())).await;
        page.says(notice).says(link);
        assert!(!page.html.contains("Nothing is waiting"));
    }
    ann.open("/console/audit?before=1")
        .await
        .says("There may be newer ones");
    // This page shows no filter, so it takes none.
    ann.open(&format!(
        "/console/reconciliation?agent=nobody&before={}",
        held.id()
    ))
    .await
    .says(lost.id());
    assert_eq!(bed.bank.executions(), 1);
}

#[tokio::test]
async fn a_call_is_called_sent_only_if_it_left() {
    let (mut bed, mut ann) = started().await;
    let paying = bed.agent("paying");
    let (paid, lost) = (
        paying.pay("a", 100, 1).await,
        paying.pay_noting("b", 200, 2, "drop").await,
    );
    bed.bank.stop().await;
    let unsent = paying.pay("c", 300, 3).await;
    assert_eq!((unsent.state(), bed.bank.executions()), ("failed", 2));

    assert!(
        page_of(&mut ann, paid.id())
            .await
            .contains("<li>Sent under a mandate")
    );
    assert!(
        page_of(&mut ann, lost.id())
            .await
            .contains("<li>May have been sent")
    );
    let page = page_of(&mut ann, unsent.id()).await;
    assert!(
        page.contains("Not sent: it failed") && !page.contains("<li>Sent"),
        "{page}"
    );
}

#[tokio::test]
async fn every_amount_says_which_way_it_goes() {
    let budget = "[[budgets]]\nname = \"takings\"\nper = \"all\"\nwindow = \"day\"\n\
        limit = \"5,000 KES\"\ncounts = [\"collect\"]";
    let bed = Bed::with(|bed| budget.clone_into(&mut bed.setup.tables)).await;
    let mut ann = bed.first_person("ann").await;
    let arguments = json!({ "amount": 70, "to": phone(1), "idempotency_key": "test-key-in" });
    let incoming = bed.agent("agent").call("bank_collect", arguments).await;
    let outgoing = bed.agent("agent").pay("a", 90, 1).await;

    let tags = regex::Regex::new("<[^>]*>").unwrap();
    for page in [
        "",
        "/approvals",
        "/payments",
        "/audit",
        &format!("/payments/{}", incoming.id()),
    ] {
        let html = &ann.open(&format!("/console{page}")).await.html;
        let words = tags.replace_all(html, "");
        assert!(
            words.contains("70 KES incoming") && words.contains("90 KES outgoing"),
            "{page}: {words}"
        );
    }
    ann.page.says("Approve 70 KES coming in");
    assert!(
        page_of(&mut ann, outgoing.id())
            .await
            .contains("Approve 90 KES going out")
    );
    ann.open("/console")
        .await
        .says(r#"takings <span class="flow in">"#)
        .says(r#"daily <span class="flow out">"#);
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn a_person_corrects_a_settlement_and_the_money_is_charged_again() {
    let (bed, mut ann) = started().await;
    let lost = bed.agent("paying").pay_noting("a", 200, 1, "odd").await;
    let settlement = Form::of_call(&mut ann, lost.id(), "settle").await;
    settlement
        .send(&ann, &[("as", "failed"), ("note", "Not there")])
        .await
        .says("Charge it to the budgets again");
    assert_eq!(spent(&bed, &ann).await, "0 KES");
    let correction = Form::of_call(&mut ann, lost.id(), "settle").await;
    correction
        .send_thrice(&ann, &[("as", "succeeded"), ("note", "Found it")])
        .await
        .says("Settled as succeeded");
    // The first form, sent once more, does not undo the correction.
    settlement
        .send(&ann, &[("as", "failed"), ("note", "Not there")])
        .await;
    assert_eq!(
        (spent(&bed, &ann).await.as_str(), bed.bank.executions()),
        ("200 KES", 1)
    );
}

#[tokio::test]
async fn pages_name_the_cause_and_give_no_command_line_advice() {
    let mut bed = Bed::started().await;
    bed.grant(json!({ "per_call": "50 KES" })).await;
    let ann = bed.first_person("ann").await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    bed.bank.books().tools[0]["description"] = "Now in dollars".into();
    bed.start().await;
    let mut ann = Browser {
        cookies: ann.cookies,
        ..bed.browser()
    };
    bed.advance(20 * 60).await;
    let approval = Form::of_call(&mut ann, held.id(), "approve").await;
    ann.page.says("limit of 50 KES for one call");
    let mut pages = vec![approval.send(&ann, &[]).await];
    assert_eq!(pages[0].status, 403);
    for page in PAGES {
        pages.push(ann.open(&format!("/console{page}")).await.clone());
    }
    let advice = regex::Regex::new(r"\blango [a-z]+|[ (`]--[a-z]+").unwrap();
    for page in pages {
        assert_eq!(
            advice.find(&page.html).map(|found| found.as_str()),
            None,
            "{}",
            page.at
        );
    }
    assert_eq!(bed.bank.executions(), 0);
}
