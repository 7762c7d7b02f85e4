use std::{borrow::Cow, sync::OnceLock};

use redis::Cmd;

/// A Lua script, called by its digest when the server has it.
///
/// A miss is answered with EVAL rather than SCRIPT LOAD: it needs one round trip, one node and no
/// further permission.
#[derive(Debug)]
pub struct Script {
    source: Cow<'static, str>,
    digest: OnceLock<String>,
}

impl Script {
    /// A script with this source.
    pub const fn new(source: &'static str) -> Self {
        Self {
            source: Cow::Borrowed(source),
            digest: OnceLock::new(),
        }
    }

    pub(crate) fn composed(source: String) -> Self {
        Self {
            source: source.into(),
            digest: OnceLock::new(),
        }
    }

    /// The start of a call, with room for about `arguments` more arguments.
    pub(crate) fn command(&self, cached: bool, arguments: usize) -> Cmd {
        let mut command = Cmd::with_capacity(arguments + 3, 64 + 32 * arguments);
        if cached {
            let digest = || sha1_smol::Sha1::from(&*self.source).digest().to_string();
            command.arg("EVALSHA").arg(self.digest.get_or_init(digest));
        } else {
            command.arg("EVAL").arg(&*self.source);
        }
        command
    }
}
