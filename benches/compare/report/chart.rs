//! The main results as bar charts in one SVG, for light and dark pages.

use super::{Report, figure};
use crate::contender::Contender;
use crate::results::Measure::{self, *};

#[rustfmt::skip]
const PANELS: [(&str, Measure, &str, &str); 6] = [
    ("pairs-256", PairsPerSecond, "Lock and unlock, 256 tasks", "pairs a second; more is better"),
    ("pairs-1", PairsPerSecond, "Lock and unlock, 1 task", "pairs a second; more is better"),
    ("hot", PairsPerSecond, "One hot lock, 64 tasks", "hand-offs a second; more is better"),
    ("hot", P99Ms, "One hot lock, p99 wait", "milliseconds; less is better"),
    ("hold-100k", ClientCorePercent, "Holding 100,000 locks", "client CPU, % of a core; less is better"),
    ("picture-100k", FirstPictureSeconds, "First picture of 100,000 locks", "seconds; less is better"),
];

const PANEL_WIDTH: usize = 440;
const LABEL_WIDTH: f64 = 108.0;
const BAR_WIDTH: f64 = 250.0;
const HEADER_HEIGHT: usize = 56;
const ROW_HEIGHT: usize = 24;

const STYLE: &str = "text{font:13px system-ui,sans-serif;fill:#1f2328}\
    .title{font-size:15px;font-weight:600}.note{fill:#59636e;font-size:12px}\
    .page{fill:#fff}.own{fill:#0969da}.peer{fill:#afb8c1}line{stroke:#1f2328}\
    @media(prefers-color-scheme:dark){text{fill:#e6edf3}.note{fill:#9198a1}\
    .page{fill:#0d1117}.own{fill:#4493f8}.peer{fill:#59636e}line{stroke:#e6edf3}}";

pub fn draw(report: &Report) -> String {
    let panels: Vec<_> = PANELS
        .iter()
        .filter(|p| !report.rows(p.0).is_empty())
        .collect();
    let (mut body, mut top) = (String::new(), 0);
    for pair in panels.chunks(2) {
        for (column, &&(scenario, measure, title, note)) in pair.iter().enumerate() {
            body += &format!(
                "<g transform=\"translate({},{top})\">\n\
                 <text class=\"title\" y=\"26\">{title}</text>\n\
                 <text class=\"note\" y=\"44\">{note}</text>\n{}</g>\n",
                16 + column * PANEL_WIDTH,
                bars(report, scenario, measure),
            );
        }
        let rows = pair.iter().map(|panel| report.rows(panel.0).len()).max();
        top += HEADER_HEIGHT + rows.unwrap_or(0) * ROW_HEIGHT + 8;
    }
    let (width, height) = (2 * PANEL_WIDTH + 16, top + 30);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         viewBox=\"0 0 {width} {height}\" role=\"img\">\n\
         <title>lockdog and its peers</title>\n<style>{STYLE}</style>\n\
         <rect class=\"page\" width=\"100%\" height=\"100%\"/>\n{body}\
         <text class=\"note\" x=\"16\" y=\"{}\">Bars are medians; lines span the rounds.</text>\n</svg>\n",
        top + 16
    )
}

fn bars(report: &Report, scenario: &str, measure: Measure) -> String {
    let rows = report.rows(scenario);
    let largest = rows
        .iter()
        .map(|row| row.measures[&measure].max)
        .fold(0.0, f64::max);
    let x = |value: f64| LABEL_WIDTH + BAR_WIDTH * value / largest;
    let mut svg = String::new();
    for (index, row) in rows.iter().enumerate() {
        let samples = &row.measures[&measure];
        let top = HEADER_HEIGHT + index * ROW_HEIGHT;
        let (middle, baseline) = (top + 8, top + 13);
        let class = if row.contender == Contender::Lockdog {
            "own"
        } else {
            "peer"
        };
        svg += &format!(
            "<text y=\"{baseline}\">{}</text>\
             <rect class=\"{class}\" x=\"{LABEL_WIDTH}\" y=\"{top}\" width=\"{:.1}\" height=\"16\" rx=\"2\"/>\
             <line x1=\"{:.1}\" x2=\"{:.1}\" y1=\"{middle}\" y2=\"{middle}\"/>\
             <text x=\"{:.1}\" y=\"{baseline}\">{}</text>\n",
            row.contender.label(),
            (x(samples.median) - LABEL_WIDTH).max(1.0),
            x(samples.min),
            x(samples.max),
            x(samples.max) + 6.0,
            figure(samples.median),
        );
    }
    svg
}
