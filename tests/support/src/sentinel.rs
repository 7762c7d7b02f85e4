//! A primary and its replicas, watched by three Sentinels.

use std::collections::HashMap;

use crate::{Server, wait_for, wait_until};

/// A replicated service under Sentinel. A primary that is silent for 3 s is failed over.
pub struct SentinelSet {
    sentinels: Vec<Server>,
    servers: Vec<Server>,
}

impl SentinelSet {
    /// The name of the monitored service.
    pub const SERVICE: &str = "locks";

    /// Starts a primary, one replica and three Sentinels.
    pub fn start() -> Self {
        Self::start_with_replicas(1)
    }

    /// Starts a primary, `replicas` replicas and three Sentinels, ready to fail over.
    pub fn start_with_replicas(replicas: usize) -> Self {
        let mut servers = vec![Server::start()];
        for _ in 0..replicas {
            servers.push(servers[0].start_replica());
        }
        let (service, port) = (Self::SERVICE, servers[0].port());
        let configuration = format!(
            "sentinel monitor {service} 127.0.0.1 {port} 2\n\
             sentinel down-after-milliseconds {service} 3000\n\
             sentinel failover-timeout {service} 5000\n"
        );
        let sentinels = (0..3).map(|_| Server::start_sentinel(&configuration));
        let set = Self {
            sentinels: sentinels.collect(),
            servers,
        };
        wait_until("the Sentinels know each other and the replicas", || {
            set.sentinels.iter().all(|sentinel| {
                let view: HashMap<String, String> = sentinel.call(("SENTINEL", "MASTER", service));
                view["num-other-sentinels"] == "2" && view["num-slaves"] == replicas.to_string()
            })
        });
        set
    }

    /// `redis+sentinel://HOST:PORT,HOST:PORT,HOST:PORT/SERVICE`.
    pub fn url(&self) -> String {
        let addresses: Vec<String> = self.sentinels.iter().map(Server::address).collect();
        format!("redis+sentinel://{}/{}", addresses.join(","), Self::SERVICE)
    }

    /// The Sentinel processes.
    pub fn sentinels(&self) -> &[Server] {
        &self.sentinels
    }

    /// The data servers, the original primary first.
    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    /// The server that every running Sentinel names as the primary.
    pub fn primary(&self) -> &Server {
        wait_for("the Sentinels agree", || self.agreed_primary())
    }

    /// Has a Sentinel promote a replica, and returns the new primary. As in production, the old
    /// one goes on accepting writes until Sentinel demotes it, about ten seconds later.
    pub fn failover(&self) -> &Server {
        let old = self.primary();
        wait_until("a Sentinel starts the failover", || {
            let command = ("SENTINEL", "FAILOVER", Self::SERVICE);
            (self.sentinels.iter())
                .find_map(|sentinel| match sentinel.try_call::<()>(command) {
                    Err(error) if error.is_io_error() => None,
                    reply => Some(reply.is_ok()),
                })
                .unwrap_or(false)
        });
        self.successor_of(old)
    }

    /// Kills the primary, and returns the one that the Sentinels elect.
    pub fn kill_primary(&self) -> &Server {
        let old = self.primary();
        old.kill();
        self.successor_of(old)
    }

    /// Makes `server` a replica of the current primary at once, restarting it if it was killed.
    pub fn rejoin(&self, server: &Server) {
        let primary = self.primary();
        let port = primary.port().to_string();
        if server
            .try_call::<()>(("REPLICAOF", "127.0.0.1", &port))
            .is_err()
        {
            server.restart_from_disk(&["--replicaof", "127.0.0.1", &port]);
        }
        server.wait_until_replicating(primary);
    }

    fn successor_of(&self, old: &Server) -> &Server {
        wait_for("the Sentinels name a new primary", || {
            self.agreed_primary().filter(|new| new.port() != old.port())
        })
    }

    fn agreed_primary(&self) -> Option<&Server> {
        let question = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::SERVICE);
        let mut answers = (self.sentinels.iter())
            .filter_map(|sentinel| sentinel.try_call::<(String, u16)>(question).ok());
        let (_, port) = answers.next()?;
        let agreed = answers.all(|(_, other)| other == port);
        (self.servers.iter()).find(|server| agreed && server.port() == port)
    }
}
