//! Sorts the options of a libpq URL into those that the driver reads, and those that Lango does.

use std::borrow::Cow;
use std::collections::BTreeMap;

use url::form_urlencoded;

pub(super) struct Options<'a> {
    /// As `name=value`, still escaped.
    pub for_driver: Vec<Cow<'a, str>>,
    own: BTreeMap<String, String>,
}

impl<'a> Options<'a> {
    /// The driver refuses the names that it does not know, so no option is ignored.
    pub fn read(query: &'a str) -> Result<Self, String> {
        let mut options = Self {
            for_driver: Vec::new(),
            own: BTreeMap::new(),
        };
        for written in query.split('&') {
            let Some((name, value)) = form_urlencoded::parse(written.as_bytes()).next() else {
                continue;
            };
            let require = |values: &[&str]| {
                if values
                    .iter()
                    .any(|known| known.eq_ignore_ascii_case(&value))
                {
                    return Ok(());
                }
                Err(format!(
                    "in `store`, {name} can only be {}",
                    values.join(" or ")
                ))
            };
            match &*name {
                "sslmode" | "sslrootcert" | "sslcert" | "sslkey" | "fallback_application_name" => {
                    options.own.insert(name.to_string(), value.to_string());
                }
                "durable_without_fsync" => {
                    require(&["true", "false"])?;
                    options
                        .own
                        .insert(name.to_string(), value.to_ascii_lowercase());
                }
                "keepalives_count" => options
                    .for_driver
                    .push(written.replace("_count", "_retries").into()),
                "target_session_attrs" if value == "primary" => {
                    options
                        .for_driver
                        .push("target_session_attrs=read-write".into());
                }
                // With these values, they ask for what Lango does in any case.
                "client_encoding" => require(&["UTF8", "UTF-8", "auto"])?,
                "gssencmode" => require(&["disable", "prefer"])?,
                "ssl_min_protocol_version" => require(&["TLSv1", "TLSv1.1", "TLSv1.2"])?,
                "sslcompression" => require(&["0"])?,
                "sslsni" => require(&["1"])?,
                _ => options.for_driver.push(written.into()),
            }
        }
        Ok(options)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.own.get(name).map(String::as_str)
    }
}
