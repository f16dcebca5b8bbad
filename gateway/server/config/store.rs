//! `store`: SQLite in the data folder, or PostgreSQL.

use std::sync::Arc;

use secrecy::ExposeSecret;

use super::Config;
use super::secrets::SecretExpander;
use crate::base::source::SourceError;
use crate::identity::tokens::EmbeddedIssuer;
use crate::store::encryption::KeySource;
use crate::store::keys::ISSUER_KEY;
use crate::store::{Location, Server};

impl Config {
    pub fn store(&self) -> Result<Location, SourceError> {
        let data_dir = self.data_dir();
        let Some(written) = &self.file.store else {
            return Ok(Location::Sqlite(data_dir));
        };
        let url = SecretExpander::new(self, &|name| std::env::var(name).ok())
            .expand("store", written.get_ref());
        let password = std::env::var("PGPASSWORD").ok();
        let server =
            url.and_then(|url| Server::parse(url.expose_secret(), &self.base, password.as_deref()));
        Ok(Location::Postgres {
            server: Arc::new(server.map_err(|cause| self.error_at(written, cause))?),
            data_dir,
        })
    }

    pub(crate) fn key_source(&self) -> Result<KeySource, SourceError> {
        let expand = |written: &toml::Spanned<_>| {
            let key = SecretExpander::new(self, &|name| std::env::var(name).ok())
                .expand("store_key", written.get_ref());
            key.map_err(|cause| self.error_at(written, cause))
        };
        Ok(KeySource {
            configured: self.file.store_key.as_ref().map(expand).transpose()?,
            data_dir: self.data_dir(),
        })
    }

    /// The embedded issuer, with the signing key that all nodes share.
    pub fn embedded_issuer(&self) -> anyhow::Result<EmbeddedIssuer> {
        Ok(EmbeddedIssuer::new(
            &self.store()?.shared_key(&self.key_source()?, ISSUER_KEY)?,
            &self.public_url(),
        ))
    }
}
