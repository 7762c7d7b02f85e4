//! `lockdog top` in a real terminal: a tmux server of the test's own.

use std::process::Command;

use tempfile::TempDir;
use testkit::{Process, Server, wait_for};

use crate::LOCKDOG;

struct Terminal(TempDir);

impl Terminal {
    fn run(command: &str) -> Self {
        let terminal = Self(TempDir::new().unwrap());
        terminal.tmux(&["new-session", "-d", "-x", "130", "-y", "40", command]);
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path().join("socket"))
            .args(arguments);
        String::from_utf8_lossy(&tmux.output().expect("tmux is installed").stdout).into_owned()
    }

    /// Waits for `text` to appear, and returns the screen.
    fn expect(&self, text: &str) -> String {
        wait_for(&format!("the screen shows {text:?}"), || {
            Some(self.tmux(&["capture-pane", "-p"])).filter(|screen| screen.contains(text))
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.tmux(&["capture-pane", "-p"]));
        }
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn it_shows_a_stall_keeps_hostile_keys_as_text_searches_and_quits() {
    let server = Server::start();
    for key in [
        &b"lock:\x1b]2;owned\x07\n"[..],
        "lock:订单".as_bytes(),
        b"lock:\xff",
    ] {
        server.run(("SET", key, "token", "EX", 600));
    }
    let url = server.url();
    let holder = Process::spawn(Command::new(LOCKDOG).args([
        "run",
        "--redis",
        &url,
        "--lease",
        "9s",
        "lock:job:1",
        "--",
        "sleep",
        "600",
    ]));
    let terminal = Terminal::run(&format!(
        "'{LOCKDOG}' top --redis {url} --match 'lock:*'; echo status $?; cat"
    ));

    let screen = terminal.expect("renewing   lock:job:1");
    for key in [r"lock:\u{1b}]2;owned\u{7}\n", "lock:订单", r"lock:\xff"] {
        assert!(screen.contains(key), "{key}");
    }
    assert!(
        !terminal
            .tmux(&["display-message", "-p", "#{pane_title}"])
            .contains("owned")
    );

    holder.freeze();
    terminal.expect("▌stalled    lock:job:1");
    terminal.tmux(&["send-keys", "/", "订", "Enter"]);
    assert!(terminal.expect("1 of 1").contains("▌unrenewed  lock:订单"));

    terminal.tmux(&["send-keys", "q"]);
    assert!(
        !terminal.expect("status 0").contains("TIME LEFT"),
        "the terminal is restored"
    );
}

#[test]
fn it_says_when_redis_is_unreachable_or_there_is_no_terminal() {
    let server = Server::start();
    let piped = Command::new(LOCKDOG)
        .args(["top", "--redis", &server.url()])
        .output()
        .unwrap();
    assert!(
        !piped.status.success() && String::from_utf8_lossy(&piped.stderr).contains("lockdog ls")
    );

    server.kill();
    let terminal = Terminal::run(&format!("'{LOCKDOG}' top --redis {}", server.url()));
    assert!(terminal.expect("refused").contains("No lock seen so far."));
}
