//! Real Prometheus and Alertmanager, run on the files in alerts/ with only addresses changed.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tempfile::TempDir;

use crate::process::lock;
use crate::{Process, free_port, http_get, wait_until};

/// A Prometheus with the shipped rules and scrape settings.
pub struct Prometheus {
    daemon: Daemon,
}

impl Prometheus {
    /// Scrapes these loopback ports, and sends its alerts to `alertmanager`.
    pub fn start(ports: &[u16], alertmanager: Option<&Alertmanager>) -> Self {
        let addresses = |ports: &[u16]| {
            let quoted: Vec<_> = ports
                .iter()
                .map(|port| format!("\"127.0.0.1:{port}\""))
                .collect();
            quoted.join(", ")
        };
        let alertmanager = alertmanager.map(|alertmanager| alertmanager.daemon.port);
        let config = shipped(
            "prometheus.yml",
            &[
                ("\"agent:19121\"", &addresses(ports)),
                ("\"alertmanager:9093\"", &addresses(alertmanager.as_slice())),
                (
                    "lockdog.rules.yml",
                    &format!("{:?}", alerts_file("lockdog.rules.yml")),
                ),
            ],
        );
        Self {
            daemon: Daemon::start("prometheus", &config, &["--storage.tsdb.path=data"]),
        }
    }

    /// The result of an instant query, which must be valid.
    #[track_caller]
    pub fn query(&self, expression: &str) -> Vec<Value> {
        let encoded: String = expression
            .bytes()
            .map(|byte| format!("%{byte:02X}"))
            .collect();
        let answer = self.daemon.get(&format!("/api/v1/query?query={encoded}"));
        let result = answer["data"]["result"].as_array().cloned();
        result.unwrap_or_else(|| panic!("{expression}: {answer}"))
    }

    /// The labels of each alert of this name that is firing.
    pub fn firing(&self, name: &str) -> Vec<Value> {
        let alerts = self.query(&format!(
            "ALERTS{{alertname='{name}', alertstate='firing'}}"
        ));
        alerts
            .into_iter()
            .map(|mut alert| alert["metric"].take())
            .collect()
    }

    /// Waits until `count` endpoints have been scraped with success.
    pub fn wait_for_scrapes(&self, count: usize) {
        wait_until("Prometheus has scraped", || {
            self.query("up == 1").len() == count
        });
    }
}

/// An Alertmanager with the shipped routes, whose webhooks lead here.
pub struct Alertmanager {
    daemon: Daemon,
    received: Arc<Mutex<Vec<Value>>>,
}

impl Alertmanager {
    /// Starts it under Debian's name for it, or else its own.
    pub fn start() -> Self {
        let webhook = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let address = webhook.local_addr().expect("it is bound").to_string();
        let received = Arc::<Mutex<Vec<Value>>>::default();
        let inbox = Arc::clone(&received);
        std::thread::spawn(move || {
            for notification in webhook.incoming().flatten().filter_map(receive) {
                lock(&inbox).push(notification);
            }
        });

        let debian = "prometheus-alertmanager";
        let program = Command::new(debian)
            .arg("--version")
            .output()
            .map_or("alertmanager", |_| debian);
        let config = shipped("alertmanager.yml", &[("localhost:5001", &address)]);
        let daemon = Daemon::start(
            program,
            &config,
            &["--storage.path=data", "--cluster.listen-address="],
        );
        Self { daemon, received }
    }

    /// Every notification of firing alerts that the pager has had, oldest first.
    pub fn pages(&self) -> Vec<Value> {
        let is_page = |sent: &&Value| sent["receiver"] == "pager" && sent["status"] == "firing";
        lock(&self.received)
            .iter()
            .filter(is_page)
            .cloned()
            .collect()
    }

    /// The alerts that it holds, each with its `labels`, `receivers` and `status`.
    pub fn alerts(&self) -> Vec<Value> {
        serde_json::from_value(self.daemon.get("/api/v2/alerts")).expect("a list of alerts")
    }

    /// Fires an alert with these labels, as Prometheus would.
    pub fn fire(&self, labels: &Value) {
        let body = serde_json::json!([{ "labels": labels }]).to_string();
        let mut socket = TcpStream::connect(("127.0.0.1", self.daemon.port)).expect("it listens");
        let head = "POST /api/v2/alerts HTTP/1.0\r\nContent-Type: application/json";
        write!(
            socket,
            "{head}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .expect("it reads");
        let answer = std::io::read_to_string(socket).expect("it answers");
        assert!(answer.starts_with("HTTP/1.0 200"), "{answer}");
    }
}

/// Reads one webhook call.
fn receive(mut socket: TcpStream) -> Option<Value> {
    let mut reader = BufReader::new(&socket);
    let head = reader
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let length = head
        .filter_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok())
        .last()?;
    let notification = serde_json::from_reader(reader.take(length)).ok()?;
    socket
        .write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
        .ok()?;
    Some(notification)
}

struct Daemon {
    port: u16,
    _process: Process,
    _directory: TempDir,
}

impl Daemon {
    fn start(program: &str, config: &str, options: &[&str]) -> Self {
        let directory = TempDir::new().expect("a temporary directory");
        std::fs::write(directory.path().join("config.yml"), config).expect("it is writable");
        let port = free_port();
        let process = Process::spawn(
            Command::new(program)
                .current_dir(&directory)
                .args([
                    "--config.file=config.yml",
                    &format!("--web.listen-address=127.0.0.1:{port}"),
                ])
                .args(options),
        );
        wait_until(&format!("{program} is ready"), || {
            assert!(process.is_running(), "{program} has ended");
            http_get(port, "/-/ready").is_ok_and(|response| response.status == 200)
        });
        Self {
            port,
            _process: process,
            _directory: directory,
        }
    }

    fn get(&self, path: &str) -> Value {
        http_get(self.port, path).expect("it answers").json()
    }
}

fn alerts_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../alerts")
        .join(name)
}

fn shipped(name: &str, replacements: &[(&str, &str)]) -> String {
    let text = std::fs::read_to_string(alerts_file(name)).expect("the file is shipped");
    replacements.iter().fold(text, |text, (old, new)| {
        assert!(text.contains(old), "alerts/{name} no longer has {old}");
        text.replace(old, new)
    })
}
