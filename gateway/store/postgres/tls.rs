//! libpq's `sslmode` and `sslrootcert`, on rustls.

use std::path::Path;

use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::base::source::path_from;
use crate::base::tls::{self, Trusted};

pub(super) fn choose(
    mode: Option<&str>,
    roots: Option<&str>,
    is_local: bool,
    base: &Path,
) -> Result<(SslMode, MakeRustlsConnect), String> {
    let mode = mode.unwrap_or(if is_local && roots.is_none() {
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
        ("verify-full", None | Some("system")) => {
            let system = MakeRustlsConnect::with_native_certs();
            let (tls, _) =
                system.map_err(|_| "this system has no root certificates; set sslrootcert")?;
            return Ok((negotiation, tls));
        }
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
    let config =
        tls::client_config(trusted, mode == "verify-full").map_err(|error| error.to_string())?;
    Ok((negotiation, MakeRustlsConnect::new(config)))
}
