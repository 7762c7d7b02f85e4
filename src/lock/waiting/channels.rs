//! The channels that someone in this process listens on.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast, watch};

use super::{courtesy::Courtesy, seat::Turn};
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
    /// How many of the channels are about a lock. At zero, an acquire need not look for a queue.
    pub contended: AtomicUsize,
}

#[derive(Default)]
pub(super) struct State {
    pub entries: HashMap<Name, Entry>,
    /// Channels to subscribe to.
    pub wanted: Vec<Name>,
    /// Channels that fell out of use, oldest first.
    pub idle: VecDeque<(Tick, Name)>,
}

pub(super) struct Entry {
    pub channel: Arc<Channel>,
    users: usize,
    /// Whether it has been put into [`State::wanted`].
    requested: bool,
    /// Whether the channel is in [`State::idle`].
    listed_idle: bool,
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
    pub courtesy: Mutex<Courtesy>,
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
        let State {
            entries, wanted, ..
        } = &mut *self.state.lock();
        let entry = self.entry(entries, name, with_events);
        entry.users += 1;
        if !std::mem::replace(&mut entry.requested, true) {
            wanted.push(entry.channel.name.clone());
            self.changed.notify_one();
        }
        Subscription {
            channels: self.clone(),
            channel: entry.channel.clone(),
        }
    }

    fn entry<'a>(
        &self,
        entries: &'a mut HashMap<Name, Entry>,
        name: &[u8],
        with_events: bool,
    ) -> &'a mut Entry {
        if !entries.contains_key(name) {
            let (signal, seen) = watch::channel(());
            let channel = Arc::new(Channel {
                name: name.into(),
                live: AtomicBool::new(false),
                signal,
                queue: Arc::new(Turn::new(seen).into()),
                courtesy: Mutex::default(),
                events: with_events.then(|| broadcast::Sender::new(BACKLOG)),
            });
            self.contended.fetch_add((!with_events).into(), Relaxed);
            entries.insert(
                channel.name.clone(),
                Entry {
                    channel,
                    users: 0,
                    requested: false,
                    listed_idle: false,
                    node: None,
                },
            );
        }
        entries.get_mut(name).expect("it is there by now")
    }

    /// Has an entry removed after a while, unless it is in use then.
    fn list_if_idle(&self, entry: &mut Entry, idle: &mut VecDeque<(Tick, Name)>) {
        if entry.users == 0 && !std::mem::replace(&mut entry.listed_idle, true) {
            idle.push_back((Tick::now() + LINGER, entry.channel.name.clone()));
            if idle.len() == 1 {
                self.changed.notify_one();
            }
        }
    }

    /// Removes the entries that have been idle long enough, and returns them.
    pub fn take_idle(&self, now: Tick) -> Vec<Entry> {
        let State { entries, idle, .. } = &mut *self.state.lock();
        let mut taken = Vec::new();
        for (_, name) in idle.drain(..idle.partition_point(|(at, _)| *at <= now)) {
            let Some(entry) = entries.get_mut(&name) else {
                continue;
            };
            entry.listed_idle = false;
            if entry.users == 0 {
                self.contended
                    .fetch_sub(entry.channel.events.is_none().into(), Relaxed);
                taken.extend(entries.remove(&name));
            }
        }
        if entries.is_empty() {
            entries.shrink_to_fit();
            idle.shrink_to_fit();
        }
        taken
    }

    /// This process has released the channel's lock, and so many `listeners` heard it.
    pub fn released(&self, name: &[u8], listeners: u32) {
        let State { entries, idle, .. } = &mut *self.state.lock();
        let entry = self.entry(entries, name, false);
        entry
            .channel
            .courtesy
            .lock()
            .released(listeners, entry.node.is_some(), Tick::now());
        self.list_if_idle(entry, idle);
    }

    /// Whether others in this process wait for the channel's lock, or it is another process's turn.
    pub fn is_contended(&self, name: &[u8]) -> bool {
        self.state
            .lock()
            .entries
            .get(name)
            .is_some_and(|Entry { channel, .. }| {
                channel.queue.try_lock().is_err()
                    || channel
                        .courtesy
                        .lock()
                        .stand_back_until(Tick::now())
                        .is_some()
            })
    }

    pub fn deliver(&self, name: &[u8], message: &[u8]) {
        let channel = self
            .state
            .lock()
            .entries
            .get(name)
            .map(|entry| entry.channel.clone());
        if let Some(channel) = channel {
            channel.courtesy.lock().heard(Tick::now());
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
        let State { entries, idle, .. } = &mut *self.channels.state.lock();
        if let Some(entry) = entries.get_mut(&self.channel.name) {
            entry.users -= 1;
            self.channels.list_if_idle(entry, idle);
        }
    }
}
