//! One Redis or Valkey process.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use redis::{Connection, FromRedisValue, RedisResult, ToRedisArgs};
use tempfile::TempDir;

use crate::port::Port;
use crate::process::lock;
use crate::{Certificates, PATIENCE, Process, wait_until};

/// The helpers log in as this user, so that a test can restrict `default` as it likes.
const ADMIN: &str = "testkit";

/// The binary named by `LOCKDOG_TEST_SERVER`, else `redis-server` or `valkey-server` on `PATH`.
pub fn server_binary() -> PathBuf {
    if let Some(path) = std::env::var_os("LOCKDOG_TEST_SERVER").filter(|path| !path.is_empty()) {
        return path.into();
    }
    let search = std::env::var_os("PATH").unwrap_or_default();
    ["redis-server", "valkey-server"]
        .iter()
        .flat_map(|name| std::env::split_paths(&search).map(move |folder| folder.join(name)))
        .find(|path| path.is_file())
        .expect("no redis-server or valkey-server on PATH: run scripts/test, or set LOCKDOG_TEST_SERVER")
}

/// A private server without persistence, listening on a loopback port and a Unix socket.
pub struct Server {
    process: Mutex<Process>,
    args: Vec<String>,
    port: Port,
    tls_port: Option<Port>,
    has_admin: bool,
    directory: TempDir,
}

impl Server {
    /// Starts a server with default settings.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts a server with extra arguments, such as `["--requirepass", "secret"]`.
    pub fn start_with(extra: &[&str]) -> Self {
        let (port, directory) = (Port::reserve(), temporary_directory());
        let has_admin = !extra.contains(&"--aclfile");
        let mut args = words("--appendonly no --repl-diskless-sync-delay 0");
        args.extend(["--save".into(), String::new(), "--unixsocket".into()]);
        args.push(directory.path().join("socket").display().to_string());
        if has_admin {
            args.extend(words(&format!("--user {ADMIN} on >{ADMIN} ~* &* +@all")));
        }
        args.extend(extra.iter().map(|&arg| arg.into()));
        Self::launch(args, port, has_admin, directory)
    }

    /// Starts a server that also listens at [`Self::tls_url`], where it demands a client
    /// certificate unless `extra` has `["--tls-auth-clients", "no"]`.
    pub fn start_tls(certificates: &Certificates, extra: &[&str]) -> Self {
        let port = Port::reserve();
        let number = port.number.to_string();
        let mut args = vec!["--tls-port", &number];
        for (option, path) in [
            ("--tls-ca-cert-file", &certificates.ca),
            ("--tls-cert-file", &certificates.server_cert),
            ("--tls-key-file", &certificates.server_key),
        ] {
            args.extend([option, path.to_str().expect("a UTF-8 path")]);
        }
        args.extend(extra);
        let mut server = Self::start_with(&args);
        server.tls_port = Some(port);
        server
    }

    pub(crate) fn start_sentinel(configuration: &str) -> Self {
        let directory = temporary_directory();
        let file = directory.path().join("sentinel.conf");
        std::fs::write(&file, configuration).expect("the directory is writable");
        let args = vec![file.display().to_string(), "--sentinel".into()];
        Self::launch(args, Port::reserve(), false, directory)
    }

    fn launch(mut args: Vec<String>, port: Port, has_admin: bool, directory: TempDir) -> Self {
        args.extend(words(&format!("--bind 127.0.0.1 --port {}", port.number)));
        Self {
            process: Mutex::new(run_until_ready(&args, directory.path())),
            args,
            port,
            tls_port: None,
            has_admin,
            directory,
        }
    }

    /// Starts a replica of this server, and waits until it acknowledges writes.
    pub fn start_replica(&self) -> Self {
        self.start_replica_via(self.port())
    }

    /// [`Self::start_replica`] with the link going through `port`, which is a proxy's.
    pub fn start_replica_via(&self, port: u16) -> Self {
        let link =
            format!("--replicaof 127.0.0.1 {port} --masteruser {ADMIN} --masterauth {ADMIN}");
        let replica = Self::start_with(&link.split(' ').collect::<Vec<_>>());
        replica.wait_until_replicating(self);
        replica
    }

    /// Waits until this server is a replica that has caught up with `primary`.
    pub fn wait_until_replicating(&self, primary: &Server) {
        let entry = format!("port={},state=online", self.port());
        let offset = |server: &Server| server.info("master_repl_offset")?.parse::<u64>().ok();
        wait_until("the replica is online", || {
            self.info("master_link_status").as_deref() == Some("up")
                && (primary.call::<String>(("INFO", "replication"))).contains(&entry)
        });
        // After a diskless sync the stream starts only with the replica's first acknowledgement.
        primary.run(("PUBLISH", "testkit", "replicated?"));
        let written = offset(primary);
        wait_until("the replica catches up", || offset(self) >= written);
    }

    /// The TCP port.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port())
    }

    /// `redis://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// The TLS port of a server from [`Self::start_tls`].
    pub fn tls_port(&self) -> u16 {
        self.tls_port.as_ref().expect("a TLS server").number
    }

    /// `rediss://127.0.0.1:PORT`, for a server from [`Self::start_tls`].
    pub fn tls_url(&self) -> String {
        format!("rediss://127.0.0.1:{}", self.tls_port())
    }

    /// The path of the Unix socket.
    pub fn socket_path(&self) -> PathBuf {
        self.directory.path().join("socket")
    }

    /// The server's working directory, which is removed with it.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        lock(&self.process).pid()
    }

    /// What the current process has logged.
    pub fn log(&self) -> String {
        lock(&self.process).stdout()
    }

    /// A new blocking connection with every permission.
    pub fn connect(&self) -> RedisResult<Connection> {
        let client = redis::Client::open(self.url())?;
        let mut connection = client.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        if self.has_admin {
            let mut login = redis::cmd("AUTH");
            login.arg(ADMIN).arg(ADMIN).exec(&mut connection)?;
        }
        Ok(connection)
    }

    /// Sends one command on a connection of its own: `server.call::<i64>(("PTTL", key))`.
    #[track_caller]
    pub fn call<T: FromRedisValue>(&self, command: impl ToRedisArgs) -> T {
        self.try_call(&command).unwrap_or_else(|error| {
            let command = command.to_redis_args().join(&b' ');
            panic!("{} failed: {error}", command.escape_ascii())
        })
    }

    /// [`Self::call`] without the reply: `server.run(("SCRIPT", "FLUSH"))`.
    #[track_caller]
    pub fn run(&self, command: impl ToRedisArgs) {
        self.call::<()>(command);
    }

    /// [`Self::call`] for a command that may fail.
    pub fn try_call<T: FromRedisValue>(&self, command: impl ToRedisArgs) -> RedisResult<T> {
        redis::Cmd::new().arg(command).query(&mut self.connect()?)
    }

    /// One field of `INFO ALL`; `None` if it is absent or the server is down.
    pub fn info(&self, field: &str) -> Option<String> {
        let info: String = self.try_call(("INFO", "all")).ok()?;
        info.lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
            .map(str::to_owned)
    }

    /// Whether the server is up and a primary.
    pub fn is_primary(&self) -> bool {
        self.info("role").as_deref() == Some("master")
    }

    /// The major and minor version. Valkey answers 7.2, the Redis that it is compatible with.
    pub fn version(&self) -> (u32, u32) {
        let version = self.info("redis_version").expect("the server is up");
        let mut parts = version
            .split('.')
            .map(|part| part.parse().expect("a number"));
        (parts.next().unwrap_or(0), parts.next().unwrap_or(0))
    }

    /// The keys that match `pattern`, sorted.
    pub fn keys(&self, pattern: &str) -> Vec<String> {
        let keys: Vec<Vec<u8>> = self.call(("KEYS", pattern));
        let text = |key: &Vec<u8>| String::from_utf8_lossy(key).into_owned();
        let mut keys: Vec<String> = keys.iter().map(text).collect();
        keys.sort();
        keys
    }

    /// Suspends the process: connections open, but nothing answers.
    pub fn freeze(&self) {
        lock(&self.process).freeze();
    }

    /// Resumes a frozen server.
    pub fn thaw(&self) {
        lock(&self.process).thaw();
    }

    /// Kills the process. The port stays reserved for [`Self::restart`].
    pub fn kill(&self) {
        lock(&self.process).kill();
    }

    /// Kills the process if it runs, and starts an empty one on the same port.
    pub fn restart(&self) {
        self.kill();
        // A snapshot exists only after a SAVE or a full sync.
        let _ = std::fs::remove_file(self.directory().join("dump.rdb"));
        self.restart_from_disk(&[]);
    }

    /// Restarts from the last `SAVE`, if any, with `extra` arguments for this run.
    pub fn restart_from_disk(&self, extra: &[&str]) {
        self.kill();
        let mut args = self.args.clone();
        args.extend(extra.iter().map(|&arg| arg.into()));
        let process = run_until_ready(&args, self.directory());
        *lock(&self.process) = process;
    }
}

fn temporary_directory() -> TempDir {
    TempDir::with_prefix("lockdog-test-").expect("a temporary directory")
}

fn words(text: &str) -> Vec<String> {
    text.split(' ').map(str::to_owned).collect()
}

/// Readiness is read from the process's own log, so it cannot be confused with another listener.
fn run_until_ready(args: &[String], directory: &Path) -> Process {
    let is_sentinel = args.iter().any(|arg| arg == "--sentinel");
    // Redis 6.2 writes "ready to accept" or "Ready to accept", depending on its listeners.
    let ready = if is_sentinel {
        "+monitor"
    } else {
        "eady to accept"
    };
    let mut command = Command::new(server_binary());
    command.args(args).current_dir(directory);
    let mut attempts = 0;
    loop {
        let process = Process::spawn(&mut command).quiet();
        if process.try_expect_line(ready, PATIENCE).is_some() {
            return process;
        }
        // A child forked during the port's check holds that socket until it execs.
        let log = process.stdout() + &process.stderr();
        attempts += 1;
        assert!(
            attempts < 20 && log.contains("Address already in use"),
            "{command:?} did not start:\n{log}"
        );
        std::thread::sleep(Duration::from_millis(100));
    }
}
