//! The tools of `lango sandbox`, which the gateway knows before that server has ever run.

use rmcp::model::{Tool, ToolAnnotations, object};
use serde_json::{Value, json};

pub const LABEL: &str = "SANDBOX: simulated wallets, no real money.";

pub fn tools() -> Vec<Tool> {
    let text = |description: &str| json!({ "type": "string", "description": description });
    let amount = json!({ "type": "number", "description": "In whole units of the currency, such as 1500.50." });
    let currency =
        json!({ "type": "string", "default": "KES", "description": "Such as KES or NGN." });
    let payee = text("The payee's phone number.");
    let simulate = json!({
        "enum": ["decline", "pending", "bounce", "mismatch", "error", "timeout"],
        "description": "Makes the payment end this way. With error and timeout the money does move. \
            Bounce and mismatch are pending, and then declined or completed for another amount.",
    });
    let tool = |name: &'static str, description: &str, properties: Value, required: &[&str]| {
        let schema = json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false });
        let hints = ToolAnnotations::new()
            .read_only(name != "pay")
            .open_world(false);
        Tool::new(name, format!("{LABEL} {description}"), object(schema)).with_annotations(hints)
    };
    let to_pay = json!({ "amount": amount, "currency": currency, "payee": payee, "note": text("What it is for."), "simulate": simulate });
    vec![
        tool(
            "quote",
            "Shows the fee for a payment.",
            json!({ "amount": amount, "currency": currency, "payee": payee }),
            &["amount"],
        ),
        tool(
            "pay",
            "Pays a phone's wallet.",
            to_pay,
            &["amount", "payee"],
        ),
        tool(
            "status",
            "Shows how a payment ended.",
            json!({ "reference": text("From `pay`.") }),
            &["reference"],
        ),
        tool(
            "balance",
            "Shows a wallet's balance.",
            json!({ "currency": currency, "wallet": text("A phone in E.164; yours by default.") }),
            &[],
        ),
    ]
}
