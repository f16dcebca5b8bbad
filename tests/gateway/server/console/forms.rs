//! Forms that are repeated, out of date, or sent after the sign-in has ended.

use regex::Regex;
use serde_json::json;

use super::{spent, started, state_of};
use crate::harness::{Browser, PASSWORD, Shown};

/// A form as its page drew it, which can be sent long after the page has changed.
pub(super) struct Form {
    at: String,
    hidden: Vec<(String, String)>,
}

impl Form {
    /// The first form for `action` on the page at `address`.
    pub(super) async fn on(person: &mut Browser, address: &str, action: &str) -> Self {
        let page = person.open(address).await;
        let marker = format!(r#"name="action" value="{action}""#);
        let html = page
            .says(&marker)
            .html
            .split("</form>")
            .find(|form| form.contains(&marker))
            .unwrap();
        let input = Regex::new(r#"type="hidden" name="([^"]*)" value="([^"]*)""#).unwrap();
        let hidden = input
            .captures_iter(html)
            .map(|found| (found[1].to_owned(), found[2].to_owned()))
            .collect();
        Self {
            at: page.at.clone(),
            hidden,
        }
    }

    pub(super) async fn of_call(person: &mut Browser, id: &str, action: &str) -> Self {
        Self::on(person, &format!("/console/payments/{id}"), action).await
    }

    pub(super) async fn send(&self, person: &Browser, typed: &[(&str, &str)]) -> Shown {
        let hidden = self
            .hidden
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()));
        person
            .clone()
            .post(
                &self.at,
                &hidden.chain(typed.iter().copied()).collect::<Vec<_>>(),
            )
            .await
            .clone()
    }

    /// Sends it twice at once and then once more. None may be refused. Gives the last page.
    pub(super) async fn send_thrice(&self, person: &Browser, typed: &[(&str, &str)]) -> Shown {
        let (first, second) = tokio::join!(self.send(person, typed), self.send(person, typed));
        let third = self.send(person, typed).await;
        for page in [&first, &second, &third] {
            assert_eq!(page.status, 200, "{page:#?}");
        }
        third
    }
}

#[tokio::test]
async fn a_repeated_decision_shows_the_page_of_one() {
    let (bed, mut ann) = started().await;
    let agent = bed.agent("agent");
    let (paid, denied) = (agent.pay("a", 100, 1).await, agent.pay("b", 200, 2).await);
    let large = agent.pay("c", 150_000, 3).await;
    let lost = bed.agent("paying").pay_noting("d", 300, 4, "odd").await;

    Form::of_call(&mut ann, paid.id(), "approve")
        .await
        .send_thrice(&ann, &[])
        .await
        .says("Outcome: succeeded");
    Form::of_call(&mut ann, denied.id(), "deny")
        .await
        .send_thrice(&ann, &[])
        .await
        .says("Ended as denied");
    let points = ["0", "1", "2", "3", "4"].map(|point| ("point", point));
    Form::of_call(&mut ann, large.id(), "approve")
        .await
        .send_thrice(&ann, &points)
        .await
        .says("1 of 2");
    let settlement = Form::of_call(&mut ann, lost.id(), "settle").await;
    settlement
        .send_thrice(&ann, &[("as", "failed"), ("note", "Not there")])
        .await
        .says("Settled as failed");

    let counts = [
        bed.events("voted").await.len(),
        bed.events("closed").await.len(),
        bed.events("settled").await.len(),
    ];
    assert_eq!((counts, bed.bank.executions()), ([2, 1, 1], 2));
}

#[tokio::test]
async fn an_escrow_is_settled_in_part_once() {
    let (bed, opening) = crate::ledger::escrow::opened().await;
    let mut ann = bed.first_person("ann").await;
    let form = Form::of_call(&mut ann, &opening, "settle").await;
    (ann.open(&form.at).await)
        .says(r#"name="as" value="succeeded""#)
        .says(r#"name="paid""#);
    let typed = |paid| [("as", "succeeded"), ("paid", paid), ("note", "Reclaimed")];
    form.send(&ann, &typed("60 USDC"))
        .await
        .says("the payee took from 0 USDC to 50 USDC");
    form.send_thrice(&ann, &typed("30 USDC"))
        .await
        .says("Settled in part: 30 USDC was paid");
    assert_eq!(
        (
            spent(&bed, &ann).await.as_str(),
            bed.events("settled").await.len()
        ),
        ("30 USDC", 1)
    );
}

#[tokio::test]
async fn a_decision_that_someone_else_made_first_is_not_taken_for_a_repeat() {
    let (bed, mut ann) = started().await;
    let bob = bed
        .enrolled(&ann.client(&bed), "bob", "approvals:decide admin:budget")
        .await
        .client(&bed);
    let held = bed.agent("agent").pay_noting("a", 100, 1, "odd").await;
    let denial = Form::of_call(&mut ann, held.id(), "deny").await;
    assert_eq!(bob.approve(held.id()).await.state(), "unknown");
    assert_eq!(
        denial.send(&ann, &[]).await.says("cannot be denied").status,
        409
    );

    let settlement = Form::of_call(&mut ann, held.id(), "settle").await;
    assert_eq!(bob.settle(held.id(), "succeeded").await.status, 200);
    settlement
        .send(&ann, &[("as", "failed"), ("note", "Not there")])
        .await
        .says("has become succeeded");
    assert_eq!(
        (spent(&bed, &ann).await.as_str(), bed.bank.executions()),
        ("100 KES", 1)
    );
}

#[tokio::test]
async fn a_repeated_unfreeze_succeeds_but_never_lifts_a_later_freeze() {
    let (bed, mut ann) = started().await;
    Form::on(&mut ann, "/console/freeze", "freeze")
        .await
        .send_thrice(&ann, &[])
        .await
        .says("Frozen: ");
    let lift = Form::on(&mut ann, "/console/freeze", "unfreeze").await;
    lift.send_thrice(&ann, &[]).await.says("Nothing is frozen");
    assert_eq!(
        bed.agent("paying").pay("a", 100, 1).await.state(),
        "succeeded"
    );

    bed.advance(1).await;
    ann.client(&bed).post("/api/freeze", json!({})).await;
    lift.send(&ann, &[]).await.says("It was not lifted");
    assert_eq!(
        (
            bed.agent("paying").pay("b", 200, 1).await.codes(),
            bed.bank.executions()
        ),
        (vec!["FROZEN"], 1)
    );
}

#[tokio::test]
async fn a_form_sent_after_the_sign_in_ended_says_that_it_did_nothing() {
    let (bed, mut ann) = started().await;
    let held = bed.agent("agent").pay("a", 100, 1).await;
    let forms = [
        (
            Form::on(&mut ann, "/console/freeze", "freeze").await,
            "Your freeze was not made",
        ),
        (
            Form::on(&mut ann, "/console/mandates", "revoke").await,
            "was not revoked",
        ),
        (
            Form::of_call(&mut ann, held.id(), "deny").await,
            "can still be approved",
        ),
        (
            Form::of_call(&mut ann, held.id(), "approve").await,
            "was not counted",
        ),
    ];
    bed.advance(8 * 3600).await;
    for (form, words) in &forms {
        assert_eq!(
            form.send(&ann, &[])
                .await
                .says(words)
                .says("Sign in again")
                .status,
            403
        );
    }
    ann.sign_in("ann", PASSWORD, "").await;
    for (form, words) in &forms {
        assert_eq!(
            form.send(&ann, &[])
                .await
                .says(words)
                .says("Load the page again")
                .status,
            403
        );
    }
    assert_eq!(
        (
            state_of(&bed, &ann, held.id()).await.as_str(),
            bed.bank.executions()
        ),
        ("held", 0)
    );
}

#[tokio::test]
async fn a_freeze_that_may_stop_nothing_or_that_nobody_could_lift_is_said_to_be_so() {
    let (bed, mut ann) = started().await;
    let paying = bed.agent("paying");
    paying.pay("a", 100, 1).await;
    ann.open("/console/freeze").await;
    ann.submit(&[("action", "freeze"), ("agent", "payng")])
        .await;
    let overview = ann
        .open("/console")
        .await
        .says("may stop nothing")
        .says("did you mean");
    assert!(!overview.html.contains("Frozen: "));
    assert_eq!(
        (paying.pay("b", 200, 1).await.state(), bed.bank.executions()),
        ("succeeded", 2)
    );

    ann.open("/console/freeze").await;
    ann.submit(&[("action", "freeze"), ("agent", "Ann")])
        .await
        .says("It is not frozen yet");
    assert_eq!(bed.events("frozen").await.len(), 1);
    ann.submit(&[
        ("action", "freeze"),
        ("agent", "Ann"),
        ("cannot_lift", "yes"),
    ])
    .await
    .says("a second one must be");
    bed.enrolled(&ann.client(&bed), "bob", "admin:budget").await;
    ann.open("/console/freeze")
        .await
        .says("another administrator must lift it");
}
