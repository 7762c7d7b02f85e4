//! Collecting samples into metric families.

use std::collections::BTreeMap;

use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};

use super::definitions::Definition;
use crate::agent::picture::Histogram;

#[derive(Default)]
pub struct Families(BTreeMap<String, MetricFamily>);

impl Families {
    /// Adds a sample of a counter or gauge, with one value for each of its labels.
    pub fn add(&mut self, definition: Definition, labels: &[&str], value: f64) {
        let mut sample = labelled(definition, labels);
        if definition.kind == MetricType::COUNTER {
            let mut counter = proto::Counter::default();
            counter.set_value(value);
            sample.set_counter(counter);
        } else {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value);
            sample.set_gauge(gauge);
        }
        self.push(definition, sample);
    }

    pub fn add_histogram(&mut self, definition: Definition, labels: &[&str], observed: &Histogram) {
        let buckets =
            observed
                .bounds
                .iter()
                .zip(&observed.counts)
                .scan(0, |below, (&bound, count)| {
                    *below += count;
                    let mut bucket = proto::Bucket::default();
                    bucket.set_upper_bound(bound);
                    bucket.set_cumulative_count(*below);
                    Some(bucket)
                });
        let mut histogram = proto::Histogram::default();
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(observed.counts.iter().sum());
        histogram.set_sample_sum(observed.sum);
        let mut sample = labelled(definition, labels);
        sample.set_histogram(histogram);
        self.push(definition, sample);
    }

    /// Adds whole families, whose samples differ in their labels from any already here.
    pub fn merge(&mut self, families: Vec<MetricFamily>) {
        for mut family in families {
            match self.0.get_mut(family.name()) {
                Some(known) => known.mut_metric().append(family.mut_metric()),
                None => _ = self.0.insert(family.name().to_owned(), family),
            }
        }
    }

    pub fn finish(self) -> Vec<MetricFamily> {
        self.0.into_values().collect()
    }

    fn push(&mut self, definition: Definition, sample: Metric) {
        if let Some(family) = self.0.get_mut(definition.name) {
            return family.mut_metric().push(sample);
        }
        let mut family = MetricFamily::default();
        family.set_name(definition.name.into());
        family.set_help(definition.help.into());
        family.set_field_type(definition.kind);
        family.set_metric(vec![sample]);
        self.0.insert(definition.name.into(), family);
    }
}

fn labelled(definition: Definition, values: &[&str]) -> Metric {
    debug_assert_eq!(definition.labels.len(), values.len(), "{}", definition.name);
    let pairs = definition
        .labels
        .iter()
        .zip(values)
        .filter(|(_, value)| !value.is_empty());
    let pairs = pairs.map(|(&name, &value)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    });
    Metric::from_label(pairs.collect())
}
