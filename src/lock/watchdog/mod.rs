//! The watchdog: one thread for each client, with its own runtime and connections, so that nothing
//! the application does can starve it.

mod heartbeats;
mod registry;
mod reporter;
mod revocations;
mod timers;

use std::{sync::Arc, thread, time::Duration};

use futures_util::future::join_all;
use tokio::sync::watch;

pub use self::heartbeats::{Heartbeat, Heartbeats};
use self::reporter::Reporter;
pub(super) use self::{
    heartbeats::{HeartbeatReceiver, HeartbeatSender, heartbeat_queue},
    registry::Registry,
};
use super::{
    Error, Result,
    clock::Tick,
    shared::{Server, Shared},
    transport::Link,
};
use crate::telemetry::Metric;

/// Between so many holds, the watchdog lets its connections work.
const STRIDE: usize = 512;
/// A shutdown ends when no release has got through for this long.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(1);

/// The thread's handle. Dropping it shuts the client down.
pub(super) struct Watchdog {
    shared: Arc<Shared>,
    thread: parking_lot::Mutex<Option<thread::JoinHandle<()>>>,
    /// Closed when the thread's work is done.
    running: watch::Receiver<()>,
}

impl Watchdog {
    pub fn start(shared: Arc<Shared>, heartbeats: HeartbeatReceiver) -> Result<Self> {
        let failed = |cause| Error::Invalid(format!("cannot start the watchdog's thread: {cause}"));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(failed)?;
        let (running_sender, running) = watch::channel(());
        let for_thread = shared.clone();
        let thread = thread::Builder::new()
            .name("lockdog-watchdog".into())
            .spawn(move || {
                runtime.block_on(run(&for_thread, heartbeats));
                // A name lookup that hangs must not hold up the shutdown.
                runtime.shutdown_timeout(Duration::from_millis(100));
                for_thread
                    .registry
                    .clear()
                    .iter()
                    .for_each(|hold| hold.give_up());
                for_thread.servers.iter().for_each(Server::close);
                drop(running_sender);
            });
        Ok(Self {
            shared,
            thread: Some(thread.map_err(failed)?).into(),
            running,
        })
    }

    pub async fn stop(&self) {
        self.shared.registry.close();
        let _ = self.running.clone().changed().await;
        self.join();
    }

    fn join(&self) {
        // A condition for renewal may own the last clone of the client.
        let thread = self
            .thread
            .lock()
            .take_if(|thread| thread.thread().id() != thread::current().id());
        if let Some(thread) = thread {
            let _ = thread.join();
        }
    }
}

impl Drop for Watchdog {
    /// Blocks until the releases are through: a process that is about to exit would lose them.
    fn drop(&mut self) {
        self.shared.registry.close();
        self.join();
    }
}

async fn run(shared: &Arc<Shared>, heartbeats: HeartbeatReceiver) {
    let connect = |server: &Server| {
        Server::new(
            server.endpoint().clone(),
            shared.settings,
            &shared.naming,
            &shared.degradations,
        )
    };
    let servers: Vec<_> = shared.servers.iter().map(connect).collect();
    let links: Vec<_> = servers.iter().map(|server| server.link.clone()).collect();
    let count_client = |change| {
        shared
            .meters
            .iter()
            .for_each(|meters| meters.own.add(Metric::Clients, change))
    };
    let mut reporter = Reporter::new(shared, &servers);

    count_client(1);
    tokio::select! {
        () = work_until(shared, &links, Tick::NEVER, || shared.registry.is_closed()) => {}
        () = reporter.run() => {}
        () = heartbeats::publish(heartbeats, servers[0].store()) => {}
        _ = join_all(servers.iter().map(|server| revocations::watch(shared, server))) => {}
    }
    let mut left = shared.registry.all();
    left.iter().for_each(|hold| hold.shut_down());
    let mut before = usize::MAX;
    while (1..before).contains(&left.len()) {
        before = left.len();
        work_until(shared, &links, Tick::now() + SHUTDOWN_PATIENCE, || {
            shared.registry.is_empty()
        })
        .await;
        left = shared.registry.all();
    }
    count_client(-1);
    shared.degradations.clear();
    (Tick::now() + SHUTDOWN_PATIENCE)
        .limit(reporter.write(true))
        .await;
}

/// Serves the holds' timers.
async fn work_until(
    shared: &Shared,
    links: &[Arc<Link>],
    deadline: Tick,
    finished: impl Fn() -> bool,
) {
    loop {
        let now = Tick::now();
        if finished() || now >= deadline {
            return;
        }
        let (due, next) = shared.registry.take_due(now, STRIDE);
        if due.is_empty() {
            next.min(deadline)
                .limit(shared.registry.alarm.notified())
                .await;
        } else {
            due.iter().for_each(|hold| hold.tick(links));
            tokio::task::yield_now().await;
        }
    }
}
