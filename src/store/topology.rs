use super::{Error, Node, Result};

pub(super) const SLOTS: usize = 16384;
/// In a slot table: no primary serves the slot.
pub(super) const UNSERVED: u16 = u16::MAX;

/// Which primary serves which key, at one moment.
#[derive(Debug)]
pub struct Topology {
    pub(super) primaries: Vec<Node>,
    /// In a cluster, each slot's index into `primaries`.
    pub(super) slots: Option<Box<[u16]>>,
    /// The major version that HELLO gave, or 0.
    pub(super) version: u32,
    pub(super) failing_over: bool,
}

impl Topology {
    /// Every primary, ordered by address.
    pub fn primaries(&self) -> &[Node] {
        &self.primaries
    }

    /// Whether this is a Redis Cluster.
    pub fn is_cluster(&self) -> bool {
        self.slots.is_some()
    }

    /// Whether Sentinel is replacing the primary, which may go on accepting writes that are doomed.
    pub fn is_failing_over(&self) -> bool {
        self.failing_over
    }

    /// Whether every slot has a primary.
    pub fn is_complete(&self) -> bool {
        self.slots
            .as_ref()
            .is_none_or(|slots| !slots.contains(&UNSERVED))
    }

    /// Whether locks use SPUBLISH and SSUBSCRIBE, as Redisson does in a cluster from Redis 7.
    pub fn has_sharded_channels(&self) -> bool {
        self.is_cluster() && self.version >= 7
    }

    /// The command that announces a release.
    pub fn publish_command(&self) -> &'static str {
        if self.has_sharded_channels() {
            "SPUBLISH"
        } else {
            "PUBLISH"
        }
    }

    /// The primary that serves `key`.
    pub fn node_for(&self, key: &[u8]) -> Result<&Node> {
        let slot = if self.is_cluster() { slot_of(key) } else { 0 };
        self.index_for(slot).map(|index| &self.primaries[index])
    }

    /// Where in [`Self::primaries`] the primary that serves `slot` is.
    pub(crate) fn index_for(&self, slot: u16) -> Result<usize> {
        match self
            .slots
            .as_ref()
            .map_or(0, |slots| slots[usize::from(slot)])
        {
            UNSERVED => Err(Error::Unreachable(format!(
                "no cluster node serves slot {slot}"
            ))),
            index => Ok(index.into()),
        }
    }
}

/// The cluster slot of a key or a sharded channel.
pub fn slot_of(key: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(hash_tag(key).unwrap_or(key)) % SLOTS as u16
}

/// What stands between the first `{` and the next `}`, unless that is nothing.
pub(super) fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
    let tag = &rest[..rest.iter().position(|&byte| byte == b'}')?];
    (!tag.is_empty()).then_some(tag)
}
