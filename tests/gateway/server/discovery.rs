//! What a client can learn before it has a token.

use serde_json::Value;

use crate::harness::{Bed, PUBLIC_URL};

#[tokio::test]
async fn the_published_documents_are_those_served_by_default() {
    let mut bed = Bed::new();
    bed.setup.public_url = "http://127.0.0.1:8402/mcp";
    bed.start().await;
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(".well-known");
    let oauth = ["oauth-protected-resource", "oauth-authorization-server"];
    for name in ["mcp.json", "mcp/server-card.json", "ai-catalog.json"]
        .into_iter()
        .chain(oauth)
    {
        let published: Value =
            serde_json::from_slice(&std::fs::read(folder.join(name)).unwrap()).unwrap();
        assert_eq!(
            bed.bearer("")
                .get(&format!("/.well-known/{name}"))
                .await
                .body,
            published,
            "{name} has drifted"
        );
    }
}

#[tokio::test]
async fn the_card_follows_the_configuration_is_cacheable_anywhere_and_names_nothing_private() {
    let bed = Bed::started().await;
    let crawler = bed
        .bearer("")
        .with_header("origin", "https://registry.example");
    let catalog = crawler.get("/.well-known/ai-catalog.json").await.body;
    let card = crawler
        .get(
            catalog["entries"][0]["url"]
                .as_str()
                .unwrap()
                .strip_prefix("https://pay.example")
                .unwrap(),
        )
        .await;
    assert_eq!(
        [&card.body["name"], &card.body["remotes"][0]["url"]],
        ["example.pay/lango", PUBLIC_URL]
    );
    assert_eq!(
        [
            &card.headers["content-type"],
            &card.headers["access-control-allow-origin"]
        ],
        ["application/mcp-server-card+json", "*"]
    );
    assert!(card.body["description"].as_str().unwrap().len() <= 100);
    assert!(
        ["bank", "127.0.0.1"]
            .iter()
            .all(|private| !format!("{catalog}{}", card.body).contains(private))
    );

    let cached = crawler.with_header("if-none-match", card.headers["etag"].to_str().unwrap());
    assert_eq!(cached.get("/mcp/server-card").await.status, 304);
    assert_eq!(cached.get("/.well-known/ai-catalog.json").await.status, 200);
}
