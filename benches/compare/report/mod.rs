//! The results as Markdown, JSON and a chart.

mod chart;
mod setting;
mod targets;

use std::collections::BTreeSet;
use std::error::Error;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::contender::Contender;
use crate::results::{Measure, Outcome, Row, Samples};

const BEGIN: &str = "<!-- results: written by scripts/bench --publish -->";
const END: &str = "<!-- end of results -->";

#[derive(Serialize, Deserialize)]
pub struct Report {
    /// The hardware and the versions.
    setting: String,
    /// Whether the sizes and times were cut, so that the figures mean little.
    quick: bool,
    scenarios: Vec<Outcome>,
}

/// The scenarios that [`Report::save`] last wrote to `folder`.
pub fn load(folder: &Path) -> Result<Vec<Outcome>, Box<dyn Error>> {
    let path = folder.join("results.json");
    let json = fs::read(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    let report: Report = serde_json::from_slice(&json)?;
    if report.quick {
        return Err("the last run was a quick one, which cannot be amended".into());
    }
    Ok(report.scenarios)
}

impl Report {
    pub fn new(scenarios: Vec<Outcome>, quick: bool) -> Self {
        Self {
            setting: setting::describe(),
            quick,
            scenarios,
        }
    }

    pub fn save(&self, folder: &Path) -> std::io::Result<()> {
        fs::write(folder.join("results.json"), self.json())?;
        fs::write(folder.join("results.md"), self.markdown())?;
        fs::write(folder.join("results.svg"), chart::draw(self))
    }

    /// Replaces the results in the manual.
    pub fn publish(&self, docs: &Path) -> Result<(), Box<dyn Error>> {
        let path = docs.join("benchmarks.md");
        let page = fs::read_to_string(&path)?;
        let unmarked = || format!("{} lacks its results markers", path.display());
        let (head, rest) = page.split_once(BEGIN).ok_or_else(unmarked)?;
        let (_, tail) = rest.split_once(END).ok_or_else(unmarked)?;
        let (chart, tables) = ("![The main results](benchmarks.svg)", self.markdown());
        fs::write(
            &path,
            format!("{head}{BEGIN}\n\n{chart}\n\n{tables}\n{END}{tail}"),
        )?;
        Ok(fs::write(docs.join("benchmarks.svg"), chart::draw(self))?)
    }

    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("the results are plain data")
    }

    pub fn markdown(&self) -> String {
        let mut text = format!("{}\n", self.setting);
        let targets = targets::rows(self);
        if self.quick {
            text +=
                "\nA quick run: a tenth of the locks, one round and a cold JVM. Do not quote it.\n";
        } else if !targets.is_empty() {
            let headings = ["Work", "Target", "Measured", "Met"];
            text += &table("Targets", &headings, usize::MAX, targets);
        }
        for outcomes in self.scenarios.chunk_by(|a, b| a.section == b.section) {
            text += &section(outcomes);
        }
        text
    }

    fn rows(&self, scenario: &str) -> &[Row] {
        let outcome = self.scenarios.iter().find(|known| known.name == scenario);
        outcome.map_or(&[], |outcome| &outcome.rows)
    }

    fn samples(&self, scenario: &str, contender: Contender, measure: Measure) -> Option<&Samples> {
        let mut rows = self.rows(scenario).iter();
        rows.find(|row| row.contender == contender)?
            .measures
            .get(&measure)
    }
}

fn section(outcomes: &[Outcome]) -> String {
    let rows = || outcomes.iter().flat_map(|outcome| &outcome.rows);
    let measures: BTreeSet<Measure> = rows()
        .flat_map(|row| row.measures.keys())
        .copied()
        .collect();
    if measures.is_empty() {
        return String::new();
    }
    let has_subjects = rows().any(|row| row.subject.is_some());
    let mut headings = vec![
        "Scenario",
        if has_subjects { "Action" } else { "Contender" },
    ];
    headings.extend(measures.iter().map(|measure| measure.heading()));

    let mut lines = Vec::new();
    for outcome in outcomes {
        for (index, row) in outcome.rows.iter().enumerate() {
            let title = if index == 0 { &outcome.title } else { "" };
            let subject = row.subject.as_deref().unwrap_or(row.contender.label());
            let cells = measures.iter().map(|&measure| cell(row, measure));
            lines.push(
                [title.into(), subject.into()]
                    .into_iter()
                    .chain(cells)
                    .collect(),
            );
        }
    }
    table(&outcomes[0].section, &headings, 2, lines)
}

/// The median, with the range of the rounds for a table's main measures.
fn cell(row: &Row, measure: Measure) -> String {
    use Measure::*;
    let Some(samples) = row.measures.get(&measure) else {
        return String::new();
    };
    let is_main = matches!(
        measure,
        PairsPerSecond | ClientCorePercent | RedisCorePercent | FirstPictureSeconds | TimeMs
    );
    let [median, min, max] = [samples.median, samples.min, samples.max].map(figure);
    if is_main && samples.rounds.len() > 1 {
        format!("{median} ({min}–{max})")
    } else {
        median
    }
}

/// A table that lines up in a terminal too, right-aligned from column `numbers_from`.
fn table(title: &str, headings: &[&str], numbers_from: usize, rows: Vec<Vec<String>>) -> String {
    let mut lines = vec![headings.iter().map(|&heading| heading.into()).collect()];
    lines.extend(rows);
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<usize> = (0..headings.len()).filter_map(width).collect();
    let rule = widths.iter().enumerate().map(|(column, width)| {
        "-".repeat(width - 1) + if column >= numbers_from { ":" } else { "-" }
    });
    lines.insert(1, rule.collect());

    let mut text = format!("\n### {title}\n\n");
    for line in lines {
        for (column, (cell, &width)) in line.iter().zip(&widths).enumerate() {
            text += &if column >= numbers_from {
                format!("| {cell:>width$} ")
            } else {
                format!("| {cell:width$} ")
            };
        }
        text += "|\n";
    }
    text
}

/// Three significant digits, with thousands separated.
fn figure(value: f64) -> String {
    if value == 0.0 {
        return "0".into();
    }
    // 9.996 is 10.0, not 10.00.
    let magnitude = (value.abs() / 0.9995).log10().floor() as i32;
    if magnitude < 2 {
        return format!("{value:.*}", (2 - magnitude).min(3) as usize);
    }
    let step = 10_f64.powi(magnitude - 2);
    let mut digits = format!("{:.0}", (value.abs() / step).round() * step);
    for position in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(position, ',');
    }
    format!("{}{digits}", if value < 0.0 { "-" } else { "" })
}
