//! The `--web.config.file`: TLS, basic authentication and response headers, in the format of
//! Prometheus's exporter-toolkit.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;

use super::Error;
use super::auth::Users;
use super::tls::TlsSection;

/// The headers that the toolkit lets an operator set.
const SETTABLE_HEADERS: [&str; 5] = [
    "content-security-policy",
    "strict-transport-security",
    "x-content-type-options",
    "x-frame-options",
    "x-xss-protection",
];

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "sections such as tls_server_config and basic_auth_users"
)]
struct File {
    tls_server_config: Option<TlsSection>,
    http_server_config: Option<HttpSection>,
    #[serde(default = "no_users")]
    basic_auth_users: UsersSection,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct HttpSection {
    /// Accepted so that one file can serve several exporters. Only HTTP/1.1 is spoken.
    #[serde(rename = "http2")]
    _http2: Option<bool>,
    headers: Option<BTreeMap<String, String>>,
}

/// Left untyped, because the parser's own complaint about `user:password` would quote it.
type UsersSection = serde_norway::Value;

fn no_users() -> UsersSection {
    serde_norway::Mapping::new().into()
}

/// What the file asks of the server.
#[derive(Default)]
pub(super) struct Security {
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub users: Arc<Users>,
    pub headers: HeaderMap,
}

impl Security {
    fn load(path: &Path) -> Result<Self, String> {
        let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
        let file: Option<File> = serde_norway::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| explain(&error, &text))?;
        // Whoever names a file expects protection, so one that lost its content must not mean none.
        let file = file.ok_or("the file is empty")?;
        let directory = path.parent().unwrap_or(Path::new(""));
        let tls = file
            .tls_server_config
            .map(|section| section.build(directory))
            .transpose();
        let headers = file.http_server_config.and_then(|section| section.headers);
        Ok(Self {
            tls: tls
                .map_err(|problem| format!("tls_server_config: {problem}"))?
                .map(Arc::new),
            users: users(file.basic_auth_users)
                .map_err(|problem| format!("basic_auth_users: {problem}"))?
                .into(),
            headers: headers
                .into_iter()
                .flatten()
                .map(header)
                .collect::<Result<_, _>>()?,
        })
    }
}

/// The parser's message, less any text that it quotes, which may be a key or a password.
fn explain(error: &serde_norway::Error, text: &str) -> String {
    if let Some(index) = text
        .lines()
        .position(|line| line.contains('\u{a0}') && !line.contains('#'))
    {
        return format!(
            "line {} has a non-breaking space; type an ordinary one",
            index + 1
        );
    }
    let message = error.to_string();
    match message
        .split_once("string \"")
        .zip(message.rsplit_once("\", expected"))
    {
        Some(((before, _), (_, after))) => format!("{before}text, expected{after}"),
        None => message,
    }
}

fn users(section: UsersSection) -> Result<Users, String> {
    if section.is_null() {
        return Err("no user is listed; add one, or remove the section".into());
    }
    let hashes = serde_norway::from_value(section);
    Users::new(
        hashes
            .map_err(|_| "expected one `name: bcrypt hash` a line, with a space after the colon")?,
    )
}

fn header((name, value): (String, String)) -> Result<(HeaderName, HeaderValue), String> {
    let Some(known) = SETTABLE_HEADERS
        .iter()
        .find(|known| known.eq_ignore_ascii_case(&name))
    else {
        return Err(format!(
            "http_server_config: header {name:?} is not one of {}",
            SETTABLE_HEADERS.join(", ")
        ));
    };
    let value = value
        .parse()
        .map_err(|_| format!("http_server_config: header {name:?} has an invalid value"))?;
    Ok((HeaderName::from_static(known), value))
}

/// A web configuration file, reread while the server runs so that certificates and passwords
/// can rotate.
pub(super) struct ConfigFile {
    path: PathBuf,
    /// The last reload's failure, kept so that it is logged once.
    problem: Option<String>,
}

impl ConfigFile {
    pub fn open(path: &Path) -> Result<(Self, Security), Error> {
        let path = path.to_owned();
        match Security::load(&path) {
            Ok(security) => Ok((
                Self {
                    path,
                    problem: None,
                },
                security,
            )),
            Err(problem) => Err(Error::Config { path, problem }),
        }
    }

    /// The file's settings now, or `None` if the ones in force must stay.
    pub fn reload(&mut self, current: &Security) -> Option<Security> {
        match Security::load(&self.path).and_then(|next| succeed(current, next)) {
            Ok(next) => {
                if self.problem.take().is_some() {
                    tracing::info!(file = %self.path.display(), "the web configuration is valid again");
                }
                Some(next)
            }
            Err(problem) => {
                if self.problem.as_ref() != Some(&problem) {
                    tracing::error!(file = %self.path.display(), problem, "keeping the previous web configuration");
                    self.problem = Some(problem);
                }
                None
            }
        }
    }
}

/// A file caught half written is often valid, so a reload never drops protection.
fn succeed(current: &Security, mut next: Security) -> Result<Security, String> {
    if current.tls.is_some() != next.tls.is_some() {
        return Err("turning TLS on or off takes a restart".into());
    }
    if next.users.is_empty() && !current.users.is_empty() {
        return Err("removing the last user takes a restart".into());
    }
    if next.users.same_as(&current.users) {
        // Keeps the passwords that bcrypt has already accepted.
        next.users = Arc::clone(&current.users);
    }
    Ok(next)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HASH: &str = "$2b$04$BxVEeaiUytpquUFIvFQr1u6a/dc/EcR0SunkIhOAkcwaB6QtJxJam";

    fn load(text: &str) -> Result<Security, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Security::load(file.path())
    }

    #[test]
    fn a_file_from_a_windows_editor_is_read() {
        let text = format!(
            "\u{feff}basic_auth_users:\r\n  ops: {HASH}\r\nhttp_server_config:\r\n  http2: false\r\n"
        );
        assert!(!load(&text).unwrap().users.is_empty());
    }

    #[test]
    fn sections_may_be_left_out() {
        for text in [
            "http_server_config:\n  http2: true\n",
            "basic_auth_users: {}\n",
        ] {
            let security = load(text).unwrap();
            assert!(security.tls.is_none() && security.users.is_empty());
        }
    }

    #[test]
    fn a_mistake_is_named_and_no_password_is_quoted() {
        for (text, expected) in [
            ("", "the file is empty"),
            ("basic_auth_users:\n", "no user is listed"),
            ("tls_server_config:\n  key:hunter2\n", "line 2"),
            (
                "tls_server_config:\n  key:\u{a0}hunter2\n",
                "line 2 has a non-breaking space",
            ),
            ("\nbasic_auth_user:\n  ops: hunter2\n", "line 2"),
            ("basic_auth_users:\n  ops: hunter2\n", "not a bcrypt hash"),
            (
                "basic_auth_users:\n  ops:hunter2\n",
                "a space after the colon",
            ),
            (
                "tls_server_config:\n  key_file: key.pem\n",
                "cert_file is missing",
            ),
            ("tls_server_config:\n  min_version: SSL3\n", "line 2"),
            (
                "http_server_config:\n  headers:\n    Server: x\n",
                "\"Server\" is not one of",
            ),
        ] {
            let problem = load(text).err().expect(text);
            assert!(
                problem.contains(expected) && !problem.contains("hunter2"),
                "{problem}"
            );
        }
    }

    #[test]
    fn a_reload_never_drops_authentication() {
        let current = load(&format!("basic_auth_users:\n  ops: {HASH}\n")).unwrap();
        assert!(succeed(&current, load("basic_auth_users: {}").unwrap()).is_err());
    }
}
