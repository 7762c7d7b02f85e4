//! The numbers behind the library's metrics, and their Prometheus form.
//!
//! All of a group's numbers lie in one array of atomics. Recording needs no label lookup, and the
//! client report can carry them without knowing what they mean.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use prometheus::{
    core::{Collector, Desc},
    proto::{self, MetricFamily, MetricType},
};

use super::definitions::{DEFINITIONS, Definition, Metric, OFFSETS, Scope, Shape};

const CELLS: usize = OFFSETS[DEFINITIONS.len()];

/// Each cell's name in the client report, and the shape of its metric.
pub(super) static CELL_NAMES: LazyLock<Vec<(String, Shape)>> = LazyLock::new(|| {
    let cells = |metric: &'static Definition| {
        (0..metric.width()).map(|index| (metric.cell_name(index), metric.shape))
    };
    DEFINITIONS.iter().flat_map(cells).collect()
});

/// Added to a [`Shape::Lowest`] or [`Shape::Highest`] value, so that zero can mean absent.
const PRESENT: i64 = 1000;

/// The library's metrics, as a Prometheus collector. Clones share their numbers.
///
/// [`Builder::registry`](crate::Builder::registry) makes and registers one. Make your own to
/// share it between several clients.
#[derive(Clone)]
pub struct Metrics(Arc<Inner>);

struct Inner {
    descriptions: Vec<Desc>,
    constant_labels: Vec<(String, String)>,
    series: Mutex<BTreeMap<Labels, Arc<Series>>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Labels {
    pub service: String,
    /// The group and the kind, or nothing for the service as a whole.
    pub locks: Option<(String, String)>,
}

/// The numbers of all metrics under one set of labels.
#[derive(Debug)]
pub(crate) struct Series(pub(super) [AtomicI64; CELLS]);

impl Series {
    fn cell(&self, metric: Metric, index: usize) -> &AtomicI64 {
        &self.0[OFFSETS[metric as usize] + index]
    }

    pub fn add(&self, metric: Metric, amount: i64) {
        self.cell(metric, 0).fetch_add(amount, Relaxed);
    }

    /// Adds to the series whose own label has this `value`.
    pub fn add_to(&self, metric: Metric, value: &str, amount: i64) {
        let values = DEFINITIONS[metric as usize]
            .label
            .map_or(&[][..], |(_, values)| values);
        let index = values
            .iter()
            .position(|known| *known == value)
            .expect("a defined label value");
        self.cell(metric, index).fetch_add(amount, Relaxed);
    }

    pub fn get(&self, metric: Metric) -> i64 {
        self.cell(metric, 0).load(Relaxed)
    }

    /// Sets a [`Shape::Lowest`] or [`Shape::Highest`] gauge.
    pub fn set(&self, metric: Metric, value: i64) {
        self.cell(metric, 0).store(value + PRESENT, Relaxed);
    }

    pub fn observe(&self, metric: Metric, duration: Duration) {
        let Shape::Histogram(bounds) = DEFINITIONS[metric as usize].shape else {
            unreachable!("{metric:?} is not a histogram");
        };
        let micros = duration.as_micros() as u64;
        let bucket = bounds.iter().take_while(|&&bound| bound < micros).count();
        self.cell(metric, bucket).fetch_add(1, Relaxed);
        self.cell(metric, bounds.len() + 1)
            .fetch_add(micros as i64, Relaxed);
    }

    /// The numbers that are not zero, by name.
    pub fn snapshot(&self) -> BTreeMap<String, i64> {
        let cells = CELL_NAMES
            .iter()
            .zip(&self.0)
            .map(|((name, _), cell)| (name, cell.load(Relaxed)));
        cells
            .filter(|(_, value)| *value != 0)
            .map(|(name, value)| (name.clone(), value))
            .collect()
    }
}

impl Metrics {
    /// Metrics with nothing recorded.
    pub fn new() -> Self {
        Self::with_labels(Vec::new())
    }

    /// Metrics whose series all carry these labels too.
    pub(super) fn with_labels(constant_labels: Vec<(String, String)>) -> Self {
        let describe = |metric: &Definition| {
            let labels = metric.labels().into_iter().map(String::from).collect();
            let constant = HashMap::from_iter(constant_labels.iter().cloned());
            Desc::new(metric.name.into(), metric.help.into(), labels, constant)
                .expect("valid names")
        };
        let descriptions = DEFINITIONS.iter().map(describe).collect();
        Self(Arc::new(Inner {
            descriptions,
            constant_labels,
            series: Mutex::default(),
        }))
    }

    /// The series of one group and kind, or with `None` of the service as a whole.
    pub(crate) fn series(&self, service: &str, locks: Option<(&str, &str)>) -> Arc<Series> {
        let locks = locks.map(|(group, kind)| (group.to_owned(), kind.to_owned()));
        let new = || Arc::new(Series(std::array::from_fn(|_| AtomicI64::new(0))));
        self.0
            .series
            .lock()
            .entry(Labels {
                service: service.to_owned(),
                locks,
            })
            .or_insert_with(new)
            .clone()
    }

    pub(super) fn all_series(&self) -> parking_lot::MutexGuard<'_, BTreeMap<Labels, Arc<Series>>> {
        self.0.series.lock()
    }

    /// Brings `lockdog_process_watchdogs` up to date, for metrics that are one process's own.
    pub(crate) fn total_watchdogs(&self) {
        let mut service_wide = None;
        let mut total = 0;
        // A service's own series sorts before those of its groups.
        for (labels, series) in &*self.all_series() {
            if labels.locks.is_none() {
                (service_wide, total) = (Some(series.clone()), 0);
            }
            total += series.get(Metric::Watchdogs);
            if let Some(service_wide) = &service_wide {
                service_wide.set(Metric::ProcessWatchdogs, total);
            }
        }
    }

    pub(super) fn families(&self) -> Vec<MetricFamily> {
        let all = self.all_series().clone();
        let families = DEFINITIONS.iter().zip(OFFSETS).map(|(definition, offset)| {
            let mut samples = Vec::new();
            for (labels, series) in &all {
                if labels.locks.is_some() == (definition.scope == Scope::Group) {
                    let cells = &series.0[offset..offset + definition.width()];
                    let values: Vec<_> = cells.iter().map(|cell| cell.load(Relaxed)).collect();
                    self.sample(definition, labels, &values, &mut samples);
                }
            }
            let mut family = MetricFamily::default();
            family.set_name(definition.name.into());
            family.set_help(definition.help.into());
            family.set_field_type(match definition.shape {
                Shape::Counter => MetricType::COUNTER,
                Shape::Histogram(_) => MetricType::HISTOGRAM,
                Shape::Gauge | Shape::Lowest | Shape::Highest => MetricType::GAUGE,
            });
            family.set_metric(samples);
            family
        });
        families
            .filter(|family| !family.get_metric().is_empty())
            .collect()
    }

    fn sample(
        &self,
        definition: &Definition,
        labels: &Labels,
        values: &[i64],
        samples: &mut Vec<proto::Metric>,
    ) {
        if let Shape::Histogram(bounds) = definition.shape {
            let mut sample = self.labelled(labels, None);
            sample.set_histogram(histogram(bounds, values));
            return samples.push(sample);
        }
        for (index, &value) in values.iter().enumerate() {
            let mut sample = self.labelled(
                labels,
                definition.label.map(|(name, values)| (name, values[index])),
            );
            if definition.shape == Shape::Counter {
                let mut counter = proto::Counter::default();
                counter.set_value(value as f64);
                sample.set_counter(counter);
            } else {
                let mut gauge = proto::Gauge::default();
                gauge.set_value(match definition.shape {
                    Shape::Gauge => value,
                    _ if value == 0 => continue,
                    _ => value - PRESENT,
                } as f64);
                sample.set_gauge(gauge);
            }
            samples.push(sample);
        }
    }

    fn labelled(&self, labels: &Labels, own: Option<(&str, &str)>) -> proto::Metric {
        let mut pairs = vec![("service", &*labels.service)];
        pairs.extend(
            labels
                .locks
                .iter()
                .flat_map(|(group, kind)| [("group", &**group), ("kind", kind)]),
        );
        pairs.extend(
            self.0
                .constant_labels
                .iter()
                .map(|(name, value)| (&**name, &**value)),
        );
        pairs.extend(own);
        pairs.sort_unstable();
        let pairs = pairs.into_iter().map(|(name, value)| {
            let mut pair = proto::LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        });
        proto::Metric::from_label(pairs.collect())
    }
}

fn histogram(bounds: &[u64], values: &[i64]) -> proto::Histogram {
    let seconds = |micros| micros as f64 / 1e6;
    let mut count = 0;
    let buckets = bounds.iter().zip(values).map(|(&bound, &observed)| {
        count += observed as u64;
        let mut bucket = proto::Bucket::default();
        bucket.set_upper_bound(seconds(bound));
        bucket.set_cumulative_count(count);
        bucket
    });
    let mut histogram = proto::Histogram::default();
    histogram.set_bucket(buckets.collect());
    histogram.set_sample_count(count + values[bounds.len()] as u64);
    histogram.set_sample_sum(seconds(values[bounds.len() + 1] as u64));
    histogram
}

impl Collector for Metrics {
    fn desc(&self) -> Vec<&Desc> {
        self.0.descriptions.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        self.total_watchdogs();
        self.families()
    }
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for Metrics {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}
