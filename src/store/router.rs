use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use redis::{Cmd, Value, pipe};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Address, Endpoint, Error, Node, Result, Script, Topology,
    connection::Dialer,
    discovery::{self, Survey},
};

/// How long a topology is trusted when nothing fails. A primary that Sentinel has replaced may
/// go on accepting writes, so only the Sentinels can tell.
const SENTINEL_TRUST: Duration = Duration::from_millis(500);
const TRUST: Duration = Duration::from_secs(10);
/// Failures cause at most one survey in this time.
const SURVEY_PAUSE: Duration = Duration::from_millis(20);
/// How long a survey may delay requests that the known topology could serve.
const RESURVEY_LIMIT: Duration = Duration::from_millis(250);
/// How many known cluster nodes a survey asks, besides one seed.
const SURVEY_WIDTH: usize = 3;

/// A Redis deployment of any topology. It connects on first use. Clones share connections, which
/// live on the runtime that opened them.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    endpoint: Endpoint,
    dialer: Arc<Dialer>,
    sentinels: Vec<Node>,
    nodes: Mutex<HashMap<Address, Node>>,
    known: Mutex<Option<Known>>,
    surveying: tokio::sync::Mutex<()>,
}

struct Known {
    topology: Arc<Topology>,
    not_before: Instant,
    trusted_until: Instant,
}

impl Store {
    /// Every connection attempt and every request gets `timeout`.
    pub fn new(endpoint: Endpoint, timeout: Duration) -> Self {
        let dialer = |login, database| {
            let (tls, suspect) = (endpoint.tls.clone(), Arc::<AtomicBool>::default());
            Arc::new(Dialer {
                login,
                database,
                tls,
                timeout,
                suspect,
                answered: AtomicBool::new(false),
            })
        };
        let sentinels = endpoint.sentinel.iter().flat_map(|sentinel| {
            let dialer = dialer(sentinel.login.clone(), 0);
            endpoint
                .seeds
                .iter()
                .map(move |seed| Node::new(seed.clone(), dialer.clone()))
        });
        Self(Arc::new(Inner {
            sentinels: sentinels.collect(),
            dialer: dialer(endpoint.login.clone(), endpoint.database),
            endpoint,
            nodes: Mutex::default(),
            known: Mutex::default(),
            surveying: Default::default(),
        }))
    }

    /// What this store was made from.
    pub fn endpoint(&self) -> &Endpoint {
        &self.0.endpoint
    }

    /// The deadline of one request.
    pub fn timeout(&self) -> Duration {
        self.0.dialer.timeout
    }

    /// Whether the last survey found a cluster.
    pub fn is_cluster(&self) -> bool {
        self.last_topology()
            .is_some_and(|topology| topology.is_cluster())
    }

    /// Every primary, ordered by address, including those that are down.
    pub async fn primaries(&self) -> Result<Vec<Node>> {
        Ok(self.topology().await?.primaries.clone())
    }

    /// The primary that serves `key`.
    pub async fn node_for(&self, key: &[u8]) -> Result<Node> {
        self.topology().await?.node_for(key).cloned()
    }

    /// Closes the connections that no request is using.
    pub(crate) fn close(&self) {
        self.0.known.lock().take();
        let nodes = std::mem::take(&mut *self.0.nodes.lock());
        nodes
            .values()
            .chain(&self.0.sentinels)
            .for_each(Node::disconnect);
    }

    /// Makes the next request survey the topology first.
    pub fn distrust_topology(&self) {
        self.0.dialer.suspect.store(true, Relaxed);
    }

    /// The current topology. Once one is known, it stands in whenever a survey fails.
    pub async fn topology(&self) -> Result<Arc<Topology>> {
        match self.trusted_topology() {
            Some(topology) => Ok(topology),
            None => self.resurvey().boxed().await,
        }
    }

    /// The topology as last surveyed, however long ago.
    pub(crate) fn last_topology(&self) -> Option<Arc<Topology>> {
        self.0
            .known
            .lock()
            .as_ref()
            .map(|known| known.topology.clone())
    }

    /// The topology, if it needs no new survey.
    pub(crate) fn trusted_topology(&self) -> Option<Arc<Topology>> {
        let known = self.0.known.lock();
        let known = known.as_ref()?;
        let fixed = !known.topology.is_cluster()
            && self.0.sentinels.is_empty()
            && self.0.endpoint.seeds.len() == 1;
        let until = if self.0.dialer.suspect.load(Relaxed) {
            known.not_before
        } else {
            known.trusted_until
        };
        (fixed || Instant::now() < until).then(|| known.topology.clone())
    }

    async fn resurvey(&self) -> Result<Arc<Topology>> {
        let last = self.last_topology();
        // With nothing known, callers fail side by side rather than one after the other.
        let _turn = match last {
            Some(_) => Some(self.0.surveying.lock().await),
            None => None,
        };
        if let Some(topology) = self.trusted_topology() {
            return Ok(topology);
        }
        self.0.dialer.suspect.store(false, Relaxed);
        let trust = if self.0.sentinels.is_empty() {
            TRUST
        } else {
            SENTINEL_TRUST
        };
        let (topology, pause, trust) = match last {
            None => (self.adopt(self.survey().await?), SURVEY_PAUSE, trust),
            Some(last) => {
                // A survey that takes longer goes on by itself, for later requests.
                let store = self.clone();
                let survey =
                    tokio::spawn(
                        async move { store.survey().await.map(|survey| store.adopt(survey)) },
                    );
                match timeout(RESURVEY_LIMIT, survey).await {
                    Ok(Ok(Ok(topology))) => (topology, SURVEY_PAUSE, trust),
                    Ok(_) => (last, SURVEY_PAUSE, trust),
                    Err(_) => (
                        self.last_topology().unwrap_or(last),
                        RESURVEY_LIMIT * 4,
                        TRUST,
                    ),
                }
            }
        };
        let now = Instant::now();
        let known = Known {
            topology: topology.clone(),
            not_before: now + pause,
            trusted_until: now + trust,
        };
        *self.0.known.lock() = Some(known);
        Ok(topology)
    }

    async fn survey(&self) -> Result<Survey> {
        if let Some(service) = self.0.endpoint.sentinel_service() {
            return discovery::ask_sentinels(&self.0.sentinels, service).await;
        }
        let mut asked: Vec<_> = self
            .0
            .endpoint
            .seeds
            .iter()
            .map(|seed| self.node(seed))
            .collect();
        if self.is_cluster() {
            asked = fastrand::choose_multiple(asked, 1);
            asked.extend(fastrand::choose_multiple(
                self.0.nodes.lock().values().cloned(),
                SURVEY_WIDTH,
            ));
        }
        let survey = discovery::ask_nodes(&asked).await?;
        if survey.slots.is_none() && self.0.endpoint.seeds.len() > 1 {
            return Err(Error::Invalid(format!(
                "{} is not a cluster node, and only a cluster's URL can list several hosts",
                survey.primaries[0]
            )));
        }
        if survey.primaries.is_empty() {
            return Err(Error::Unreachable(format!(
                "the cluster at {} has no slots assigned",
                self.0.endpoint
            )));
        }
        Ok(survey)
    }

    /// Turns a survey into the known topology, and drops the nodes that have left.
    fn adopt(&self, survey: Survey) -> Arc<Topology> {
        let Survey {
            primaries,
            replicas,
            slots,
            version,
            failing_over,
        } = survey;
        let members = primaries.iter().chain(&replicas);
        let nodes = members
            .map(|address| (address.clone(), self.node(address)))
            .collect();
        *self.0.nodes.lock() = nodes;
        let primaries = primaries.iter().map(|address| self.node(address)).collect();
        let topology = Arc::new(Topology {
            primaries,
            slots,
            version,
            failing_over,
        });
        if let Some(known) = &mut *self.0.known.lock() {
            known.topology = topology.clone();
        }
        topology
    }

    /// The node at `address`, with its shared connection if it has one.
    pub fn node(&self, address: &Address) -> Node {
        let mut nodes = self.0.nodes.lock();
        let new = || Node::new(address.clone(), self.0.dialer.clone());
        nodes.entry(address.clone()).or_insert_with(new).clone()
    }

    /// The node that a MOVED or ASK reply from `origin` points to.
    pub(crate) fn redirect(&self, origin: &Address, error: &Error) -> Option<Node> {
        let Error::Server { code, detail, .. } = error else {
            return None;
        };
        if code != "MOVED" && code != "ASK" {
            return None;
        }
        let (host, port) = detail.split_once(' ')?.1.rsplit_once(':')?;
        Some(self.node(&origin.sibling(host.trim_matches(['[', ']']), port.parse().ok()?)))
    }

    /// Sends a command that is safe to repeat to the primary of `key`, following redirections.
    pub async fn call(&self, key: &[u8], command: &Cmd) -> Result<Value> {
        let deadline = Instant::now() + self.timeout();
        let (mut node, mut asking) = (self.node_for(key).await?, false);
        loop {
            let mut commands = pipe();
            if asking {
                commands.cmd("ASKING");
            }
            let error = match node
                .pipeline(commands.add_command(command.clone()))
                .await?
                .pop()
            {
                Some(Value::ServerError(error)) => Error::from_reply(node.address(), &error),
                reply => return Ok(reply.unwrap_or_default()),
            };
            if !error.is_transient() || Instant::now() >= deadline {
                return Err(error);
            }
            asking = error.code() == Some("ASK");
            node = match self.redirect(node.address(), &error) {
                Some(next) => next,
                None => {
                    sleep(SURVEY_PAUSE * 2).await;
                    self.node_for(key).await?
                }
            };
        }
    }

    /// Runs a script that is safe to repeat on the primary of its first key.
    pub async fn eval(&self, script: &Script, keys: &[&[u8]], args: &[&[u8]]) -> Result<Value> {
        let key = keys.first().copied().unwrap_or_default();
        let command = |cached| {
            script
                .command(cached, 0)
                .arg(keys.len())
                .arg(keys)
                .arg(args)
                .take()
        };
        match self.call(key, &command(true)).await {
            Err(error) if error.code() == Some("NOSCRIPT") => self.call(key, &command(false)).await,
            outcome => outcome,
        }
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Store({})", self.0.endpoint)
    }
}
