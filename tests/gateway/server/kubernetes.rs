//! What a cluster does to a gateway: it calls it by other names, and changes its files' modes.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use lango::server::config::Config;

use crate::harness::Bed;

#[tokio::test]
async fn an_allowed_host_is_served_but_is_no_origin() {
    let bed = Bed::with(|bed| {
        bed.setup.top = r#"allowed_hosts = ["Lango.payments.svc", "[fd00::5]"]"#.to_owned();
    })
    .await;
    for (host, status) in [
        ("lango.payments.svc:8402", 200),
        ("[fd00::5]:8402", 200),
        ("pay.example", 200),
        ("lango.payments.svc.other.example", 403),
        ("lango", 403),
    ] {
        let agent = bed.agent("agent").with_header("host", host);
        assert_eq!(agent.read().await.status, status, "{host}");
    }
    let page = (bed.agent("agent").with_header("host", "lango.payments.svc"))
        .with_header("origin", "http://lango.payments.svc");
    assert_eq!(
        (page.read().await.status.as_u16(), bed.bank.reads()),
        (403, 3)
    );
}

#[tokio::test]
async fn a_host_that_no_request_could_have_is_refused() {
    let mut bed = Bed::new();
    for host in [
        "*",
        "*.svc",
        ".svc",
        "lango:8402",
        "http://lango",
        "a,b",
        "fd00::5",
        "",
    ] {
        bed.setup.top = format!("allowed_hosts = [\"{host}\"]");
        let fault = Config::read(&bed.write_config()).err().unwrap();
        assert!(
            fault.message.contains("is not a host") && fault.line.is_some(),
            "{fault}"
        );
    }
}

#[tokio::test]
async fn sqlite_and_its_keys_survive_a_volume_that_is_opened_to_the_pods_group() {
    let mut bed = Bed::started().await;
    let paid = bed.mandated("agent").await.pay("a", 100, 1).await;
    let token = bed.agent("agent").token;
    bed.stop().await;
    let data = bed.dir().join("data");
    let chmod = |path, mode| fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    for entry in fs::read_dir(&data).unwrap() {
        let path = entry.unwrap().path();
        chmod(path.clone(), if path.is_dir() { 0o2770 } else { 0o660 });
    }
    let mounted = bed.dir().join("mounted.key");
    fs::rename(data.join("store.key"), &mounted).unwrap();
    symlink(&mounted, data.join("store.key")).unwrap();
    chmod(mounted, 0o440);

    bed.start().await;
    assert_eq!(bed.bearer(&token).pay("a", 100, 1).await.id(), paid.id());
    assert_eq!(bed.bank.executions(), 1);
    bed.lango(&["store", "backup", "kept"]).await.ok();
    let kept = fs::metadata(bed.dir().join("kept/issuer.key")).unwrap();
    assert_eq!(kept.permissions().mode() & 0o777, 0o600);

    chmod(data.join("issuer.key"), 0o664);
    let minted = bed
        .lango(&["token", "--subject", "a", "--scope", "b"])
        .await;
    minted.fails_with("other users can read this key");
}
