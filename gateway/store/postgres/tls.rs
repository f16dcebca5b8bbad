//! libpq's `sslmode` and `sslrootcert`, on rustls.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::source::path_from;

pub(super) fn choose(
    mode: Option<&str>,
    roots: Option<&str>,
    is_local: bool,
    base: &Path,
) -> Result<(SslMode, MakeRustlsConnect), String> {
    let mode = mode.unwrap_or(if is_local && roots.is_none() { "prefer" } else { "verify-full" });
    let negotiation = match mode {
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => return Err("sslmode is one of disable, allow, prefer, require, verify-ca and verify-full".to_owned()),
    };
    let trusted = match (mode, roots) {
        ("verify-full", None | Some("system")) => {
            let system = MakeRustlsConnect::with_native_certs();
            let (tls, _) = system.map_err(|_| "this system has no root certificates; set sslrootcert")?;
            return Ok((negotiation, tls));
        }
        // Anyone can get a certificate from a public authority, for some other name.
        (_, Some("system")) => return Err("sslrootcert=system needs sslmode=verify-full".to_owned()),
        ("verify-ca", None) => return Err("sslmode=verify-ca needs sslrootcert".to_owned()),
        (_, Some(file)) => Some(Trusted::read(&path_from(base, file))?),
        (_, None) => None,
    };
    let provider = aws_lc_rs::default_provider();
    let algorithms = provider.signature_verification_algorithms;
    let config = (ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions())
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier {
            trusted,
            checks_name: mode == "verify-full",
            algorithms,
        }))
        .with_no_client_auth();
    Ok((negotiation, MakeRustlsConnect::new(config)))
}

#[derive(Debug)]
struct Trusted {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
}

impl Trusted {
    fn read(path: &Path) -> Result<Self, String> {
        let certificates: Vec<_> = (CertificateDer::pem_file_iter(path).and_then(Iterator::collect))
            .map_err(|error| format!("sslrootcert {}: {error}", path.display()))?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        if roots.is_empty() {
            return Err(format!("sslrootcert {} holds no PEM certificate", path.display()));
        }
        Ok(Self { certificates, roots })
    }
}

/// rustls checks all or nothing, and libpq's modes lie between.
#[derive(Debug)]
struct Verifier {
    trusted: Option<Trusted>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(Trusted { certificates, roots }) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(presented)?;
        // A self-signed certificate that is given as its own root has no chain to check.
        if !certificates.contains(presented) {
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all)?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
