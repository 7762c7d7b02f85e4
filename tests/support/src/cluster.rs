//! A Redis Cluster.

use redis::{FromRedisValue, ToRedisArgs};

use crate::{Server, wait_for, wait_until};

const SLOTS: usize = 16384;

/// Cluster-enabled servers that share the slots evenly. A primary that is silent for 3 s is
/// failed over, and the other shards stay available while one is down.
pub struct Cluster {
    nodes: Vec<Server>,
}

impl Cluster {
    /// One node that owns every slot: the quickest way to meet the cross-slot rules.
    pub fn single_node() -> Self {
        Self::start_with(1, 0, &[])
    }

    /// Three primaries.
    pub fn start() -> Self {
        Self::start_with(3, 0, &[])
    }

    /// Three primaries with a replica each.
    pub fn start_with_replicas() -> Self {
        Self::start_with(3, 1, &[])
    }

    /// `primaries` shards with `replicas` replicas each, every node given `extra` arguments.
    pub fn start_with(primaries: usize, replicas: usize, extra: &[&str]) -> Self {
        let options = "--cluster-enabled yes --cluster-node-timeout 3000 \
            --cluster-require-full-coverage no --cluster-replica-validity-factor 0 \
            --cluster-allow-replica-migration no";
        let args: Vec<&str> = options.split(' ').chain(extra.iter().copied()).collect();
        let count = primaries * (1 + replicas);
        let nodes: Vec<Server> = (0..count).map(|_| Server::start_with(&args)).collect();
        for (index, node) in nodes.iter().enumerate() {
            node.run(("CLUSTER", "SET-CONFIG-EPOCH", index + 1));
            if index < primaries {
                let slots = index * SLOTS / primaries..(index + 1) * SLOTS / primaries;
                node.run(("CLUSTER", "ADDSLOTS", slots.collect::<Vec<_>>()));
            }
            for earlier in &nodes[..index] {
                node.run(("CLUSTER", "MEET", "127.0.0.1", earlier.port()));
            }
        }
        let pairs = || (primaries..count).map(|index| (&nodes[index], &nodes[index % primaries]));
        for (replica, primary) in pairs() {
            let command = ("CLUSTER", "REPLICATE", id(primary));
            wait_until("a replica meets its primary", || {
                replica.try_call::<()>(&command).is_ok()
            });
        }
        for (replica, primary) in pairs() {
            replica.wait_until_replicating(primary);
        }
        let cluster = Self { nodes };
        cluster.wait_until_settled();
        cluster
    }

    /// The URL of the first node.
    pub fn url(&self) -> String {
        self.nodes[0].url()
    }

    /// Every node, the original primaries first.
    pub fn nodes(&self) -> &[Server] {
        &self.nodes
    }

    /// The running nodes that are primaries now.
    pub fn primaries(&self) -> Vec<&Server> {
        self.nodes.iter().filter(|node| node.is_primary()).collect()
    }

    /// The slot of `key`.
    pub fn slot(&self, key: &str) -> u16 {
        let ask = |node: &Server| node.try_call(("CLUSTER", "KEYSLOT", key)).ok();
        self.nodes.iter().find_map(ask).expect("a running node")
    }

    /// The running primary that owns the slot of `key`.
    pub fn node_for(&self, key: &str) -> &Server {
        let slot = self.slot(key);
        wait_for("the slot has an owner", || {
            (self.nodes.iter()).find(|node| view(node).iter().any(|e| e.myself && e.owns(slot)))
        })
    }

    /// Sends `command` to the owner of `key`.
    #[track_caller]
    pub fn call<T: FromRedisValue>(&self, key: &str, command: impl ToRedisArgs) -> T {
        self.node_for(key).call(command)
    }

    /// The keys on all primaries that match `pattern`, sorted.
    pub fn keys(&self, pattern: &str) -> Vec<String> {
        let primaries = self.primaries();
        let mut keys: Vec<String> = primaries.iter().flat_map(|p| p.keys(pattern)).collect();
        keys.sort();
        keys
    }

    /// Moves the slot of `key` to another primary, and returns that primary.
    pub fn migrate(&self, key: &str) -> &Server {
        self.begin_migration(key).finish()
    }

    /// Marks the slot of `key` as migrating to another primary, and moves nothing yet.
    pub fn begin_migration(&self, key: &str) -> Migration<'_> {
        let (slot, source) = (self.slot(key), self.node_for(key));
        let mut others = self.primaries().into_iter();
        let target = others.find(|node| node.port() != source.port());
        let target = target.expect("a second primary");
        target.run(("CLUSTER", "SETSLOT", slot, "IMPORTING", id(source)));
        source.run(("CLUSTER", "SETSLOT", slot, "MIGRATING", id(target)));
        Migration {
            cluster: self,
            slot,
            source,
            target,
        }
    }

    /// Swaps the owner of `key` with its replica, losing no write, and returns the new owner.
    pub fn failover(&self, key: &str) -> &Server {
        let old = self.node_for(key);
        let new = self.replica_of(old);
        // The replica gives up after five seconds, which a busy machine can use up.
        let mut polls = 0;
        wait_until("the replica takes over", || {
            if polls % 250 == 0 {
                let _ = new.try_call::<()>(("CLUSTER", "FAILOVER"));
            }
            polls += 1;
            new.is_primary()
        });
        old.wait_until_replicating(new);
        self.wait_until_settled();
        new
    }

    /// Kills the owner of `key`, and returns the replica that is elected. [`Server::restart`]
    /// brings the old owner back as a replica.
    pub fn kill_primary(&self, key: &str) -> &Server {
        let old = self.node_for(key);
        let new = self.replica_of(old);
        old.kill();
        wait_until("the replica is elected", || new.is_primary());
        self.wait_until_settled();
        new
    }

    /// A replica of `primary`.
    pub fn replica_of(&self, primary: &Server) -> &Server {
        let port = Some(primary.port().to_string());
        wait_for("the primary has a replica", || {
            (self.nodes.iter()).find(|node| node.info("master_port") == port)
        })
    }

    /// Waits until every running node is healthy and has the same picture of the cluster.
    pub fn wait_until_settled(&self) {
        wait_until("the cluster settles", || {
            let mut pictures = self.nodes.iter().filter_map(|node| {
                let info: String = node.try_call(("CLUSTER", "INFO")).ok()?;
                let mut picture: Vec<_> = (view(node).into_iter())
                    .map(|entry| (entry.id, entry.primary, entry.slots))
                    .collect();
                picture.sort();
                Some((info.contains("cluster_state:ok"), picture))
            });
            let first = pictures.next().expect("a running node");
            first.0 && first.1.len() == self.nodes.len() && pictures.all(|other| other == first)
        });
    }
}

/// A slot on its way between primaries. Until [`Self::finish`], absent keys answer ASK and
/// requests for keys on both sides answer TRYAGAIN.
#[must_use]
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: u16,
    /// The primary that is giving the slot up.
    pub source: &'a Server,
    /// The primary that is receiving it.
    pub target: &'a Server,
}

impl<'a> Migration<'a> {
    /// Moves one key, if it exists.
    pub fn move_key(&self, key: &str) {
        self.move_keys(&[key.into()]);
    }

    /// Moves the remaining keys, hands the slot over and returns its new owner.
    pub fn finish(self) -> &'a Server {
        let hand_over = ("CLUSTER", "SETSLOT", self.slot, "NODE", id(self.target));
        loop {
            let list = ("CLUSTER", "GETKEYSINSLOT", self.slot, 1000);
            let keys: Vec<Vec<u8>> = self.source.call(list);
            if keys.is_empty() {
                break;
            }
            self.move_keys(&keys);
        }
        self.target.run(&hand_over);
        for node in self.cluster.primaries() {
            node.run(&hand_over);
        }
        self.cluster.wait_until_settled();
        self.target
    }

    fn move_keys(&self, keys: &[Vec<u8>]) {
        let destination = ("127.0.0.1", self.target.port(), "", 0, 30_000);
        (self.source).run(("MIGRATE", destination, "REPLACE", "KEYS", keys));
    }
}

/// A line of `CLUSTER NODES`.
struct Entry {
    id: String,
    myself: bool,
    primary: String,
    slots: Vec<(u16, u16)>,
}

impl Entry {
    fn owns(&self, slot: u16) -> bool {
        (self.slots.iter()).any(|&(first, last)| (first..=last).contains(&slot))
    }
}

/// The cluster as `node` sees it; empty if the node is down.
fn view(node: &Server) -> Vec<Entry> {
    let text: String = node.try_call(("CLUSTER", "NODES")).unwrap_or_default();
    let range = |text: &&str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some((first.parse().ok()?, last.parse().ok()?))
    };
    let entry = |line: &str| {
        let fields: Vec<&str> = line.split(' ').collect();
        Entry {
            id: fields[0].into(),
            myself: fields[2].contains("myself"),
            primary: fields[3].into(),
            slots: fields[8..].iter().filter_map(range).collect(),
        }
    };
    text.lines().map(entry).collect()
}

fn id(node: &Server) -> String {
    node.call(("CLUSTER", "MYID"))
}
