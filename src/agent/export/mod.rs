//! The picture as Prometheus metrics, built afresh for each scrape so that no label lingers.

pub mod definitions;
mod families;
mod locks;

use prometheus::proto::MetricFamily;

use super::formats::Skip;
use super::judge::Ms;
use super::picture::{MAX_CLIENTS, Picture};
use super::view::Feature;
use super::watch::SharedPicture;
use definitions as metric;
use families::Families;

/// Every metric of every target.
pub(super) fn gather(pictures: &[SharedPicture]) -> Vec<MetricFamily> {
    let mut families = Families::default();
    families.add(metric::BUILD_INFO, &[env!("CARGO_PKG_VERSION")], 1.0);
    for picture in pictures {
        let mut picture = picture.lock();
        let extent = locks::export(&picture, &mut families);
        export_sight(&mut picture, &extent, &mut families);
        export_hazards(&picture, &mut families);
        families.merge(picture.clients.gather());
    }
    families.finish()
}

/// How complete and how fresh the picture is.
fn export_sight(picture: &mut Picture, extent: &locks::Extent, families: &mut Families) {
    let lag = picture.probe_lag();
    let (target, now) = (&*picture.target.name, picture.clock.now());
    let slowest = picture.nodes().map(|node| node.sweeps.duration).max();
    for (definition, value) in [
        (metric::REDIS_UP, f64::from(picture.is_up())),
        (metric::SWEEPS, picture.sweeps as f64),
        (metric::SWEEP_DURATION, seconds(slowest.unwrap_or(0))),
        (
            metric::SWEEP_AGE,
            seconds(picture.sweep_age().unwrap_or(now)),
        ),
        (metric::COVERAGE, picture.coverage()),
        (metric::PROBE_LAG, seconds(lag)),
        (metric::PICTURE_AGE, seconds(extent.stalest)),
        (
            metric::LOAD,
            picture
                .nodes()
                .filter(|node| node.up)
                .map(|node| node.load)
                .fold(0.0, f64::max),
        ),
    ] {
        families.add(definition, &[target], value);
    }
    for node in picture.nodes() {
        families.add(metric::NODE_UP, &[target, &node.address], node.up.into());
    }
    for feature in Feature::ALL {
        families.add(
            metric::DEGRADED,
            &[target, feature.as_str()],
            picture.lacks(feature).into(),
        );
    }
    let limits = picture.settings.limits;
    for (cap, limit, reached) in [
        ("locks", limits.locks, picture.left_out() > 0),
        ("groups", limits.groups, picture.groups.is_crowded(now)),
        (
            "key_series",
            limits.key_series,
            extent.locks > limits.key_series,
        ),
        ("clients", MAX_CLIENTS, picture.clients.is_crowded()),
    ] {
        families.add(metric::CAP, &[target, cap], limit as f64);
        families.add(metric::CAP_REACHED, &[target, cap], reached.into());
    }
    for skip in Skip::ALL {
        families.add(
            metric::SKIPPED,
            &[target, skip.as_str()],
            picture.skipped[skip as usize] as f64,
        );
    }
    for (service, clients) in picture.clients.running().into_iter().take(limits.groups) {
        families.add(metric::CLIENTS, &[target, service], clients as f64);
    }
}

fn export_hazards(picture: &Picture, families: &mut Families) {
    let mut found: Vec<_> = picture
        .findings()
        .iter()
        .map(|it| (it.hazard, it.severity, it.acknowledged))
        .collect();
    found.dedup();
    for (hazard, severity, acknowledged) in found {
        let labels = [
            &*picture.target.name,
            hazard.as_str(),
            severity.as_str(),
            &acknowledged.to_string(),
        ];
        families.add(metric::HAZARD, &labels, 1.0);
    }
}

fn seconds(span: Ms) -> f64 {
    span as f64 / 1000.0
}
