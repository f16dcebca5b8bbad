//! Recognises the hosts whose model would never learn why a call got HTTP 402.
//!
//! The choice changes only the form of a refusal, so a client that imitates one of these gains
//! nothing. A client that is mistaken for one still gets every figure, in a tool result.

use rmcp::model::Implementation;

/// The `User-Agent` of VS Code and its builds, which put the whole connection into an error state
/// on any HTTP error.
const VS_CODE: [&str; 3] = ["Visual Studio Code", "Code - OSS", "VSCodium"];
/// The `User-Agent` of version 1 of the Python SDK, which drops its session and the error's body.
const PYTHON_SDK_1: &str = "python-httpx/";
/// The `User-Agent` that each JavaScript runtime gives to `fetch`.
const JAVASCRIPT: [&str; 3] = ["node", "Bun/", "Deno/"];

/// `client` is the name that came with the request. Only revision 2026-07-28 sends one with each.
pub(super) fn loses_402(
    user_agent: &str,
    is_modern: bool,
    client: Option<&Implementation>,
) -> bool {
    starts_with_any(user_agent, &VS_CODE)
        || (!is_modern && user_agent.starts_with(PYTHON_SDK_1))
        || client.is_some_and(|client| may_be_openai_agents(user_agent, client))
}

/// The OpenAI Agents SDK replaces any error with "An error occurred", and does not name itself. In
/// Python it leaves the MCP SDK's default name. In JavaScript its version is always 1.0.0, and its
/// name is the application's choice, or else the transport and the address.
fn may_be_openai_agents(user_agent: &str, client: &Implementation) -> bool {
    match client.version.as_str() {
        "0.1.0" => client.name == "mcp",
        "1.0.0" => {
            starts_with_any(user_agent, &JAVASCRIPT)
                || starts_with_any(&client.name, &["streamable-http: ", "stdio: "])
        }
        _ => false,
    }
}

fn starts_with_any(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}
