//! The forward proxy for outbound HTTP. It comes from the configuration, never from the
//! environment, where a stray variable could send credentials to another host.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use url::Url;

use super::outbound;

/// A proxy on another machine would reach its own loopback interface, and would see plain HTTP that
/// is allowed only because it never leaves this machine.
const LOOPBACK_HOSTS: [&str; 3] = ["localhost", "127.0.0.0/8", "::1"];

/// The default is no proxy.
#[derive(Clone, Default)]
pub struct Proxy(Option<Arc<Settings>>);

struct Settings {
    /// May hold a password.
    url: Url,
    /// The hosts that are reached directly, in the syntax of `NO_PROXY`.
    bypassed: String,
    for_reqwest: reqwest::Proxy,
}

impl Proxy {
    /// The error quotes nothing from `url`.
    pub fn new(url: &str, bypassed: &[String]) -> Result<Self, String> {
        let invalid = || "`proxy` must look like http://proxy.internal:3128".to_owned();
        let scheme = if url.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{url}")).map_err(|_| invalid())?;
        if !matches!(url.scheme(), "http" | "https") || url.path() != "/" || url.query().is_some() {
            return Err(invalid());
        }
        if let Some(entry) = bypassed.iter().find(|entry| !is_domain_or_network(entry)) {
            return Err(format!(
                "{entry:?} in `no_proxy` would match nothing; write a domain such as bank.example, \
                 which covers its subdomains, or a network such as 10.0.0.0/8"
            ));
        }
        let mut hosts: Vec<&str> = bypassed.iter().map(String::as_str).collect();
        if !outbound::is_loopback(&url) {
            hosts.extend(LOOPBACK_HOSTS);
        }
        let bypassed = hosts.join(",").to_ascii_lowercase();
        let for_reqwest = reqwest::Proxy::all(url.as_str())
            .map_err(|_| invalid())?
            .no_proxy(reqwest::NoProxy::from_string(&bypassed));
        Ok(Self(Some(Arc::new(Settings {
            url,
            bypassed,
            for_reqwest,
        }))))
    }

    /// With any password, so never log it.
    pub fn url(&self) -> Option<&Url> {
        self.0.as_ref().map(|settings| &settings.url)
    }

    pub fn for_reqwest(&self) -> Option<reqwest::Proxy> {
        self.0.as_ref().map(|settings| settings.for_reqwest.clone())
    }

    /// Like [`outbound::client_for`], through this proxy.
    pub fn client_for(&self, url: &Url) -> reqwest::ClientBuilder {
        let Some(settings) = &self.0 else {
            return outbound::client_for(url);
        };
        // Either hop may be the one that needs the trust store.
        let hop = if url.scheme() == "https" {
            url
        } else {
            &settings.url
        };
        outbound::client_for(hop).proxy(settings.for_reqwest.clone())
    }

    /// The variables by which a child process learns of this proxy. Programs differ in the letter
    /// case that they read, and Node.js reads none unless it is told to.
    pub fn variables(&self) -> Vec<(String, String)> {
        let Some(settings) = &self.0 else {
            return Vec::new();
        };
        let url = settings.url.as_str().trim_end_matches('/');
        let mut variables = vec![("NODE_USE_ENV_PROXY".to_owned(), "1".to_owned())];
        for (name, value) in [
            ("HTTP_PROXY", url),
            ("HTTPS_PROXY", url),
            ("NO_PROXY", &settings.bypassed),
        ] {
            variables.push((name.to_owned(), value.to_owned()));
            variables.push((name.to_lowercase(), value.to_owned()));
        }
        variables
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Proxy")
            .field(&self.url().map(Url::host_str))
            .finish()
    }
}

fn is_domain_or_network(entry: &str) -> bool {
    let (host, prefix_bits) = entry.split_once('/').unwrap_or((entry, "0"));
    if let Ok(address) = host.parse::<IpAddr>() {
        let max_bits = if address.is_ipv4() { 32 } else { 128 };
        return prefix_bits.parse::<u8>().is_ok_and(|bits| bits <= max_bits);
    }
    let is_in_a_name = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    entry.bytes().all(is_in_a_name) && entry.bytes().any(|byte| byte.is_ascii_alphabetic())
}
