//! The servers of a round, and the faults that hit them.

use std::thread::sleep;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use testkit::{Cluster, SentinelSet, Server};

use crate::schedule::{Fault, Step};
use crate::worker::names;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topology {
    Standalone,
    Sentinel,
    Cluster,
    /// Three independent servers.
    Redlock,
}

impl Topology {
    pub fn faults(self) -> &'static [Fault] {
        use Fault::*;
        match self {
            Self::Standalone | Self::Redlock => &[ScriptFlush, EmptyRestart],
            Self::Sentinel => &[ScriptFlush, SentinelFailover, PrimaryCrash],
            Self::Cluster => &[ScriptFlush, ClusterFailover, PrimaryCrash, SlotMigration],
        }
    }
}

pub enum Deployment {
    Independent(Vec<Server>),
    Sentinel(SentinelSet),
    Cluster(Cluster),
}

impl Deployment {
    pub fn start(topology: Topology) -> Self {
        match topology {
            Topology::Standalone => Self::Independent(vec![Server::start()]),
            Topology::Redlock => Self::Independent((0..3).map(|_| Server::start()).collect()),
            Topology::Sentinel => Self::Sentinel(SentinelSet::start()),
            Topology::Cluster => Self::Cluster(Cluster::start_with_replicas()),
        }
    }

    /// One URL, or one for each server of a Redlock.
    pub fn urls(&self) -> Vec<String> {
        match self {
            Self::Independent(servers) => servers.iter().map(Server::url).collect(),
            Self::Sentinel(set) => vec![set.url()],
            Self::Cluster(cluster) => vec![cluster.url()],
        }
    }

    /// The servers that hold data.
    pub fn servers(&self) -> &[Server] {
        match self {
            Self::Independent(servers) => servers,
            Self::Sentinel(set) => set.servers(),
            Self::Cluster(cluster) => cluster.nodes(),
        }
    }

    /// Everything that a client may connect to.
    pub fn listeners(&self) -> Vec<&Server> {
        let sentinels = match self {
            Self::Sentinel(set) => set.sentinels(),
            _ => &[],
        };
        self.servers().iter().chain(sentinels).collect()
    }

    /// Injects the fault, and returns once the servers are whole again.
    pub fn suffer(&self, mut step: Step) {
        let key = names::any(&mut step.rng);
        match (self, step.fault) {
            (_, Fault::ScriptFlush) => {
                (self.servers().iter()).for_each(|server| server.run(("SCRIPT", "FLUSH")));
            }
            (Self::Independent(servers), Fault::EmptyRestart) => {
                let server = &servers[step.rng.usize(..servers.len())];
                server.kill();
                sleep(step.duration);
                server.restart();
            }
            (Self::Sentinel(set), Fault::SentinelFailover) => {
                let old = set.primary();
                set.failover();
                sleep(step.duration);
                set.rejoin(old);
            }
            (Self::Sentinel(set), Fault::PrimaryCrash) => {
                let old = set.primary();
                set.kill_primary();
                set.rejoin(old);
            }
            (Self::Cluster(cluster), Fault::ClusterFailover) => _ = cluster.failover(&key),
            (Self::Cluster(cluster), Fault::PrimaryCrash) => {
                let old = cluster.node_for(&key);
                let new = cluster.kill_primary(&key);
                old.restart();
                old.wait_until_replicating(new);
                cluster.wait_until_settled();
            }
            (Self::Cluster(cluster), Fault::SlotMigration) => {
                // The lock's key goes first, and leaves its helper keys behind for a while.
                let migration = cluster.begin_migration(&key);
                migration.move_key(&key);
                sleep(step.duration);
                migration.finish();
            }
            (_, fault) => unreachable!("this topology has no {fault:?}"),
        }
    }
}
