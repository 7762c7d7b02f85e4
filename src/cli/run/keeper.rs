//! The keeper: a second process that ends the command when its deadlines pass.
//!
//! The wrapper keeps moving the deadlines while it holds the lock. So the command ends in time
//! even if the wrapper is killed or frozen, and nothing else has to send TERM or KILL.

use std::{
    io::{self, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitCode, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    time::Duration,
};

use nix::{
    sys::signal::{SigSet, Signal, killpg},
    time::{ClockId, clock_gettime},
    unistd::Pid,
};
use serde::{Deserialize, Serialize};

/// The hidden subcommand that runs [`main`].
pub const SUBCOMMAND: &str = "run-keeper";
/// Its name in the process list. `pkill lockdog` must not take it along with the wrapper.
const NAME: &std::ffi::CStr = c"lock-keeper";
const POLL: Duration = Duration::from_millis(5);

/// When to end a process group, on the clock of [`now`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Deadlines {
    pub group: i32,
    pub term: Duration,
    pub kill: Duration,
    /// The most time from TERM to KILL.
    pub grace: Duration,
}

/// The wrapper's end of the keeper.
pub struct Keeper(Child);

/// A monotonic clock that both processes share.
pub fn now() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC)
        .expect("every system has it")
        .into()
}

impl Keeper {
    pub fn start() -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg0(&*NAME.to_string_lossy())
            .arg(SUBCOMMAND)
            .process_group(0);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map(Self)
    }

    /// Sets the deadlines, or with `None` says that the command has ended by itself.
    pub fn tell(&mut self, deadlines: Option<Deadlines>) {
        let line = serde_json::to_string(&deadlines).expect("only numbers") + "\n";
        // A keeper that is gone has either done its work, or the wrapper's own KILL stands in.
        let _ = self
            .0
            .stdin
            .as_mut()
            .map(|pipe| pipe.write_all(line.as_bytes()));
    }

    /// Whether the keeper ended the command. If it is doing so, this waits until the whole group is gone.
    pub fn dismiss(mut self) -> io::Result<bool> {
        self.tell(None);
        Ok(self.0.wait()?.code() == Some(super::LOST.into()))
    }
}

pub fn main() -> crate::cli::Result {
    // A supervisor that signals every process of a job must leave this one to finish.
    SigSet::all().thread_block()?;
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_name(NAME)?;

    let (sender, news) = mpsc::channel();
    std::thread::spawn(move || {
        let messages = serde_json::Deserializer::from_reader(io::stdin().lock())
            .into_iter::<Option<Deadlines>>();
        messages
            .map_while(Result::ok)
            .try_for_each(|message| sender.send(message))
    });
    let Ok(Some(mut deadlines)) = news.recv() else {
        return Ok(ExitCode::SUCCESS);
    };
    while let Some(left) = deadlines.term.checked_sub(now()) {
        match news.recv_timeout(left) {
            Ok(Some(later)) => deadlines = later,
            Ok(None) => return Ok(ExitCode::SUCCESS),
            Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => break,
        }
    }
    let group = Pid::from_raw(deadlines.group);
    let kill_at = deadlines.kill.min(now() + deadlines.grace);
    let _ = killpg(group, Signal::SIGTERM);
    let _ = killpg(group, Signal::SIGCONT);
    while killpg(group, None).is_ok() {
        if now() + POLL >= kill_at {
            let _ = killpg(group, Signal::SIGKILL);
            break;
        }
        std::thread::sleep(POLL);
    }
    Ok(ExitCode::from(super::LOST))
}
