//! Who is compared, and the processes that run them.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use testkit::{JavaProgram, Process, Server, cpu_time};

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers");

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    Lockdog,
    NoMetrics,
    Redisson,
    Rslock,
    Redsync,
    Rueidislock,
    Bare,
    RedisExporter,
}

impl Contender {
    pub fn label(self) -> &'static str {
        match self {
            Self::Lockdog => "lockdog",
            Self::NoMetrics => "lockdog, metrics off",
            Self::Redisson => "Redisson",
            Self::Rslock => "rslock",
            Self::Redsync => "redsync",
            Self::Rueidislock => "rueidislock",
            Self::Bare => "bare SET NX",
            Self::RedisExporter => "redis_exporter",
        }
    }

    fn argument(self) -> String {
        let value = self.to_possible_value().expect("no variant is skipped");
        value.get_name().into()
    }
}

/// A process that speaks the protocol of [`crate::worker`].
pub struct Worker {
    pub process: Process,
}

impl Worker {
    pub fn ask(&self, command: &str) -> String {
        self.process.send_line(command);
        self.answer()
    }

    pub fn answer(&self) -> String {
        let line = self.process.next_line(Duration::from_mins(5));
        let answer = line.as_deref().and_then(|line| line.strip_prefix("ok"));
        answer.expect("the worker answers").trim().into()
    }

    pub fn cpu_time(&self) -> Duration {
        cpu_time(self.process.pid())
    }
}

/// Builds the peers when first needed, and keeps JVMs warm from one scenario to the next.
pub struct Pool {
    folder: PathBuf,
    quick: bool,
    java: OnceCell<JavaProgram>,
    go: OnceCell<PathBuf>,
    jvms: Vec<Rc<Worker>>,
}

impl Pool {
    pub fn new(folder: &Path, quick: bool) -> Self {
        Self {
            folder: folder.into(),
            quick,
            java: OnceCell::new(),
            go: OnceCell::new(),
            jvms: Vec::new(),
        }
    }

    /// `count` idle workers, not yet connected.
    pub fn workers(&mut self, contender: Contender, count: usize) -> Vec<Rc<Worker>> {
        if contender != Contender::Redisson {
            return (0..count).map(|_| self.start(contender).into()).collect();
        }
        while self.jvms.len() < count {
            let jvm = self.start(contender);
            self.warm_up(&jvm);
            self.jvms.push(jvm.into());
        }
        self.jvms[..count].to_vec()
    }

    /// Runs Redisson until the JIT compiler has done most of its work.
    fn warm_up(&self, jvm: &Worker) {
        let server = Server::start();
        // Only the first JVM ever runs flat out; the others share a hot lock with it.
        let (flat_out, contended) = match (self.quick, self.jvms.len()) {
            (true, _) => (2_000, 0),
            (false, 0) => (25_000, 5_000),
            (false, _) => (8_000, 5_000),
        };
        jvm.ask(&format!("connect single {}", server.url()));
        jvm.ask(&format!("cycle mutex distinct 256 {flat_out}"));
        jvm.ask(&format!("cycle mutex hot 16 {contended}"));
        jvm.ask("disconnect");
    }

    /// A new process.
    pub fn start(&self, contender: Contender) -> Worker {
        let mut command;
        match contender {
            Contender::Redisson => {
                let source = Path::new(PEERS).join("java");
                let build = || JavaProgram::build(&source, &self.folder.join("java"), None);
                command = self.java.get_or_init(build).command();
                command.args([
                    "-XX:+UseParallelGC",
                    "-XX:+UseCompactObjectHeaders",
                    "-Xms1g",
                    "Peer",
                ]);
            }
            Contender::Redsync | Contender::Rueidislock => {
                command = Command::new(self.go.get_or_init(|| build_go(&self.folder)));
                command.arg(contender.argument());
            }
            _ => {
                command = Command::new(std::env::current_exe().expect("this program's path"));
                command.args(["--worker", &contender.argument()]);
            }
        }
        Worker {
            process: Process::spawn(&mut command),
        }
    }
}

fn build_go(folder: &Path) -> PathBuf {
    let program = folder.join("go-peer");
    let mut go = Command::new("go");
    go.args(["build", "-buildvcs=false", "-o"]).arg(&program);
    let status = go.current_dir(Path::new(PEERS).join("go")).status();
    assert!(status.expect("go is on PATH").success(), "{go:?} failed");
    program
}
