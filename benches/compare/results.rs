//! What is measured, and the samples of one scenario.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::contender::Contender;

macro_rules! measures {
    ($($name:ident $heading:literal,)*) => {
        /// A column of the tables, in their order.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Measure { $($name),* }

        impl Measure {
            pub fn heading(self) -> &'static str {
                match self { $(Self::$name => $heading),* }
            }
        }
    };
}

measures! {
    PairsPerSecond "Pairs/s",
    P50Ms "p50 (ms)",
    P99Ms "p99 (ms)",
    LongestWaitMs "Longest wait (ms)",
    SmallestSharePercent "Smallest process share (%)",
    ClientMicros "Client CPU (µs)",
    RedisMicros "Redis CPU (µs)",
    ClientCorePercent "Client CPU (% of a core)",
    RedisCorePercent "Redis CPU (% of a core)",
    BytesPerLock "Bytes a lock",
    Lost "Lost",
    FirstPictureSeconds "First picture (s)",
    PeakMib "Peak memory (MiB)",
    ScrapeMs "Scrape (ms)",
    ScrapeKib "Scrape size (KiB)",
    SlowestCommandMs "Slowest command (ms)",
    StallVerdictSeconds "Stall verdict (s)",
    TimeMs "Time (ms)",
}

/// One scenario's results.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub name: String,
    /// The table that it belongs in.
    pub section: String,
    pub title: String,
    pub rows: Vec<Row>,
}

/// One contender's samples in one scenario.
#[derive(Serialize, Deserialize)]
pub struct Row {
    pub contender: Contender,
    /// What was timed, where a scenario times several things.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    pub measures: BTreeMap<Measure, Samples>,
}

/// A measure's value in each round, and their summary.
#[derive(Default, Serialize, Deserialize)]
pub struct Samples {
    pub median: f64,
    pub min: f64,
    pub max: f64,
    pub rounds: Vec<f64>,
}

impl Row {
    pub fn new(contender: Contender) -> Self {
        Self {
            contender,
            subject: None,
            measures: BTreeMap::new(),
        }
    }

    pub fn record(&mut self, measure: Measure, value: f64) {
        self.measures.entry(measure).or_default().add(value);
    }
}

impl Samples {
    fn add(&mut self, value: f64) {
        self.rounds.push(value);
        let mut sorted = self.rounds.clone();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        (self.min, self.max) = (sorted[0], sorted[last]);
        self.median = (sorted[last / 2] + sorted[last.div_ceil(2)]) / 2.0;
    }

    /// The median of the ratios within each round, in which the machine's drift cancels out.
    pub fn ratio_to(&self, other: &Self) -> f64 {
        let mut ratios = Self::default();
        for (own, other) in self.rounds.iter().zip(&other.rounds) {
            ratios.add(own / other);
        }
        ratios.median
    }
}
