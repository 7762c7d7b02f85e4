//! The command, in a process group of its own.

use std::{
    ffi::OsString, fs::File, io, os::unix::process::CommandExt, process::Command, time::Duration,
};

use nix::{
    sys::{
        signal::{SigSet, Signal, killpg},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp},
};

use super::{
    keeper::{self, Deadlines, Keeper},
    signals::Signals,
};
use crate::Guard;

pub struct Job {
    /// Also the id of its group.
    pid: Pid,
    keeper: Keeper,
    /// The terminal, once the command has been given it.
    terminal: Option<File>,
}

impl Job {
    pub fn start(command: &[OsString], token: u64, keeper: Keeper) -> io::Result<Self> {
        let child = Command::new(&command[0])
            .args(&command[1..])
            .env("LOCKDOG_FENCING_TOKEN", token.to_string())
            .process_group(0)
            .spawn()?;
        Ok(Self {
            pid: Pid::from_raw(child.id() as i32),
            keeper,
            terminal: None,
        })
    }

    /// Runs until the command has ended. Returns its status, or `None` if it was made to end.
    pub async fn supervise(
        mut self,
        guard: &Guard,
        grace: Duration,
        signals: &mut Signals,
    ) -> io::Result<Option<u8>> {
        let lease = guard.lease();
        // A healthy lock never has less than half its lease left, so it never gets this close.
        let warning = grace.min(lease / 3);
        let mut deadlines = Deadlines {
            group: self.pid.as_raw(),
            term: Duration::ZERO,
            kill: Duration::ZERO,
            grace,
        };
        let mut lost = false;
        let status = loop {
            let now = keeper::now();
            if !lost {
                lost = guard.check().is_err();
                deadlines.kill = deadlines.kill.max(now + guard.exclusive_for());
                deadlines.term = if lost {
                    now
                } else {
                    deadlines.kill.saturating_sub(warning)
                };
                self.keeper.tell(Some(deadlines));
            } else if now >= deadlines.kill {
                self.signal(Signal::SIGKILL);
            }
            tokio::select! {
                signal = signals.next() => match signal {
                    Signal::SIGCHLD => if let Some(status) = self.reap()? { break status },
                    Signal::SIGTSTP => {}
                    signal => self.signal(signal),
                },
                _ = guard.lost(), if !lost => {}
                () = tokio::time::sleep(lease / 20) => {}
            }
        };
        if let Some(terminal) = &self.terminal {
            // A background group that takes the terminal is stopped, unless it blocks this.
            SigSet::from(Signal::SIGTTOU).thread_block()?;
            let _ = tcsetpgrp(terminal, getpgrp());
        }
        Ok((!self.keeper.dismiss()?).then_some(status))
    }

    fn signal(&self, signal: Signal) {
        let _ = killpg(self.pid, signal);
    }

    /// The command's status, if it has ended.
    fn reap(&mut self) -> io::Result<Option<u8>> {
        match waitpid(
            self.pid,
            Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED),
        )? {
            WaitStatus::Exited(_, status) => return Ok(Some(status as u8)),
            WaitStatus::Signaled(_, signal, _) => return Ok(Some(status_after(signal))),
            WaitStatus::Stopped(_, Signal::SIGTTIN | Signal::SIGTTOU) => self.hand_over_terminal(),
            // Suspended, it would keep the lock and the terminal, and the shell would not know.
            WaitStatus::Stopped(_, Signal::SIGTSTP) => self.signal(Signal::SIGCONT),
            _ => {}
        }
        Ok(None)
    }

    /// Only on demand, so that a pager further down a pipeline keeps the terminal.
    fn hand_over_terminal(&mut self) {
        let terminal = File::open("/dev/tty")
            .ok()
            .filter(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()));
        if let Some(terminal) = terminal.filter(|terminal| tcsetpgrp(terminal, self.pid).is_ok()) {
            self.terminal = Some(terminal);
            self.signal(Signal::SIGCONT);
        }
    }
}

/// A shell's status for a process that `signal` ended.
pub fn status_after(signal: Signal) -> u8 {
    128 + signal as u8
}

/// A shell's status for a command that it could not start.
pub fn status_of_failed_start(cause: &io::Error) -> u8 {
    if cause.kind() == io::ErrorKind::NotFound {
        127
    } else {
        126
    }
}
