//! libpq's `sslmode`, `sslrootcert`, `sslcert` and `sslkey`, on rustls.

use std::path::Path;

use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::options::Options;
use crate::base::source::path_from;
use crate::base::tls::{self, Trusted};

pub(super) fn choose(
    options: &Options<'_>,
    is_local: bool,
    base: &Path,
) -> Result<(SslMode, MakeRustlsConnect), String> {
    let roots = options.get("sslrootcert");
    let mode = options
        .get("sslmode")
        .unwrap_or(if is_local && roots.is_none() {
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
    match (options.get("sslcert"), options.get("sslkey")) {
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
