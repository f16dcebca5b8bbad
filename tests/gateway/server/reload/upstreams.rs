//! What a reload does to connections, processes, calls in flight and event streams.

use futures_util::StreamExt;
use futures_util::future::join;
use serde_json::json;

use super::overall;
use crate::harness::{Bed, Client, MANIFEST, Upstream, eventually, is_running};

fn sandbox(variable: &str) -> String {
    format!(
        "[upstreams.box]\nmanifest = 'sandbox'\ncommand = ['./server.sh']\nenv = {{ GIVEN = '{variable}' }}\n"
    )
}

fn pids(bed: &Bed) -> Vec<String> {
    let text = std::fs::read_to_string(bed.dir().join("pids")).unwrap();
    text.lines().map(str::to_owned).collect()
}

fn stream_request(agent: &Client) -> reqwest::RequestBuilder {
    let request = agent.http.get(format!("{}/mcp", agent.base));
    request.header("accept", "text/event-stream")
}

#[tokio::test]
async fn a_process_is_replaced_only_for_its_own_settings_and_ends_though_streams_stay_open() {
    let mut bed = Bed::with(|bed| {
        bed.write_script("server.sh", "echo $$ >> pids\nexec \"$LANGO\" sandbox");
        bed.setup.tables = sandbox("first");
    })
    .await;
    let agent = bed.agent("agent");
    let listen = json!({ "notifications": { "toolsListChanged": true } });
    let listen = agent.modern_request("subscriptions/listen", listen);
    let mut streams = [
        agent.events(listen).await,
        agent.events(stream_request(&agent)).await,
    ];
    streams[0].next().await.unwrap();

    bed.write(
        "bank.toml",
        MANIFEST.replace("[tools.rename]", "[tools.other]"),
    );
    bed.setup.tables = sandbox("first") + "prefix = 'sand'\n" + &overall("5 KES");
    assert_eq!(bed.reload().await, "loaded");
    for stream in &mut streams {
        let heard = stream.next().await.unwrap();
        assert_eq!(heard["method"], "notifications/tools/list_changed");
    }
    assert!(!agent.tool_names().await.contains(&"bank_rename".to_owned()));
    let balance = agent.call("sand_balance", json!({})).await;
    assert_eq!(balance.state(), "succeeded");
    assert_eq!(
        (pids(&bed).len(), bed.bank.asked("initialize").len()),
        (1, 1)
    );

    bed.setup.tables = sandbox("second");
    assert_eq!(bed.reload().await, "loaded");
    let balance = agent.call("box_balance", json!({})).await;
    assert_eq!(balance.state(), "succeeded");
    let [first, second] = &pids(&bed)[..] else {
        panic!("{:?}", pids(&bed));
    };
    eventually("the first one's end", async || !is_running(first).await).await;
    assert!(is_running(second).await);

    bed.setup.tables.clear();
    assert_eq!(bed.reload().await, "loaded");
    eventually("the second one's end", async || !is_running(second).await).await;
    let gone = agent.call("box_balance", json!({})).await;
    assert_eq!(gone.codes(), ["UNKNOWN_TOOL"]);
    assert_eq!(bed.bank.asked("initialize").len(), 1);
}

#[tokio::test]
async fn a_payment_in_flight_finishes_on_an_upstream_that_went_and_counts_in_a_new_budget() {
    let shop = Upstream::start();
    let table = format!(
        "[upstreams.shop]\nurl = '{}'\nmanifest = 'bank.toml'",
        shop.url()
    );
    let mut bed = Bed::with(|bed| bed.setup.tables = table).await;
    let agent = bed.mandated("agent").await;
    let payment = json!({ "amount": 600, "to": "0712345678", "note": "slow", "idempotency_key": "in-flight" });
    let (reply, ()) = join(agent.call("shop_pay", payment), async {
        eventually("the payment", async || shop.executions() == 1).await;
        bed.setup.tables = overall("700 KES");
        assert_eq!(bed.reload().await, "loaded");
        bed.advance(1).await;
        let open = bed.person("ann").get("/api/payments").await.body;
        assert_eq!(open[0]["state"], "dispatched");
        assert_eq!(agent.pay("over", 101, 1).await.status, 402);
        shop.release();
    })
    .await;
    assert_eq!((reply.state(), shop.executions()), ("succeeded", 1));
    assert_eq!(bed.spent("overall").await, "600 KES");
}

#[tokio::test]
async fn a_process_that_is_replaced_lives_until_its_payment_is_answered() {
    // The first process passes on no payment until the file `go` exists.
    let script = "echo $$ >> pids\nwhile read -r line; do\n\
        case $line in *\\\"pay\\\"*) until [ -e go ]; do sleep 0.05; done;; esac\n\
        printf '%s\\n' \"$line\"\ndone | \"$LANGO\" sandbox";
    let mut bed = Bed::with(|bed| {
        bed.write_script("server.sh", script);
        bed.setup.tables = sandbox("first");
    })
    .await;
    let agent = bed.mandated("agent").await;
    let payment = json!({ "amount": 100, "payee": "0712345678", "idempotency_key": "in-flight" });
    let (reply, ()) = join(agent.call("box_pay", payment), async {
        let is_sent = async || bed.person("ann").get("/api/payments").await.body[0].is_object();
        eventually("the payment", is_sent).await;
        bed.setup.tables = sandbox("second");
        assert_eq!(bed.reload().await, "loaded");
        bed.until_up("box").await;
        assert!(is_running(&pids(&bed)[0]).await);
        bed.write("go", "");
    })
    .await;
    assert_eq!(reply.state(), "succeeded");
    let first = &pids(&bed)[0];
    eventually("its end", async || !is_running(first).await).await;
}

#[tokio::test]
async fn an_added_upstream_is_pinned_served_and_announced() {
    let mut bed = Bed::with(|bed| bed.bank.books().session = Some("s".to_owned())).await;
    let shop = Upstream::start();
    let agent = bed.agent("agent");
    let mut stream = agent.events(stream_request(&agent)).await;
    bed.setup.tables = format!(
        "[upstreams.shop]\nurl = '{}'\nmanifest = 'bank.toml'",
        shop.url()
    );
    assert_eq!(bed.reload().await, "loaded");
    let heard = stream.next().await.unwrap();
    assert_eq!(heard["method"], "notifications/tools/list_changed");
    let read = agent.call("shop_balance", json!({})).await;
    assert_eq!((read.state(), shop.reads()), ("succeeded", 1));

    // A connection from before the reload still keeps the new catalog up to date.
    bed.bank.books().tools[0]["description"] = "Now also pays.".into();
    bed.bank
        .announce("notifications/tools/list_changed", json!({}))
        .await;
    stream.next().await.unwrap();
    assert_eq!(agent.read().await.codes(), ["TOOL_WITHHELD"]);
}

#[tokio::test]
async fn an_open_circuit_and_a_used_rate_limit_stay_so() {
    let mut bed = Bed::with(|bed| {
        bed.setup.top = "agent_limits = { calls_per_minute = 3 }".to_owned();
    })
    .await;
    let (agent, other) = (bed.mandated("agent").await, bed.mandated("other").await);
    for number in 0..3 {
        let lost = agent
            .pay_noting(&number.to_string(), 10, number, "drop")
            .await;
        assert_eq!(lost.state(), "unknown");
    }
    bed.setup.daily_limit = "2,000 KES";
    bed.write("bank.toml", format!("{MANIFEST}\n# edited"));
    assert_eq!(bed.reload().await, "loaded");
    assert_eq!(agent.read().await.codes(), ["RATE_LIMITED"]);
    let stopped = other.pay("stopped", 10, 9).await;
    assert_eq!((stopped.state(), bed.bank.executions()), ("failed", 3));
}
