//! A bundle at a URL: polling, outages, and the last good copy.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::IntoResponse;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    BOTH_REFUSED, SIGNED, add_key, assert_refused, build, load, refusals, replaced, run_opa,
    set_cap, with_sources,
};
use crate::harness::{Bed, eventually, lango, phone};
use crate::policy::reload::health;
use crate::upstream::proxy::Proxy;

const TOKEN: &str = "BUNDLE-TOKEN-MARKER";

#[derive(Default)]
struct Served {
    /// `None` answers 503.
    bundle: Option<Vec<u8>>,
    answers: Vec<u16>,
}

struct Server {
    url: String,
    served: Arc<Mutex<Served>>,
}

impl Server {
    /// It has a thread of its own, since loading a configuration blocks the test's.
    fn start(bundle: Vec<u8>) -> Self {
        let served = Arc::<Mutex<Served>>::default();
        let shared = served.clone();
        let answer = async move |headers: HeaderMap| {
            let (mut served, mut hasher) = (shared.lock(), DefaultHasher::new());
            served.bundle.hash(&mut hasher);
            let etag = format!("\"{}\"", hasher.finish());
            let has = |name, value: &str| headers.get(name).is_some_and(|own| own == value);
            let response = match served.bundle.clone() {
                _ if !has("authorization", &format!("Bearer {TOKEN}")) => {
                    StatusCode::UNAUTHORIZED.into_response()
                }
                None => StatusCode::SERVICE_UNAVAILABLE.into_response(),
                Some(_) if has("if-none-match", &etag) => StatusCode::NOT_MODIFIED.into_response(),
                Some(bundle) => ([("etag", etag)], bundle).into_response(),
            };
            served.answers.push(response.status().as_u16());
            response
        };
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}/b.tar.gz", listener.local_addr().unwrap());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        std::thread::spawn(move || {
            runtime.block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                axum::serve(listener, Router::new().fallback(answer)).await
            })
        });
        served.lock().bundle = Some(bundle);
        Self { url, served }
    }

    fn offer(&self, bundle: Option<Vec<u8>>) {
        self.served.lock().bundle = bundle;
    }

    fn setting(&self, token: &str) -> String {
        format!(
            "{{ bundle = \"{}\", public_keys = [\"ours.pem\"], poll_every = \"5s\", \
             headers = {{ Authorization = \"Bearer {token}\" }} }}",
            self.url
        )
    }
}

async fn started() -> (Bed, Server) {
    let mut bed = with_sources();
    let server = Server::start(build(&bed, &SIGNED));
    bed.setup.policies = server.setting(TOKEN);
    bed.start().await;
    eventually("a poll that finds no change", async || {
        bed.advance(5).await;
        server.served.lock().answers.contains(&304)
    })
    .await;
    (bed, server)
}

fn kept_file(bed: &Bed) -> PathBuf {
    let files = std::fs::read_dir(bed.dir().join("data/bundles/policies")).unwrap();
    let mut paths = files.map(|file| file.unwrap().path());
    paths.find(|path| path.extension().is_some()).unwrap()
}

async fn until(bed: &Bed, pointer: &str, state: &str) -> Value {
    eventually(state, async || {
        bed.advance(5).await;
        health(bed).await.pointer(pointer) == Some(&json!(state))
    })
    .await;
    health(bed).await
}

#[tokio::test]
#[ignore = "needs OPA"]
async fn the_last_good_bundle_outlasts_bad_ones_an_outage_and_restarts() {
    let (mut bed, server) = started().await;
    assert_eq!(server.served.lock().answers[..2], [200, 304]);
    server.offer(None);
    let first = until(&bed, "/folder", "unreachable").await;
    set_cap(&bed, 2000);
    let second = build(&bed, &SIGNED);
    server.offer(Some(second.clone()));
    eventually("the second bundle", async || {
        until(&bed, "/folder", "loaded").await["revision"] != first["revision"]
    })
    .await;
    let revision = health(&bed).await["revision"].clone();

    // Signed, and without the block list.
    std::fs::remove_file(bed.dir().join("src/data.json")).unwrap();
    for (offered, state) in [
        (None, "unreachable"),
        (Some(replaced(&second, "2000", "9000")), "rejected"),
        (Some(build(&bed, &SIGNED)), "rejected"),
    ] {
        server.offer(offered);
        until(&bed, "/folder", state).await;
        bed.start().await;
        assert_eq!(refusals(&bed).await, BOTH_REFUSED);
        assert_eq!(until(&bed, "/folder", state).await["revision"], revision);
        let checked = bed.lango(&["check"]).await;
        let has_warning = checked.stdout.contains("using the last good bundle");
        assert_eq!(
            [checked.succeeded, has_warning],
            [state == "unreachable"; 2],
            "{checked:?}"
        );
    }
    server.offer(Some(second));
    assert_eq!(until(&bed, "/folder", "loaded").await["revision"], revision);
}

#[tokio::test]
#[ignore = "needs OPA"]
async fn the_kept_bundle_is_verified_again_and_serves_only_its_own_url() {
    let (mut bed, server) = started().await;
    server.offer(None);
    until(&bed, "/folder", "unreachable").await;
    let listed = bed.lango_as(&bed.person("bob"), &["nodes"]).await;
    listed.fails_with("cannot be downloaded");
    let mut ann = bed.first_person("ann").await;
    ann.open("/console").await.says("the server answered 503");
    let metrics = crate::harness::http_client().get(format!("{}/metrics", ann.base));
    let metrics = metrics.send().await.unwrap().text().await.unwrap();
    assert!(metrics.contains("lango_policy_rejected 1"), "{metrics}");
    bed.stop().await;

    bed.setup.policies = server.setting(TOKEN).replace("b.tar.gz", "other.tar.gz");
    assert_refused(&bed, "the server answered 503");
    bed.setup.policies = server.setting(TOKEN);
    let kept = kept_file(&bed);
    let good = std::fs::read(&kept).unwrap();
    std::fs::write(&kept, replaced(&good, "5000", "9000")).unwrap();
    assert_refused(&bed, "is not as it was signed");
    std::fs::write(&kept, good).unwrap();
    add_key(&bed, "ours", &rcgen::PKCS_ECDSA_P256_SHA256);
    assert_refused(&bed, "not from any of `public_keys`");
}

#[tokio::test]
#[ignore = "needs OPA"]
async fn a_download_goes_through_the_proxy_and_shows_no_credential() {
    let (mut bed, proxy) = (with_sources(), Proxy::start().await);
    let server = Server::start(build(&bed, &SIGNED));
    bed.setup.policies = server
        .setting("${TOKEN}")
        .replace(".tar.gz", ".tar.gz?sig=QUERY-MARKER");
    bed.setup.top = proxy.setting();
    bed.write_config();
    for command in [&["check"][..], &["policy", "test"]] {
        let shown = lango(bed.dir(), command, &[("TOKEN", TOKEN)]).await.ok();
        let refused = lango(bed.dir(), command, &[("TOKEN", "WRONG-MARKER")]).await;
        refused.fails_with("the server answered 401");
        assert!(
            !format!("{shown}{refused:?}").contains("MARKER"),
            "{shown}{refused:?}"
        );
    }
    assert!(proxy.saw(&server.url));
    server.offer(Some(vec![0; 33 << 20]));
    let refused = lango(bed.dir(), &["check"], &[("TOKEN", TOKEN)]).await;
    refused.fails_with("32 MB at most");
}

#[tokio::test]
#[ignore = "needs OPA"]
async fn a_shadow_policy_can_be_a_polled_bundle_too() {
    let mut bed = with_sources();
    let server = Server::start(build(&bed, &SIGNED));
    bed.setup.top = format!("shadow_policies = {}", server.setting(TOKEN));
    bed.start().await;
    let loaded = until(&bed, "/shadow/folder", "loaded").await;
    server.offer(None);
    until(&bed, "/shadow/folder", "unreachable").await;
    bed.start().await;
    let restarted = until(&bed, "/shadow/folder", "unreachable").await;
    assert_eq!(
        restarted["shadow"]["revision"],
        loaded["shadow"]["revision"]
    );
    assert_eq!(restarted["folder"], "loaded");
    assert_eq!(refusals(&bed).await, ["APPROVAL_REQUIRED"; 2]);
}

#[tokio::test]
#[ignore = "needs OPA"]
async fn a_restart_refuses_a_lost_list_even_if_the_kept_bundle_no_longer_verifies() {
    let (mut bed, server) = started().await;
    bed.stop().await;
    add_key(&bed, "ours", &rcgen::PKCS_ECDSA_P256_SHA256);
    server.offer(Some(build(&bed, &SIGNED)));
    assert_eq!(load(&bed), Ok(()));
    std::fs::remove_file(bed.dir().join("src/data.json")).unwrap();
    server.offer(Some(build(&bed, &SIGNED)));
    assert_refused(&bed, "blocked_payees is gone");
}

#[tokio::test]
#[ignore = "needs OPA"]
async fn a_polled_bundle_is_refused_if_it_leaves_out_a_list_of_its_sources() {
    let (bed, server) = started().await;
    bed.write("policies/allowed_payees.csv", phone(1));
    set_cap(&bed, 9000);
    server.offer(Some(build(&bed, &SIGNED)));
    until(&bed, "/folder", "rejected").await;
    assert_eq!(refusals(&bed).await, BOTH_REFUSED);
}

#[tokio::test]
#[ignore = "needs OPA"]
async fn a_reload_does_not_fall_back_on_a_kept_bundle_that_is_older_than_the_one_in_force() {
    let (mut bed, server) = started().await;
    let first = health(&bed).await;
    let older = std::fs::read(kept_file(&bed)).unwrap();
    set_cap(&bed, 100);
    server.offer(Some(build(&bed, &SIGNED)));
    eventually("the second bundle is in force, and kept", async || {
        until(&bed, "/folder", "loaded").await != first
            && std::fs::read(kept_file(&bed)).unwrap() != older
    })
    .await;
    std::fs::write(kept_file(&bed), older).unwrap();
    server.offer(None);
    bed.setup.daily_limit = "700 KES";
    assert_eq!(bed.reload().await, "rejected");
    assert_eq!(bed.agent("agent").pay("a", 2, 1).await.codes(), ["CAP"]);
}

/// Signatures go by the real time, with a minute's leeway.
#[tokio::test]
#[ignore = "needs OPA"]
async fn the_bundle_in_force_does_not_expire_and_an_early_one_loads_when_its_time_comes() {
    let mut bed = with_sources();
    let signed_with = |bed: &Bed, claims: Value| {
        bed.write("claims.json", claims.to_string());
        build(
            bed,
            &[&SIGNED[..], &["--claims-file", "claims.json"]].concat(),
        )
    };
    let seconds_until = |at: i64| u64::try_from(at - Timestamp::now().as_second()).unwrap_or(0);
    let switch_at = Timestamp::now().as_second() + 30;
    let expiring = signed_with(&bed, json!({ "exp": switch_at - 60 }));
    set_cap(&bed, 100);
    let early = signed_with(&bed, json!({ "nbf": switch_at + 60 }));
    let mut other = with_sources();
    std::fs::copy(bed.dir().join("ours.pem"), other.dir().join("ours.pem")).unwrap();
    let servers = [(); 2].map(|()| Server::start(expiring.clone()));
    for (bed, server) in [&mut bed, &mut other].into_iter().zip(&servers) {
        bed.setup.policies = server.setting(TOKEN);
        bed.start().await;
    }
    servers[1].offer(Some(early));
    until(&other, "/folder", "rejected").await;

    tokio::time::sleep(Duration::from_secs(seconds_until(switch_at + 2))).await;
    assert_refused(&bed, "the signature has expired");
    bed.setup.daily_limit = "700 KES";
    assert_eq!(bed.reload().await, "loaded");
    assert_eq!(refusals(&bed).await, BOTH_REFUSED);
    until(&other, "/folder", "loaded").await;
    assert_eq!(other.agent("agent").pay("a", 2, 1).await.codes(), ["CAP"]);
}

#[tokio::test]
#[ignore = "needs OPA"]
async fn a_signed_bundles_yaml_is_read_as_opa_signed_it_at_a_reload_and_in_the_kept_copy() {
    let mut bed = with_sources();
    let sources = bed.dir().join("src");
    bed.write("src/caps/data.yaml", "most: 5000\nopen: off\n");
    let signing = [
        &["sign", "-b", "."],
        &["--signing-key", "../ours.key", "--signing-alg", "ES256"][..],
    ]
    .concat();
    run_opa(&bed, "src", &signing);
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    archive.append_dir_all(".", &sources).unwrap();
    let server = Server::start(archive.into_inner().unwrap().finish().unwrap());
    bed.setup.policies = server.setting(TOKEN);
    bed.start().await;
    bed.setup.daily_limit = "700 KES";
    assert_eq!(bed.reload().await, "loaded");
    bed.stop().await;

    for name in ["data.json", ".signatures.json"] {
        std::fs::remove_file(sources.join(name)).unwrap();
    }
    server.offer(Some(build(&bed, &SIGNED)));
    let checked = bed.lango(&["check"]).await;
    checked.fails_with("blocked_payees is gone");
}
