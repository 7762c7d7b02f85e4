//! What the demo prints. The agent's lines are its real verdicts, not a script.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use ratatui::crossterm::style::{Color, Stylize};

use super::holder::{FROZEN_KEY, HUNG_KEY};
use crate::agent::Agent;
use crate::agent::text::{printable, span};
use crate::agent::view::{EventKind, Query};

const POLL: Duration = Duration::from_millis(100);

static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(super) enum Voice {
    Demo,
    Billing(Pid),
    Agent(Color),
}

impl Voice {
    pub fn say(&self, text: &str) {
        let (name, colour) = match self {
            Self::Demo => ("demo".to_owned(), Color::DarkCyan),
            Self::Billing(pid) => (format!("billing {pid}"), Color::DarkMagenta),
            Self::Agent(colour) => ("agent".to_owned(), *colour),
        };
        let name = format!("{name:<15}");
        let name = if io::stdout().is_terminal() {
            name.with(colour).bold().to_string()
        } else {
            name
        };
        print(&format!(
            "{:>6.1}s  {name} {}",
            STARTED.elapsed().as_secs_f64(),
            printable(text)
        ));
    }
}

/// A reader that has gone away, such as `head`, is no reason to stop short of cleaning up.
fn print(text: &str) {
    let _ = writeln!(io::stdout(), "{text}");
}

pub(super) fn announce(page_url: &str, redis_url: &str) {
    LazyLock::force(&STARTED);
    print(&format!(
        "\
Status page   {page_url}
In a shell    lockdog top --redis {redis_url}

Five services hold real locks on a private Redis. The agent sees only Redis.

  gateway     lock:device:*       healthy, renewed on time
  orders      lock:inventory:42   contended by four tasks
  reports     lock:report:*       fixed lease, never renewed
  importer    {HUNG_KEY}       hung, while its watchdog renews for ever
  billing     {FROZEN_KEY}   about to be frozen, with a second process waiting

Press Ctrl-C to stop.
"
    ));
}

/// Repeats each of the agent's events, and its verdict on the hung worker. Never returns.
pub(super) async fn follow(agent: &Agent) {
    let hung = Query {
        search: HUNG_KEY.into(),
        ..Query::default()
    };
    let (mut told_until, mut told_of_hang) = (0, false);
    loop {
        let mut events = agent.events().events;
        events.retain(|event| event.at_ms > told_until);
        for event in events.iter().rev() {
            let colour = if event.event == EventKind::Recovered {
                Color::DarkGreen
            } else {
                Color::DarkRed
            };
            let kind = event.event.as_str().to_uppercase();
            Voice::Agent(colour).say(&format!("{kind} {}: {}", event.key, event.message));
            told_until = told_until.max(event.at_ms);
        }
        if !told_of_hang
            && let Some(lock) = agent
                .locks(&hung)
                .locks
                .iter()
                .find(|lock| lock.held_too_long)
        {
            let held = span((lock.held_seconds * 1000.0) as u64);
            let verdict = format!(
                "HELD TOO LONG {}: Still {} after {held}, past its group's hold limit.",
                lock.key, lock.state
            );
            Voice::Agent(Color::DarkYellow).say(&verdict);
            told_of_hang = true;
        }
        tokio::time::sleep(POLL).await;
    }
}
