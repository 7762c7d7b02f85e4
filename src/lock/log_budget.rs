use std::time::Duration;

use parking_lot::Mutex;

use super::clock::Tick;

const LOG_LINES_A_SECOND: u32 = 100;

/// Keeps an outage under many thousands of locks from burying the watchdog in its own log lines.
#[derive(Default)]
pub(super) struct LogBudget(Mutex<(Tick, u32)>);

impl LogBudget {
    pub fn write(&self, line: impl FnOnce()) {
        let now = Tick::now();
        let (second_ends, lines) = &mut *self.0.lock();
        if now >= *second_ends {
            (*second_ends, *lines) = (now + Duration::from_secs(1), 0);
        }
        *lines = lines.saturating_add(1);
        if *lines <= LOG_LINES_A_SECOND {
            line();
        } else if *lines == LOG_LINES_A_SECOND + 1 {
            tracing::warn!(
                "more locks are affected: for the rest of this second they are only counted"
            );
        }
    }
}
