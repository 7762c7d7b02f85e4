use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use super::{Error, Result, url};

/// Where Redis is, and how to log in.
///
/// `Display` and `Debug` leave the credentials out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Endpoint {
    pub(super) seeds: Vec<Address>,
    pub(super) sentinel: Option<Sentinel>,
    pub(super) login: Login,
    pub(super) database: u32,
    pub(super) tls: Option<Tls>,
}

/// The PEM files for TLS. They are read again for each new connection, so they can rotate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tls {
    /// The authority to trust instead of the system's.
    pub ca_file: Option<PathBuf>,
    /// The client's certificate, for servers that ask for one.
    pub cert_file: Option<PathBuf>,
    /// The private key of `cert_file`.
    pub key_file: Option<PathBuf>,
}

/// One server.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Address {
    /// A host name or IP address, and a port.
    Tcp(String, u16),
    /// The path of a Unix socket.
    Unix(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Sentinel {
    pub service: String,
    pub login: Login,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Login {
    pub username: Option<String>,
    pub password: Option<Password>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Password {
    Text(String),
    File(PathBuf),
}

impl Endpoint {
    /// Reads one of these forms:
    ///
    /// ```text
    /// redis://[[USER]:PASSWORD@]HOST[:PORT][,HOST[:PORT]][/DB]     rediss:// for TLS
    /// redis+sentinel://[[USER]:PASSWORD@]HOST[:PORT][,...]/SERVICE[/DB]
    /// unix:///PATH[?db=DB]
    /// ```
    ///
    /// An error names the wrong part, and never quotes a part that could be a password.
    pub fn parse(url: &str) -> Result<Self> {
        url::parse(url).map_err(|cause| Error::Invalid(format!("invalid Redis URL: {cause}")))
    }

    /// Logs in as this ACL user.
    #[must_use]
    pub fn with_username(mut self, username: impl Into<String>) -> Self {
        self.login.username = Some(username.into());
        self
    }

    /// Logs in with this password.
    #[must_use]
    pub fn with_password(mut self, password: impl Into<String>) -> Self {
        self.login.password = Some(Password::Text(password.into()));
        self
    }

    /// Logs in with the password in this file, which is read again for each new connection.
    #[must_use]
    pub fn with_password_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.login.password = Some(Password::File(path.into()));
        self
    }

    /// Turns TLS on, with these files in place of any that the URL named.
    #[must_use]
    pub fn with_tls(mut self, tls: Tls) -> Self {
        let named = self.tls.unwrap_or_default();
        self.tls = Some(Tls {
            ca_file: tls.ca_file.or(named.ca_file),
            cert_file: tls.cert_file.or(named.cert_file),
            key_file: tls.key_file.or(named.key_file),
        });
        self
    }

    /// The database number.
    pub fn database(&self) -> u32 {
        self.database
    }

    /// The servers that the URL names: Sentinels, if [`Self::sentinel_service`] is set.
    #[doc(hidden)]
    pub fn seeds(&self) -> &[Address] {
        &self.seeds
    }

    /// The name under which Sentinel knows the primary.
    pub fn sentinel_service(&self) -> Option<&str> {
        self.sentinel.as_ref().map(|sentinel| &*sentinel.service)
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        Self::parse(url)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let [Address::Unix(path)] = &*self.seeds {
            write!(f, "unix://{}", path.display())?;
            return match self.database {
                0 => Ok(()),
                database => write!(f, "?db={database}"),
            };
        }
        let secure = if self.tls.is_some() { "s" } else { "" };
        let hosts: Vec<_> = self.seeds.iter().map(Address::to_string).collect();
        let hosts = hosts.join(",");
        match self.sentinel_service() {
            Some(service) => write!(f, "redis{secure}+sentinel://{hosts}/{service}")?,
            None => write!(f, "redis{secure}://{hosts}")?,
        }
        match self.database {
            0 => Ok(()),
            database => write!(f, "/{database}"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

impl Address {
    /// The address that a node announced. An empty host stands for this one's.
    pub(super) fn sibling(&self, host: &str, port: u16) -> Self {
        match (host, self) {
            ("" | "?", Self::Tcp(own, _)) => Self::Tcp(own.clone(), port),
            ("" | "?", Self::Unix(_)) => self.clone(),
            _ => Self::Tcp(host.to_owned(), port),
        }
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}

impl Login {
    pub async fn password(&self) -> Result<Option<String>> {
        let path = match &self.password {
            // Without AUTH the server would silently take a named user for the default one.
            None => return Ok(self.username.as_ref().map(|_| String::new())),
            Some(Password::Text(text)) => return Ok(Some(text.clone())),
            Some(Password::File(path)) => path,
        };
        let invalid =
            |cause| Error::Invalid(format!("the password file {} {cause}", path.display()));
        let text = String::from_utf8(read_file("password", path).await?)
            .map_err(|_| invalid("is not UTF-8 text"))?;
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(invalid("is empty")),
            password if password.contains(['\n', '\r']) => Err(invalid("has more than one line")),
            password => Ok(Some(password.to_owned())),
        }
    }
}

pub(super) async fn read_file(role: &str, path: &Path) -> Result<Vec<u8>> {
    tokio::fs::read(path).await.map_err(|cause| {
        Error::Invalid(format!(
            "cannot read the {role} file {}: {cause}",
            path.display()
        ))
    })
}
