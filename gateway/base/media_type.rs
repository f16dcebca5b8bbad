//! The media type of an HTTP message.

use http::{HeaderMap, header};

/// Without parameters, such as a charset.
pub fn of(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(header::CONTENT_TYPE)?.to_str().ok()?;
    value.split(';').next().map(str::trim)
}

pub fn is(headers: &HeaderMap, expected: &str) -> bool {
    of(headers).is_some_and(|media_type| media_type.eq_ignore_ascii_case(expected))
}
