//! Recent looks at a bounded number of locks, for charts.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::table::Key;
use crate::agent::judge::Ms;
use crate::agent::view::Sample;

/// How many locks are recorded without being troubled or chosen.
const UNPROMPTED_TRACKS: usize = 100;
const MAX_TRACKS: usize = 200;
const MAX_SAMPLES: usize = 400;
/// Uneventful looks closer together than this add nothing to a chart.
const SAMPLE_SPACING: u64 = 200;
/// How long a lock stays chosen after someone last asked for it.
const CHOSEN_FOR: Ms = 10_000;
/// How long a track outlives its key.
const MEMORY: Ms = 60_000;
/// The same for one that was troubled or chosen.
const LONG_MEMORY: Ms = 3_600_000;

#[derive(Default)]
struct Track {
    samples: VecDeque<Sample>,
    updated_at: Ms,
    /// When it was last troubled or chosen.
    wanted_at: Option<Ms>,
    chosen_until: Ms,
}

#[derive(Default)]
pub struct History(HashMap<Key, Track>);

impl History {
    /// Starts recording a key if there is room to spare. Returns whether it is recorded.
    pub fn offer(&mut self, key: &Key) -> bool {
        if self.0.len() < UNPROMPTED_TRACKS {
            self.0.entry(key.clone()).or_default();
        }
        self.0.contains_key(key)
    }

    /// Records a key, in place of the one that was wanted longest ago if need be.
    pub fn demand(&mut self, key: &Key, now: Ms) {
        if self.0.len() >= MAX_TRACKS && !self.0.contains_key(key) {
            let dullest = self
                .0
                .iter()
                .min_by_key(|(_, it)| (it.chosen_until > now, it.wanted_at));
            if let Some(dullest) = dullest.map(|(key, _)| key.clone()) {
                self.0.remove(&dullest);
            }
        }
        let track = self.0.entry(key.clone()).or_default();
        (track.wanted_at, track.updated_at) = (Some(now), now);
    }

    /// Notes that someone is watching a key.
    pub fn choose(&mut self, key: &Key, now: Ms) {
        self.demand(key, now);
        self.0.entry(key.clone()).or_default().chosen_until = now + CHOSEN_FOR;
    }

    pub fn is_chosen(&self, key: &[u8], now: Ms) -> bool {
        self.0
            .get(key)
            .is_some_and(|track| track.chosen_until > now)
    }

    /// Adds a sample. Returns whether the key is still recorded.
    pub fn record(&mut self, key: &[u8], sample: Sample, now: Ms) -> bool {
        let Some(track) = self.0.get_mut(key) else {
            return false;
        };
        track.updated_at = now;
        let eventful = sample.renewed || sample.acquired || sample.pttl_ms == Some(0);
        let spaced = |last: &Sample| sample.at_ms.abs_diff(last.at_ms) >= SAMPLE_SPACING;
        if eventful || track.samples.back().is_none_or(spaced) {
            if track.samples.len() == MAX_SAMPLES {
                track.samples.pop_front();
            }
            track.samples.push_back(sample);
        }
        true
    }

    pub fn samples(&self, key: &[u8]) -> Vec<Sample> {
        self.0
            .get(key)
            .map_or_else(Vec::new, |track| track.samples.iter().copied().collect())
    }

    pub fn prune(&mut self, now: Ms) {
        self.0.retain(|_, track| {
            now - track.updated_at
                < if track.wanted_at.is_some() {
                    LONG_MEMORY
                } else {
                    MEMORY
                }
        });
    }
}
