//! The flags and variables that say where Redis is and how to log in.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Usage;
use crate::store::{Endpoint, Tls};

const DEFAULT_URL: &str = "redis://127.0.0.1:6379";

/// One Redis, as far as one source of settings describes it.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Connection")]
pub struct RedisArgs {
    /// redis://, rediss://, unix:// or redis+sentinel://HOST:PORT[,HOST:PORT]/SERVICE; REDIS_ADDR
    /// works too [default: redis://127.0.0.1:6379]
    #[arg(
        long = "redis",
        env = "REDIS_URL",
        value_name = "URL",
        hide_env_values = true
    )]
    pub url: Option<String>,

    /// The ACL user
    #[arg(long = "redis.user", env = "REDIS_USER", value_name = "NAME")]
    pub user: Option<String>,

    /// Never a flag: a command line is visible to every user of the host.
    #[arg(skip)]
    pub password: Option<String>,

    /// A file with the password, read again on each reconnect; or set REDIS_PASSWORD
    #[arg(long = "redis.password-file", env = "REDIS_PASSWORD_FILE", value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    pub password_file: Option<OsString>,

    /// Use TLS, and trust this authority instead of the system's
    #[arg(
        long = "redis.ca-file",
        env = "LOCKDOG_REDIS_CA_FILE",
        value_name = "FILE"
    )]
    pub ca_file: Option<PathBuf>,

    /// Use TLS, with this client certificate
    #[arg(
        long = "redis.cert-file",
        env = "LOCKDOG_REDIS_CERT_FILE",
        value_name = "FILE"
    )]
    pub cert_file: Option<PathBuf>,

    /// The client certificate's key
    #[arg(
        long = "redis.key-file",
        env = "LOCKDOG_REDIS_KEY_FILE",
        value_name = "FILE"
    )]
    pub key_file: Option<PathBuf>,

    /// What the keys of all locks start with; it goes before a lock's name
    #[arg(long, env = "LOCKDOG_PREFIX")]
    pub prefix: Option<String>,
}

impl RedisArgs {
    /// Where Redis is, according to the flags and the environment.
    pub fn endpoint(&self) -> Result<Endpoint, Usage> {
        self.clone().with_environment().resolve()
    }

    /// The key prefix, or nothing.
    pub fn prefix(&self) -> &str {
        self.prefix.as_deref().unwrap_or_default()
    }

    /// Adds the variables that have no flag. An empty one, as templates leave, counts as unset.
    pub fn with_environment(self) -> Self {
        let set = |value: Option<String>| value.filter(|value| !value.is_empty());
        let variable = |name| set(std::env::var(name).ok());
        let blank_variable = std::env::var_os("REDIS_URL").is_some_and(|url| url.is_empty());
        let url = if blank_variable {
            set(self.url)
        } else {
            self.url
        };
        Self {
            url: url.or_else(|| variable("REDIS_ADDR")),
            user: set(self.user),
            password: variable("REDIS_PASSWORD"),
            password_file: self.password_file.filter(|path| !path.is_empty()),
            ..self
        }
    }

    /// These settings, with the gaps filled from `fallback`.
    pub fn or(self, fallback: Self) -> Self {
        let own = self.or_login(&fallback);
        Self {
            url: own.url.or(fallback.url),
            ca_file: own.ca_file.or(fallback.ca_file),
            cert_file: own.cert_file.or(fallback.cert_file),
            key_file: own.key_file.or(fallback.key_file),
            prefix: own.prefix.or(fallback.prefix),
            ..own
        }
    }

    /// These settings, with the user and password of `fallback` where they have none.
    pub fn or_login(mut self, fallback: &Self) -> Self {
        self.user = self.user.or_else(|| fallback.user.clone());
        if self.password.is_none() && self.password_file.is_none() {
            self.password.clone_from(&fallback.password);
            self.password_file.clone_from(&fallback.password_file);
        }
        self
    }

    /// The endpoint. A URL that carries its own password keeps its own login.
    pub fn resolve(self) -> Result<Endpoint, Usage> {
        let url = self.url.as_deref().unwrap_or(DEFAULT_URL);
        let mut endpoint = Endpoint::parse(url).map_err(|error| Usage(error.to_string()))?;
        if self.cert_file.is_some() != self.key_file.is_some() {
            return Err(Usage("a client certificate and its key go together".into()));
        }
        for path in [&self.ca_file, &self.cert_file, &self.key_file]
            .into_iter()
            .flatten()
        {
            read("TLS", path)?;
        }
        let tls = Tls {
            ca_file: self.ca_file,
            cert_file: self.cert_file,
            key_file: self.key_file,
        };
        if tls != Tls::default() {
            endpoint = endpoint.with_tls(tls);
        }
        if carries_password(url) {
            return Ok(endpoint);
        }
        if let Some(user) = self.user {
            endpoint = endpoint.with_username(user);
        }
        match (self.password_file, self.password) {
            (Some(path), _) => with_password_file(endpoint, Path::new(&path)),
            (None, Some(password)) => Ok(endpoint.with_password(password)),
            (None, None) => Ok(endpoint),
        }
    }
}

fn carries_password(url: &str) -> bool {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (location, options) = rest.split_once('?').unwrap_or((rest, ""));
    let password = location
        .rsplit_once('@')
        .and_then(|(login, _)| login.split_once(':'));
    password.is_some_and(|(_, password)| !password.is_empty())
        || options.split('&').any(|option| option.starts_with("pass"))
}

/// redis_exporter's password file is a JSON object from URL to password. Any other file is the
/// password itself, which the store reads for each connection.
fn with_password_file(endpoint: Endpoint, path: &Path) -> Result<Endpoint, Usage> {
    let bytes = read("password", path)?;
    let text = String::from_utf8_lossy(&bytes);
    let by_url =
        serde_json::from_str::<BTreeMap<String, String>>(text.trim_start_matches('\u{feff}'));
    let Ok(by_url) = by_url else {
        return Ok(endpoint.with_password_file(path));
    };
    let is_ours = |url: &str| Endpoint::parse(url).is_ok_and(|it| it.seeds() == endpoint.seeds());
    match by_url.into_iter().find(|(url, _)| is_ours(url)) {
        Some((_, password)) if password.is_empty() => Ok(endpoint),
        Some((_, password)) => Ok(endpoint.with_password(password)),
        None => Err(Usage(format!(
            "the password file {} has no entry for {endpoint}",
            path.display()
        ))),
    }
}

fn read(role: &str, path: &Path) -> Result<Vec<u8>, Usage> {
    std::fs::read(path).map_err(|cause| {
        Usage(format!(
            "cannot read the {role} file {}: {cause}",
            path.display()
        ))
    })
}
