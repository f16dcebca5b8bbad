//! People see and decide only their teams' calls, by every route.

use serde_json::json;

use super::{ids, lead, with_teams};
use crate::harness::phone;

#[tokio::test]
async fn another_teams_approver_can_neither_find_nor_decide_a_call() {
    let bed = with_teams().await;
    let salary = bed.agent("Payroll-Bot").pay("salary", 777, 1).await;
    let advert = bed.agent("ads-bot").pay("advert", 200, 2).await;
    let open = bed.agent("loner").pay("open", 300, 3).await;
    let (ann, mia, id) = (lead(&bed, "ann"), lead(&bed, "mia"), salary.id());
    let terms =
        json!({ "agent": "hr-bot", "total": "5 KES", "per_call": "5 KES", "expires": "1d" });
    assert_eq!(ann.post("/api/mandates", terms.clone()).await.status, 200);

    assert_eq!(ids(&ann, "/api/holds").await, [open.id(), id]);
    assert_eq!(ids(&mia, "/api/payments").await, [open.id(), advert.id()]);
    for text in [id, "test-key-salary", "0712000001"] {
        let search = format!("/api/payments?search={text}");
        assert_eq!(
            (
                ids(&ann, &search).await.len(),
                ids(&mia, &search).await.len()
            ),
            (1, 0)
        );
    }
    for path in [
        format!("holds/{id}"),
        format!("payments/{id}"),
        format!("payments/{id}/timeline"),
    ] {
        assert_eq!(mia.get(&format!("/api/{path}")).await.status, 404);
    }
    for path in ["budgets", "agents", "mandates"] {
        let names_hr = async |person: &crate::harness::Client| {
            let text = person.get(&format!("/api/{path}")).await.body.to_string();
            text.contains("Payroll-Bot") || text.contains("hr-bot")
        };
        assert_eq!(
            (names_hr(&ann).await, names_hr(&mia).await),
            (true, false),
            "{path}"
        );
    }
    for refused in [
        mia.approve(id).await,
        mia.deny(id).await,
        mia.post("/api/mandates", terms).await,
    ] {
        assert_eq!(
            (refused.status.as_u16(), refused.codes()),
            (403, vec!["NOT_AN_APPROVER"])
        );
    }
    assert!(
        !bed.lango_as(&mia, &["holds", "list"])
            .await
            .ok()
            .contains(id)
    );
    let approved = bed.lango_as(&mia, &["holds", "approve", id]).await;
    approved.fails_with("NOT_AN_APPROVER");
    assert_eq!(bed.bank.executions(), 0);

    assert_eq!(ann.approve(id).await.body["team"], "hr");
    let lost = bed.agent("hr-bot").pay_noting("lost", 50, 4, "drop").await;
    assert_eq!(ann.approve(lost.id()).await.state(), "unknown");
    assert_eq!(
        mia.settle(lost.id(), "failed").await.codes(),
        ["NOT_AN_APPROVER"]
    );
    assert_eq!(ann.settle(lost.id(), "failed").await.state(), "failed");
}

#[tokio::test]
async fn an_auditor_sees_another_teams_call_masked_even_if_they_approve_for_their_own() {
    let bed = with_teams().await;
    let salary = bed.agent("payroll-bot").pay("a", 777, 1).await;
    let mia = bed.person("mia");
    assert_eq!(ids(&mia, "/api/holds").await, [salary.id()]);
    let shown = mia.get(&format!("/api/holds/{}", salary.id())).await.body;
    assert!(!shown.to_string().contains(&phone(1)[4..]), "{shown}");
    assert!(
        ids(&mia, "/api/payments?search=0712000001")
            .await
            .is_empty()
    );
    assert_eq!(mia.approve(salary.id()).await.codes(), ["NOT_AN_APPROVER"]);
    assert_eq!(bed.bank.executions(), 0);
}

#[tokio::test]
async fn no_page_of_the_console_shows_another_teams_call() {
    let bed = with_teams().await;
    let ann = bed.first_person("ann").await;
    let mut mia = bed
        .enrolled(&ann.client(&bed), "mia", "approvals:decide")
        .await;
    let salary = bed.agent("payroll-bot").pay("same", 777, 1).await;
    bed.agent("hr-bot").pay("other", 888, 1).await;
    assert_eq!(
        ann.client(&bed).approve(salary.id()).await.state(),
        "succeeded"
    );
    let twin = bed.agent("ads-bot").pay("same", 777, 1).await;

    let own = format!("/console/payments/{}", twin.id());
    for path in ["/console", "/console/approvals", "/console/payments", &own] {
        let page = mia
            .open(path)
            .await
            .says("ads-bot")
            .says("<span class=\"count\">1</span>");
        for hidden in [salary.id(), "payroll-bot", "hr-bot", "888 KES"] {
            assert!(!page.html.contains(hidden), "{hidden} in {path}");
        }
    }
    mia.page.says("Another team has sent a call like this one.");
    let page = mia
        .open(&format!("/console/payments/{}", salary.id()))
        .await;
    assert_eq!(page.status, 404);
}

#[tokio::test]
async fn a_list_is_whole_and_in_order_among_hundreds_of_other_teams_calls() {
    let bed = crate::harness::Bed::with(|bed| {
        bed.setup.tables = super::TEAMS.to_owned();
        bed.write("policies/demands.rego", super::DEMANDS);
    })
    .await;
    let (mut of_hr, mut of_directors) = (Vec::new(), Vec::new());
    for number in 0..280 {
        let (agent, note) = match number {
            ..12 if number % 2 == 0 => (format!("hr-{}", number % 3), "ordinary"),
            ..12 => ("ads-bot".to_owned(), "1 directors"),
            _ => ("ads-bot".to_owned(), "ordinary"),
        };
        bed.clock.advance(std::time::Duration::from_secs(2));
        let held = bed
            .agent(&agent)
            .pay_noting(&number.to_string(), 1, number, note)
            .await;
        match number {
            ..12 if number % 2 == 0 => of_hr.insert(0, held.id().to_owned()),
            ..12 => of_directors.insert(0, held.id().to_owned()),
            _ => assert_eq!(held.state(), "held"),
        }
    }
    for (person, expected) in [("ann", of_hr), ("dee", of_directors)] {
        let person = lead(&bed, person);
        let mut listed = ids(&person, "/api/payments?limit=4").await;
        listed.extend(ids(&person, &format!("/api/holds?before={}", listed[3])).await);
        assert_eq!(listed, expected);
    }
}

#[tokio::test]
async fn a_retired_agents_calls_stay_with_its_team() {
    let mut bed = with_teams().await;
    let salary = bed.agent("payroll-bot").pay("a", 777, 1).await;
    bed.setup.tables = bed.setup.tables.replace("\"payroll-bot\", ", "");
    bed.start().await;
    let (ann, mia) = (lead(&bed, "ann"), lead(&bed, "mia"));
    assert!(ids(&mia, "/api/payments").await.is_empty());
    assert_eq!(mia.approve(salary.id()).await.codes(), ["NOT_AN_APPROVER"]);
    assert_eq!(ann.approve(salary.id()).await.state(), "succeeded");
    assert!(ids(&mia, "/api/payments").await.is_empty());
}

#[tokio::test]
async fn a_decided_call_stays_readable_to_those_who_decided_it_and_to_nobody_else() {
    let bed = with_teams().await;
    let (approved, denied) = (
        bed.agent("hr-bot").pay("a", 100, 1).await,
        bed.agent("hr-bot").pay("b", 100, 2).await,
    );
    lead(&bed, "ann").approve(approved.id()).await;
    lead(&bed, "bob").deny(denied.id()).await;
    for (person, expected) in [
        ("ann", ["+254•••002", &phone(1)]),
        ("bob", [&phone(2), "+254•••001"]),
    ] {
        let calls = lead(&bed, person).get("/api/payments").await.body;
        assert_eq!([&calls[0]["payee"], &calls[1]["payee"]], expected);
    }
}
