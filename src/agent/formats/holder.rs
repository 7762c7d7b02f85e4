//! Who a token names.

use std::fmt;

use uuid::Uuid;

use super::libraries::Token;
use crate::store::layout::{DONE_FIELD, WRITE_FIELD};

/// The longest host name that DNS allows.
const MAX_HOST_BYTES: usize = 253;

/// A lock's holder, without the secret that would release the lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    /// A hash of the token, or of all tokens of a shared lock.
    pub fingerprint: u64,
    /// What the token reveals.
    pub who: Who,
}

/// What a token reveals of its holder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Who {
    /// The value could not be read.
    Unread,
    /// Nothing.
    Opaque,
    /// A Redisson or lockdog client, and its thread or hold.
    Owner(Uuid, i64),
    /// A hash of what one process's tokens share.
    Worker(u32),
    /// A host, and perhaps a process on it.
    Host(Box<str>, Option<u32>),
}

impl Holder {
    /// The holder whose token has the given form.
    pub(super) fn new(token: &[u8], form: Token, public: bool) -> Self {
        let who = match form {
            Token::Owner => owner(token).map(|owner| match public {
                true => Who::Owner(owner.client, owner.number),
                false => Who::Worker((fingerprint(owner.client.as_bytes()) >> 32) as u32),
            }),
            Token::AddedAtHost => added_at_host(token).map(|host| Who::Host(host.into(), None)),
            Token::HostAndPid => {
                host_and_pid(token).map(|(host, pid)| Who::Host(host.into(), Some(pid)))
            }
            _ => None,
        };
        Self {
            fingerprint: fingerprint(token),
            who: who.unwrap_or(Who::Opaque),
        }
    }
}

/// The token as far as it may be shown.
impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.who {
            Who::Unread => f.write_str("unknown"),
            Who::Owner(client, number) => write!(f, "{client}:{number}"),
            _ => write!(f, "#{:08x}", self.fingerprint >> 32),
        }
    }
}

/// The same on every agent, so that two of them name a holder alike.
pub(super) fn fingerprint(token: &[u8]) -> u64 {
    let digest = sha1_smol::Sha1::from(token).digest().bytes();
    u64::from_be_bytes(*digest.first_chunk().expect("SHA-1 has 20 bytes"))
}

impl Token {
    pub(super) fn fits(self, token: &[u8]) -> bool {
        let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte);
        match self {
            Self::Owner => owner(token).is_some(),
            Self::Uuid => uuid(token).is_some(),
            Self::AddedAtHost => added_at_host(token).is_some(),
            Self::HostAndPid => host_and_pid(token).is_some(),
            Self::Hex(length) => token.len() == length && token.iter().all(u8::is_ascii_hexdigit),
            Self::Base64(length) => {
                token
                    .split_at_checked(length)
                    .is_some_and(|(digits, padding)| {
                        digits.iter().all(is_base64) && matches!(padding, b"" | b"=" | b"==")
                    })
            }
            Self::Bytes(length) => token.len() == length && !token.is_ascii(),
            Self::Any => true,
        }
    }
}

/// A field of a Redisson hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Owner<'a> {
    client: Uuid,
    number: i64,
    /// The field without its suffix.
    pub bare: &'a [u8],
    pub writes: bool,
    pub done: bool,
}

pub(super) fn owner(field: &[u8]) -> Option<Owner<'_>> {
    let client = uuid(field)?;
    let text = str::from_utf8(field).ok()?;
    let undone = text.strip_suffix(DONE_FIELD);
    let unwritten = undone.unwrap_or(text).strip_suffix(WRITE_FIELD);
    let bare = unwritten.or(undone).unwrap_or(text);
    let number = bare.get(36..)?.strip_prefix(':')?.parse().ok()?;
    Some(Owner {
        client,
        number,
        bare: bare.as_bytes(),
        writes: unwritten.is_some(),
        done: undone.is_some(),
    })
}

fn uuid(token: &[u8]) -> Option<Uuid> {
    Uuid::try_parse_ascii(token.get(..36)?).ok()
}

fn added_at_host(token: &[u8]) -> Option<&str> {
    let (_, rest) = str::from_utf8(token)
        .ok()?
        .strip_prefix("ADDED:")?
        .split_once('@')?;
    rest.split(':').next().filter(|host| is_host(host))
}

fn host_and_pid(token: &[u8]) -> Option<(&str, u32)> {
    let (rest, random) = str::from_utf8(token).ok()?.rsplit_once('_')?;
    let (host, pid) = rest.rsplit_once('_')?;
    (Token::Hex(32).fits(random.as_bytes()) && is_host(host)).then_some((host, pid.parse().ok()?))
}

fn is_host(text: &str) -> bool {
    (1..=MAX_HOST_BYTES).contains(&text.len())
}
