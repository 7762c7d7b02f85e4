//! Keeps docs/metrics.md, the rules and the dashboards in step with the metrics' definitions.

use lockdog::agent::export::definitions::ALL as AGENT;
use lockdog::telemetry::{DEFINITIONS as LIBRARY, Shape};

use crate::{in_repository, read};

const REFERENCE: &str = "docs/metrics.md";
const TABLE_HEAD: &str = "| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n";

fn row(name: &str, kind: &str, labels: &[&str], help: &str) -> String {
    format!("| `{name}` | {kind} | {} | {help} |\n", labels.join(", "))
}

fn agent_table() -> String {
    let kind = |kind| format!("{kind:?}").to_lowercase();
    AGENT
        .iter()
        .map(|metric| row(metric.name, &kind(metric.kind), metric.labels, metric.help))
        .collect()
}

fn library_table() -> String {
    let rows = LIBRARY.iter().map(|metric| {
        let kind = match metric.shape {
            Shape::Counter => "counter",
            Shape::Histogram(_) => "histogram",
            Shape::Gauge | Shape::Lowest | Shape::Highest => "gauge",
        };
        let values = metric
            .label
            .map(|(label, values)| format!(" `{label}`: {}.", values.join(", ")));
        row(
            metric.name,
            kind,
            &metric.labels(),
            &format!("{}{}", metric.help, values.unwrap_or_default()),
        )
    });
    rows.collect()
}

#[test]
fn the_reference_lists_exactly_the_metrics_in_the_code() {
    let written = read(REFERENCE);
    let mut parts = written.split(TABLE_HEAD);
    let mut expected = parts.next().unwrap().to_owned();
    for table in [agent_table(), library_table()] {
        let after_table = parts
            .next()
            .expect("two tables")
            .split_inclusive('\n')
            .skip_while(|line| line.starts_with('|'));
        expected.extend([TABLE_HEAD, &table].into_iter().chain(after_table));
    }
    if std::env::var_os("LOCKDOG_UPDATE_DOCS").is_some() {
        std::fs::write(in_repository(REFERENCE), &expected).unwrap();
    }
    assert!(
        read(REFERENCE) == expected,
        "{REFERENCE} is out of date; run LOCKDOG_UPDATE_DOCS=1 cargo test --test kit metrics_reference"
    );
}

#[test]
fn rules_dashboards_and_runbooks_name_only_metrics_that_exist() {
    let mut defined: Vec<_> = AGENT
        .iter()
        .map(|it| it.name)
        .chain(LIBRARY.iter().map(|it| it.name))
        .collect();
    defined.sort_unstable();
    assert_eq!(
        defined.windows(2).find(|pair| pair[0] == pair[1]),
        None,
        "one scrape carries both tables"
    );

    for file in [
        "alerts/lockdog.rules.yml",
        "dashboards/overview.json",
        "dashboards/group.json",
        "docs/runbooks.md",
    ] {
        let text = read(file);
        // With `:` kept in a word, a recording rule's name does not start like a metric's.
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_:".contains(c));
        for word in words.filter(|word| word.starts_with("lockdog_")) {
            let family = ["_bucket", "_sum", "_count"]
                .iter()
                .find_map(|suffix| word.strip_suffix(suffix));
            assert!(
                defined.contains(&family.unwrap_or(word)),
                "{file} names {word}"
            );
        }
    }
}
