//! A `postgres://` URL, read as libpq reads it, except that it verifies TLS by default.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, TargetSessionAttrs};

use super::options::Options;
use super::tls::Tls;
use crate::base::outbound::root_cause;

const SHAPE: &str = "`store` must look like postgres://USER:PASSWORD@HOST:PORT/DATABASE";
/// For each address, so that one dead host leaves time for the next.
const CONNECT_WAIT: Duration = Duration::from_secs(3);

/// It prints without its password.
pub struct Server {
    pub(super) config: Config,
    pub(super) tls: Tls,
    /// The operator attests that commits are durable although the server has `fsync = off`.
    pub(super) is_durable_without_fsync: bool,
}

impl Server {
    /// `base` is where a relative `sslrootcert` starts. `pgpassword` is for a URL that has no password. No error repeats what may be part of a
    /// password.
    pub fn parse(url: &str, base: &Path, pgpassword: Option<&str>) -> Result<Self, String> {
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
        let options = Options::read(query)?;

        let credentials = if credentials.is_empty() {
            String::new()
        } else {
            credentials.replace('@', "%40") + "@"
        };
        let parsed = format!(
            "postgres://{credentials}{place}?{}",
            options.for_driver.join("&")
        )
        .parse::<Config>();
        let mut config = parsed.map_err(|error| match query.contains("password=") {
            true => SHAPE.to_owned(),
            false => format!("{SHAPE}: {}", root_cause(&error)),
        })?;
        if config.get_hosts().is_empty() {
            return Err(SHAPE.to_owned());
        }
        let is_local = config.get_hosts().iter().all(is_local)
            && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let tls = Tls::new(&options, is_local, base)?;
        if let Some(password) = pgpassword.filter(|_| config.get_password().is_none()) {
            config.password(password);
        }
        config.ssl_mode(tls.mode);
        if config.get_hosts().len() > 1 {
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_WAIT);
        }
        if config.get_application_name().is_none() {
            config.application_name(options.get("fallback_application_name").unwrap_or("lango"));
        }
        Ok(Self {
            config,
            tls,
            is_durable_without_fsync: options.get("durable_without_fsync") == Some("true"),
        })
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
        Server::parse(url, Path::new("."), None)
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
    fn pgpassword_is_used_only_where_the_url_has_no_password() {
        let password = |url| {
            let server = Server::parse(url, Path::new("."), Some("outside")).unwrap();
            server.config.get_password().unwrap().to_owned()
        };
        assert_eq!(password("postgres://me@localhost/pay"), b"outside");
        assert_eq!(password("postgres://me:inside@localhost/pay"), b"inside");
    }

    #[test]
    fn the_options_that_hosting_services_print_are_taken_and_the_unsupported_are_named() {
        let url = "postgres://me@localhost/pay?sslmode=require&channel_binding=require&gssencmode=disable\
            &options=endpoint%3Dep-1&keepalives=1&keepalives_idle=30&keepalives_count=4&client_encoding=utf8\
            &target_session_attrs=primary&connect_timeout=9&sslsni=1&fallback_application_name=pay";
        let config = parse(url).unwrap().config;
        assert_eq!(config.get_keepalives_retries(), Some(4));
        assert_eq!(config.get_options(), Some("endpoint=ep-1"));
        assert_eq!(config.get_application_name(), Some("pay"));
        for option in [
            "gssencmode=require",
            "client_encoding=LATIN1",
            "sslcrl=list.pem",
            "sslcert=alone.pem",
            "durable_without_fsync=yes",
        ] {
            let error = parse(&format!("postgres://me@localhost/pay?{option}"))
                .err()
                .unwrap();
            assert!(error.contains(option.split('=').next().unwrap()), "{error}");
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
