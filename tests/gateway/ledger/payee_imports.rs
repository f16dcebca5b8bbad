//! Files of payees, for imports and for mandates, and mandates that recur.

use serde_json::json;

use crate::harness::{Bed, phone};

const DAY: u64 = 24 * 3600;
/// A payment of this much to a new payee takes a person.
const LARGE: u64 = 20_000;
const STAFF: &str = "Staff, June\r\n\r\nName;Phone No.\r\nAnn;0712 000 001\r\nBob;254712000002\r\nAnn again;+254712000001\r\nTotal:;\r\n";

async fn generous() -> Bed {
    let bed = Bed::with(|bed| bed.setup.daily_limit = "900,000 KES").await;
    bed.write("staff.csv", STAFF);
    bed
}

#[tokio::test]
async fn an_imported_payee_is_not_new_except_to_the_importers_own_calls() {
    let bed = generous().await;
    let (agent, stale) = (bed.mandated("agent").await, bed.person("ann"));
    bed.advance(3600).await;
    let (ann, import) = (
        bed.person("ann"),
        ["payees", "import", "staff.csv", "--json"],
    );
    bed.lango_as(&stale, &import)
        .await
        .fails_with("fresh proof");
    let approver = bed.holder_of("bob", "approvals:decide");
    bed.lango_as(&approver, &import)
        .await
        .fails_with("admin:budget");
    bed.write("bad.csv", format!("payee\n{}\n0712\n", phone(3)));
    bed.lango_as(&ann, &["payees", "import", "bad.csv"])
        .await
        .fails_with("bad.csv:3");
    for changed in [2, 0] {
        let count = bed.lango_as(&ann, &import).await.json();
        assert_eq!(count, json!({ "payees": 2, "changed": changed }));
    }

    let own = bed.mandated("ann").await.pay("own", LARGE - 1, 2).await;
    assert_eq!(own.codes(), ["FIRST_TIME_PAYEE"]);
    bed.person("bob").deny(own.id()).await;
    assert_eq!(agent.pay("a", LARGE, 1).await.state(), "succeeded");
    assert_eq!(agent.pay("b", LARGE, 3).await.codes(), ["FIRST_TIME_PAYEE"]);
    bed.write("bob.csv", phone(2));
    bed.lango_as(&ann, &["payees", "forget", "bob.csv"])
        .await
        .ok();
    assert_eq!(agent.pay("c", LARGE, 2).await.codes(), ["FIRST_TIME_PAYEE"]);
    assert_eq!(bed.bank.executions(), 1);
    let record = &bed.events("payees_imported").await[0];
    assert_eq!(
        record["personal"]["detail"]["payees"],
        json!([phone(1), phone(2)])
    );
    assert!(!record["body"].to_string().contains("712"));
}

#[tokio::test]
async fn a_long_workbook_is_imported_whole_and_erased_with_its_time() {
    let bed = generous().await;
    let mut workbook = rust_xlsxwriter::Workbook::new();
    let sheet = workbook.add_worksheet();
    sheet.write(0, 0, "Phone").unwrap();
    for row in 1..=450 {
        sheet.write(row, 0, 712_000_000 + row).unwrap();
    }
    bed.write("all.xlsx", workbook.save_to_buffer().unwrap());
    let words = ["payees", "import", "all.xlsx", "--json"];
    assert_eq!(
        bed.lango_as(&bed.person("ann"), &words).await.json()["changed"],
        450
    );
    let agent = bed.mandated("agent").await;
    assert_eq!(agent.pay("a", LARGE, 450).await.state(), "succeeded");
    bed.advance(10 * DAY).await;
    bed.person("ann")
        .post("/api/audit/erase", json!({ "before": "2026-06-05" }))
        .await;
    assert_eq!(
        agent.pay("b", LARGE, 449).await.codes(),
        ["FIRST_TIME_PAYEE"]
    );
}

#[tokio::test]
async fn a_mandates_payee_file_binds_and_one_that_lists_nobody_is_refused() {
    let bed = generous().await;
    let create = async |file: &str| {
        let terms = "mandates create --agent agent --total 900KES --per-call 90KES --expires 7d";
        let words: Vec<String> = terms
            .split(' ')
            .map(|word| word.replace("KES", " KES"))
            .collect();
        let words = words
            .iter()
            .map(String::as_str)
            .chain(["--json", "--payee-file", file]);
        bed.lango_as(&bed.person("ann"), &Vec::from_iter(words))
            .await
    };
    bed.write("nobody.csv", "payee\n");
    create("nobody.csv").await.fails_with("has 0 payees");
    bed.write("many.csv", Vec::from_iter((1..=2001).map(phone)).join("\n"));
    create("many.csv").await.fails_with("1 to 2000");
    bed.write("huge.csv", "0712000001\n".repeat(70_000));
    create("huge.csv").await.fails_with("700 KB at most");
    assert_eq!(
        create("staff.csv").await.json()["payees"],
        json!([phone(1), phone(2)])
    );
    let agent = bed.agent("agent");
    assert_eq!(agent.pay("a", 10, 2).await.state(), "succeeded");
    assert_eq!(
        (agent.pay("b", 10, 3).await.state(), bed.bank.executions()),
        ("held", 1)
    );

    let mut ann = bed.first_person("ann").await;
    ann.open("/console/mandates").await;
    let form = [
        ("action", "create"),
        ("agent", "other"),
        ("total", "900 KES"),
        ("per_call", "90 KES"),
        ("expires", "90d"),
        ("every", "month"),
        ("payee_sheet", "Cy\t0712 000 003\r\nDi\t0712 000 004"),
    ];
    ann.submit(&form)
        .await
        .says("900 KES a month")
        .says(&phone(4));
}

#[tokio::test]
async fn a_recurring_mandate_has_its_total_in_each_local_period_and_no_more() {
    let mut bed = generous().await;
    let weekly = json!({ "total": "100 KES", "every": "week", "expires": "10d" });
    assert_eq!(
        bed.grant(weekly).await.body["resets_at"],
        "2026-06-07T21:00:00Z"
    );
    let left =
        async |bed: &Bed| bed.person("ann").get("/api/mandates").await.body[0]["remaining"].take();
    let agent = bed.agent("agent");
    let lost = agent.pay_noting("a", 60, 1, "drop").await;
    assert_eq!(agent.pay("b", 41, 2).await.state(), "held");

    // A change of time zone does not start a new week.
    bed.edit_profile(&[("Africa/Nairobi", "Africa/Lagos")]);
    bed.start().await;
    let agent = bed.agent("agent");
    bed.advance(6 * DAY + 12 * 3600 - 1).await;
    assert_eq!(left(&bed).await, "40 KES");
    bed.advance(1).await;
    assert_eq!(agent.pay("c", 99, 3).await.state(), "succeeded");
    // Last week's money goes back to last week.
    assert_eq!(
        bed.person("ann").settle(lost.id(), "failed").await.state(),
        "failed"
    );
    assert_eq!(left(&bed).await, "1 KES");
    assert_eq!(
        (agent.pay("d", 2, 4).await.state(), bed.bank.executions()),
        ("held", 2)
    );
}

#[tokio::test]
async fn a_hold_draws_on_the_period_in_which_it_is_sent() {
    let bed = generous().await;
    bed.grant(
        json!({ "total": "100 KES", "ask_above": "50 KES", "every": "month", "expires": "60d" }),
    )
    .await;
    bed.advance(29 * DAY + 12 * 3600 - 60).await;
    let agent = bed.agent("agent");
    let held = agent.pay("a", 80, 1).await;
    bed.advance(60).await;
    assert_eq!(
        bed.person("ann").approve(held.id()).await.state(),
        "succeeded"
    );
    assert_eq!(agent.pay("b", 21, 2).await.state(), "held");
    assert_eq!(
        (agent.pay("c", 20, 3).await.state(), bed.bank.executions()),
        ("succeeded", 2)
    );
}

#[tokio::test]
async fn the_imports_of_a_person_who_is_removed_end_with_them() {
    let bed = generous().await;
    let (agent, ann) = (bed.mandated("agent").await, bed.person("ann"));
    let import = ["payees", "import", "staff.csv"];
    bed.lango_as(&bed.person("bob"), &import).await.ok();
    for name in ["ann", "bob"] {
        ann.post("/api/users", json!({ "name": name })).await;
    }
    assert_eq!(agent.pay("a", LARGE, 1).await.state(), "succeeded");
    let removed = ann.post("/api/users/bob/remove", json!({})).await;
    assert_eq!(removed.status, 200, "{removed:?}");
    assert_eq!(agent.pay("b", LARGE, 2).await.codes(), ["FIRST_TIME_PAYEE"]);
}
