//! Connections, with the limits that keep slow or greedy clients from delaying a scrape.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::routes::Routes;

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 64 * 1024;
/// For the TLS handshake, and for each request's head. It also ends idle connections.
const HEAD_TIMEOUT: Duration = Duration::from_secs(8);
/// From a request to the next, which bounds how slowly a client may read its response.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(30);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

/// The open connections, oldest first.
#[derive(Default)]
pub(super) struct Connections {
    open: VecDeque<Open>,
    graceful: GracefulShutdown,
}

struct Open {
    task: JoinHandle<()>,
    activity: Arc<Activity>,
}

#[derive(Default)]
struct Activity {
    request_began: Notify,
    /// Whether any request has been answered with success.
    served: AtomicBool,
}

impl Connections {
    pub fn accept(&mut self, stream: TcpStream, routes: &Arc<Routes>) {
        self.make_room();
        let activity = Arc::<Activity>::default();
        let connection = Connection {
            routes: Arc::clone(routes),
            activity: Arc::clone(&activity),
            shutdown: self.graceful.watcher(),
        };
        self.open.push_back(Open {
            task: tokio::spawn(connection.run(stream)),
            activity,
        });
    }

    /// Refusing newcomers would let idle sockets lock Prometheus out, so the oldest connection
    /// goes instead, and one that never got an answer goes first.
    fn make_room(&mut self) {
        self.open.retain(|open| !open.task.is_finished());
        if self.open.len() >= MAX_CONNECTIONS {
            let unserved = self
                .open
                .iter()
                .position(|open| !open.activity.served.load(Ordering::Relaxed));
            if let Some(evicted) = self.open.remove(unserved.unwrap_or(0)) {
                evicted.task.abort();
            }
        }
    }

    /// Lets responses in progress finish, briefly.
    pub async fn close(self) {
        let _ = timeout(SHUTDOWN_GRACE, self.graceful.shutdown()).await;
        self.open.iter().for_each(|open| open.task.abort());
    }
}

struct Connection {
    routes: Arc<Routes>,
    activity: Arc<Activity>,
    shutdown: Watcher,
}

impl Connection {
    async fn run(self, stream: TcpStream) {
        // Only an optimisation, and it fails only on a socket that is already dead.
        let _ = stream.set_nodelay(true);
        let Some(tls) = self.routes.security().tls.clone() else {
            return self.speak_http(stream).await;
        };
        match timeout(HEAD_TIMEOUT, TlsAcceptor::from(tls).accept(stream)).await {
            Ok(Ok(stream)) => self.speak_http(stream).await,
            Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
            Err(_) => tracing::debug!("a TLS handshake timed out"),
        }
    }

    async fn speak_http(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let Self {
            routes,
            activity,
            shutdown,
        } = self;
        let service = service_fn({
            let activity = Arc::clone(&activity);
            move |request| {
                activity.request_began.notify_one();
                let (routes, activity) = (Arc::clone(&routes), Arc::clone(&activity));
                async move {
                    let response = routes.respond(request).await;
                    activity
                        .served
                        .fetch_or(response.status().is_success(), Ordering::Relaxed);
                    Ok::<_, Infallible>(response)
                }
            }
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        let stuck = async {
            while timeout(EXCHANGE_TIMEOUT, activity.request_began.notified())
                .await
                .is_ok()
            {}
        };
        tokio::select! {
            ended = shutdown.watch(connection) => if let Err(error) = ended {
                tracing::debug!(%error, "an HTTP connection ended");
            },
            () = stuck => tracing::debug!("cut off an HTTP client that read too slowly"),
        }
    }
}
