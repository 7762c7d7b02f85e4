use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use redis::{Cmd, Pipeline, PushInfo, Value};
use tokio::time::Instant;

use super::{Address, Connection, Error, PushSender, Result, connection::Dialer};

/// One server, behind a shared connection that is replaced when it breaks.
#[derive(Clone)]
pub struct Node(Arc<Inner>);

struct Inner {
    address: Address,
    dialer: Arc<Dialer>,
    shared: Mutex<Option<Connection>>,
    /// Held while dialling. It keeps the last failure, for the callers that queued behind it.
    dialling: tokio::sync::Mutex<Option<(Instant, Error)>>,
}

impl Node {
    pub(super) fn new(address: Address, dialer: Arc<Dialer>) -> Self {
        Self(Arc::new(Inner {
            address,
            dialer,
            shared: Mutex::default(),
            dialling: Default::default(),
        }))
    }

    /// Where the server listens.
    pub fn address(&self) -> &Address {
        &self.0.address
    }

    /// Opens a private connection. With a push sender it speaks RESP3.
    pub async fn connect(&self, pushes: Option<PushSender>) -> Result<Connection> {
        // The handshake's future would swell that of every call, and nest it deeper than the
        // compiler follows when an application spawns it.
        self.0.dialer.dial(&self.0.address, pushes).boxed().await
    }

    /// Opens a private connection whose push messages go straight to `receive`.
    pub(crate) async fn listen(
        &self,
        receive: impl Fn(PushInfo) + Send + Sync + 'static,
    ) -> Result<Connection> {
        let pushes = move |push| {
            receive(push);
            Ok::<(), ()>(())
        };
        self.0.dialer.dial(&self.0.address, Some(pushes)).await
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.0
            .shared
            .lock()
            .as_ref()
            .is_some_and(|connection| !connection.is_broken())
    }

    pub(super) fn disconnect(&self) {
        self.0.shared.lock().take();
    }

    /// Sends one command that is safe to repeat. An error reply is an `Err`.
    pub async fn call(&self, command: &Cmd) -> Result<Value> {
        self.retrying(|connection| async move { connection.call(command).await })
            .await
    }

    /// Sends commands that are safe to repeat, as [`Connection::pipeline`] does.
    pub async fn pipeline(&self, commands: &Pipeline) -> Result<Vec<Value>> {
        self.retrying(|connection| async move { connection.pipeline(commands).await })
            .await
    }

    /// Servers and firewalls close idle sockets, so an old socket's failure gets a second try.
    async fn retrying<T, F>(&self, request: impl Fn(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        if let Some(connection) = self.open_connection() {
            match request(connection.clone()).await {
                Err(Error::Unreachable(_)) if !connection.timed_out() => {}
                outcome => return outcome,
            }
        }
        request(self.connection().await?).await
    }

    fn open_connection(&self) -> Option<Connection> {
        let mut shared = self.0.shared.lock();
        shared.take_if(|connection| connection.is_broken());
        shared.clone()
    }

    /// The shared connection, opened if need be.
    pub(crate) async fn connection(&self) -> Result<Connection> {
        if let Some(connection) = self.open_connection() {
            return Ok(connection);
        }
        let asked = Instant::now();
        let mut last_failure = self.0.dialling.lock().await;
        if let Some(connection) = self.open_connection() {
            return Ok(connection);
        }
        if let Some((_, error)) = last_failure.as_ref().filter(|(at, _)| *at > asked) {
            return Err(error.clone());
        }
        let outcome = self.connect(None).await;
        *last_failure = outcome
            .as_ref()
            .err()
            .map(|error| (Instant::now(), error.clone()));
        *self.0.shared.lock() = outcome.as_ref().ok().cloned();
        outcome
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Node").field(self.address()).finish()
    }
}
