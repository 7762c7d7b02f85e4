//! Walking a node's keys with `SCAN`, the source of truth about which locks exist.

use foldhash::HashSet;
use redis::Value;

use super::budget::{Cost, Purpose};
use super::link::InFlight;
use super::probe::{Probe, Step};
use super::watcher::{BATCH, Watcher};
use crate::agent::formats::{Layout, Name, Skip};
use crate::agent::judge::Ms;
use crate::agent::picture::{Key, Sweeps, Wants};
use crate::agent::server::Command;
use crate::store::Result;

/// Keys in one `SCAN`: about half a millisecond of the server's time.
const PAGE: usize = 500;
/// What `SCAN` costs for each key that it passes.
const SCANNED_KEY: Cost = 0.6;
/// The most fair queues that one sweep takes note of.
const MAX_QUEUES: usize = 20_000;

/// Where a node's sweeps stand. Its times are on the agent's clock.
#[derive(Default)]
pub struct Sweep {
    cursor: u64,
    started_at: Option<Ms>,
    /// When the previous sweep began. A key that it missed is younger than that.
    previous_started_at: Option<Ms>,
    /// Whether the previous sweep examined every candidate.
    previous_exhaustive: bool,
    /// Whether most of the last page was new, so that learning types in bulk pays.
    dense: bool,
    fencing_counters: usize,
    /// The locks that may own the fair queues seen so far. Their turn comes last, when the sweep
    /// has found them too.
    queued: Vec<Key>,
    /// Candidates that did not fit under the cap on locks.
    pub left_out: usize,
}

impl Sweep {
    /// A lock's name stands in its queue's in braces, unless it has some of its own.
    fn note_queue(&mut self, tagged: &[u8]) {
        let bare = tagged
            .strip_prefix(b"{")
            .and_then(|rest| rest.strip_suffix(b"}"));
        if self.queued.len() < MAX_QUEUES {
            self.queued
                .extend([Some(tagged), bare].into_iter().flatten().map(Key::from));
        }
    }
}

/// One page of keys.
#[derive(Default)]
struct Page {
    next_cursor: u64,
    keys: Vec<Vec<u8>>,
    /// Which of them are hashes, if that is known.
    hashes: Option<HashSet<Vec<u8>>>,
}

impl Watcher<'_> {
    /// Sweeps one page if a sweep is due and the budget allows. Returns whether more is to come.
    pub async fn sweep(&mut self) -> Result<bool> {
        let (now, interval) = (self.clock.now(), self.scan_interval());
        let sweep = &mut self.memory.sweep;
        let purpose = match sweep.previous_started_at {
            None => Purpose::FirstSweep,
            Some(previous) if now < previous + interval => return Ok(false),
            Some(_) if !self.memory.budget.allows_sweeping() => return Ok(false),
            Some(_) => Purpose::Sweeping,
        };
        sweep.started_at.get_or_insert(now);

        // In a cluster, a replica redirects every question about the keys that it lists.
        let redirects =
            self.facts.is_replica() && self.facts.info.number("cluster_enabled") == Some(1);
        let scans = self.facts.allows(Command::Scan) && !redirects;
        let mut page = if scans {
            self.scan(purpose).await?
        } else {
            Page::default()
        };
        if !scans && !redirects {
            page.keys.extend(self.filter.exact_keys().map(Vec::from));
        }
        let probes = self.sort_out(&page);
        self.memory.sweep.dense = probes.len() > PAGE / 2;
        self.examine(probes, purpose).await?;
        self.memory.sweep.cursor = page.next_cursor;
        if page.next_cursor == 0 {
            self.measure_queues(purpose).await?;
            // The first picture should name its holders.
            while purpose == Purpose::FirstSweep && self.read_changed_reports(purpose).await? {}
            self.finish_sweep();
            self.log_events();
        }
        Ok(page.next_cursor != 0)
    }

    /// Asks for a page. A second `SCAN` of the same page picks out the hashes for far less than a
    /// `TYPE` of each key would cost.
    fn ask_for_page(&self, cursor: u64) -> InFlight {
        let typed = self.memory.sweep.dense || self.filter.is_automatic();
        let mut request = self.request(2);
        request
            .commands
            .cmd("SCAN")
            .arg(cursor)
            .arg("COUNT")
            .arg(PAGE);
        if typed {
            request
                .commands
                .cmd("SCAN")
                .arg(cursor)
                .arg("COUNT")
                .arg(PAGE)
                .arg("TYPE")
                .arg("hash");
        }
        request.extra_cost = SCANNED_KEY * PAGE as f64 * if typed { 2.0 } else { 1.0 };
        self.link.start(request)
    }

    async fn scan(&mut self, purpose: Purpose) -> Result<Page> {
        let request = self
            .next_page
            .take()
            .unwrap_or_else(|| self.ask_for_page(self.memory.sweep.cursor));
        let mut replies = self.receive(request, purpose).await?;
        let Some((next_cursor, keys)) = self.accept(Command::Scan, replies.take())?.and_then(split)
        else {
            return Ok(Page::default());
        };
        if purpose == Purpose::FirstSweep && next_cursor != 0 {
            self.next_page = Some(self.ask_for_page(next_cursor));
        }
        // A resize of the server's table between the two makes them cover different keys.
        let hashes = split(replies.take()).filter(|(cursor, _)| *cursor == next_cursor);
        Ok(Page {
            next_cursor,
            keys,
            hashes: hashes.map(|(_, hashes)| hashes.into_iter().collect()),
        })
    }

    /// The keys of a page that need examining.
    fn sort_out(&mut self, page: &Page) -> Vec<Probe> {
        let (now, sweep) = (self.clock.now(), &self.memory.sweep);
        let set_since = sweep
            .previous_started_at
            .filter(|_| sweep.previous_exhaustive);
        let mut probes = Vec::new();
        let mut picture = self.picture.lock();
        let room = picture.room();
        for key in &page.keys {
            let is_hash = || page.hashes.as_ref().map(|hashes| hashes.contains(key));
            let (named, step) = match self.filter.classify(key) {
                Name::Lock if is_hash() == Some(true) => (true, Step::Read(Layout::Hash)),
                Name::Lock => (true, Step::Identify),
                Name::Plain => match is_hash() {
                    Some(true) => (false, Step::Screen),
                    Some(false) => continue,
                    None => (false, Step::Identify),
                },
                other => {
                    match other {
                        Name::Report if !self.memory.rejects.spares(key, now) => {
                            self.memory.reports.found(key)
                        }
                        Name::FairQueue(tagged) => self.memory.sweep.note_queue(tagged),
                        Name::FencingCounter => self.memory.sweep.fencing_counters += 1,
                        Name::Overlong => self.reject(&mut picture, key, Skip::TooLarge, true),
                        _ => {}
                    }
                    continue;
                }
            };
            if picture.tracked(self.id, key).is_some() || self.memory.rejects.spares(key, now) {
                continue;
            }
            if named && room == 0 {
                self.memory.sweep.left_out += 1;
                continue;
            }
            let set_since = set_since.filter(|_| !self.memory.rejects.contains(key));
            probes.push(Probe {
                key: key[..].into(),
                step,
                named,
                set_since,
                changed: false,
            });
        }
        probes
    }

    async fn measure_queues(&mut self, purpose: Purpose) -> Result<()> {
        let mut keys = std::mem::take(&mut self.memory.sweep.queued);
        keys.retain(|key| self.picture.lock().tracked(self.id, key).is_some());
        let wants = Wants {
            queue: true,
            ..Wants::default()
        };
        for batch in keys.chunks(BATCH) {
            let probes = batch
                .iter()
                .map(|key| Probe::new(key.clone(), Step::Waiters(wants)));
            self.examine(probes.collect(), purpose).await?;
        }
        Ok(())
    }

    fn finish_sweep(&mut self) {
        let now = self.clock.now();
        let Sweep {
            started_at,
            previous_started_at,
            left_out,
            fencing_counters,
            ..
        } = self.memory.sweep;
        let thorough = self.facts.allows(Command::Scan) || self.filter.is_exact();
        self.memory.sweep = Sweep {
            previous_started_at: started_at,
            previous_exhaustive: thorough && left_out == 0,
            ..Sweep::default()
        };
        self.memory.rejects.end_sweep();
        self.next_page = None;

        let mut picture = self.picture.lock();
        let duration = now - started_at.unwrap_or(now);
        picture.node(self.id).sweeps = Sweeps {
            finished_at: Some(now),
            duration,
            thorough,
            left_out,
            fencing_counters,
        };
        picture.sweeps += 1;
        if previous_started_at.is_none() {
            picture.reconsider();
        }
    }
}

/// The cursor and the keys in a reply to `SCAN`.
fn split(reply: Value) -> Option<(u64, Vec<Vec<u8>>)> {
    let Value::Array(parts) = reply else {
        return None;
    };
    let Ok([Value::BulkString(cursor), Value::Array(keys)]) = <[Value; 2]>::try_from(parts) else {
        return None;
    };
    let keys = keys.into_iter().filter_map(|key| {
        if let Value::BulkString(key) = key {
            Some(key)
        } else {
            None
        }
    });
    Some((str::from_utf8(&cursor).ok()?.parse().ok()?, keys.collect()))
}
