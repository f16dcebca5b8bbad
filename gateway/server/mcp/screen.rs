//! Rejects malformed or ambiguous JSON-RPC messages, such as batches or duplicate keys, before rmcp
//! parses them.

use http::StatusCode;
use rmcp::model::ErrorCode;
use serde::Deserialize;
use serde_json::Value;
use serde_json::error::Category;
use serde_json::value::RawValue;

use crate::upstream::attached;

pub struct Rejection {
    pub status: StatusCode,
    pub code: ErrorCode,
    pub id: Value,
    pub cause: String,
}

impl Rejection {
    pub fn unread(status: StatusCode, cause: String) -> Self {
        Self {
            status,
            code: ErrorCode::INVALID_REQUEST,
            id: Value::Null,
            cause,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope<'a> {
    id: Value,
    method: Value,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    /// MPP allows a payment here, beside `params`.
    #[serde(rename = "_meta")]
    meta: Value,
}

#[derive(Deserialize)]
struct CallParams<'a> {
    name: String,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

/// Returns the tool's name, shortened for the audit log, if the message is a tool call.
pub fn screen(body: &[u8]) -> Result<Option<String>, Rejection> {
    let is_object = body.trim_ascii_start().starts_with(b"{");
    let envelope = is_object
        .then(|| serde_json::from_slice::<Envelope<'_>>(body).ok())
        .flatten()
        .unwrap_or_default();
    let has_id = envelope.id.is_string() || envelope.id.is_i64();
    let reject = |code, cause: &str| Rejection {
        status: StatusCode::BAD_REQUEST,
        id: if has_id {
            envelope.id.clone()
        } else {
            Value::Null
        },
        cause: cause.to_owned(),
        code,
    };

    crate::base::json::check(body).map_err(|error| match error.classify() {
        Category::Data => reject(ErrorCode::INVALID_REQUEST, &error.to_string()),
        _ => reject(
            ErrorCode::PARSE_ERROR,
            &format!("the body is not JSON ({error})"),
        ),
    })?;
    if !is_object {
        return Err(reject(
            ErrorCode::INVALID_REQUEST,
            "send one JSON-RPC object; batches are not accepted",
        ));
    }
    if (envelope.meta.as_object()).is_some_and(|meta| attached::payments_in(meta).count() > 0) {
        return Err(reject(
            ErrorCode::INVALID_REQUEST,
            &attached::misplaced().message,
        ));
    }
    if envelope.method != "tools/call" {
        return Ok(None);
    }
    if !has_id {
        return Err(reject(
            ErrorCode::INVALID_REQUEST,
            "a tool call needs an `id` that is a string or an integer",
        ));
    }
    let params = envelope
        .params
        .map(RawValue::get)
        .filter(|params| params.starts_with('{'));
    let Some(params) =
        params.and_then(|params| serde_json::from_str::<CallParams<'_>>(params).ok())
    else {
        return Err(reject(
            ErrorCode::INVALID_PARAMS,
            "a tool call needs `params.name`",
        ));
    };
    if params
        .arguments
        .is_some_and(|arguments| !arguments.get().starts_with('{'))
    {
        return Err(reject(
            ErrorCode::INVALID_PARAMS,
            "`params.arguments` must be an object",
        ));
    }
    Ok(Some(params.name.chars().take(128).collect()))
}
