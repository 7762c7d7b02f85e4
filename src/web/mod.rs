//! The agent's HTTP server: metrics, health, the JSON API and the status page.
//!
//! Every answer comes from the agent's memory. This module has no way to reach Redis.

mod api;
mod auth;
mod config;
mod connections;
mod page;
mod reply;
mod routes;
mod tls;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;

use self::config::{ConfigFile, Security};
use self::connections::Connections;
use self::routes::Routes;
use crate::agent::Agent;

/// Where the agent listens unless told otherwise.
pub const DEFAULT_LISTEN_ADDRESS: &str = "127.0.0.1:19121";

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
/// After a failed `accept`, usually for want of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Why the server could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The address is malformed, taken or not this host's.
    #[error("cannot listen on {address:?} (HOST:PORT or :PORT): {cause}")]
    Listen {
        /// The address as given.
        address: String,
        /// The system's answer.
        cause: io::Error,
    },
    /// The web configuration file cannot be read or used.
    #[error("web configuration {}: {problem}", path.display())]
    Config {
        /// The file.
        path: PathBuf,
        /// What is wrong with it. Never includes a password.
        problem: String,
    },
}

/// A listening socket that is yet to be served.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    security: Security,
    config_file: Option<ConfigFile>,
}

impl Server {
    /// Listens on `HOST:PORT`, or on every interface for `:PORT`. `config_file` is in the format
    /// of Prometheus's exporter-toolkit.
    pub async fn bind(address: &str, config_file: Option<&Path>) -> Result<Self, Error> {
        let (config_file, security) = config_file.map(ConfigFile::open).transpose()?.unzip();
        let failed = |cause| Error::Listen {
            address: address.to_owned(),
            cause,
        };
        let listener = listen(address).await.map_err(failed)?;
        Ok(Self {
            address: listener.local_addr().map_err(failed)?,
            listener,
            security: security.unwrap_or_default(),
            config_file,
        })
    }

    /// The address bound, with the port that the system chose if 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// The status page's address, such as `http://127.0.0.1:19121`.
    pub fn url(&self) -> String {
        let scheme = if self.security.tls.is_some() {
            "https"
        } else {
            "http"
        };
        format!("{scheme}://{}", self.address)
    }

    /// Serves until `shutdown` resolves, then gives responses in progress a second to finish.
    pub async fn serve(self, agent: Agent, shutdown: impl Future<Output = ()>) {
        let routes = Arc::new(Routes::new(agent, self.security));
        let mut connections = Connections::default();
        let accepting = async {
            loop {
                match self.listener.accept().await {
                    Ok((stream, _)) => connections.accept(stream, &routes),
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept an HTTP connection");
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        };
        let reloading = async {
            match self.config_file {
                Some(file) => keep_current(file, &routes).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = shutdown => {}
            () = accepting => {}
            () = reloading => {}
        }
        drop(self.listener);
        connections.close().await;
    }
}

/// Reads a web configuration file and its certificates as [`Server::bind`] would, without listening.
pub fn check_config(path: &Path) -> Result<(), Error> {
    ConfigFile::open(path).map(drop)
}

async fn listen(address: &str) -> io::Result<TcpListener> {
    match address.strip_prefix(':').and_then(|port| port.parse().ok()) {
        Some(port) => {
            let everywhere = [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
            TcpListener::bind(&everywhere.map(|ip| SocketAddr::new(ip, port))[..]).await
        }
        None => TcpListener::bind(address).await,
    }
}

async fn keep_current(mut file: ConfigFile, routes: &Routes) {
    loop {
        tokio::time::sleep(RELOAD_INTERVAL).await;
        let current = routes.security();
        let next;
        (next, file) = tokio::task::spawn_blocking(move || (file.reload(&current), file))
            .await
            .expect("reloading does not panic");
        if let Some(next) = next {
            routes.set_security(next);
        }
    }
}
