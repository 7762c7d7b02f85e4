use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use redis::{
    AsyncConnectionConfig, ClientTlsConfig, Cmd, ConnectionAddr, IntoConnectionInfo, Pipeline,
    ProtocolVersion, PushInfo, RedisConnectionInfo, RedisError, RedisResult, TlsCertificates,
    Value,
    aio::{AsyncPushSender, MultiplexedConnection},
    io::tcp::TcpSettings,
};

use super::{
    Address, Error, Result, Tls,
    endpoint::{Login, read_file},
};

/// Receives a connection's push messages, and a last one when it closes.
pub type PushSender = tokio::sync::mpsc::UnboundedSender<PushInfo>;

/// Everything but the address that it takes to open a connection.
pub(super) struct Dialer {
    pub login: Login,
    pub database: u32,
    pub tls: Option<Tls>,
    pub timeout: Duration,
    /// Set when a failure suggests that the topology has changed.
    pub suspect: Arc<AtomicBool>,
    /// Set once a server has answered on any of its connections.
    pub answered: AtomicBool,
}

/// One socket, with a deadline on every call. It never reconnects. Clones share the socket.
#[derive(Clone)]
pub struct Connection {
    socket: MultiplexedConnection,
    state: Arc<State>,
}

struct State {
    address: Address,
    dialer: Arc<Dialer>,
    broken: AtomicBool,
    timed_out: AtomicBool,
}

impl Dialer {
    pub async fn dial(
        self: &Arc<Self>,
        address: &Address,
        pushes: Option<impl AsyncPushSender>,
    ) -> Result<Connection> {
        let password = self.login.password().await?;
        let mut settings = RedisConnectionInfo::default()
            .set_db(self.database.into())
            .set_skip_set_lib_name();
        if let Some(username) = &self.login.username {
            settings = settings.set_username(username);
        }
        if let Some(password) = &password {
            settings = settings.set_password(password);
        }
        let mut config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(self.timeout))
            .set_response_timeout(None);
        if let Some(pushes) = pushes {
            settings = settings.set_protocol(ProtocolVersion::RESP3);
            config = config.set_push_sender(pushes);
        }
        let client = self.client(address, settings).await?;
        let socket = client
            .get_multiplexed_async_connection_with_config(&config)
            .await;
        let socket = socket.map_err(|error| {
            self.suspect.store(true, Relaxed);
            self.explain(address, &error)
                .without(password.as_deref().unwrap_or_default())
        })?;
        let state = Arc::new(State {
            address: address.clone(),
            dialer: self.clone(),
            broken: AtomicBool::new(false),
            timed_out: AtomicBool::new(false),
        });
        Ok(Connection { socket, state })
    }

    fn explain(&self, address: &Address, error: &RedisError) -> Error {
        let mute =
            (error.is_timeout() || error.is_connection_dropped()) && !error.is_connection_refusal();
        match Error::from_client(address, error) {
            Error::Unreachable(text) if mute => Error::Unreachable(text + self.tls_hint(address)),
            error => error,
        }
    }

    /// When only one side speaks TLS, all that shows is silence or a hang-up.
    fn tls_hint(&self, address: &Address) -> &'static str {
        match (address, &self.tls) {
            _ if self.answered.load(Relaxed) => "",
            (Address::Unix(_), _) => "",
            (Address::Tcp(..), None) => " (if that port speaks TLS, use rediss://)",
            (Address::Tcp(..), Some(_)) => " (does that port speak TLS?)",
        }
    }

    async fn client(
        &self,
        address: &Address,
        settings: RedisConnectionInfo,
    ) -> Result<redis::Client> {
        let invalid = |cause| Error::Invalid(format!("cannot connect to {address}: {cause}"));
        let target = match (address.clone(), &self.tls) {
            (Address::Tcp(host, port), None) => ConnectionAddr::Tcp(host, port),
            (Address::Tcp(host, port), Some(_)) => ConnectionAddr::TcpTls {
                host,
                port,
                insecure: false,
                tls_params: None,
            },
            (Address::Unix(path), _) => ConnectionAddr::Unix(path),
        };
        let info = target
            .into_connection_info()
            .map_err(invalid)?
            .set_redis_settings(settings)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        match &self.tls {
            Some(tls) => redis::Client::build_with_tls(info, certificates(tls).await?),
            None => redis::Client::open(info),
        }
        .map_err(invalid)
    }
}

async fn certificates(tls: &Tls) -> Result<TlsCertificates> {
    // This fails only if the application has chosen a provider, which then stays.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds far faster"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client_tls = match (&tls.cert_file, &tls.key_file) {
        (Some(cert), Some(key)) => Some(ClientTlsConfig {
            client_cert: read_pem("client certificate", cert).await?,
            client_key: read_pem("client key", key).await?,
        }),
        (None, None) => None,
        _ => {
            return Err(Error::Invalid(
                "a client certificate and its key go together".into(),
            ));
        }
    };
    let root_cert = match &tls.ca_file {
        Some(path) => Some(read_pem("CA", path).await?),
        None => None,
    };
    Ok(TlsCertificates {
        client_tls,
        root_cert,
    })
}

async fn read_pem(role: &str, path: &std::path::Path) -> Result<Vec<u8>> {
    let bytes = read_file(role, path).await?;
    match String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}') {
        text if text.contains("-----BEGIN ") => Ok(text.into()),
        _ => Err(Error::Invalid(format!(
            "the {role} file {} is not PEM",
            path.display()
        ))),
    }
}

impl Connection {
    /// The server at the other end.
    pub fn address(&self) -> &Address {
        &self.state.address
    }

    /// Whether the socket failed, missed a deadline or leads to a demoted primary.
    pub fn is_broken(&self) -> bool {
        self.state.broken.load(Relaxed)
    }

    /// Whether it broke because a reply was late, rather than because the socket closed.
    pub(crate) fn timed_out(&self) -> bool {
        self.state.timed_out.load(Relaxed)
    }

    /// Sends one command. An error reply is an `Err`.
    pub async fn call(&self, command: &Cmd) -> Result<Value> {
        let mut socket = self.socket.clone();
        let reply = self
            .within(
                self.state.dialer.timeout,
                socket.send_packed_command(command),
            )
            .await?;
        self.inspect(&reply);
        match reply {
            Value::ServerError(error) => Err(Error::from_reply(self.address(), &error)),
            value => Ok(value),
        }
    }

    /// Sends the commands in one write. An error reply is a `Value::ServerError` in its place.
    pub async fn pipeline(&self, commands: &Pipeline) -> Result<Vec<Value>> {
        self.exchange(commands, commands.len(), self.state.dialer.timeout)
            .await
    }

    /// As [`Self::pipeline`], with the number of replies and the deadline given.
    pub(crate) async fn exchange(
        &self,
        commands: &Pipeline,
        replies: usize,
        limit: Duration,
    ) -> Result<Vec<Value>> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let mut socket = self.socket.clone();
        let values = self
            .within(limit, socket.send_packed_commands(commands, 0, replies))
            .await?;
        values.iter().for_each(|value| self.inspect(value));
        Ok(values)
    }

    async fn within<T>(
        &self,
        limit: Duration,
        request: impl Future<Output = RedisResult<T>>,
    ) -> Result<T> {
        let (dialer, address) = (&self.state.dialer, self.address());
        let error = match tokio::time::timeout(limit, request).await {
            Ok(Ok(value)) => {
                dialer.answered.store(true, Relaxed);
                return Ok(value);
            }
            Ok(Err(error)) => dialer.explain(address, &error),
            Err(_) => {
                self.state.timed_out.store(true, Relaxed);
                let hint = dialer.tls_hint(address);
                Error::Unreachable(format!(
                    "Redis at {address} did not answer within {limit:?}{hint}"
                ))
            }
        };
        self.abandon();
        Err(error)
    }

    fn inspect(&self, reply: &Value) {
        let Value::ServerError(error) = reply else {
            return;
        };
        match Error::from_reply(self.address(), error) {
            // Behind a DNS name or a load balancer, only a new socket finds the new primary.
            error if error.code() == Some("READONLY") => self.abandon(),
            error if error.is_misrouted() => self.state.dialer.suspect.store(true, Relaxed),
            _ => {}
        }
    }

    /// Has the next request use a new socket and a new survey of the topology.
    pub(crate) fn abandon(&self) {
        self.state.broken.store(true, Relaxed);
        self.state.dialer.suspect.store(true, Relaxed);
    }
}
