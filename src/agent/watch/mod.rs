//! All of the agent's talk with Redis. Each target has a supervisor that follows its topology, and
//! each primary a watcher that feeds the picture.

mod budget;
mod link;
mod notifications;
mod probe;
mod rejects;
mod reports;
mod sweep;
mod upkeep;
mod watcher;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::formats::Filter;
use super::picture::{NodeId, Picture};
use super::text::printable;
use crate::store::{Address, Node, Store};

/// The deadline of each request.
pub const TIMEOUT: Duration = Duration::from_secs(3);
/// How often the supervisor asks for the topology, which the store caches while all is well.
const SURVEY_INTERVAL: Duration = Duration::from_millis(500);
const PRUNE_INTERVAL: Duration = Duration::from_secs(10);

pub type SharedPicture = Arc<Mutex<Picture>>;

/// Watches one target until the future is dropped.
pub async fn supervise(picture: SharedPicture) {
    let (target, filter) = {
        let picture = picture.lock();
        (
            picture.target.clone(),
            Arc::new(Filter::new(&picture.target, &picture.settings.groups)),
        )
    };
    let store = Store::new(target.endpoint.clone(), TIMEOUT);
    let mut supervisor = Supervisor {
        picture,
        filter,
        watchers: HashMap::new(),
    };
    let mut pruned = Instant::now();
    loop {
        if target.node_only {
            let nodes: Vec<_> = target
                .endpoint
                .seeds()
                .iter()
                .map(|seed| store.node(seed))
                .collect();
            supervisor.watch(&nodes).await;
            supervisor.picture.lock().rehome(|_| None);
        } else {
            supervisor.follow(&store).await;
        }
        if pruned.elapsed() >= PRUNE_INTERVAL {
            pruned = Instant::now();
            supervisor.picture.lock().prune();
        }
        sleep(SURVEY_INTERVAL).await;
    }
}

/// Logs why Redis is down, unless that is the same as before.
fn log_down(target: &str, previous: Option<&str>, error: &str) {
    if previous != Some(error) {
        tracing::warn!(
            target = &*printable(target),
            "Redis is down: {}",
            printable(error)
        );
    }
}

struct Supervisor {
    picture: SharedPicture,
    filter: Arc<Filter>,
    /// Each set holds one task, and aborts it when dropped.
    watchers: HashMap<Address, (NodeId, JoinSet<()>)>,
}

impl Supervisor {
    async fn follow(&mut self, store: &Store) {
        let error = match store.topology().await {
            Ok(topology) => {
                self.watch(topology.primaries()).await;
                let home =
                    |key: &[u8]| Some(self.watchers.get(topology.node_for(key).ok()?.address())?.0);
                self.picture.lock().rehome(home);
                (!topology.is_complete())
                    .then(|| "some of the cluster's slots have no primary".to_owned())
            }
            Err(error) => Some(error.to_string()),
        };
        let previous = std::mem::replace(&mut self.picture.lock().error, error.clone());
        if let Some(error) = error {
            let target = self.picture.lock().target.name.clone();
            log_down(&target, previous.as_deref(), &error);
        }
    }

    /// Starts and stops watchers so that exactly these nodes have one.
    async fn watch(&mut self, nodes: &[Node]) {
        let is_gone =
            |address: &Address, _: &mut _| !nodes.iter().any(|node| node.address() == address);
        let retired: Vec<_> = self.watchers.extract_if(is_gone).collect();
        let mut failed_over_from = None;
        for (_, (id, mut task)) in retired {
            task.shutdown().await;
            let mut picture = self.picture.lock();
            let answered_at = picture.retire_node(id).and_then(|node| node.answered_at);
            failed_over_from = answered_at.or(Some(picture.clock.now()));
        }
        for node in nodes {
            if let Some((_, task)) = self.watchers.get_mut(node.address()) {
                // A watcher that has crashed must not leave a picture that looks healthy.
                if task.try_join_next().is_none() {
                    continue;
                }
            }
            let mut picture = self.picture.lock();
            let known = self.watchers.get(node.address()).map(|(id, _)| *id);
            let id = known.unwrap_or_else(|| picture.add_node(node.address().to_string()));
            if failed_over_from.is_some() {
                let now = picture.clock.now();
                (picture.node(id).answered_at, picture.node(id).disturbed_at) =
                    (failed_over_from, Some(now));
            }
            let mut task = JoinSet::new();
            task.spawn(watcher::watch(
                id,
                node.clone(),
                self.picture.clone(),
                self.filter.clone(),
            ));
            self.watchers.insert(node.address().clone(), (id, task));
        }
    }
}
