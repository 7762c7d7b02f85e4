//! Reading the reports that library clients leave in Redis.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use redis::Value;

use super::budget::Purpose;
use super::link::Trouble;
use super::watcher::{BATCH, Watcher};
use crate::agent::formats::Skip;
use crate::agent::judge::Ms;
use crate::agent::picture::{Key, Tier};
use crate::agent::server::Command;
use crate::store::Result;
use crate::telemetry::report::{Report, SIZE_LIMIT};

/// The most report keys that are followed on one node.
const MAX_REPORTS: usize = 50_000;
/// How often each report's deadline is checked for a sign that it was written again.
const CHECK_INTERVAL: Ms = 2000;
/// How many reports one round trip reads, each of up to half a megabyte.
const READ_BATCH: usize = 32;

/// The report keys of one node.
#[derive(Default)]
pub struct Reports {
    known: HashMap<Key, Followed>,
    /// When each key is to be checked, on the agent's clock, earliest first.
    checks: VecDeque<(Ms, Key)>,
    to_read: VecDeque<Key>,
}

#[derive(Default)]
struct Followed {
    /// The key's deadline when it was read.
    deadline: Ms,
    awaits_read: bool,
    awaits_check: bool,
}

impl Reports {
    /// Notes a key that a sweep found.
    pub fn found(&mut self, key: &[u8]) {
        if !self.known.contains_key(key) {
            self.changed(key);
        }
    }

    /// Notes that a key was written.
    pub fn changed(&mut self, key: &[u8]) {
        if self.known.len() < MAX_REPORTS || self.known.contains_key(key) {
            let key = Key::from(key);
            if !std::mem::replace(
                &mut self.known.entry(key.clone()).or_default().awaits_read,
                true,
            ) {
                self.to_read.push_back(key);
            }
        }
    }

    /// Some of the keys, to learn prefixes from.
    pub fn sample(&self) -> impl Iterator<Item = &Key> {
        self.known.keys().take(100)
    }
}

impl Watcher<'_> {
    pub async fn tend_reports(&mut self) -> Result<()> {
        // Reports say which locks renew, so they are worth the savings that routine looks leave.
        if self.memory.budget.available(Tier::Critical) > self.memory.budget.allowance(250) {
            self.check_reports().await?;
            self.read_changed_reports(Purpose::Looking).await?;
        }
        Ok(())
    }

    /// Finds the reports whose deadline has moved, which is far cheaper than reading them.
    async fn check_reports(&mut self) -> Result<()> {
        let (now, checks) = (self.clock.now(), &self.memory.reports.checks);
        let due = checks
            .iter()
            .take(BATCH)
            .take_while(|(at, _)| *at <= now)
            .count();
        if due == 0 {
            return Ok(());
        }
        let mut request = self.request(due);
        for (_, key) in checks.iter().take(due) {
            request.commands.cmd("PTTL").arg(&key[..]);
        }
        let mut replies = self.send(request, Purpose::Looking).await?;
        let reports = &mut self.memory.reports;
        for (_, key) in reports.checks.drain(..due).collect::<Vec<_>>() {
            let reply = replies.take();
            let Some(followed) = reports.known.get_mut(&key) else {
                continue;
            };
            match reply {
                Value::Int(pttl @ 0..)
                    if replies.at.saturating_add(pttl).abs_diff(followed.deadline) <= 50 =>
                {
                    reports.checks.push_back((now + CHECK_INTERVAL, key));
                }
                _ => {
                    followed.awaits_check = false;
                    reports.changed(&key);
                }
            }
        }
        Ok(())
    }

    /// Reads a batch of new or rewritten reports. Returns whether there were any.
    pub async fn read_changed_reports(&mut self, purpose: Purpose) -> Result<bool> {
        let count = self.memory.reports.to_read.len().min(READ_BATCH);
        if count == 0 || !self.facts.allows(Command::GetRange) {
            return Ok(false);
        }
        let mut request = self.request(2 * count);
        for key in self.memory.reports.to_read.iter().take(count) {
            request
                .commands
                .cmd("GETRANGE")
                .arg(&key[..])
                .arg(0)
                .arg(SIZE_LIMIT)
                .cmd("PTTL")
                .arg(&key[..]);
        }
        request.extra_cost = 5.0 * count as f64;
        let mut replies = self.send(request, purpose).await?;
        for _ in 0..count {
            let Some(key) = self.memory.reports.to_read.front().cloned() else {
                break;
            };
            let deadline = self
                .take_report(&key, replies.take(), replies.take())?
                .map(|pttl| replies.at.saturating_add(pttl));
            let reports = &mut self.memory.reports;
            reports.to_read.pop_front();
            match (deadline, reports.known.get_mut(&key)) {
                (Some(deadline), Some(followed)) => {
                    (followed.deadline, followed.awaits_read) = (deadline, false);
                    if !std::mem::replace(&mut followed.awaits_check, true) {
                        reports
                            .checks
                            .push_back((self.clock.now() + CHECK_INTERVAL, key));
                    }
                }
                _ => _ = reports.known.remove(&key),
            }
        }
        Ok(true)
    }

    /// Hands a report to the picture. Returns its PTTL if it is worth following.
    fn take_report(&mut self, key: &[u8], value: Value, pttl: Value) -> Result<Option<Ms>> {
        let trouble = self
            .link
            .error_in(&value)
            .map(|error| self.note_trouble(Command::GetRange, error));
        let skip = match (trouble.transpose()?, value, pttl) {
            (Some(Trouble::KeyDenied), ..) => Skip::Denied,
            (Some(Trouble::Elsewhere | Trouble::CommandRefused(_)), ..) | (.., Value::Int(-2)) => {
                return Ok(None);
            }
            (None, Value::BulkString(bytes), Value::Int(pttl @ 0..)) => match Report::parse(&bytes)
            {
                Ok(report) => {
                    self.picture
                        .lock()
                        .clients
                        .observe(report, Duration::from_millis(pttl as u64));
                    return Ok(Some(pttl));
                }
                Err(_) => Skip::MalformedReport,
            },
            _ => Skip::MalformedReport,
        };
        self.reject(&mut self.picture.lock(), key, skip, true);
        Ok(None)
    }
}
