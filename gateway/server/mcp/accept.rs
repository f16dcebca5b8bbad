//! The forms of reply that a client accepts: JSON, an event stream, or both.

use http::{HeaderMap, header};

pub(super) const BOTH: &str = "application/json, text/event-stream";

#[derive(Clone, Copy)]
pub(super) struct Accepted {
    pub json: bool,
    pub event_stream: bool,
}

impl Accepted {
    /// A client that names neither form, such as curl, gets JSON: it has not said that it can read
    /// a stream.
    pub fn by(headers: &HeaderMap) -> Self {
        let values = headers.get_all(header::ACCEPT).iter();
        let ranges = values
            .filter_map(|value| value.to_str().ok())
            .flat_map(|value| value.split(','));
        let (mut is_empty, mut json, mut any_application, mut any) = (true, None, None, None);
        let (mut event_stream, mut any_text) = (None, None);
        for range in ranges {
            let mut parts = range.split(';').map(str::trim);
            let name = parts.next().unwrap_or_default();
            is_empty &= name.is_empty();
            let is_accepted = !parts.any(is_zero_weight);
            for (known, verdict) in [
                ("application/json", &mut json),
                ("application/*", &mut any_application),
                ("text/event-stream", &mut event_stream),
                ("text/*", &mut any_text),
                ("*/*", &mut any),
            ] {
                if name.eq_ignore_ascii_case(known) {
                    *verdict = Some(is_accepted);
                }
            }
        }
        let json = json.or(any_application).or(any).unwrap_or(is_empty);
        let is_only_form = !json && any_text.or(any) == Some(true);
        Self {
            json,
            event_stream: event_stream.unwrap_or(is_only_form),
        }
    }
}

fn is_zero_weight(parameter: &str) -> bool {
    let weight = parameter.strip_prefix(['q', 'Q']);
    let weight = weight.and_then(|rest| rest.strip_prefix("=0"));
    weight.is_some_and(|rest| rest.bytes().all(|byte| matches!(byte, b'.' | b'0')))
}
