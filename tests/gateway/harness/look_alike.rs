//! Stand-ins for servers that are on no registry: their recorded tools, and answers in their shapes.

use serde_json::{Value, json};

use super::Bed;

pub async fn look_alike(manifest: &str, more: &str, change: impl FnOnce(&mut Bed)) -> Bed {
    let catalog = format!(
        "{}/tests/gateway/fixtures/catalogs/{manifest}.json",
        env!("CARGO_MANIFEST_DIR")
    );
    Bed::with(|bed| {
        bed.bank.books().tools = serde_json::from_slice(&std::fs::read(catalog).unwrap()).unwrap();
        bed.setup.bank = format!("manifest = \"{manifest}\"\nprefix = \"\"\n{more}");
        change(bed);
    })
    .await
}

pub fn prose(text: &str, is_error: bool) -> Value {
    json!({ "content": [{ "type": "text", "text": text }], "isError": is_error })
}

/// The same object as text and as structured content.
pub fn structured(data: Value) -> Value {
    let mut result = prose(&data.to_string(), data["ok"] == false);
    result["structuredContent"] = data;
    result
}
