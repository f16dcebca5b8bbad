//! A `postgres://` URL, read as libpq reads it, except that it verifies TLS by default.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::form_urlencoded;

use super::tls;
use crate::base::outbound::root_cause;

const SHAPE: &str = "`store` must look like postgres://USER:PASSWORD@HOST:PORT/DATABASE";
/// For each address, so that one dead host leaves time for the next.
const CONNECT_WAIT: Duration = Duration::from_secs(3);

/// It prints without its password.
pub struct Server {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
}

impl Server {
    /// `base` is where a relative `sslrootcert` starts. No error repeats what may be part of a
    /// password.
    pub fn parse(url: &str, base: &Path) -> Result<Self, String> {
        let rest = ["postgres://", "postgresql://"]
            .iter()
            .find_map(|scheme| url.trim().strip_prefix(scheme))
            .ok_or(SHAPE)?;
        // Passwords come from the environment unescaped, so the last `@` is the one that ends them.
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        if credentials.contains("password=") {
            return Err("in the options of `store`, write `@` as `%40`".to_owned());
        }
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (for_tls, options): (Vec<&str>, _) = (query
            .split('&')
            .filter(|option| !option.is_empty()))
        .partition(|option| option.starts_with("sslmode=") || option.starts_with("sslrootcert="));
        let tls_option = |name: &str| {
            let mut options = for_tls
                .iter()
                .flat_map(|option| form_urlencoded::parse(option.as_bytes()));
            options.find(|(key, _)| key == name).map(|(_, value)| value)
        };

        let credentials = if credentials.is_empty() {
            String::new()
        } else {
            credentials.replace('@', "%40") + "@"
        };
        let parsed =
            format!("postgres://{credentials}{place}?{}", options.join("&")).parse::<Config>();
        let mut config = parsed.map_err(|error| match query.contains("password=") {
            true => SHAPE.to_owned(),
            false => format!("{SHAPE}: {}", root_cause(&error)),
        })?;
        if config.get_hosts().is_empty() {
            return Err(SHAPE.to_owned());
        }
        let is_local = config.get_hosts().iter().all(is_local)
            && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let (mode, tls) = tls::choose(
            tls_option("sslmode").as_deref(),
            tls_option("sslrootcert").as_deref(),
            is_local,
            base,
        )?;
        config.ssl_mode(mode);
        if config.get_hosts().len() > 1 {
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_WAIT);
        }
        if config.get_application_name().is_none() {
            config.application_name("lango");
        }
        Ok(Self { config, tls })
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost"
                || name
                    .parse()
                    .is_ok_and(|address: IpAddr| address.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = self.config.get_hosts().iter().map(|host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        });
        let database = self
            .config
            .get_dbname()
            .or(self.config.get_user())
            .unwrap_or_default();
        write!(
            f,
            "PostgreSQL database {database} at {}",
            hosts.collect::<Vec<_>>().join(", ")
        )
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use tokio_postgres::config::SslMode;

    use super::Server;

    fn parse(url: &str) -> Result<Server, String> {
        Server::parse(url, Path::new("."))
    }

    #[test]
    fn a_password_may_hold_any_punctuation_and_is_never_repeated() {
        let server =
            parse("postgresql://me:MARK@a/b?c=d#e:MARK@localhost:5433/pay?sslmode=disable")
                .unwrap();
        assert_eq!(
            server.config.get_password(),
            Some(b"MARK@a/b?c=d#e:MARK".as_slice())
        );
        assert_eq!(server.to_string(), "PostgreSQL database pay at localhost");
        for url in [
            "mysql://me:MARK@localhost/pay",
            "postgres://me:MARK/pay",
            "postgres://me:MARK@localhost/pay?sslmode=sometimes",
            "postgres://localhost:5432/pay?password=a@MARK",
            "postgres://localhost/pay?password=a&MARK=b",
        ] {
            assert!(!parse(url).err().unwrap().contains("MARK"), "{url}");
        }
    }

    #[test]
    fn only_a_server_on_this_machine_may_go_without_tls_by_default() {
        let may_be_plain =
            |url| parse(url).is_ok_and(|server| server.config.get_ssl_mode() != SslMode::Require);
        assert!(
            may_be_plain("postgres://me@127.0.0.1/pay")
                && may_be_plain("postgres:///pay?host=/run/postgresql")
        );
        assert!(
            !may_be_plain("postgres://me@db.example/pay")
                && !may_be_plain("postgres://localhost,db.example/pay")
        );
    }
}
