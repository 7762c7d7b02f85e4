//! A TCP proxy that injects faults between a client and its servers.

mod link;
mod resp;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::net::TcpSocket;
use tokio::sync::{oneshot, watch};

use crate::Server;
use crate::port::Port;
use crate::process::lock;

/// A fault proxy on a thread of its own, so it works whatever the test's runtime is doing.
///
/// Faults add up and last until [`Proxy::heal`]. Those that name commands need plain RESP; the
/// others work under TLS too. A command is named by its first words, in any case: `"wait"`,
/// `"CLIENT TRACKING"`.
pub struct Proxy {
    shared: Arc<Shared>,
    _ports: Vec<Port>,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

type Rule = Box<dyn FnMut(&[String]) -> Option<String> + Send>;

struct Shared {
    /// Each server's port, and the port that stands for it.
    routes: Vec<(u16, u16)>,
    state: Mutex<State>,
    /// Wakes connections that wait for a fault to begin or end.
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    faults: Faults,
    links: HashMap<u64, LinkState>,
    accepted: u64,
    /// Counts by a command's first two words.
    commands: HashMap<String, u64>,
}

#[derive(Default)]
struct Faults {
    request_delay: Duration,
    reply_delay: Duration,
    blackhole: bool,
    drop_replies: bool,
    closed: bool,
    refusals: Vec<Rule>,
    cut_after: Option<String>,
}

#[derive(Default)]
struct LinkState {
    subscriber: bool,
    blackhole: bool,
    lost_reply: bool,
    reset: bool,
}

impl Proxy {
    /// Starts a proxy in front of `server`.
    pub fn start(server: &Server) -> Self {
        Self::to_ports(&[server.port()])
    }

    /// Starts one proxy in front of all the nodes of a cluster, or all the Sentinels and servers
    /// of a set. It rewrites their addresses in replies, so a client never gets around it.
    pub fn start_all<'a>(servers: impl IntoIterator<Item = &'a Server>) -> Self {
        Self::to_ports(&servers.into_iter().map(Server::port).collect::<Vec<_>>())
    }

    /// Starts a proxy in front of any loopback ports, such as [`Server::tls_port`].
    pub fn to_ports(targets: &[u16]) -> Self {
        let (ports, sockets): (Vec<_>, Vec<_>) = targets.iter().map(|_| bind()).unzip();
        let numbers = ports.iter().map(|port| port.number);
        let shared = Arc::new(Shared {
            routes: targets.iter().copied().zip(numbers).collect(),
            state: Mutex::default(),
            changed: watch::Sender::new(()),
        });
        let (stop, stopped) = oneshot::channel();
        let (ready, listening) = std::sync::mpsc::channel();
        let serve = {
            let shared = Arc::clone(&shared);
            async move {
                for (socket, &(target, _)) in sockets.into_iter().zip(&shared.routes) {
                    let listener = socket.listen(1024).expect("the port is reserved");
                    tokio::spawn(link::accept(listener, target, Arc::clone(&shared)));
                }
                let _ = ready.send(());
                let _ = stopped.await;
            }
        };
        let thread = std::thread::spawn(move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_all().build().expect("a runtime");
            runtime.block_on(serve);
        });
        listening.recv().expect("the proxy starts");
        Self {
            shared,
            _ports: ports,
            thread: Some((stop, thread)),
        }
    }

    /// The port that stands for the first server.
    pub fn port(&self) -> u16 {
        self.shared.routes[0].1
    }

    /// The port that stands for `server`.
    pub fn port_for(&self, server: &Server) -> u16 {
        let mut routes = self.shared.routes.iter();
        let route = routes.find(|&&(target, _)| target == server.port());
        route.expect("the server is behind this proxy").1
    }

    /// `redis://127.0.0.1:PORT`, for the first server.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    /// Rewrites a URL of the servers, such as [`crate::SentinelSet::url`], to go through the proxy.
    pub fn reroute(&self, url: &str) -> String {
        let mut url = url.as_bytes().to_vec();
        link::rewrite_addresses(&mut url, &self.shared.routes);
        String::from_utf8(url).expect("only digits changed")
    }

    /// Delays requests and replies, each by `delay`.
    pub fn delay(&self, delay: Duration) {
        self.delay_requests(delay);
        self.delay_replies(delay);
    }

    /// Delays what clients send from now on.
    pub fn delay_requests(&self, delay: Duration) {
        self.change(|state| state.faults.request_delay = delay);
    }

    /// Delays what servers send from now on.
    pub fn delay_replies(&self, delay: Duration) {
        self.change(|state| state.faults.reply_delay = delay);
    }

    /// Forwards requests and discards replies. TCP leaves no gaps in a stream, so a connection
    /// that lost a reply is reset on healing.
    pub fn drop_replies(&self) {
        self.change(|state| state.faults.drop_replies = true);
    }

    /// Lets the next such command run, then resets its connection instead of replying. Once.
    pub fn cut_after(&self, command: &str) {
        self.change(|state| state.faults.cut_after = Some(command.into()));
    }

    /// A partition: nothing passes on any connection, old or new. What was sent meanwhile arrives
    /// late on healing, unless [`Self::reset`] comes first.
    pub fn blackhole(&self) {
        self.change(|state| state.faults.blackhole = true);
    }

    /// [`Self::blackhole`] for the connections that are open now; new ones work.
    pub fn blackhole_existing(&self) {
        self.each_link(|link| link.blackhole = true);
    }

    /// [`Self::blackhole_existing`] for the connections that have subscribed to something.
    pub fn blackhole_subscribers(&self) {
        self.each_link(|link| link.blackhole |= link.subscriber);
    }

    /// Resets the connections that are open now, discarding whatever is in transit.
    pub fn reset(&self) {
        self.each_link(|link| link.reset = true);
    }

    /// [`Self::reset`] for the connections that have subscribed to something.
    pub fn reset_subscribers(&self) {
        self.each_link(|link| link.reset |= link.subscriber);
    }

    /// An outage: resets every connection, old or new.
    pub fn close(&self) {
        self.change(|state| state.faults.closed = true);
        self.reset();
    }

    /// Answers `command` with `error`, such as `"BUSY a script is running"`, without running it.
    pub fn refuse(&self, command: &str, error: &str) {
        let (command, error) = (command.to_owned(), error.to_owned());
        self.refuse_if(move |words| is_named(words, &command).then(|| error.clone()));
    }

    /// Shows `rule` the words of each command. If it returns an error, that is the answer.
    pub fn refuse_if(&self, rule: impl FnMut(&[String]) -> Option<String> + Send + 'static) {
        self.change(|state| state.faults.refusals.push(Box::new(rule)));
    }

    /// Ends every fault. What is already delayed keeps its delay.
    pub fn heal(&self) {
        self.change(|state| {
            state.faults = Faults::default();
            for link in state.links.values_mut() {
                link.blackhole = false;
                link.reset |= link.lost_reply;
            }
        });
    }

    /// How many connections are open.
    pub fn connections(&self) -> usize {
        lock(&self.shared.state).links.len()
    }

    /// How many connections were ever accepted.
    pub fn accepted(&self) -> u64 {
        lock(&self.shared.state).accepted
    }

    /// How often clients have sent `command`, named by at most two words; `""` counts them all.
    pub fn count(&self, command: &str) -> u64 {
        let state = lock(&self.shared.state);
        let matches = |name: &str| is_named(&name.split(' ').collect::<Vec<_>>(), command);
        let counts = state.commands.iter().filter(|(name, _)| matches(name));
        counts.map(|(_, count)| count).sum()
    }

    fn each_link(&self, change: impl Fn(&mut LinkState)) {
        self.change(|state| state.links.values_mut().for_each(change));
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.shared.state));
        self.shared.changed.send_replace(());
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

fn bind() -> (Port, TcpSocket) {
    let attempt = || {
        let (port, socket) = (Port::reserve(), TcpSocket::new_v4().ok()?);
        socket.bind(([127, 0, 0, 1], port.number).into()).ok()?;
        Some((port, socket))
    };
    crate::wait_for("the proxy has a port", attempt)
}

fn is_named(words: &[impl AsRef<str>], command: &str) -> bool {
    let mut words = words.iter();
    (command.split_whitespace())
        .all(|name| (words.next()).is_some_and(|word| word.as_ref().eq_ignore_ascii_case(name)))
}
