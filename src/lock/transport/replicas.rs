//! Having a primary's replicas confirm writes.
//!
//! WAIT covers only its own connection's writes, and blocks that connection. So writes collect on
//! one connection while another waits, and then the two change places. One WAIT confirms all the
//! writes of its turn, and no write ever stands behind one.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use redis::{FromRedisValue, Value, pipe};
use tokio::sync::{OnceCell, OwnedRwLockReadGuard, RwLock};

use super::Link;
use crate::{
    lock::{Feature, clock::Tick, terms::millis},
    store::{Connection, Error, Node, Result},
};

/// How long a count of the online replicas is trusted.
const TRUST: Duration = Duration::from_secs(1);
/// How long to go without replicas after the server has denied INFO or WAIT.
const DENIAL: Duration = Duration::from_secs(30);

/// What is known of one primary's replicas.
#[derive(Default)]
pub(super) struct Replicas {
    state: Mutex<State>,
    waiting: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    online: usize,
    trusted_until: Tick,
    /// The turn that new writes join.
    open: Option<Arc<Turn>>,
    spare: Option<Connection>,
}

/// The writes that one WAIT will cover.
struct Turn {
    connection: OnceCell<Connection>,
    /// Held for reading by each flight that is still writing.
    writing: Arc<RwLock<()>>,
    confirmed: OnceCell<Result<bool>>,
}

/// One flight's place in a turn.
pub(super) struct Seat {
    turn: Arc<Turn>,
    writing: Option<OwnedRwLockReadGuard<()>>,
}

impl Replicas {
    /// How many acknowledgements a write needs, and whether the replicas should be counted again.
    pub fn expected(&self, wanted: usize) -> (usize, bool) {
        let state = self.state.lock();
        (
            state.online.min(wanted),
            wanted > 0 && Tick::now() >= state.trusted_until,
        )
    }

    /// Takes in the reply to `INFO replication`, and returns how many replicas are online.
    pub fn recount(&self, link: &Link, node: &Node, info: Value) -> usize {
        if let Value::ServerError(error) = &info {
            let error = Error::from_reply(node.address(), error);
            if !error.is_transient() {
                self.go_without(link, &error);
            }
            return self.state.lock().online;
        }
        let online = String::from_redis_value(info)
            .unwrap_or_default()
            .matches("state=online")
            .count();
        let mut state = self.state.lock();
        if online == 0 && state.online > 0 {
            // The replica may have left because it is the new primary.
            link.store.distrust_topology();
            (state.open, state.spare) = (None, None);
        }
        (state.online, state.trusted_until) = (online, Tick::now() + TRUST);
        online
    }

    fn go_without(&self, link: &Link, denial: &Error) {
        link.degradations
            .note(Feature::ReplicaAcknowledgement, denial);
        *self.state.lock() = State {
            trusted_until: Tick::now() + DENIAL,
            ..State::default()
        };
    }

    pub fn seat(&self) -> Seat {
        let state = &mut *self.state.lock();
        state
            .open
            .take_if(|turn| turn.connection.get().is_some_and(Connection::is_broken));
        let turn = state.open.get_or_insert_with(|| {
            let connection =
                OnceCell::new_with(state.spare.take().filter(|spare| !spare.is_broken()));
            Arc::new(Turn {
                connection,
                writing: Arc::default(),
                confirmed: OnceCell::new(),
            })
        });
        let writing = turn
            .writing
            .clone()
            .try_read_owned()
            .expect("an open turn is not waiting");
        Seat {
            turn: turn.clone(),
            writing: Some(writing),
        }
    }

    /// Whether `acks` replicas have everything that was written in the seat's turn.
    pub async fn confirm(&self, link: &Link, seat: Seat, acks: usize) -> Result<bool> {
        let turn = &seat.turn;
        turn.confirmed
            .get_or_init(|| self.close_and_wait(link, turn, acks))
            .await
            .clone()
    }

    async fn close_and_wait(&self, link: &Link, turn: &Arc<Turn>, acks: usize) -> Result<bool> {
        let _one_at_a_time = self.waiting.lock().await;
        self.state
            .lock()
            .open
            .take_if(|open| Arc::ptr_eq(open, turn));
        let _all_written = turn.writing.write().await;
        let connection = turn.connection.get().expect("something was written on it");
        let limit = link.settings.replica_timeout;
        let mut wait = pipe();
        wait.cmd("WAIT").arg(acks).arg(millis(limit).max(1));
        let reply = connection
            .exchange(&wait, 1, limit + link.settings.timeout)
            .await?
            .pop();
        self.state.lock().spare = Some(connection.clone());
        match reply {
            Some(Value::Int(count)) if count >= acks as i64 => Ok(true),
            Some(Value::ServerError(error)) => {
                match Error::from_reply(connection.address(), &error) {
                    error if error.is_transient() => Err(error),
                    // The primary has become a replica itself.
                    error if error.to_string().contains("replica instances") => Ok(false),
                    denial => {
                        self.go_without(link, &denial);
                        Ok(true)
                    }
                }
            }
            _ => {
                self.state.lock().trusted_until = Tick::default();
                link.store.distrust_topology();
                Ok(false)
            }
        }
    }
}

impl Seat {
    pub async fn connection(&self, node: &Node) -> Result<Connection> {
        self.turn
            .connection
            .get_or_try_init(|| node.connect(None))
            .await
            .cloned()
    }

    pub fn finish_writing(&mut self) {
        self.writing = None;
    }
}
