//! Outbound HTTP goes through the configured proxy, and through no other.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::response::IntoResponse;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::json;

use crate::harness::front::{forward, serve};
use crate::harness::issuer::{Issuer, Key};
use crate::harness::{Bed, Receiver, Upstream, eventually};

/// A forward proxy for plain HTTP, which wants a password.
pub struct Proxy {
    /// With its credentials.
    url: String,
    requested: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    pub async fn start() -> Self {
        let requested = Arc::<Mutex<Vec<String>>>::default();
        let seen = requested.clone();
        let pass_on = async move |request: Request| {
            let target = request.uri().to_string();
            seen.lock().push(target.clone());
            let password = request.headers().get("proxy-authorization");
            if password.is_none_or(|shown| shown != "Basic bGFuZ286UFJPWFktTUFSS0VS") {
                return StatusCode::PROXY_AUTHENTICATION_REQUIRED.into_response();
            }
            forward(request, &target).await
        };
        let origin = serve(|_| Router::new().fallback(pass_on)).await;
        Self {
            url: origin.replace("//", "//lango:PROXY-MARKER@"),
            requested,
        }
    }

    pub fn setting(&self) -> String {
        format!("\nproxy = \"{}\"\n", self.url)
    }

    pub fn saw(&self, url: &str) -> bool {
        self.requested
            .lock()
            .iter()
            .any(|target| target.starts_with(url))
    }
}

#[tokio::test]
async fn the_top_level_proxy_carries_every_kind_of_outbound_request() {
    let (proxy, key) = (Proxy::start().await, Key::es256("k"));
    let issuer = Issuer::start(&key).await;
    let (chat, relay, collector) = (
        Receiver::start().await,
        Receiver::start().await,
        Receiver::start().await,
    );
    let mut bed = Bed::new();
    bed.setup.top = proxy.setting() + "embedded_issuer = true";
    bed.setup.bank += &format!(
        "\noauth = {{ token_url = \"{}/token\", client_id = \"a\", client_secret = \"b\" }}",
        issuer.url
    );
    bed.setup.tables = issuer.table(&format!(
        "[notify.team]\nslack = \"{}\"\n\
         [callbacks.c]\nformat = \"daraja\"\nupstream = \"bank\"\nsecret = \"sixteen-characters\"\nrelay = \"{}\"",
        chat.url, relay.url
    ));
    let otlp = [
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.url.as_str()),
        ("OTEL_BSP_SCHEDULE_DELAY", "50"),
    ];
    bed.spawn(&otlp).await;

    let agent = bed.bearer(&issuer.token(&key, json!({})));
    assert_eq!(agent.read().await.state(), "succeeded");
    assert_eq!(agent.pay("a", 10, 1).await.state(), "held");
    agent
        .post("/callbacks/c/sixteen-characters", json!({}))
        .await;
    let of_issuer = ["token", "keys", ".well-known"].map(|path| format!("{}/{path}", issuer.url));
    for url in [bed.bank.url(), chat.url, relay.url, collector.url]
        .iter()
        .chain(&of_issuer)
    {
        eventually(url, async || proxy.saw(url)).await;
    }
    assert!(!bed.process.unwrap().output().contains("MARKER"));
}

#[tokio::test]
async fn an_upstreams_own_proxy_comes_first_and_no_proxy_goes_round_the_shared_one() {
    let (shared, own, other) = (
        Proxy::start().await,
        Proxy::start().await,
        Upstream::start(),
    );
    let bed = Bed::with(|bed| {
        bed.setup.top = shared.setting() + "no_proxy = [\"127.0.0.0/8\"]";
        bed.setup.bank += &own.setting();
        bed.setup.tables = format!("[upstreams.other]\nurl = \"{}\"", other.url());
    })
    .await;
    let paid = bed.mandated("agent").await.pay("a", 10, 1).await;
    assert_eq!((paid.state(), bed.bank.executions()), ("succeeded", 1));
    assert!(
        bed.bank
            .books()
            .headers
            .iter()
            .all(|headers| headers.contains_key("proxy-authorization"))
    );
    assert!(own.saw(&bed.bank.url()) && !own.saw(&other.url()) && !shared.saw(""));
    assert_eq!(bed.problem_of("other").await, None);
}

#[tokio::test]
async fn neither_the_environment_nor_a_proxy_elsewhere_gets_loopback_traffic() {
    let (proxy, collector) = (Proxy::start().await, Receiver::start().await);
    // This address reaches the test's own proxy, but is no loopback address.
    let as_if_elsewhere = proxy.setting().replace("127.0.0.1", "0.0.0.0");
    for top in [String::new(), as_if_elsewhere] {
        let mut bed = Bed::new();
        bed.setup.top = top;
        let mut env = ["HTTP_PROXY", "http_proxy", "ALL_PROXY"]
            .map(|name| (name, proxy.url.as_str()))
            .to_vec();
        env.extend([
            ("NO_PROXY", ""),
            ("no_proxy", ""),
            ("OTEL_BSP_SCHEDULE_DELAY", "50"),
        ]);
        env.push(("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &collector.url));
        bed.spawn(&env).await;
        assert_eq!(bed.agent("agent").read().await.state(), "succeeded");
        let mut process = bed.process.take().unwrap();
        process.terminate().await;
        process.exit().await;
        assert!(!proxy.saw(""));
    }
}

#[tokio::test]
async fn a_proxy_that_fails_is_named_and_never_gone_round() {
    let (proxy, mut stopped) = (Proxy::start().await, Upstream::start());
    let mut bed = Bed::started().await;
    stopped.stop().await;
    let wrong_password = proxy.url.replace("PROXY-", "WRONG-");
    let over_tls = bed.bank.url().replace("http:", "https:");
    for (url, proxy, cause) in [
        (
            bed.bank.url(),
            stopped.url().replace("/mcp", ""),
            "its proxy gave no connection: connection refused",
        ),
        (
            bed.bank.url(),
            wrong_password.clone(),
            "check the credentials in `proxy`",
        ),
        (over_tls, wrong_password, "proxy authorization required"),
    ] {
        bed.setup.bank_url = Some(url);
        bed.setup.top = format!("proxy = \"{proxy}\"");
        bed.start().await;
        let problem = bed.problem_of("bank").await.unwrap();
        assert!(
            problem.contains(cause) && !problem.contains("MARKER"),
            "{problem}"
        );
        let refused = bed
            .mandated("agent")
            .await
            .pay(&cause.len().to_string(), 10, 1)
            .await;
        assert_eq!((refused.state(), bed.bank.executions()), ("failed", 0));
    }
}

#[tokio::test]
async fn a_stdio_server_is_told_of_the_proxy_unless_it_has_its_own() {
    let proxy = Proxy::start().await;
    let bed = Bed::with(|bed| {
        bed.write_script("server.sh", "env > \"$1\"\nexec \"$LANGO\" sandbox");
        bed.setup.top = proxy.setting() + "no_proxy = [\"bank.example\"]";
        bed.setup.tables = "[upstreams.told]\ncommand = [\"./server.sh\", \"told\"]\n\
            [upstreams.own]\ncommand = [\"./server.sh\", \"own\"]\nenv = { https_proxy = \"its-own\" }"
            .to_owned();
    })
    .await;
    let environment = |name| std::fs::read_to_string(bed.dir().join(name)).unwrap();
    for variable in [
        format!("HTTPS_PROXY={}\n", proxy.url),
        "no_proxy=bank.example\n".to_owned(),
    ] {
        assert!(environment("told").contains(&variable), "{variable}");
        assert!(!environment("own").contains(&variable), "{variable}");
    }
}

#[tokio::test]
async fn a_proxy_setting_that_could_not_work_does_not_load() {
    let stdio = "[upstreams.box]\ncommand = [\"box\"]\nproxy = \"p.example:1\"\nenv = { HTTPS_PROXY = \"q\" }";
    for (top, bank, tables, cause) in [
        ("proxy = \"\"", "", "", "must look like"),
        (
            "proxy = \"socks5://u:SECRET-MARKER@p.example\"",
            "",
            "",
            "must look like",
        ),
        (
            "proxy = \"http://p.example/proxy.pac\"",
            "",
            "",
            "must look like",
        ),
        (
            "proxy = \"p.example:1\"\nno_proxy = [\"*.bank.example\"]",
            "",
            "",
            "would match nothing",
        ),
        (
            "proxy = \"p.example:1\"\nno_proxy = [\"bank.example:443\"]",
            "",
            "",
            "would match nothing",
        ),
        ("no_proxy = [\"bank.example\"]", "", "", "no effect without"),
        ("", "\nproxy = \"p.example:1\"", "", "would not be used"),
        ("", "", stdio, "give either `proxy`, or HTTPS_PROXY"),
    ] {
        let mut bed = Bed::new();
        (bed.setup.top, bed.setup.tables) = (top.to_owned(), tables.to_owned());
        bed.setup.bank += bank;
        bed.write_config();
        let checked = bed.lango(&["check"]).await;
        checked.fails_with(cause);
        assert!(!checked.stderr.contains("MARKER"));
    }
}
