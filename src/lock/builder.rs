use std::{
    marker::PhantomData,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};

use super::{
    Client, Error, Redlock, Result,
    degraded::Degradations,
    kind::{Kind, Naming},
    meter::Meters,
    shared::{Server, Settings, Shared},
    terms::Terms,
    watchdog::{Watchdog, heartbeat_queue},
};
use crate::{
    store::{self, Endpoint},
    telemetry::{DEFAULT_GROUP_LIMIT, GroupRule, Metrics, report::NAME_LIMIT},
};

/// The settings of a [`Client`] or a [`Redlock`]. Mistakes in them are reported by `connect`.
#[must_use = "a builder does nothing until `connect` is awaited"]
pub struct Builder<C = Client> {
    endpoints: Vec<store::Result<Endpoint>>,
    service: Option<String>,
    prefix: String,
    settings: Settings,
    export: Export,
    rules: Vec<GroupRule>,
    group_limit: usize,
    builds: PhantomData<fn() -> C>,
}

enum Export {
    ThroughReport,
    To(prometheus::Registry),
    Shared(Metrics),
    Off,
}

/// A URL, or an [`Endpoint`] with credentials and certificates.
pub trait IntoEndpoint {
    /// The endpoint, or why the URL is not one.
    fn into_endpoint(self) -> Result<Endpoint, store::Error>;
}

impl<T: AsRef<str>> IntoEndpoint for T {
    fn into_endpoint(self) -> Result<Endpoint, store::Error> {
        Endpoint::parse(self.as_ref())
    }
}

impl IntoEndpoint for Endpoint {
    fn into_endpoint(self) -> Result<Endpoint, store::Error> {
        Ok(self)
    }
}

impl<C> Builder<C> {
    pub(super) fn new(endpoints: impl IntoIterator<Item: IntoEndpoint>) -> Self {
        Self {
            endpoints: endpoints
                .into_iter()
                .map(IntoEndpoint::into_endpoint)
                .collect(),
            service: None,
            prefix: String::new(),
            settings: Settings {
                lease: Duration::from_secs(30),
                timeout: Duration::from_secs(3),
                retry_for: Duration::from_secs(10),
                replica_acks: 1,
                replica_timeout: Duration::from_secs(1),
            },
            export: Export::ThroughReport,
            rules: Vec::new(),
            group_limit: DEFAULT_GROUP_LIMIT,
            builds: PhantomData,
        }
    }

    /// The `service` label, and the holder's name in the agent. The default is the program's name.
    pub fn service(mut self, name: impl Into<String>) -> Self {
        self.service = Some(name.into());
        self
    }

    /// What goes before every lock name to make its key, such as `orders:`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// How long a lock outlives a dead holder. It is renewed every third of this. The default is
    /// 30 s, and the least 300 ms.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// The deadline of each connection attempt and each request. The default is 3 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// How long a waiting acquire keeps trying while Redis is unreachable. The default is 10 s.
    pub fn retry_for(mut self, outage: Duration) -> Self {
        self.settings.retry_for = outage;
        self
    }

    /// How many replicas must acknowledge an acquire, where so many are online. The default is 1,
    /// and 0 turns the check off.
    pub fn replica_acks(mut self, count: usize) -> Self {
        self.settings.replica_acks = count;
        self
    }

    /// How long replicas get to acknowledge. The default is 1 s.
    pub fn replica_timeout(mut self, timeout: Duration) -> Self {
        self.settings.replica_timeout = timeout;
        self
    }

    /// Registers the metrics here. They then stay out of the client report, so that the agent
    /// does not export them a second time.
    pub fn registry(mut self, registry: &prometheus::Registry) -> Self {
        self.export = Export::To(registry.clone());
        self
    }

    /// Records into metrics that the application exports, and that several clients can share.
    pub fn metrics(mut self, metrics: Metrics) -> Self {
        self.export = Export::Shared(metrics);
        self
    }

    /// Records no metrics and writes no client report.
    pub fn without_metrics(mut self) -> Self {
        self.export = Export::Off;
        self
    }

    /// Gives the keys that match a Redis `pattern` this `group` label. The first match counts.
    pub fn group(mut self, pattern: impl Into<String>, group: impl Into<String>) -> Self {
        self.rules.push(GroupRule {
            pattern: pattern.into(),
            group: group.into(),
        });
        self
    }

    /// How many groups get metrics of their own. The rest share `(other)`. The default is 200.
    pub fn group_limit(mut self, limit: usize) -> Self {
        self.group_limit = limit;
        self
    }

    async fn start(self) -> Result<Client> {
        let Self { settings, .. } = self;
        let endpoints = self
            .endpoints
            .into_iter()
            .collect::<store::Result<Vec<_>>>()?;
        let service = self.service.unwrap_or_else(program_name);
        Terms::new(settings.lease).fit(Kind::Mutex)?;
        if !(Duration::from_millis(1)..=Duration::from_hours(1)).contains(&settings.timeout) {
            return Err(Error::Invalid(
                "the timeout must be from 1 ms to 1 hour".into(),
            ));
        }
        if self
            .rules
            .iter()
            .map(|rule| &rule.group)
            .chain([&service])
            .any(|name| !(1..=NAME_LIMIT).contains(&name.len()))
        {
            return Err(Error::Invalid(format!(
                "a service or group name must have 1 to {NAME_LIMIT} bytes"
            )));
        }
        let metrics = match &self.export {
            Export::To(_) => Some(Metrics::new()),
            Export::Shared(metrics) => Some(metrics.clone()),
            Export::ThroughReport | Export::Off => None,
        };
        let meters = (!matches!(self.export, Export::Off))
            .then(|| Meters::new(service, metrics, self.rules, self.group_limit));
        let naming = Arc::new(Naming::new(self.prefix));
        let degradations = Arc::new(Degradations::new(
            meters.as_ref().map(|meters| meters.own.clone()),
        ));
        let servers: Vec<_> = endpoints
            .into_iter()
            .map(|endpoint| Server::new(endpoint, settings, &naming, &degradations))
            .collect();
        reach_a_majority(&servers).await?;

        // Only now, so that a failed attempt to connect can be repeated with the same registry.
        if let (Export::To(registry), Some(meters)) = (self.export, &meters) {
            registry.register(Box::new(meters.metrics.clone())).map_err(|cause| {
                Error::Invalid(format!("cannot register lockdog's metrics ({cause}): clients with one registry must share a lockdog::Metrics"))
            })?;
        }
        let (heartbeats, heartbeat_receiver) = heartbeat_queue();
        let shared = Arc::new(Shared {
            settings,
            naming,
            servers,
            registry: Default::default(),
            meters,
            degradations,
            log: Default::default(),
            heartbeats,
            last_owner: AtomicU64::new(0),
        });
        Ok(Client::new(
            shared.clone(),
            Watchdog::start(shared, heartbeat_receiver)?,
        ))
    }
}

impl Builder<Client> {
    /// Checks the settings, logs in, and starts the watchdog.
    ///
    /// # Cancellation
    ///
    /// Dropping the future leaves nothing behind.
    pub async fn connect(self) -> Result<Client> {
        self.start().await
    }
}

impl Builder<Redlock> {
    /// Checks the settings, logs in to a majority of the servers, and starts the watchdog.
    ///
    /// # Cancellation
    ///
    /// Dropping the future leaves nothing behind.
    pub async fn connect(self) -> Result<Redlock> {
        if !(3..=15).contains(&self.endpoints.len()) {
            return Err(Error::Invalid(format!(
                "Redlock needs 3 to 15 independent servers, not {}",
                self.endpoints.len()
            )));
        }
        let endpoints: Vec<_> = self.endpoints.iter().flatten().collect();
        for (index, endpoint) in endpoints.iter().enumerate() {
            let same = |other: &&Endpoint| {
                other.seeds() == endpoint.seeds()
                    && other.sentinel_service() == endpoint.sentinel_service()
            };
            if endpoints[..index].iter().any(same) {
                return Err(Error::Invalid(format!(
                    "Redlock needs independent servers, but {endpoint} is listed twice"
                )));
            }
        }
        self.start().await.map(Redlock)
    }
}

impl<C> std::fmt::Debug for Builder<C> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder")
            .field("endpoints", &self.endpoints)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}

async fn reach_a_majority(servers: &[Server]) -> Result<()> {
    let mut surveys: FuturesUnordered<_> = servers
        .iter()
        .map(|server| server.store().topology())
        .collect();
    let (mut reached, mut outcome) = (0, Ok(()));
    while let Some(survey) = surveys.next().await {
        match survey {
            Ok(_) => reached += 1,
            Err(error) if error.is_transient() => outcome = Err(error.into()),
            Err(error) => return Err(error.into()),
        }
        if reached > servers.len() / 2 {
            return Ok(());
        }
    }
    outcome
}

fn program_name() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    path.file_stem().map_or_else(
        || "unknown".into(),
        |name| name.to_string_lossy().into_owned(),
    )
}
