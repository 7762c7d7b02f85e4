//! Turns Prometheus metric families into OTLP metrics, so that each metric is defined once.

use std::time::{SystemTime, UNIX_EPOCH};

use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, Gauge, Histogram, HistogramDataPoint, Metric, NumberDataPoint, Sum,
    number_data_point,
};
use prometheus::proto::{self, MetricFamily, MetricType};

/// The time that cumulative values cover, in Unix nanoseconds.
#[derive(Clone, Copy)]
pub(super) struct Period {
    start: u64,
    end: u64,
}

impl Period {
    pub fn new(start: SystemTime, end: SystemTime) -> Self {
        let nanoseconds = |time: SystemTime| {
            time.duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_nanos() as u64
        };
        Self {
            start: nanoseconds(start),
            end: nanoseconds(end),
        }
    }
}

/// `None` for a summary or an untyped family, neither of which the `prometheus` crate creates.
pub(super) fn convert(family: &MetricFamily, period: Period) -> Option<Metric> {
    let series = family.get_metric().iter();
    let aggregation_temporality = AggregationTemporality::Cumulative.into();
    let data = match family.get_field_type() {
        MetricType::COUNTER => Data::Sum(Sum {
            data_points: series
                .map(|one| {
                    number(
                        one,
                        <proto::Counter as Reading>::get_value(one.get_counter()),
                        period,
                    )
                })
                .collect(),
            aggregation_temporality,
            is_monotonic: true,
        }),
        MetricType::GAUGE => Data::Gauge(Gauge {
            data_points: series
                .map(|one| {
                    number(
                        one,
                        <proto::Gauge as Reading>::get_value(one.get_gauge()),
                        period,
                    )
                })
                .collect(),
        }),
        MetricType::HISTOGRAM => Data::Histogram(Histogram {
            data_points: series.map(|one| histogram(one, period)).collect(),
            aggregation_temporality,
        }),
        MetricType::SUMMARY | MetricType::UNTYPED => return None,
    };
    Some(Metric {
        name: family.name().to_owned(),
        description: family.help().to_owned(),
        unit: unit(family.name()).to_owned(),
        data: Some(data),
        ..Metric::default()
    })
}

fn unit(name: &str) -> &'static str {
    match name.trim_end_matches("_total").rsplit('_').next() {
        Some("seconds") => "s",
        Some("bytes") => "By",
        _ => "",
    }
}

fn number(series: &proto::Metric, value: f64, period: Period) -> NumberDataPoint {
    NumberDataPoint {
        attributes: attributes(series),
        start_time_unix_nano: period.start,
        time_unix_nano: period.end,
        value: Some(number_data_point::Value::AsDouble(value)),
        ..NumberDataPoint::default()
    }
}

/// Prometheus counts everything up to a bound; OTLP counts what lies between two bounds.
fn histogram(series: &proto::Metric, period: Period) -> HistogramDataPoint {
    let histogram = series.get_histogram();
    let count = histogram.get_sample_count();
    let finite = || {
        histogram
            .get_bucket()
            .iter()
            .filter(|bucket| bucket.upper_bound().is_finite())
    };
    let cumulative = finite().map(proto::Bucket::cumulative_count).chain([count]);
    HistogramDataPoint {
        attributes: attributes(series),
        start_time_unix_nano: period.start,
        time_unix_nano: period.end,
        count,
        sum: Some(histogram.get_sample_sum()),
        explicit_bounds: finite().map(proto::Bucket::upper_bound).collect(),
        bucket_counts: cumulative
            .scan(0, |below, up_to| {
                Some(up_to.saturating_sub(std::mem::replace(below, up_to)))
            })
            .collect(),
        ..HistogramDataPoint::default()
    }
}

fn attributes(series: &proto::Metric) -> Vec<KeyValue> {
    let attribute = |label: &proto::LabelPair| KeyValue {
        key: label.name().to_owned(),
        value: Some(AnyValue {
            value: Some(any_value::Value::StringValue(label.value().to_owned())),
        }),
        ..KeyValue::default()
    };
    series.get_label().iter().map(attribute).collect()
}

/// Reads a counter or gauge under either of the `prometheus` crate's models.
///
/// Its `protobuf` feature, which any crate in the application may turn on, renames `get_value` to
/// `value`. Each method here calls the other name, so a call ends at whichever is inherent.
trait Reading {
    fn get_value(&self) -> f64;
    fn value(&self) -> f64;
}

macro_rules! impl_reading {
    ($($model:ty),*) => {$(
        impl Reading for $model {
            fn get_value(&self) -> f64 {
                self.value()
            }

            fn value(&self) -> f64 {
                self.get_value()
            }
        }
    )*};
}
impl_reading!(proto::Counter, proto::Gauge);

#[cfg(test)]
mod tests {
    use prometheus::core::Collector;

    use super::*;

    fn converted(collector: &dyn Collector) -> Metric {
        convert(&collector.collect()[0], Period { start: 1, end: 2 }).unwrap()
    }

    #[test]
    fn a_counter_becomes_a_monotonic_sum_with_its_labels() {
        let counter =
            prometheus::CounterVec::new(prometheus::opts!("a_total", "help"), &["group"]).unwrap();
        counter.with_label_values(&["lock:*"]).inc_by(3.0);
        let Some(Data::Sum(sum)) = converted(&counter).data else {
            panic!("not a sum")
        };
        assert!(sum.is_monotonic);
        assert_eq!(
            sum.data_points[0].value,
            Some(number_data_point::Value::AsDouble(3.0))
        );
        assert_eq!(sum.data_points[0].attributes[0].key, "group");
    }

    #[test]
    fn histogram_buckets_stop_being_cumulative() {
        let options = prometheus::histogram_opts!("a_seconds", "help", vec![1.0, 2.0]);
        let histogram = prometheus::Histogram::with_opts(options).unwrap();
        [0.5, 1.0, 1.5, 9.0]
            .into_iter()
            .for_each(|seconds| histogram.observe(seconds));
        let metric = converted(&histogram);
        let Some(Data::Histogram(histogram)) = metric.data else {
            panic!("not a histogram")
        };
        let point = &histogram.data_points[0];
        assert_eq!(metric.unit, "s");
        assert_eq!(point.explicit_bounds, [1.0, 2.0]);
        assert_eq!(point.bucket_counts, [2, 1, 1]);
        assert_eq!((point.count, point.sum), (4, Some(12.0)));
    }
}
