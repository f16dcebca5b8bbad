//! Which servers a node will use, and what it says of those that it will not.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::harness::{Bed, OwnServer, Ran, Store, lango};

/// `lango token` connects just as `lango serve` does, and ends by itself.
async fn connect(bed: &Bed, url: &str) -> Ran {
    bed.write(
        "other.toml",
        "profile = \"en-KE\"\nstore = \"${DATABASE_URL}\"",
    );
    let arguments = [
        "token",
        "--config",
        "other.toml",
        "--subject",
        "a",
        "--scope",
        "b",
    ];
    let ran = lango(bed.dir(), &arguments, &[("DATABASE_URL", url)]).await;
    assert!(!ran.stderr.contains("MARKER"), "{ran:?}");
    ran
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tls_is_checked_as_far_as_sslmode_says() {
    let mut server = OwnServer::start(&[]).await;
    let bed = Bed::on(|dir| Store::on(&server.url, dir));
    let url = bed.store.url().unwrap();
    connect(&bed, &format!("{url}?sslmode=require"))
        .await
        .fails_with("server does not support TLS");

    let (ours, key) = (authority("ours"), KeyPair::generate().unwrap());
    let certificate = CertificateParams::new(["db.example".to_owned()])
        .unwrap()
        .signed_by(&key, &ours)
        .unwrap();
    bed.write("ours.pem", ours.pem());
    bed.write("theirs.pem", authority("theirs").pem());
    server.crash().await;
    server.write("server.crt", &certificate.pem());
    server.write("server.key", &key.serialize_pem());
    server.write(
        "pg_hba.conf",
        "hostssl all all 127.0.0.1/32 scram-sha-256\n",
    );
    server.resume(&["ssl=on"]).await;

    // With `hostaddr`, a name is only checked, and never looked up.
    let named = |name: &str, options: &str| {
        format!(
            "{}?hostaddr=127.0.0.1&{options}",
            url.replace("127.0.0.1", name)
        )
    };
    for (name, options, complaint) in [
        (
            "db.example",
            "sslrootcert=ours.pem&channel_binding=require",
            None,
        ),
        ("db.example", "", Some("certificate")),
        (
            "db.example",
            "sslrootcert=theirs.pem",
            Some("UnknownIssuer"),
        ),
        (
            "other.example",
            "sslmode=verify-full&sslrootcert=ours.pem",
            Some("not valid for name"),
        ),
        (
            "other.example",
            "sslmode=verify-ca&sslrootcert=ours.pem",
            None,
        ),
        ("other.example", "sslmode=require", None),
        (
            "other.example",
            "sslmode=require&sslrootcert=theirs.pem",
            Some("UnknownIssuer"),
        ),
        ("db.example", "sslmode=disable", Some("no encryption")),
        ("db.example", "sslrootcert=absent.pem", Some("absent.pem")),
        ("localhost", "", None),
    ] {
        let ran = connect(&bed, &named(name, options)).await;
        complaint.map_or_else(
            || assert!(ran.succeeded, "{options}: {ran:?}"),
            |complaint| ran.fails_with(complaint),
        );
    }

    let mut node = bed.node();
    node.edit_config(
        &url,
        &named(
            "db.example",
            &format!("sslrootcert={}", bed.dir().join("ours.pem").display()),
        ),
    );
    node.spawn().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_server_that_cannot_keep_a_ledger_is_refused_with_the_cause() {
    let mut server = OwnServer::start(&["fsync=off"]).await;
    let bed = Bed::on(|dir| Store::on(&server.url, dir));
    let url = bed.store.url().unwrap();
    connect(&bed, &url).await.fails_with("fsync = off");
    connect(&bed, &url.replace("MARKER", "wrong@MARKER"))
        .await
        .fails_with("password authentication failed");
    server.crash().await;
    connect(&bed, &url)
        .await
        .fails_with("cannot connect to PostgreSQL database test_");

    server.write("standby.signal", "");
    server.resume(&[]).await;
    connect(&bed, &url).await.fails_with("read-only standby");
    let primary = Bed::on_postgres();
    let (standby, primary_url) = (
        server.url.rsplit('@').next().unwrap(),
        primary.store.url().unwrap(),
    );
    connect(&bed, &primary_url.replace('@', &format!("@{standby},")))
        .await
        .ok();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_running_node_stops_using_a_store_that_a_newer_version_has_upgraded() {
    let mut bed = Bed::on_postgres();
    bed.start().await;
    let agent = bed.mandated("agent").await;
    bed.store.sql("UPDATE store_format SET version = 99");
    assert_eq!(
        (agent.pay("a", 100, 1).await.codes(), bed.bank.executions()),
        (vec!["LEDGER_UNAVAILABLE"], 0)
    );
}
