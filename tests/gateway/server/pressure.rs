//! Idle connections, slow senders and floods get refusals, and others keep working.

use futures_util::future::{join_all, select_all};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::harness::{Bed, Client, Store, eventually, http_client, phone};

async fn connect(client: &Client) -> TcpStream {
    TcpStream::connect(client.base.trim_start_matches("http://"))
        .await
        .unwrap()
}

/// Sends the head of a POST with `framing`, and `start` of its body, and no more.
async fn stall(client: &Client, path: &str, framing: &str, start: &str) -> TcpStream {
    let token = if client.token.is_empty() {
        String::new()
    } else {
        format!("authorization: Bearer {}\r\n", client.token)
    };
    let request =
        format!("POST {path} HTTP/1.1\r\nhost: pay.example\r\n{token}{framing}\r\n\r\n{start}");
    let mut stream = connect(client).await;
    // The gateway may refuse before it has all of this.
    let _ = stream.write_all(request.as_bytes()).await;
    stream
}

async fn stall_many(
    count: usize,
    client: &Client,
    path: &str,
    framing: &str,
    start: &str,
) -> Vec<TcpStream> {
    let mut streams = Vec::new();
    for _ in 0..count {
        streams.push(stall(client, path, framing, start).await);
    }
    streams
}

async fn status_of(stream: &mut TcpStream) -> String {
    let mut start = [0; 12];
    stream.read_exact(&mut start).await.unwrap();
    String::from_utf8_lossy(&start[9..]).into_owned()
}

/// Had none been refused, the first answer would be a 408.
async fn assert_one_is_refused(streams: &mut [TcpStream]) {
    let heads = streams.iter_mut().map(|stream| {
        Box::pin(async move {
            let (mut lines, mut head) = (BufReader::new(stream).lines(), String::new());
            while let Some(line) = lines
                .next_line()
                .await
                .unwrap()
                .filter(|line| !line.is_empty())
            {
                head += &line;
            }
            head
        })
    });
    let head = select_all(heads).await.0;
    assert!(
        head.starts_with("HTTP/1.1 429") && head.contains("retry-after: 1"),
        "{head}"
    );
}

#[tokio::test]
async fn more_idle_connections_than_the_gateway_has_files_lock_nobody_out() {
    let mut bed = Bed::new();
    bed.spawn_after("ulimit -n 128").await;
    let agent = bed.mandated("agent").await;
    let fresh = || Client {
        http: http_client(),
        ..agent.clone()
    };
    let in_flight = fresh();
    tokio::join!(
        async {
            assert_eq!(
                in_flight.pay_noting("a", 10, 1, "slow").await.state(),
                "succeeded"
            )
        },
        async {
            eventually("a call in flight", async || bed.bank.executions() == 1).await;
            let mut idle = Vec::new();
            for n in 0..300 {
                let mut stream = connect(&agent).await;
                let sent = [
                    "",
                    "GET /hea",
                    "POST /console/sign-in HTTP/1.1\r\nhost: pay.example\r\ncontent-length: 9\r\n\r\n",
                ];
                stream.write_all(sent[n % 3].as_bytes()).await.unwrap();
                idle.push(stream);
            }
            assert_eq!(fresh().pay("b", 10, 2).await.state(), "succeeded");
            assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0);
            bed.bank.release();
        }
    );
    assert_eq!(bed.bank.executions(), 2);
    assert!(
        !bed.process
            .as_ref()
            .unwrap()
            .output()
            .contains("cannot accept")
    );
}

#[tokio::test]
async fn event_streams_cannot_take_every_connection() {
    let mut bed = Bed::new();
    bed.spawn_after("ulimit -n 128").await;
    let (agent, listener) = (bed.mandated("agent").await, bed.agent("listener"));
    let head = "GET /mcp HTTP/1.1\r\nhost: pay.example\r\naccept: text/event-stream\r\nauthorization: Bearer";
    let mut streams = Vec::new();
    for _ in 0..100 {
        let mut stream = connect(&listener).await;
        stream
            .write_all(format!("{head} {}\r\n\r\n", listener.token).as_bytes())
            .await
            .unwrap();
        assert_eq!(status_of(&mut stream).await, "200");
        streams.push(stream);
    }
    assert_eq!(
        Client {
            http: http_client(),
            ..agent
        }
        .pay("a", 10, 1)
        .await
        .state(),
        "succeeded"
    );
}

#[tokio::test]
async fn replies_that_an_agent_does_not_read_use_up_its_share_and_nobody_elses() {
    let bed = Bed::started().await;
    let (hoarder, mut unread) = (bed.agent("hoarder"), Vec::new());
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "bank_balance" } });
    let (call, text) = (call.to_string(), "x".repeat(4_100_000));
    let framing = format!(
        "content-type: application/json\r\naccept: application/json, text/event-stream\r\ncontent-length: {}",
        call.len()
    );
    bed.bank.script(
        "balance",
        json!({ "content": [{ "type": "text", "text": text }] }),
    );
    // Socket buffers may swallow the first few whole.
    while unread.len() < 30 {
        let mut stream = stall(&hoarder, "/mcp", &framing, &call).await;
        if status_of(&mut stream).await == "429" {
            break;
        }
        unread.push(stream);
    }
    assert!((3..30).contains(&unread.len()), "{}", unread.len());
    assert_eq!(
        bed.mandated("agent").await.pay("a", 10, 1).await.state(),
        "succeeded"
    );
    drop(unread);
    eventually("its share given back", async || {
        hoarder.rpc("ping", json!({})).await.status == 200
    })
    .await;
}

#[tokio::test]
async fn an_agents_slow_requests_fill_only_its_own_share() {
    let bed =
        Bed::with(|bed| bed.setup.tables = "[agent_limits]\ncalls_at_once = 1".to_owned()).await;
    let (flooder, other) = (bed.agent("flooder"), bed.mandated("agent").await);
    let mut stalled = stall_many(258, &flooder, "/mcp", "content-length: 100", "{").await;
    assert_one_is_refused(&mut stalled).await;
    assert_eq!(flooder.read().await.status, 429);
    assert_eq!(
        (other.pay("a", 10, 1).await.state(), bed.bank.executions()),
        ("succeeded", 1)
    );
    drop(stalled);
    eventually("its share given back", async || {
        flooder.read().await.status == 200
    })
    .await;
}

#[tokio::test]
async fn large_bodies_past_an_agents_share_are_refused_and_ordinary_calls_still_pass() {
    let bed = Bed::started().await;
    let chunk = format!("f0000\r\n{}", " ".repeat(0xf0000));
    for (name, framing, start) in [
        ("a", "content-length: 1000000", ""),
        ("b", "transfer-encoding: chunked", &chunk),
    ] {
        let flooder = bed.agent(name);
        let mut stalled = stall_many(9, &flooder, "/mcp", framing, start).await;
        assert_one_is_refused(&mut stalled).await;
        assert_eq!(flooder.read().await.state(), "succeeded");
        let large = json!({ "padding": "x".repeat(900_000) });
        assert_eq!(bed.agent("other").rpc("ping", large).await.status, 200);
    }
}

#[tokio::test]
async fn sixty_four_chunked_payments_of_one_agent_are_in_flight_at_once() {
    let bed = Bed::with(|bed| {
        bed.edit_profile(&[(
            "\"max_payments_per_minute\": 60",
            "\"max_payments_per_minute\": 99",
        )])
    })
    .await;
    let agent = bed.mandated("agent").await;
    let pay = async |n| {
        let key = format!("chunked-{n}");
        let arguments =
            json!({ "amount": 1, "to": phone(n), "note": "slow", "idempotency_key": key });
        let params = json!({ "name": "bank_pay", "arguments": arguments });
        let message =
            json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params })
                .to_string();
        let chunks =
            futures_util::stream::iter([message, " ".repeat(20_000)].map(Ok::<_, std::io::Error>));
        agent.raw(reqwest::Body::wrap_stream(chunks)).await
    };
    let (replies, ()) = tokio::join!(join_all((0..64).map(pay)), async {
        eventually("every call in flight", async || bed.bank.executions() == 64).await;
        bed.bank.release();
    });
    assert!(replies.iter().all(|reply| reply.state() == "succeeded"));
}

#[tokio::test]
async fn strangers_crowd_out_neither_payments_nor_people_nor_probes() {
    let bed = Bed::started().await;
    let (agent, stranger) = (bed.mandated("agent").await, bed.bearer(""));
    let mut ann = bed.first_person("ann").await;
    let mut stalled = stall_many(
        65,
        &stranger,
        "/console/sign-in",
        "content-length: 30000",
        "name=",
    )
    .await;
    assert_one_is_refused(&mut stalled).await;
    stalled.extend(
        stall_many(
            100,
            &stranger,
            "/console/sign-in",
            "content-length: 30",
            "name=",
        )
        .await,
    );

    assert_eq!(agent.pay("a", 10, 1).await.state(), "succeeded");
    assert_eq!(ann.open("/console/approvals").await.status, 200);
    for path in ["/console/sign-in", "/readyz", "/metrics"] {
        assert_eq!(stranger.get(path).await.status, 200, "{path}");
    }
}

#[tokio::test]
async fn made_up_sign_ins_wait_for_the_store_only_a_few_at_a_time_and_a_real_one_is_not_among_them()
{
    let mut bed = Bed::on(Store::sqlite);
    bed.start().await;
    let ann = bed.first_person("ann").await.client(&bed);
    let stranger = bed.bearer("lango_person_made-up");
    let mut streams = join_all((0..200).map(|_| connect(&stranger))).await;
    let request = format!(
        "GET /api/holds HTTP/1.1\r\nhost: pay.example\r\nauthorization: Bearer {}\r\n\r\n",
        stranger.token
    );
    // A locked store is waited for a while, so the look-ups pile up.
    bed.store.set_writable(false);
    for stream in &mut streams {
        stream.write_all(request.as_bytes()).await.unwrap();
    }
    assert_one_is_refused(&mut streams).await;
    assert_ne!(ann.get("/api/holds").await.status, 429);
    bed.store.set_writable(true);
    eventually("the store back", async || {
        ann.get("/api/holds").await.status == 200
    })
    .await;
}

#[tokio::test]
async fn oversized_headers_are_refused() {
    let bed = Bed::started().await;
    let padded = |bytes| {
        bed.agent("agent")
            .with_header("x-padding", &"x".repeat(bytes))
    };
    assert_eq!(padded(24_000).read().await.status, 200);
    let mut stream = stall(
        &bed.bearer(""),
        "/mcp",
        &format!("x-padding: {}", "x".repeat(70_000)),
        "",
    )
    .await;
    assert_eq!(status_of(&mut stream).await, "431");
}
