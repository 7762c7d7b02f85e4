use redis::{ErrorKind, RedisError, ServerError};

use super::Address;

/// The result of talking to Redis.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request to Redis failed. No variant ever holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// No connection, or no answer in time. A request may still have run. Retrying can help.
    #[error("{0}")]
    Unreachable(String),
    /// The server rejected the credentials, or its ACL denied a command, key or channel.
    #[error("{0}")]
    Refused(String),
    /// The key holds another type than the command needs.
    #[error("{0}")]
    WrongType(String),
    /// Any other error reply.
    #[error("Redis at {address} answered {code} {detail}")]
    Server {
        /// The server that answered.
        address: String,
        /// The reply's first word, such as `OOM`.
        code: String,
        /// The rest of the reply.
        detail: String,
    },
    /// A URL, file or setting is wrong. Retrying does not help.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    /// Classifies an error reply from the server at `address`.
    pub fn from_reply(address: &Address, reply: &ServerError) -> Self {
        Self::from_parts(address, reply.code(), reply.details().unwrap_or_default())
    }

    /// Classifies an error reply that a script caught and returned as text.
    pub(crate) fn from_text(address: &Address, reply: &str) -> Self {
        let (code, detail) = reply.split_once(' ').unwrap_or((reply, ""));
        Self::from_parts(address, code, detail)
    }

    fn from_parts(address: &Address, code: &str, detail: &str) -> Self {
        // Redis 6.2 buries an error of a script's command behind the line number.
        let text = format!("{code} {detail}");
        let buried = text
            .split_once("@user_script:")
            .and_then(|(_, rest)| rest.split_once(": "));
        let buried =
            buried.and_then(|(_, rest)| rest.trim_start_matches('-').trim_end().split_once(' '));
        let is_code = |word: &str| word.bytes().all(|byte| byte.is_ascii_uppercase());
        let (code, detail) = buried
            .filter(|(word, _)| is_code(word))
            .unwrap_or((code, detail));
        // Inside a script a denial is a plain ERR, worded differently by each server version.
        let denied_in_script =
            detail.contains("The user executing the script") || detail.contains("ACL failure");
        if matches!(code, "NOAUTH" | "WRONGPASS" | "NOPERM" | "DENIED") || denied_in_script {
            Self::Refused(format!("Redis at {address} refused: {code} {detail}"))
        } else if code == "WRONGTYPE" {
            Self::WrongType(format!("{code} {detail}"))
        } else {
            Self::Server {
                address: address.to_string(),
                code: code.to_owned(),
                detail: detail.to_owned(),
            }
        }
    }

    pub(super) fn from_client(address: &Address, error: &RedisError) -> Self {
        match (error.kind(), error.code()) {
            (ErrorKind::AuthenticationFailed, _) => Self::Refused(format!(
                "Redis at {address} refused the credentials: {error}"
            )),
            (ErrorKind::InvalidClientConfig, _) => Self::Invalid(error.to_string()),
            (ErrorKind::RESP3NotSupported, _) => {
                Self::from_parts(address, "ERR", "(it does not speak RESP3)")
            }
            (_, Some(code)) => Self::from_parts(address, code, error.detail().unwrap_or_default()),
            _ => Self::Unreachable(format!("cannot reach Redis at {address}: {error}")),
        }
    }

    pub(crate) fn unexpected_reply(address: &Address, command: &str) -> Self {
        Self::from_parts(
            address,
            "ERR",
            &format!("(an unexpected reply to {command})"),
        )
    }

    /// A server that does not know a command quotes its arguments, AUTH's included.
    pub(super) fn without(mut self, secret: &str) -> Self {
        let (Self::Unreachable(text)
        | Self::Refused(text)
        | Self::WrongType(text)
        | Self::Invalid(text)
        | Self::Server { detail: text, .. }) = &mut self;
        if let Some(arguments) = text.find("with args beginning with") {
            text.truncate(arguments);
        }
        for quote in ['\'', '`'] {
            *text = text.replace(&format!("{quote}{secret}{quote}"), "***");
        }
        self
    }

    /// The first word of the server's reply, for [`Error::Server`].
    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Server { code, .. } => Some(code),
            _ => None,
        }
    }

    /// Whether the server is away, starting, busy or changing roles, so that waiting may help.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_))
            || self.is_misrouted()
            || matches!(self.code(), Some("ASK" | "TRYAGAIN" | "LOADING" | "BUSY"))
    }

    /// Whether another node has taken over from the one that answered, or is about to.
    pub(crate) fn is_misrouted(&self) -> bool {
        matches!(
            self.code(),
            Some("MOVED" | "READONLY" | "CLUSTERDOWN" | "MASTERDOWN" | "UNBLOCKED")
        )
    }
}
