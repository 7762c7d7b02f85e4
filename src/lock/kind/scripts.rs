//! Every lock script: its Lua files, and what it is called with.
//!
//! Each verb has a script of its own, because Redis sets up all of a script's functions at every
//! call. Renewals name as few keys as they can: a migrating slot serves only calls whose keys are
//! all on one node.

use std::sync::LazyLock;

use self::Setting::{Lease, Linger, Presence, Publish};
use super::Item::{self, Beside, Field, HostField, Key, OwnBeside, Share};
use crate::store::{Script, layout};

const INTENT: Item = OwnBeside(layout::WRITER_INTENT);
const CHANNEL: Item = Beside(layout::MUTEX_CHANNEL);
const RW_CHANNEL: Item = Beside(layout::RWLOCK_CHANNEL);
const FAIR_KEYS: &[Item] = &[
    Key,
    Beside(layout::FAIR_QUEUE),
    Beside(layout::FAIR_DEADLINES),
    OwnBeside(layout::FAIR_LIVENESS),
];

/// An argument that is the same for all locks in a call. In Lua it is a variable of this name.
#[derive(Clone, Copy, Debug)]
pub(super) enum Setting {
    Lease,
    Presence,
    Linger,
    /// PUBLISH or SPUBLISH.
    Publish,
}

/// KEYS is each lock's `keys` in turn. ARGV is the `settings`, and then each lock's `arguments`.
pub(super) struct Shape {
    pub keys: &'static [Item],
    pub settings: &'static [Setting],
    pub arguments: &'static [Item],
}

macro_rules! procedures {
    ($($name:ident($keys:expr, $settings:expr, $arguments:expr) = $($file:literal)+;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(super) enum Procedure { $($name),* }

        impl Procedure {
            pub fn script(self) -> (&'static Script, &'static Shape) {
                match self {$(Self::$name => {
                    const SHAPE: Shape = Shape { keys: $keys, settings: $settings, arguments: $arguments };
                    static SCRIPT: LazyLock<Script> = LazyLock::new(|| {
                        SHAPE.script(concat!($(include_str!(concat!("lua/", $file, ".lua"))),+))
                    });
                    (&SCRIPT, &SHAPE)
                })*}
            }
        }
    };
}

procedures! {
    Acquire(&[Key], &[Lease], &[Field])
        = "common/acquiring" "mutex/acquire";
    Renew(&[Key], &[Lease], &[Field])
        = "mutex/renew";
    Verify(&[Key], &[], &[Field])
        = "mutex/verify";
    Release(&[Key], &[Publish], &[Field, CHANNEL])
        = "common/announce" "mutex/release";
    Park(&[Key], &[Linger], &[Field])
        = "mutex/park";

    FencedAcquire(&[Key, Beside(layout::FENCING_COUNTER)], &[Lease], &[Field])
        = "common/acquiring" "mutex/acquire";

    FairAcquire(FAIR_KEYS, &[Lease, Presence, Publish], &[Field, CHANNEL])
        = "common/acquiring" "common/announce" "fair/queue" "fair/acquire";
    FairRelease(FAIR_KEYS, &[Publish], &[Field, CHANNEL])
        = "common/announce" "fair/queue" "fair/release";

    ReadAcquire(&[Key, Share, INTENT], &[Lease], &[Field, HostField])
        = "common/acquiring" "rwlock/extend" "rwlock/read_acquire";
    ReadRenew(&[Key, Share], &[Lease], &[Field])
        = "rwlock/extend" "rwlock/renew";
    ReadVerify(&[Key, Share], &[], &[Field])
        = "mutex/verify";
    ReadRelease(&[Key, Share], &[Publish], &[Field, RW_CHANNEL])
        = "common/announce" "rwlock/shares" "rwlock/read_release";

    WriteAcquire(&[Key, INTENT], &[Lease, Presence], &[Field])
        = "common/acquiring" "rwlock/extend" "rwlock/write_acquire";
    WriteRenew(&[Key], &[Lease], &[Field])
        = "rwlock/extend" "rwlock/renew";
    WriteRelease(&[Key, INTENT], &[Publish], &[Field, RW_CHANNEL])
        = "common/announce" "rwlock/shares" "rwlock/write_release";
}

impl Shape {
    /// Puts `body`, which defines `step`, between the variables that it uses and the loop that runs it.
    fn script(&self, body: &str) -> Script {
        let mut source = format!(
            "local call, now, NO = redis.call, 0, -1\n\
             local KEYS_EACH, ARGUMENTS_EACH, FIRST_ARGUMENT = {}, {}, {}\n",
            self.keys.len(),
            self.arguments.len(),
            self.settings.len() + 1,
        );
        for (setting, index) in self.settings.iter().zip(1..) {
            source += &format!(
                "local {} = ARGV[{index}]\n",
                format!("{setting:?}").to_lowercase()
            );
        }
        Script::composed(source + body + include_str!("lua/common/batch.lua"))
    }
}
