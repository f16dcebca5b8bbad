//! Parses a JSON-RPC message, and rejects one that is malformed or ambiguous, such as a batch or
//! one with duplicate keys.

use http::StatusCode;
use rmcp::ErrorData;
use rmcp::model::{CallToolRequestParams, ErrorCode, MetaObject, RequestMetaObject};
use serde_json::error::Category;
use serde_json::{Value, from_value};

use crate::base::json;
use crate::upstream::attached;

pub struct Rejection {
    pub status: StatusCode,
    pub id: Value,
    /// Its message is the cause alone, with no capital or full stop.
    pub error: ErrorData,
}

impl Rejection {
    pub fn unread(status: StatusCode, cause: String) -> Self {
        Self {
            status,
            id: Value::Null,
            error: ErrorData::invalid_request(cause, None),
        }
    }

    pub fn bad_request(id: Value, error: ErrorData) -> Self {
        Self {
            status: StatusCode::BAD_REQUEST,
            id,
            error,
        }
    }
}

pub struct ToolCall {
    pub id: Value,
    pub meta: RequestMetaObject,
    /// Without their `_meta`.
    pub params: CallToolRequestParams,
}

/// `None` if the message is anything but a tool call.
pub fn screen(body: &[u8]) -> Result<Option<ToolCall>, Rejection> {
    let mut message = match json::parse(body) {
        Ok(message @ Value::Object(_)) => message,
        Ok(_) => {
            let cause = "send one JSON-RPC object; batches are not accepted";
            return Err(Rejection::unread(StatusCode::BAD_REQUEST, cause.to_owned()));
        }
        Err(error) => return Err(unparsed(body, &error)),
    };
    let id = usable_id(&message["id"]);
    let reject = |code, cause: &str| {
        Rejection::bad_request(id.clone(), ErrorData::new(code, cause.to_owned(), None))
    };
    let invalid = |cause: &str| reject(ErrorCode::INVALID_PARAMS, cause);

    // MPP allows a payment beside `params`.
    if (message["_meta"].as_object()).is_some_and(|meta| attached::payments_in(meta).count() > 0) {
        let cause = attached::misplaced().message;
        return Err(reject(ErrorCode::INVALID_REQUEST, &cause));
    }
    if message["method"] != "tools/call" {
        return Ok(None);
    }
    if message["jsonrpc"] != "2.0" {
        let cause = "`jsonrpc` must be \"2.0\"";
        return Err(reject(ErrorCode::INVALID_REQUEST, cause));
    }
    if id.is_null() {
        let cause = "a tool call needs an `id` that is a string or an integer";
        return Err(reject(ErrorCode::INVALID_REQUEST, cause));
    }
    let mut member = |name: &str| {
        let member = message["params"].get_mut(name).map(Value::take);
        member.unwrap_or_default()
    };
    let Value::String(name) = member("name") else {
        return Err(invalid("a tool call needs `params.name`"));
    };
    let mut object = |name: &str| match member(name) {
        Value::Null => Ok(None),
        Value::Object(members) => Ok(Some(members)),
        _ => Err(invalid(&format!("`params.{name}` must be an object"))),
    };
    let mut params = CallToolRequestParams::new(name);
    params.arguments = object("arguments")?;
    let meta = RequestMetaObject(MetaObject(object("_meta")?.unwrap_or_default()));
    params.input_responses = from_value(member("inputResponses"))
        .map_err(|_| invalid("`params.inputResponses` must be an object"))?;
    params.request_state = from_value(member("requestState"))
        .map_err(|_| invalid("`params.requestState` must be a string"))?;
    Ok(Some(ToolCall { id, meta, params }))
}

fn usable_id(id: &Value) -> Value {
    if id.is_string() || id.is_i64() {
        id.clone()
    } else {
        Value::Null
    }
}

/// A client matches an error to its request by the id, so a lenient parser looks for one.
fn unparsed(body: &[u8], error: &serde_json::Error) -> Rejection {
    #[derive(serde::Deserialize)]
    struct Identified {
        id: Value,
    }
    let identified = serde_json::from_slice::<Identified>(body).ok();
    let identified = identified.filter(|_| body.trim_ascii_start().starts_with(b"{"));
    let error = match error.classify() {
        Category::Data => ErrorData::invalid_request(error.to_string(), None),
        _ => ErrorData::parse_error(format!("the body is not JSON ({error})"), None),
    };
    let id = identified.map(|message| usable_id(&message.id));
    Rejection::bad_request(id.unwrap_or_default(), error)
}
