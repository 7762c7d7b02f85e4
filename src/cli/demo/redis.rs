//! A Redis server of the demo's own, which keeps nothing on disk and cannot outlive the demo.

use std::env;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

/// Runs the server until standard input closes, which it does however the demo ends, SIGKILL
/// included. The shell gives up its own copy of the output, so that the server's exit ends it.
const TETHER: &str = r#""$@" 2>&1 & exec >/dev/null 2>&1; read -r _; kill $!; wait"#;
const START_LIMIT: Duration = Duration::from_secs(30);
/// Another process can take the port between our choosing it and the server's binding it.
const ATTEMPTS: usize = 3;

pub(super) struct PrivateRedis {
    tether: Child,
    url: String,
    /// The server would load a `dump.rdb` from the directory that it starts in.
    _directory: TempDir,
}

impl PrivateRedis {
    pub async fn start(program: Option<&Path>) -> Result<Self, String> {
        let program = program
            .map(Path::to_owned)
            .or_else(installed_server)
            .ok_or(
                "the demo needs redis-server or valkey-server on PATH; \
             install one, for example with `apt install redis-server` or `brew install redis`",
            )?;
        let mut problem = String::new();
        for _ in 0..ATTEMPTS {
            match tokio::time::timeout(START_LIMIT, Self::attempt(&program)).await {
                Ok(Ok(redis)) => return Ok(redis),
                Ok(Err(error)) => problem = error.to_string(),
                Err(_) => {
                    return Err(format!(
                        "{} was not ready within {START_LIMIT:?}",
                        program.display()
                    ));
                }
            }
        }
        Err(format!("cannot start {}: {problem}", program.display()))
    }

    async fn attempt(program: &Path) -> std::io::Result<Self> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
            .local_addr()?
            .port();
        let directory = tempfile::Builder::new().prefix("lockdog-demo-").tempdir()?;
        let mut tether = Command::new("/bin/sh")
            .args(["-c", TETHER, "sh"])
            .arg(program)
            .args([
                "--bind",
                "127.0.0.1",
                "--port",
                &port.to_string(),
                "--save",
                "",
                "--dir",
            ])
            .arg(directory.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Ctrl-C must not stop the server before the holders.
            .process_group(0)
            .spawn()?;

        let mut log = BufReader::new(tether.stdout.take().expect("stdout is piped")).lines();
        let mut last_line = String::from("it exited without a word");
        while let Some(line) = log.next_line().await? {
            if line
                .to_ascii_lowercase()
                .contains("ready to accept connections")
            {
                return Ok(Self {
                    tether,
                    url: format!("redis://127.0.0.1:{port}"),
                    _directory: directory,
                });
            }
            last_line = line;
        }
        Err(std::io::Error::other(last_line))
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Returns once the server has exited.
    pub async fn stop(mut self) {
        // Waiting closes the tether's standard input. It fails only if the tether is gone.
        let _ = self.tether.wait().await;
    }
}

fn installed_server() -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    ["redis-server", "valkey-server"]
        .into_iter()
        .find_map(|name| {
            env::split_paths(&path)
                .map(|directory| directory.join(name))
                .find(|file| file.is_file())
        })
}
