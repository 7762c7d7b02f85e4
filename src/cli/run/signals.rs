use std::{future::poll_fn, io, task::Poll};

use nix::sys::signal::Signal::{self, *};
use tokio::signal::unix::{self, SignalKind};

/// Passed on to the command.
const FORWARDED: [Signal; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH];

/// The signals that the wrapper receives.
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// Also catches TSTP: a suspended wrapper would renew nothing while its command ran on.
    pub fn catch() -> io::Result<Self> {
        // Catching what `nohup` ignores would make the command mortal to it again.
        let ignored = ignored_signals();
        let wanted = FORWARDED
            .into_iter()
            .filter(|&signal| ignored >> (signal as u32 - 1) & 1 == 0);
        let catch = |signal| Ok((signal, unix::signal(SignalKind::from_raw(signal as i32))?));
        wanted
            .chain([SIGCHLD, SIGTSTP])
            .map(catch)
            .collect::<io::Result<_>>()
            .map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let received = self.0.iter_mut().find_map(|(signal, stream)| {
                stream.poll_recv(context).is_ready().then_some(*signal)
            });
            received.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// The next signal that would have ended the process.
    pub async fn fatal(&mut self) -> Signal {
        loop {
            match self.next().await {
                SIGCHLD | SIGTSTP | SIGWINCH => {}
                signal => return signal,
            }
        }
    }
}

/// A bit for each signal that this process was started to ignore, where the system tells.
fn ignored_signals() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .unwrap_or(0)
}
