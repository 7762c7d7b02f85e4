//! Publishing holders' heartbeats, and listening to them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::{
    broadcast::{self, error::RecvError},
    mpsc,
};

use crate::{
    lock::waiting::{Event, Subscription},
    store::{self, Error, Store},
};

/// While Redis is away, heartbeats beyond this many are dropped.
const BACKLOG: usize = 10_000;

/// One sign of life from a holder. On the channel it is a JSON object with these fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Heartbeat {
    /// The lock's name, without the client's prefix.
    pub name: String,
    /// The hold, as [`Lock::revoke`](crate::Lock::revoke) takes it.
    pub holder: String,
    /// The hold's fencing token.
    pub token: u64,
}

/// The heartbeats on one channel, from [`Client::heartbeats`](crate::Client::heartbeats).
pub struct Heartbeats {
    pub(in crate::lock) subscription: Subscription,
    pub(in crate::lock) events: broadcast::Receiver<Event>,
}

pub(in crate::lock) type HeartbeatSender = mpsc::Sender<(Arc<str>, Heartbeat)>;
pub(in crate::lock) type HeartbeatReceiver = mpsc::Receiver<(Arc<str>, Heartbeat)>;

pub(in crate::lock) fn heartbeat_queue() -> (HeartbeatSender, HeartbeatReceiver) {
    mpsc::channel(BACKLOG)
}

impl Heartbeats {
    /// The next heartbeat. Other messages on the channel are skipped.
    ///
    /// # Cancellation
    ///
    /// Dropping the future loses no heartbeat.
    pub async fn next(&mut self) -> Heartbeat {
        loop {
            match self.events.recv().await {
                Ok(Event::Message(json)) => match serde_json::from_slice(&json) {
                    Ok(heartbeat) => return heartbeat,
                    Err(error) => tracing::debug!(%error, "a message is not a heartbeat"),
                },
                Ok(Event::Subscribed) | Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => std::future::pending().await,
            }
        }
    }

    /// Whether the channel is subscribed now. While it is not, silence says nothing of a holder.
    pub fn is_listening(&self) -> bool {
        self.subscription.is_live()
    }
}

impl std::fmt::Debug for Heartbeats {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Heartbeats")
            .field("listening", &self.is_listening())
            .finish()
    }
}

/// Sends what is queued. It ends with the client.
pub(super) async fn publish(mut queue: HeartbeatReceiver, store: &Store) {
    let mut beats = Vec::new();
    while queue.recv_many(&mut beats, 256).await > 0 {
        if let Err(error) = send(store, &beats).await {
            tracing::warn!(%error, count = beats.len(), "heartbeats were not published");
        }
        beats.clear();
    }
}

async fn send(store: &Store, beats: &[(Arc<str>, Heartbeat)]) -> store::Result<()> {
    let mut messages = redis::pipe();
    for (channel, heartbeat) in beats {
        messages
            .cmd("PUBLISH")
            .arg(&**channel)
            .arg(serde_json::to_vec(heartbeat).expect("strings and a number"));
    }
    let node = store.node_for(beats[0].0.as_bytes()).await?;
    for reply in node.pipeline(&messages).await? {
        if let redis::Value::ServerError(error) = reply {
            return Err(Error::from_reply(node.address(), &error));
        }
    }
    Ok(())
}
