//! Which servers a node will use, and what it says of those that it will not.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::harness::{Bed, OwnServer, Ran, Store, eventually, lango};

/// `lango token` connects just as `lango serve` does, and ends by itself.
async fn connect(bed: &Bed, url: &str) -> Ran {
    connect_with(bed, &[("DATABASE_URL", url)]).await
}

async fn connect_with(bed: &Bed, environment: &[(&str, &str)]) -> Ran {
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
    let ran = lango(bed.dir(), &arguments, environment).await;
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
    let attested = |value| format!("{url}?durable_without_fsync={value}");
    connect(&bed, &attested("false"))
        .await
        .fails_with("durable_without_fsync=true");
    connect(&bed, &attested("true")).await.ok();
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

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_password_may_come_from_pgpassword() {
    let bed = Bed::on_postgres();
    let mut url: url::Url = bed.store.url().unwrap().parse().unwrap();
    let password = url.password().unwrap().to_owned();
    url.set_password(None).unwrap();
    let with = |password| [("DATABASE_URL", url.as_str()), ("PGPASSWORD", password)];
    connect_with(&bed, &with("wrong"))
        .await
        .fails_with("password authentication failed");
    connect_with(&bed, &with(&password)).await.ok();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_can_prove_itself_by_a_client_certificate_and_takes_a_renewed_one() {
    let mut server = OwnServer::start(&[]).await;
    let bed = Bed::on(|dir| Store::on(&server.url, dir));
    let ours = authority("ours");
    let next = authority("next");
    let issue = |name: &str, is_renewal: bool| {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        let issuer = if is_renewal { &next } else { &ours };
        (
            params.signed_by(&key, issuer).unwrap().pem(),
            key.serialize_pem(),
        )
    };
    let ((server_certificate, server_key), (certificate, key)) =
        (issue("db", false), issue("lango", false));
    bed.write("client.pem", certificate);
    bed.write("client.key", key);
    server.crash().await;
    server.write("server.crt", &server_certificate);
    server.write("server.key", &server_key);
    server.write("ours.pem", &ours.pem());
    server.write("pg_hba.conf", "hostssl all all 127.0.0.1/32 cert\n");
    server.resume(&["ssl=on", "ssl_ca_file=ours.pem"]).await;

    let url = bed.store.url().unwrap() + "?sslmode=require";
    connect(&bed, &url).await.fails_with("client certificate");
    connect(&bed, &format!("{url}&sslcert=client.pem&sslkey=client.key"))
        .await
        .ok();

    let (node, dir) = (bed.node(), bed.dir().display());
    let with_files = format!("{url}&sslcert={dir}/client.pem&sslkey={dir}/client.key");
    node.edit_config(&bed.store.url().unwrap(), &with_files);
    let node = node.start(&bed.clock).await;
    let (certificate, key) = issue("lango", true);
    bed.write("client.pem", certificate);
    bed.write("client.key", key);
    server.crash().await;
    server.write("ours.pem", &next.pem());
    server.resume(&["ssl=on", "ssl_ca_file=ours.pem"]).await;
    let anonymous = bed.bearer("").at(&node);
    eventually("a new connection", async || {
        anonymous.get("/readyz").await.status == 200
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn pgbouncer_works_in_session_mode_and_is_refused_in_transaction_mode() {
    let bed = Bed::on_postgres();
    let direct: url::Url = bed.store.url().unwrap().parse().unwrap();
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let target = format!(
        "host=127.0.0.1 port={} dbname={} user={} password={}",
        direct.port().unwrap(),
        &direct.path()[1..],
        direct.username(),
        direct.password().unwrap()
    );
    let settings = bed.write(
        "pgbouncer.ini",
        format!(
            "[databases]\nsession = {target} pool_mode=session\ntransaction = {target} pool_mode=transaction\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        ),
    );
    let _pooler =
        tokio::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/postgres"))
            .arg("pooler")
            .arg(settings)
            .stderr(std::process::Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
    eventually("PgBouncer", async || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    })
    .await;
    let through = |mode| format!("postgres://lango@127.0.0.1:{port}/{mode}");
    for _ in 0..3 {
        connect(&bed, &through("transaction"))
            .await
            .fails_with("in session mode");
    }

    let mut bed = bed;
    bed.start().await;
    let agent = bed.mandated("agent").await;
    let node = bed.node();
    node.edit_config(direct.as_str(), &through("session"));
    let node = node.start(&bed.clock).await;
    assert_eq!(agent.at(&node).pay("a", 10, 1).await.state(), "succeeded");
    assert_eq!(agent.pay("a", 10, 1).await.decision()["replayed"], true);
    assert_eq!(bed.bank.executions(), 1);
}
