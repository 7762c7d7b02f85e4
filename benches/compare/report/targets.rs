//! The project's speed targets, checked against a run.

use super::{Report, figure};
use crate::contender::Contender::{self, *};
use crate::results::Measure::{self, *};

enum Goal {
    AtLeast(f64),
    AtMost(f64),
}
use Goal::{AtLeast, AtMost};

/// One row for each target whose scenario was run.
pub fn rows(report: &Report) -> Vec<Vec<String>> {
    let own = |scenario, measure: Measure| Some(report.samples(scenario, Lockdog, measure)?.median);
    let against = |scenario, peer: Contender, measure| {
        let of = |contender| report.samples(scenario, contender, measure);
        Some(of(Lockdog)?.ratio_to(of(peer)?))
    };
    let growth = |large, small, measure| Some(own(large, measure)? / own(small, measure)?);
    let fastest_peer = [Rslock, Redsync, Rueidislock]
        .map(|peer| against("pairs-256", peer, PairsPerSecond))
        .into_iter()
        .try_fold(f64::INFINITY, |least, ratio| Some(least.min(ratio?)));
    let slower_than =
        |scenario, peer| Some(100.0 * (1.0 - against(scenario, peer, PairsPerSecond)?));
    let exporter = against("picture-100k", RedisExporter, FirstPictureSeconds);

    #[rustfmt::skip]
    let targets = [
        ("256 tasks: pairs/s against Redisson", AtLeast(4.0), "x", against("pairs-256", Redisson, PairsPerSecond)),
        ("256 tasks: against the fastest of rslock, redsync and rueidislock", AtLeast(2.0), "x", fastest_peer),
        ("1 task: slower than bare `SET NX` by", AtMost(10.0), "%", slower_than("pairs-1", Bare)),
        ("Cost of metrics", AtMost(3.0), "%", slower_than("metrics", NoMetrics)),
        ("Hot lock: hand-offs against Redisson", AtLeast(2.0), "x", against("hot", Redisson, PairsPerSecond)),
        ("Hot lock: p99 wait against Redisson", AtMost(0.5), "x", against("hot", Redisson, P99Ms)),
        ("Hot lock: smallest share of 4 processes", AtLeast(12.5), "%", own("hot", SmallestSharePercent)),
        ("100,000 held: lost", AtMost(0.0), "", own("hold-100k", Lost)),
        ("100,000 held: memory a lock", AtMost(400.0), " B", own("hold-100k", BytesPerLock)),
        ("100,000 held: client CPU against Redisson", AtMost(0.5), "x", against("hold-100k", Redisson, ClientCorePercent)),
        ("1,000,000 held: lost", AtMost(0.0), "", own("hold-1m", Lost)),
        ("1,000,000 held: client CPU against 100,000", AtMost(12.0), "x", growth("hold-1m", "hold-100k", ClientCorePercent)),
        ("First picture of 100,000: speed against redis_exporter", AtLeast(10.0), "x", exporter.map(f64::recip)),
        ("First picture of 100,000: memory", AtMost(64.0), " MiB", own("picture-100k", PeakMib)),
        ("Scrape with 100,000", AtMost(50.0), " ms", own("picture-100k", ScrapeMs)),
        ("First picture of 1,000,000: time against 100,000", AtMost(12.0), "x", growth("picture-1m", "picture-100k", FirstPictureSeconds)),
        ("Watching: share of a Redis core", AtMost(5.0), "%", own("watch", RedisCorePercent)),
        ("Watching: slowest command", AtMost(5.0), " ms", own("watch", SlowestCommandMs)),
        ("Watching: verdict after the missed renewal", AtMost(3.0), " s", own("watch", StallVerdictSeconds)),
    ];
    let row = |(work, goal, unit, measured): (&str, Goal, &str, Option<f64>)| {
        let measured = measured?;
        let (target, met) = match goal {
            AtLeast(bound) => (format!("≥ {bound}{unit}"), measured >= bound),
            AtMost(bound) => (format!("≤ {bound}{unit}"), measured <= bound),
        };
        let met = if met { "yes" } else { "**no**" };
        Some(vec![
            work.into(),
            target,
            figure(measured) + unit,
            met.into(),
        ])
    };
    targets.into_iter().filter_map(row).collect()
}
