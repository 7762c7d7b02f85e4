//! How long a person waits for the commands and pages.

use std::fs::File;
use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use nix::pty::{Winsize, openpty};
use testkit::Agent;

use super::{Scenario, millis, server_with_locks};
use crate::contender::Contender::Lockdog;
use crate::results::{Measure, Row};
use crate::{LOCKDOG, Options};

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name: &str, title: &str, count| Scenario {
        name: name.into(),
        section: "Commands and pages",
        title: title.into(),
        run: Box::new(move |options, _| run(count, options)),
    };
    vec![
        scenario("commands-100", "100 locks", 100),
        scenario("commands-100k", "100,000 locks", 100_000),
    ]
}

fn run(count: usize, options: &Options) -> Vec<Row> {
    if !options.includes(Lockdog) {
        return Vec::new();
    }
    let server = server_with_locks(options.scaled(count));
    let url = server.url();
    let time = |subject: &str, rounds, action: &dyn Fn()| {
        let mut row = Row::new(Lockdog);
        row.subject = Some(subject.into());
        for _ in 0..options.rounds(rounds) {
            let start = Instant::now();
            action();
            row.record(Measure::TimeMs, millis(start.elapsed()));
        }
        row
    };
    let lockdog = |subcommand: &str, args: &[&str]| {
        let mut command = Command::new(LOCKDOG);
        command.args([subcommand, "--redis", &url]).args(args);
        let output = command
            .stdin(Stdio::null())
            .output()
            .expect("lockdog starts");
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{command:?} failed: {errors}");
    };

    let mut rows = vec![
        time("`lockdog run NAME -- true`", 21, &|| {
            lockdog("run", &["job", "--", "true"]);
        }),
        time("`lockdog ls`", 3, &|| lockdog("ls", &[])),
        time("`lockdog top`, to its first lock", 3, &|| top(&url)),
    ];
    let agent = Agent::start(LOCKDOG, &url, &[]);
    rows.push(time("`/api/locks`, a full page", 9, &|| {
        agent.get("/api/locks");
    }));
    rows.push(time("Status page and its data", 9, &|| {
        for path in ["/", "/api/locks?limit=50", "/api/status", "/api/events"] {
            agent.get(path);
        }
    }));
    rows
}

/// Runs `lockdog top` on a terminal until it shows a lock.
fn top(url: &str) {
    let size = Winsize {
        ws_row: 50,
        ws_col: 160,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    let terminal = openpty(&size, None).expect("a pseudo-terminal");
    let mut child = Command::new(LOCKDOG)
        .args(["top", "--redis", url])
        .stdin(terminal.slave.try_clone().expect("a spare descriptor"))
        .stdout(terminal.slave)
        .spawn()
        .expect("lockdog starts");
    let (shown, wait) = mpsc::channel();
    let mut screen = File::from(terminal.master);
    std::thread::spawn(move || {
        let (mut drawn, mut chunk) = (Vec::new(), [0; 4096]);
        while let Ok(length @ 1..) = screen.read(&mut chunk) {
            drawn.extend_from_slice(&chunk[..length]);
            if String::from_utf8_lossy(&drawn).contains("lock:bench:") {
                let _ = shown.send(());
            }
        }
    });
    let result = wait.recv_timeout(Duration::from_mins(1));
    let _ = child.kill();
    let _ = child.wait();
    result.expect("top shows a lock");
}
