//! Fetches a Client ID Metadata Document. The URL is untrusted, so only public addresses are
//! dialled, to prevent server-side request forgery.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use serde::Deserialize;
use url::Url;

use super::clients::Description;
use crate::base::outbound;
use crate::base::proxy::Proxy;

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct Published {
    client_id: String,
    #[serde(flatten)]
    description: Description,
}

/// Returns the client's metadata and its host. Loopback URLs are allowed only if `is_local`, that
/// is, if the gateway itself is on loopback.
pub(super) async fn fetch(
    id: &str,
    is_local: bool,
    proxy: &Proxy,
) -> anyhow::Result<(Description, String)> {
    let url = Url::parse(id)
        .ok()
        .filter(|url| url.as_str() == id && url.path() != "/" && url.username().is_empty());
    let url = url
        .filter(outbound::is_trustworthy)
        .context("its id is not a plain https URL with a path")?;
    let host = url.host_str().unwrap_or_default().to_owned();
    let lookup = url.clone();
    let addresses = match tokio::task::spawn_blocking(move || lookup.socket_addrs(|| None)).await? {
        Ok(addresses) => addresses,
        // Behind a proxy, outside names often resolve only at the proxy, which then has to refuse
        // private addresses. With nothing pinned, no direct connection can be made.
        Err(_) if proxy.url().is_some() => Vec::new(),
        Err(_) => bail!("its host is not found"),
    };
    let is_allowed =
        |address: IpAddr| is_public(address) || (is_local && outbound::is_loopback(&url));
    ensure!(
        addresses.iter().all(|address| is_allowed(address.ip())),
        "its address is not a public one"
    );
    // Pin the checked addresses, so that DNS rebinding cannot swap in a private one.
    let client = proxy
        .client_for(&url)
        .resolve_to_addrs(&host, &addresses)
        .timeout(FETCH_TIMEOUT)
        .build()?;
    let response = client
        .get(url)
        .send()
        .await
        .map_err(|error| anyhow!(outbound::root_cause(&error)))?;
    ensure!(
        response.status().is_success(),
        "its host answered {}",
        response.status()
    );
    let document = outbound::read_document(response).await?;
    let published: Published = serde_json::from_slice(document.body())
        .ok()
        .context("it is not JSON with a client_id and redirect_uris")?;
    ensure!(published.client_id == id, "it names another client_id");
    Ok((published.description, host))
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let is_reserved = matches!(
                v4.octets(),
                [0 | 224.., ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]
            );
            !(is_reserved || v4.is_private() || v4.is_loopback() || v4.is_link_local())
        }
        // Global unicast, less the ranges that wrap an IPv4 address.
        IpAddr::V6(v6) => {
            matches!(v6.segments(), [0x2000..=0x3fff, ..])
                && !matches!(v6.segments(), [0x2002, ..] | [0x2001, 0, ..])
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_public_addresses_are_public() {
        let is_public = |text: &str| super::is_public(text.parse().unwrap());
        assert!(["203.0.113.7", "2001:db8::1"].into_iter().all(is_public));
        for text in [
            "127.0.0.1",
            "10.1.2.3",
            "169.254.0.1",
            "100.64.0.1",
            "0.0.0.0",
            "::1",
            "fd00::1",
            "::ffff:10.0.0.1",
            "64:ff9b::a00:1",
        ] {
            assert!(!is_public(text), "{text}");
        }
    }
}
