//! A child process that cannot outlive its test.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, mpsc};
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::{PATIENCE, wait_for};

/// A child in a process group of its own, with its output captured. Dropping it kills the group,
/// and prints the end of its output if the test is failing.
pub struct Process {
    name: String,
    pid: Pid,
    child: Mutex<Child>,
    stdin: Mutex<Option<ChildStdin>>,
    stdout: Arc<Stream>,
    stderr: Arc<Stream>,
    quiet: bool,
}

impl Process {
    /// Starts `command` with its program, arguments, environment changes and directory.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let mut child = spawn_tied(command).unwrap_or_else(|e| panic!("cannot start {name}: {e}"));
        Self {
            name,
            pid: Pid::from_raw(child.id() as i32),
            stdin: Mutex::new(child.stdin.take()),
            stdout: Stream::capture(child.stdout.take().expect("stdout is piped")),
            stderr: Stream::capture(child.stderr.take().expect("stderr is piped")),
            child: Mutex::new(child),
            quiet: false,
        }
    }

    /// Keeps the output out of a failing test's report.
    pub fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    /// Signals the process alone, unless it has ended.
    pub fn signal(&self, signal: Signal) {
        if self.is_running() {
            // It may have ended since the check, which is as good.
            let _ = kill(self.pid, signal);
        }
    }

    /// Suspends the process with SIGSTOP.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
    }

    /// Resumes a frozen process.
    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// Kills the process, but not its children, and waits for it to end.
    pub fn kill(&self) {
        let mut child = lock(&self.child);
        let _ = child.kill();
        let _ = child.wait();
    }

    /// Sends SIGTERM and waits for the process to end.
    #[track_caller]
    pub fn terminate(&self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait()
    }

    /// Whether the process has yet to end. A frozen one has.
    pub fn is_running(&self) -> bool {
        self.status().is_none()
    }

    /// How the process ended, if it has.
    pub fn status(&self) -> Option<ExitStatus> {
        lock(&self.child).try_wait().expect("waitpid")
    }

    /// Waits for the process to end, and for its last output.
    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        let status = wait_for(&format!("{} exits", self.name), || self.status());
        self.stdout.drain();
        self.stderr.drain();
        status
    }

    /// Writes one line to standard input.
    #[track_caller]
    pub fn send_line(&self, line: &str) {
        let mut stdin = lock(&self.stdin);
        let stdin = stdin.as_mut().expect("standard input is still open");
        if let Err(error) = stdin.write_all(format!("{line}\n").as_bytes()) {
            panic!("cannot write to {}: {error}", self.name);
        }
    }

    /// Closes standard input.
    pub fn close_stdin(&self) {
        lock(&self.stdin).take();
    }

    /// The next unread line of standard output; `None` at its end or after `limit`.
    pub fn next_line(&self, limit: Duration) -> Option<String> {
        self.stdout.find("", limit)
    }

    /// Reads standard output up to the next line that contains `text`, and returns that line.
    #[track_caller]
    pub fn expect_line(&self, text: &str) -> String {
        let line = self.try_expect_line(text, PATIENCE);
        line.unwrap_or_else(|| panic!("{} did not print {text:?}", self.name))
    }

    /// [`Self::expect_line`] that gives `None` at the end of the output or after `limit`.
    pub fn try_expect_line(&self, text: &str, limit: Duration) -> Option<String> {
        self.stdout.find(text, limit)
    }

    /// [`Self::expect_line`] for standard error.
    #[track_caller]
    pub fn expect_stderr_line(&self, text: &str) -> String {
        let line = self.stderr.find(text, PATIENCE);
        line.unwrap_or_else(|| panic!("{} did not log {text:?}", self.name))
    }

    /// All standard output so far, read or not.
    pub fn stdout(&self) -> String {
        self.stdout.tail(usize::MAX)
    }

    /// All standard error so far, read or not.
    pub fn stderr(&self) -> String {
        self.stderr.tail(usize::MAX)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Once the leader is reaped, only a descendant that still has the pipes proves that the
        // group's id has not gone to a stranger.
        if self.is_running() || !lock(&self.stdout.lines).ended {
            let _ = killpg(self.pid, Signal::SIGKILL);
        }
        self.kill();
        if std::thread::panicking() && !self.quiet {
            let (stdout, stderr) = (self.stdout.tail(30), self.stderr.tail(30));
            eprintln!("--- {} ({}) ---\n{stdout}{stderr}", self.name, self.pid);
        }
    }
}

/// Locks `mutex` even while a failing test unwinds.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poison| poison.into_inner())
}

/// Spawns a copy of `template` that Linux kills if this process dies without unwinding. That
/// signal follows the spawning *thread*, so one immortal thread spawns everything.
fn spawn_tied(template: &Command) -> io::Result<Child> {
    type Request = (Command, mpsc::Sender<io::Result<Child>>);
    static SPAWNER: LazyLock<mpsc::Sender<Request>> = LazyLock::new(|| {
        let (sender, requests) = mpsc::channel::<Request>();
        std::thread::spawn(move || {
            for (mut command, reply) in requests {
                let _ = reply.send(command.spawn());
            }
        });
        sender
    });

    let mut command = Command::new(template.get_program());
    command.args(template.get_args()).process_group(0);
    command.stdin(Stdio::piped());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    for (name, value) in template.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    if let Some(directory) = template.get_current_dir() {
        command.current_dir(directory);
    }
    #[cfg(target_os = "linux")]
    // SAFETY: prctl is async-signal-safe, and the closure allocates nothing.
    unsafe {
        command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?));
    }
    let (reply, child) = mpsc::channel();
    SPAWNER.send((command, reply)).expect("the spawner runs");
    child.recv().expect("the spawner answers")
}

#[derive(Default)]
struct Stream {
    lines: Mutex<Lines>,
    changed: Condvar,
}

#[derive(Default)]
struct Lines {
    all: Vec<String>,
    read: usize,
    ended: bool,
}

impl Stream {
    fn capture(pipe: impl Read + Send + 'static) -> Arc<Self> {
        let stream = Arc::new(Self::default());
        let shared = Arc::clone(&stream);
        std::thread::spawn(move || {
            for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line).into_owned();
                lock(&shared.lines).all.push(line);
                shared.changed.notify_all();
            }
            lock(&shared.lines).ended = true;
            shared.changed.notify_all();
        });
        stream
    }

    fn find(&self, text: &str, limit: Duration) -> Option<String> {
        let mut found = None;
        self.wait_while(limit, |lines| {
            while found.is_none() && lines.read < lines.all.len() {
                let line = &lines.all[lines.read];
                found = line.contains(text).then(|| line.clone());
                lines.read += 1;
            }
            found.is_none() && !lines.ended
        });
        found
    }

    /// Waits for the end of the stream, which a surviving grandchild can put off for ever.
    fn drain(&self) {
        self.wait_while(Duration::from_secs(2), |lines| !lines.ended);
    }

    fn wait_while(&self, limit: Duration, condition: impl FnMut(&mut Lines) -> bool) {
        let lines = lock(&self.lines);
        drop(self.changed.wait_timeout_while(lines, limit, condition));
    }

    fn tail(&self, count: usize) -> String {
        let lines = &lock(&self.lines).all;
        let tail = &lines[lines.len().saturating_sub(count)..];
        tail.iter().flat_map(|line| [line, "\n"]).collect()
    }
}
