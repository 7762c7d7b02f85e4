//! The channels that someone in this process listens on.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast, watch};

use super::seat::Turn;
use crate::{lock::clock::Tick, store::Address};

/// An unused subscription stays this long, since a lock that was busy is often soon busy again.
pub(super) const LINGER: Duration = Duration::from_millis(200);
/// How many messages a slow listener may fall behind.
const BACKLOG: usize = 4096;

pub(super) type Name = Arc<[u8]>;

#[derive(Default)]
pub(super) struct Channels {
    pub state: Mutex<State>,
    /// Told when `state` has something new for the subscriber's task.
    pub changed: Notify,
    /// How many callers stand in any channel's queue.
    pub queued: AtomicUsize,
}

#[derive(Default)]
pub(super) struct State {
    pub entries: HashMap<Name, Entry>,
    /// Channels to subscribe to.
    pub wanted: Vec<Name>,
    /// Channels that fell out of use, oldest first.
    pub idle: std::collections::VecDeque<(Tick, Name)>,
}

pub(super) struct Entry {
    pub channel: Arc<Channel>,
    pub users: usize,
    /// Whether the channel is in [`State::idle`].
    pub listed_idle: bool,
    /// The node on which it is subscribed.
    pub node: Option<Address>,
}

pub(super) struct Channel {
    pub name: Name,
    /// Whether messages arrive. If not, waiters poll faster.
    pub live: AtomicBool,
    /// Changes with each message, and whenever one may have been missed.
    pub signal: watch::Sender<()>,
    /// Waiters for an exclusive lock line up here, and only the first asks Redis.
    pub queue: Arc<tokio::sync::Mutex<Turn>>,
    /// For channels that are not about one lock, and whose messages matter.
    pub events: Option<broadcast::Sender<Event>>,
}

#[derive(Clone, Debug)]
pub(in crate::lock) enum Event {
    /// Messages before this may have been missed.
    Subscribed,
    Message(Arc<[u8]>),
}

/// Keeps a channel subscribed.
pub(in crate::lock) struct Subscription {
    pub(super) channels: Arc<Channels>,
    pub(super) channel: Arc<Channel>,
}

impl Channels {
    pub fn join(self: &Arc<Self>, name: &[u8], with_events: bool) -> Subscription {
        let state = &mut *self.state.lock();
        if !state.entries.contains_key(name) {
            let (signal, seen) = watch::channel(());
            let channel = Arc::new(Channel {
                name: name.into(),
                live: AtomicBool::new(false),
                signal,
                queue: Arc::new(Turn::new(seen).into()),
                events: with_events.then(|| broadcast::Sender::new(BACKLOG)),
            });
            state.wanted.push(channel.name.clone());
            state.entries.insert(
                channel.name.clone(),
                Entry {
                    channel,
                    users: 0,
                    listed_idle: false,
                    node: None,
                },
            );
            self.changed.notify_one();
        }
        let entry = state.entries.get_mut(name).expect("just added");
        entry.users += 1;
        Subscription {
            channels: self.clone(),
            channel: entry.channel.clone(),
        }
    }

    pub fn has_queue(&self, name: &[u8]) -> bool {
        self.state
            .lock()
            .entries
            .get(name)
            .is_some_and(|entry| entry.channel.queue.try_lock().is_err())
    }

    pub fn deliver(&self, name: &[u8], message: &[u8]) {
        let channel = self
            .state
            .lock()
            .entries
            .get(name)
            .map(|entry| entry.channel.clone());
        if let Some(channel) = channel {
            channel.tell(|| Event::Message(message.into()));
        }
    }

    /// Marks the matching subscriptions as lost, to be made again.
    pub fn lose(&self, lost: impl Fn(&Name, &Address) -> bool) {
        let state = &mut *self.state.lock();
        for (name, entry) in &mut state.entries {
            if entry.node.take_if(|node| lost(name, node)).is_some() {
                entry.interrupt(&mut state.wanted);
            }
        }
        self.changed.notify_one();
    }

    /// As [`Self::lose`], for one channel.
    pub fn lose_one(&self, name: &[u8]) {
        let state = &mut *self.state.lock();
        if let Some(entry) = state
            .entries
            .get_mut(name)
            .filter(|entry| entry.node.is_some())
        {
            entry.node = None;
            entry.interrupt(&mut state.wanted);
            self.changed.notify_one();
        }
    }
}

impl Entry {
    fn interrupt(&self, wanted: &mut Vec<Name>) {
        self.channel.live.store(false, Relaxed);
        self.channel.signal.send_replace(());
        wanted.push(self.channel.name.clone());
    }
}

impl Channel {
    pub fn tell(&self, event: impl FnOnce() -> Event) {
        self.signal.send_replace(());
        if let Some(events) = &self.events {
            let _ = events.send(event());
        }
    }
}

impl Subscription {
    /// Ends when messages arrive.
    pub async fn live(&self) {
        let _ = self
            .channel
            .signal
            .subscribe()
            .wait_for(|()| self.is_live())
            .await;
    }

    pub fn is_live(&self) -> bool {
        self.channel.live.load(Relaxed)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let state = &mut *self.channels.state.lock();
        let Some(entry) = state.entries.get_mut(&self.channel.name) else {
            return;
        };
        entry.users -= 1;
        if entry.users == 0 && !std::mem::replace(&mut entry.listed_idle, true) {
            state
                .idle
                .push_back((Tick::now() + LINGER, self.channel.name.clone()));
            if state.idle.len() == 1 {
                self.channels.changed.notify_one();
            }
        }
    }
}
