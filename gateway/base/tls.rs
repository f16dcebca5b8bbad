//! TLS from PEM files: whom a client trusts, and the certificate that either side presents.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// If `trusted` is `None`, the connection is encrypted but the certificate is not verified.
pub fn client_config(trusted: Option<Trusted>, checks_name: bool) -> Result<ClientConfig, Error> {
    let provider = aws_lc_rs::default_provider();
    let verifier = Verifier {
        trusted,
        checks_name,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?;
    Ok(builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

/// A certificate chain and its key, from PEM files, for a client or a server to present.
pub fn read_identity(certificate: &Path, key: &Path) -> Result<Arc<SingleCertAndKey>, String> {
    let chain =
        CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = (chain.ok().filter(|chain| !chain.is_empty()))
        .ok_or_else(|| format!("{} is not a PEM certificate", certificate.display()))?;
    let key = PrivateKeyDer::from_pem_file(key)
        .map_err(|_| format!("{} is not a PEM private key", key.display()))?;
    let certified = CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider())
        .map_err(|error| format!("the TLS key and certificate cannot be used together: {error}"))?;
    Ok(Arc::new(certified.into()))
}

#[derive(Debug)]
pub struct Trusted {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
}

impl Trusted {
    /// `None` if the system has no root certificates.
    pub fn of_system() -> Option<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        (!roots.is_empty()).then_some(Self {
            certificates: Vec::new(),
            roots,
        })
    }

    pub fn read(path: &Path) -> Result<Self, String> {
        let certificates: Vec<_> = (CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect))
        .map_err(|error| format!("{}: {error}", path.display()))?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        if roots.is_empty() {
            return Err(format!("{} holds no PEM certificate", path.display()));
        }
        Ok(Self {
            certificates,
            roots,
        })
    }
}

/// A custom verifier, because rustls's default cannot skip only the name check or pin a single
/// certificate.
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
        let Some(Trusted {
            certificates,
            roots,
        }) = &self.trusted
        else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(presented)?;
        // A certificate that is itself trusted has no chain to check.
        if !certificates.contains(presented) {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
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
