//! libpq's `sslmode`, `sslrootcert`, `sslcert` and `sslkey`, on rustls.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::options::Options;
use crate::base::source::path_from;
use crate::base::tls::{self, Trusted};

/// The options that name files.
const FILES: [&str; 3] = ["sslrootcert", "sslcert", "sslkey"];

pub(super) struct Tls {
    pub mode: SslMode,
    options: BTreeMap<&'static str, String>,
    is_local: bool,
    base: PathBuf,
    last_good: Mutex<MakeRustlsConnect>,
}

impl Tls {
    pub fn new(options: &Options<'_>, is_local: bool, base: &Path) -> Result<Self, String> {
        let names = FILES.into_iter().chain(["sslmode"]);
        let options = names
            .filter_map(|name| Some((name, options.get(name)?.to_owned())))
            .collect();
        let (mode, connector) = choose(&options, is_local, base)?;
        Ok(Self {
            mode,
            options,
            is_local,
            base: base.to_owned(),
            last_good: Mutex::new(connector),
        })
    }

    /// Reads the files again for each connection, as libpq does, so that a renewed certificate is
    /// used without a restart.
    pub fn connector(&self) -> MakeRustlsConnect {
        if FILES.iter().any(|name| self.options.contains_key(name)) {
            match choose(&self.options, self.is_local, &self.base) {
                Ok((_, connector)) => *self.last_good.lock() = connector,
                Err(cause) => {
                    tracing::warn!("the store's last good TLS files stay in use: {cause}")
                }
            }
        }
        self.last_good.lock().clone()
    }
}

fn choose(
    options: &BTreeMap<&'static str, String>,
    is_local: bool,
    base: &Path,
) -> Result<(SslMode, MakeRustlsConnect), String> {
    let option = |name: &str| options.get(name).map(String::as_str);
    let roots = option("sslrootcert");
    let mode = option("sslmode").unwrap_or(if is_local && roots.is_none() {
        "prefer"
    } else {
        "verify-full"
    });
    let negotiation = match mode {
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => {
            return Err(
                "sslmode is one of disable, allow, prefer, require, verify-ca and verify-full"
                    .to_owned(),
            );
        }
    };
    let trusted = match (mode, roots) {
        ("verify-full", None | Some("system")) => Some(
            Trusted::of_system().ok_or("this system has no root certificates; set sslrootcert")?,
        ),
        // Anyone can get a certificate from a public authority, for some other name.
        (_, Some("system")) => {
            return Err("sslrootcert=system needs sslmode=verify-full".to_owned());
        }
        ("verify-ca", None) => return Err("sslmode=verify-ca needs sslrootcert".to_owned()),
        (_, Some(file)) => Some(
            Trusted::read(&path_from(base, file)).map_err(|why| format!("sslrootcert {why}"))?,
        ),
        (_, None) => None,
    };
    let mut config =
        tls::client_config(trusted, mode == "verify-full").map_err(|error| error.to_string())?;
    match (option("sslcert"), option("sslkey")) {
        (None, None) => {}
        (Some(certificate), Some(key)) => {
            let identity = tls::read_identity(&path_from(base, certificate), &path_from(base, key));
            config.client_auth_cert_resolver =
                identity.map_err(|why| format!("sslcert and sslkey: {why}"))?;
        }
        _ => return Err("sslcert and sslkey go together".to_owned()),
    }
    Ok((negotiation, MakeRustlsConnect::new(config)))
}
