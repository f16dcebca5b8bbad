//! `allowed_hosts`: further names by which clients reach the gateway.

use serde::Deserialize;
use url::Host;

/// As a `Host` header has it, without the port.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct AllowedHost(pub String);

impl TryFrom<String> for AllowedHost {
    type Error = String;

    /// Refuses whatever no request could match.
    fn try_from(written: String) -> Result<Self, String> {
        let is_name = |name: &str| {
            let is_label = |label: &str| !label.is_empty() && super::is_identifier(label);
            let name = name.strip_suffix('.').unwrap_or(name);
            name.split('.').all(is_label)
        };
        let host = Host::parse(&written).ok().filter(|host| match host {
            Host::Domain(name) => is_name(name),
            Host::Ipv4(_) | Host::Ipv6(_) => true,
        });
        host.map(|host| Self(host.to_string())).ok_or_else(|| {
            format!(
                "{written:?} is not a host; write each in full, with no scheme, port or wildcard, \
                 such as lango.payments.svc, 10.0.0.5 or [fd00::5]"
            )
        })
    }
}
