//! Reads an upstream's list of tools one tool at a time, so that a malformed definition costs at
//! most its own tool.

use rmcp::model::{
    ClientRequest, CustomResult, ListToolsRequest, PaginatedRequestParams, ServerResult, Tool,
};
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Value, json};

#[derive(Default)]
pub(super) struct ToolList {
    pub tools: Vec<Tool>,
    /// How many entries had no name.
    pub unreadable: usize,
}

impl ToolList {
    pub async fn fetch(peer: &Peer<RoleClient>, max_pages: usize) -> Result<Self, ServiceError> {
        let (mut tools, mut unreadable, mut cursor) = (Vec::new(), 0, None);
        for _ in 0..max_pages {
            let page = PaginatedRequestParams::default().with_cursor(cursor);
            let request = ClientRequest::ListToolsRequest(ListToolsRequest::with_param(page));
            cursor = match peer.send_request(request).await? {
                ServerResult::ListToolsResult(page) => {
                    tools.extend(page.tools);
                    page.next_cursor
                }
                // This is how rmcp hands over a page that it could not decode.
                ServerResult::CustomResult(CustomResult(page)) if page["tools"].is_array() => {
                    for definition in page["tools"].as_array().into_iter().flatten() {
                        match read(definition) {
                            Some(tool) => tools.push(tool),
                            None => unreadable += 1,
                        }
                    }
                    page["nextCursor"].as_str().map(str::to_owned)
                }
                _ => return Err(ServiceError::UnexpectedResponse),
            };
            if cursor.as_ref().is_none_or(String::is_empty) {
                return Ok(Self { tools, unreadable });
            }
        }
        Err(ServiceError::ListPaginationExceeded { max_pages })
    }
}

/// Keeps each field that can be decoded. A tool without an input schema takes any arguments.
fn read(definition: &Value) -> Option<Tool> {
    let schema = ["inputSchema", "input_schema"]
        .into_iter()
        .find_map(|field| match &definition[field] {
            Value::String(text) => serde_json::from_str(text).ok().filter(Value::is_object),
            schema => schema.is_object().then(|| schema.clone()),
        });
    let mut kept =
        json!({ "name": definition["name"], "inputSchema": schema.unwrap_or(json!({})) });
    for (field, value) in definition.as_object()? {
        let mut with_field = kept.clone();
        with_field[field] = value.clone();
        if serde_json::from_value::<Tool>(with_field.clone()).is_ok() {
            kept = with_field;
        }
    }
    serde_json::from_value(kept).ok()
}
