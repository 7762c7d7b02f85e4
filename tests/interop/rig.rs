//! A server with one Redisson client and one lockdog client.

use std::cell::RefCell;
use std::path::Path;
use std::time::Duration;

use lockdog::{Client, Lock};
use testkit::redis::{FromRedisValue, ToRedisArgs};
use testkit::{Cluster, JavaProgram, PATIENCE, Process, Server};

/// The kinds that exclude each other: the holder's, then the rival's.
pub const CONFLICTS: [(&str, &str); 6] = [
    ("mutex", "mutex"),
    ("fair", "fair"),
    ("fenced", "fenced"),
    ("write", "write"),
    ("write", "read"),
    ("read", "write"),
];

pub enum Topology {
    Standalone,
    Cluster,
}

pub struct Setting(pub &'static JavaProgram, pub Topology);

pub fn build_driver(version: &str) -> JavaProgram {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/interop/java");
    let output = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("redisson-{version}"));
    // Maven 3 does not guard its local repository against a concurrent download.
    static MAVEN: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _alone = MAVEN.lock();
    JavaProgram::build(&source, &output, Some(version))
}

pub struct Rig {
    pub java: Java,
    pub client: Client,
    pub redis: Redis,
}

impl Rig {
    /// Both sides get the same `lease`, as services that share locks should.
    pub async fn start(Setting(driver, topology): Setting, lease: Duration) -> Self {
        let (redis, mode) = match topology {
            Topology::Standalone => (Redis::Standalone(Box::new(Server::start())), "single"),
            Topology::Cluster => (Redis::Cluster(Cluster::start()), "cluster"),
        };
        let mut command = driver.command();
        command.args([
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "Driver",
            mode,
        ]);
        let process = Process::spawn(command.arg(redis.url()).arg(lease.as_millis().to_string()));
        let id = process.expect_line("ready ").replace("ready ", "");
        let client = Client::builder(redis.url()).lease(lease).connect().await;
        Self {
            java: Java {
                process,
                id,
                unclaimed: RefCell::default(),
            },
            client: client.unwrap(),
            redis,
        }
    }

    pub fn lock(&self, kind: &str, name: &str) -> Lock {
        match kind {
            "mutex" => self.client.mutex(name),
            "fair" => self.client.fair_mutex(name),
            "fenced" => self.client.fenced_mutex(name),
            "read" => self.client.rwlock(name).read(),
            "write" => self.client.rwlock(name).write(),
            _ => panic!("unknown kind {kind}"),
        }
    }
}

pub enum Redis {
    Standalone(Box<Server>),
    Cluster(Cluster),
}

impl Redis {
    pub fn url(&self) -> String {
        self.nodes()[0].url()
    }

    pub fn nodes(&self) -> &[Server] {
        match self {
            Self::Standalone(server) => std::slice::from_ref(server),
            Self::Cluster(cluster) => cluster.nodes(),
        }
    }

    pub fn node_for(&self, key: &str) -> &Server {
        match self {
            Self::Standalone(server) => server,
            Self::Cluster(cluster) => cluster.node_for(key),
        }
    }

    /// Sends `command` to the server that has `key`.
    pub fn call<T: FromRedisValue>(&self, key: &str, command: impl ToRedisArgs) -> T {
        self.node_for(key).call(command)
    }

    /// Whether anyone listens on one of Redisson's channels for the lock `name`.
    pub fn has_listener(&self, name: &str) -> bool {
        let listens = |node: &Server, listing| {
            let channels = node.try_call::<Vec<String>>(("PUBSUB", listing, "redisson_*"));
            channels.is_ok_and(|channels| channels.iter().any(|channel| channel.contains(name)))
        };
        (self.nodes().iter())
            .any(|node| listens(node, "CHANNELS") || listens(node, "SHARDCHANNELS"))
    }
}

/// The driver in `java/`, whose source lists the actions.
pub struct Java {
    pub process: Process,
    /// Redisson's client id.
    pub id: String,
    /// Answers that arrived while another thread's was awaited.
    unclaimed: RefCell<Vec<String>>,
}

impl Java {
    /// Runs `action` on the main thread.
    pub fn ask(&self, action: &str) -> String {
        self.begin("main", action);
        self.answer("main")
    }

    pub fn begin(&self, thread: &str, action: &str) {
        self.process.send_line(&format!("{thread} {action}"));
    }

    pub fn answer(&self, thread: &str) -> String {
        let prefix = format!("{thread} ");
        let mut unclaimed = self.unclaimed.borrow_mut();
        loop {
            if let Some(index) = unclaimed.iter().position(|line| line.starts_with(&prefix)) {
                let answer = unclaimed.remove(index).split_off(prefix.len());
                assert!(!answer.starts_with("error"), "Java's {thread}: {answer}");
                return answer;
            }
            let line = self.process.next_line(PATIENCE);
            unclaimed.push(line.unwrap_or_else(|| panic!("Java's {thread} did not answer")));
        }
    }
}
