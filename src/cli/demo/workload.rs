//! Starts the holders, and freezes one of them again and again.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::sleep;

use super::Outcome;
use super::holder::{FROZEN_KEY, HOLDING, LOST, Role};
use super::narration::Voice;
use crate::agent::text::span;

pub(super) struct Workload {
    /// The one that holds the lock comes first.
    billing: [Holder; 2],
    others: Vec<Holder>,
    lease: Duration,
}

impl Workload {
    pub fn start(url: &str, lease: Duration) -> io::Result<Self> {
        let start = |role| Holder::start(role, url, lease);
        let others = [Role::Gateway, Role::Orders, Role::Reports, Role::Importer];
        Ok(Self {
            billing: [start(Role::Billing)?, start(Role::Billing)?],
            others: others.into_iter().map(start).collect::<io::Result<_>>()?,
            lease,
        })
    }

    /// Runs until `stop`, and returns once every holder has exited.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Outcome {
        let outcome = tokio::select! {
            () = stop => Ok(()),
            failure = self.freeze_in_turn() => failure.map_err(Into::into),
        };
        for holder in self.billing.iter_mut().chain(&mut self.others) {
            // SIGKILL, because it also ends a frozen process. It fails only on a dead one.
            let _ = holder.child.kill().await;
        }
        outcome
    }

    async fn freeze_in_turn(&mut self) -> io::Result<()> {
        let [active, standby] = &mut self.billing;
        let (token, standby_won) = tokio::select! {
            token = active.line_after(HOLDING) => (token?, false),
            token = standby.line_after(HOLDING) => (token?, true),
        };
        if standby_won {
            std::mem::swap(active, standby);
        }
        let (lease, period) = (
            span(self.lease.as_millis() as u64),
            span(self.lease.as_millis() as u64 / 3),
        );
        active.say(&format!(
            "Holds {FROZEN_KEY} with token {token}, and renews its {lease} lease every {period}."
        ));

        let mut healthy_for = self.lease;
        loop {
            // The extra sixth puts the freeze midway between two renewals.
            sleep(healthy_for + self.lease / 6).await;
            Voice::Demo.say(&format!(
                "Freezing process {}, as a long GC pause or a paused VM would.",
                active.pid
            ));
            kill(active.pid, Signal::SIGSTOP)?;

            let token = standby.line_after(HOLDING).await?;
            sleep(self.lease / 6).await;
            standby.say(&format!(
                "Has taken over {FROZEN_KEY}, with the higher token {token}."
            ));
            Voice::Demo.say(&format!(
                "Thawing process {}. Does it still think that it has the lock?",
                active.pid
            ));
            kill(active.pid, Signal::SIGCONT)?;

            let loss = active.line_after(LOST).await?;
            active.say(&format!("No, its guard reports the loss at once: {loss}."));
            std::mem::swap(active, standby);
            healthy_for = self.lease * 3 - self.lease / 6;
        }
    }
}

struct Holder {
    child: Child,
    pid: Pid,
    output: Lines<BufReader<ChildStdout>>,
}

impl Holder {
    fn start(role: Role, url: &str, lease: Duration) -> io::Result<Self> {
        let mut child = Command::new(std::env::current_exe()?)
            .args([
                "demo",
                "holder",
                &role.name(),
                "--lease",
                &format!("{}ms", lease.as_millis()),
            ])
            // Not an argument, which anyone could read, because it may hold a password.
            .env("REDIS_URL", url)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // If the demo is killed, the kernel hangs up on an orphaned group's stopped process.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self {
            pid: Pid::from_raw(child.id().expect("nothing has waited for it") as i32),
            output: BufReader::new(child.stdout.take().expect("stdout is piped")).lines(),
            child,
        })
    }

    /// The rest of the holder's next line that begins with `prefix`.
    async fn line_after(&mut self, prefix: &str) -> io::Result<String> {
        while let Some(line) = self.output.next_line().await? {
            if let Some(rest) = line.strip_prefix(prefix) {
                return Ok(rest.to_owned());
            }
        }
        Err(io::Error::other(format!(
            "the demo's holder in process {} has exited",
            self.pid
        )))
    }

    fn say(&self, text: &str) {
        Voice::Billing(self.pid).say(text);
    }
}
