//! HTTP basic authentication against bcrypt hashes.

use std::collections::{BTreeMap, HashSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::header::HeaderValue;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// bcrypt ignores what follows 72 bytes, so one password can have endless spellings.
const MAX_REMEMBERED: usize = 256;

/// bcrypt is slow by design. One check at a time keeps wrong guesses off the other cores.
static BCRYPT_TURN: Semaphore = Semaphore::const_new(1);

#[derive(Default)]
pub(super) struct Users {
    hashes: BTreeMap<String, String>,
    /// `Authorization` values that passed, so that a scrape neither pays for bcrypt nor queues.
    accepted: Mutex<HashSet<Vec<u8>>>,
}

impl Users {
    pub fn new(hashes: BTreeMap<String, String>) -> Result<Self, String> {
        match hashes
            .iter()
            .find(|(_, hash)| hash.parse::<bcrypt::HashParts>().is_err())
        {
            Some((name, _)) => Err(format!(
                "the password of {name:?} is not a bcrypt hash; make one with `htpasswd -nBC 10 \"\"`"
            )),
            None => Ok(Self {
                hashes,
                accepted: Mutex::default(),
            }),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    pub fn same_as(&self, other: &Self) -> bool {
        self.hashes == other.hashes
    }

    /// Whether a request with this `Authorization` header may go on.
    pub async fn admit(&self, authorization: Option<&HeaderValue>) -> bool {
        let Some(decoy) = self.hashes.values().next() else {
            return true;
        };
        let Some(header) = authorization else {
            return false;
        };
        if self.accepted.lock().contains(header.as_bytes()) {
            return true;
        }
        let Some((name, password)) = credentials(header) else {
            return false;
        };

        // An unknown name costs as much as a known one, so timing does not reveal the names.
        let known = self.hashes.get(&name);
        let hash = known.unwrap_or(decoy).clone();
        let turn = BCRYPT_TURN.acquire().await;
        let check = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            bcrypt::verify(password, &hash)
        });
        let admitted = matches!(check.await, Ok(Ok(true))) && known.is_some();
        if admitted {
            let mut accepted = self.accepted.lock();
            if accepted.len() >= MAX_REMEMBERED {
                accepted.clear();
            }
            accepted.insert(header.as_bytes().to_vec());
        }
        admitted
    }
}

fn credentials(header: &HeaderValue) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = header.to_str().ok()?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let decoded = STANDARD.decode(encoded.trim()).ok()?;
    let mut parts = decoded.splitn(2, |&byte| byte == b':');
    Some((
        String::from_utf8(parts.next()?.to_vec()).ok()?,
        parts.next()?.to_vec(),
    ))
}
