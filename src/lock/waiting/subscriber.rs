//! Keeping Redis subscribed to the channels in use, through failures and slot moves.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use redis::{PushInfo, PushKind, Value, cmd, pipe};
use tokio::{sync::broadcast, task::JoinHandle};

use super::channels::{Channels, Event, Name, Subscription};
use crate::{
    lock::{
        Feature,
        clock::{Tick, backoff},
        degraded::Degradations,
    },
    store::{Address, Connection, Error, Node, Result, Store},
};

/// A subscription is silent by nature, so only a ping shows that its socket has died.
const PING_PERIOD: Duration = Duration::from_secs(5);
const DENIAL_PAUSE: Duration = Duration::from_secs(30);

/// The subscriptions of one client to one Redis deployment. Its task starts with the first one.
pub(in crate::lock) struct Subscriber {
    pub(super) channels: Arc<Channels>,
    store: Store,
    degradations: Arc<Degradations>,
    task: Mutex<Task>,
}

enum Task {
    Unstarted,
    Started(JoinHandle<()>),
    Closed,
}

struct Keeper {
    channels: Arc<Channels>,
    store: Store,
    degradations: Arc<Degradations>,
    connections: HashMap<Address, Connection>,
    /// Channels whose subscription failed, and when to try them again.
    failed: Vec<Name>,
    retry_at: Tick,
    failures: u32,
}

impl Subscriber {
    pub fn new(store: Store, degradations: Arc<Degradations>) -> Self {
        Self {
            channels: Arc::default(),
            store,
            degradations,
            task: Mutex::new(Task::Unstarted),
        }
    }

    /// Listens on a lock's channel.
    pub(super) fn join(&self, name: &[u8]) -> Subscription {
        let subscription = self.channels.join(name, false);
        self.start();
        subscription
    }

    /// Listens on a channel whose messages matter, and which is never sharded.
    pub fn listen(&self, name: &str) -> (Subscription, Option<broadcast::Receiver<Event>>) {
        let subscription = self.channels.join(name.as_bytes(), true);
        let events = subscription
            .channel
            .events
            .as_ref()
            .map(broadcast::Sender::subscribe);
        self.start();
        (subscription, events)
    }

    /// Notes that so many `listeners` heard this process release the channel's lock.
    pub fn released(&self, name: &[u8], listeners: u32) {
        self.channels.released(name, listeners);
        self.start();
    }

    fn start(&self) {
        let mut task = self.task.lock();
        match &*task {
            Task::Unstarted => {}
            // The runtime that it ran on has stopped.
            Task::Started(running) if running.is_finished() => self.channels.lose(|_, _| true),
            _ => return,
        }
        let keeper = Keeper {
            channels: self.channels.clone(),
            store: self.store.clone(),
            degradations: self.degradations.clone(),
            connections: HashMap::new(),
            failed: Vec::new(),
            retry_at: Tick::NEVER,
            failures: 0,
        };
        *task = Task::Started(tokio::spawn(keeper.run()));
    }

    /// Ends the task and its connections, and wakes every waiter.
    pub fn close(&self) {
        if let Task::Started(task) = std::mem::replace(&mut *self.task.lock(), Task::Closed) {
            task.abort();
        }
        self.channels.lose(|_, _| true);
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.close();
    }
}

impl Keeper {
    async fn run(mut self) {
        let mut next_ping = Tick::now() + PING_PERIOD;
        loop {
            self.unsubscribe_idle().await;
            self.subscribe_wanted().await;
            if Tick::now() >= next_ping {
                self.ping().await;
                next_ping = Tick::now() + PING_PERIOD;
            }
            let next_idle = self
                .channels
                .state
                .lock()
                .idle
                .front()
                .map_or(Tick::NEVER, |(at, _)| *at);
            next_idle
                .min(next_ping)
                .min(self.retry_at)
                .limit(self.channels.changed.notified())
                .await;
        }
    }

    async fn subscribe_wanted(&mut self) {
        let mut wanted = std::mem::take(&mut self.channels.state.lock().wanted);
        if Tick::now() >= self.retry_at {
            wanted.append(&mut self.failed);
            self.retry_at = Tick::NEVER;
        }
        if wanted.is_empty() {
            return;
        }
        wanted.sort_unstable();
        wanted.dedup();
        let topology = match self.store.topology().await {
            Ok(topology) => topology,
            Err(error) => return self.postpone(wanted, &error),
        };
        let mut by_node = HashMap::<Address, (Node, Vec<(Name, bool)>)>::new();
        for name in wanted {
            let state = self.channels.state.lock();
            let Some(entry) = state
                .entries
                .get(&name)
                .filter(|entry| entry.node.is_none())
            else {
                continue;
            };
            let sharded = topology.has_sharded_channels() && entry.channel.events.is_none();
            drop(state);
            let any =
                || Ok(fastrand::choice(topology.primaries()).expect("a topology has a primary"));
            match if sharded {
                topology.node_for(&name)
            } else {
                any()
            } {
                Ok(node) => by_node
                    .entry(node.address().clone())
                    .or_insert((node.clone(), Vec::new()))
                    .1
                    .push((name, sharded)),
                Err(error) => self.postpone([name], &error),
            }
        }
        for (node, names) in by_node.into_values() {
            if let Err(error) = self.subscribe(&node, &names).await {
                self.disconnect(node.address());
                self.postpone(names.into_iter().map(|(name, _)| name), &error);
            }
        }
    }

    async fn subscribe(&mut self, node: &Node, names: &[(Name, bool)]) -> Result<()> {
        let address = node.address();
        let mut commands = pipe();
        for (name, sharded) in names {
            commands
                .cmd(if *sharded { "SSUBSCRIBE" } else { "SUBSCRIBE" })
                .arg(&**name);
        }
        let replies = match self.connections.get(address) {
            Some(connection) => connection.pipeline(&commands).await?,
            None => {
                let connection = node.listen(receiver(&self.channels, address)).await?;
                self.connections
                    .entry(address.clone())
                    .or_insert(connection)
                    .pipeline(&commands)
                    .await?
            }
        };
        for ((name, _), reply) in names.iter().zip(replies) {
            if let Value::ServerError(error) = reply {
                self.postpone([name.clone()], &Error::from_reply(address, &error));
            } else if let Some(entry) = self.channels.state.lock().entries.get_mut(name) {
                self.failures = 0;
                entry.node = Some(address.clone());
                entry.channel.live.store(true, Relaxed);
                entry.channel.tell(|| Event::Subscribed);
            }
        }
        Ok(())
    }

    fn postpone(&mut self, names: impl IntoIterator<Item = Name>, cause: &Error) {
        let pause = if cause.is_transient() {
            self.failures += u32::from(self.failed.is_empty());
            backoff(self.failures, Duration::from_secs(1))
        } else {
            self.degradations.note(Feature::Notifications, cause);
            DENIAL_PAUSE
        };
        self.failed.extend(names);
        self.retry_at = self.retry_at.min(Tick::now() + pause);
    }

    async fn unsubscribe_idle(&mut self) {
        let mut by_node = HashMap::<Address, Vec<(Name, bool)>>::new();
        for entry in self.channels.take_idle(Tick::now()) {
            if let Some(node) = entry.node {
                by_node
                    .entry(node)
                    .or_default()
                    .push((entry.channel.name.clone(), entry.channel.events.is_none()));
            }
        }
        let sharded = self
            .store
            .last_topology()
            .is_some_and(|topology| topology.has_sharded_channels());
        for (address, names) in by_node {
            let Some(connection) = self.connections.get(&address) else {
                continue;
            };
            // The client library swallows the reply to SUNSUBSCRIBE, so a ping marks the end.
            let (mut commands, mut replies) = (pipe(), 1);
            for (name, about_a_lock) in names {
                let plain = !(sharded && about_a_lock);
                commands
                    .cmd(if plain { "UNSUBSCRIBE" } else { "SUNSUBSCRIBE" })
                    .arg(&*name);
                replies += usize::from(plain);
            }
            let outcome = connection
                .exchange(commands.cmd("PING"), replies, self.store.timeout())
                .await;
            if outcome.is_err()
                || outcome
                    .iter()
                    .flatten()
                    .any(|reply| matches!(reply, Value::ServerError(_)))
            {
                self.disconnect(&address);
            }
        }
    }

    async fn ping(&mut self) {
        for (address, connection) in self.connections.clone() {
            let used = self
                .channels
                .state
                .lock()
                .entries
                .values()
                .any(|entry| entry.node.as_ref() == Some(&address));
            if !used
                || matches!(
                    connection.call(&cmd("PING")).await,
                    Err(Error::Unreachable(_))
                )
            {
                self.disconnect(&address);
            }
        }
    }

    fn disconnect(&mut self, address: &Address) {
        self.connections.remove(address);
        self.channels.lose(|_, node| node == address);
    }
}

/// Wakes waiters straight from the socket's task.
fn receiver(
    channels: &Arc<Channels>,
    address: &Address,
) -> impl Fn(PushInfo) + Send + Sync + 'static {
    let (channels, address) = (channels.clone(), address.clone());
    move |push| match (push.kind, &*push.data) {
        (
            PushKind::Message | PushKind::SMessage,
            [Value::BulkString(name), Value::BulkString(message)],
        ) => {
            channels.deliver(name, message);
        }
        // The channel's slot has moved.
        (PushKind::SUnsubscribe, [Value::BulkString(name), ..]) => channels.lose_one(name),
        (PushKind::Disconnection, _) => channels.lose(|_, node| *node == address),
        _ => {}
    }
}
