//! `lockdog ls`.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::time::Duration;

use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::settings::WatchArgs;
use super::{UNREACHABLE_STATUS, values};
use crate::agent::Agent;
use crate::agent::text::{count, printable, span};
use crate::agent::view::{Basis, Feature, Lock, Page, Query, State, TargetStatus};

/// A longer cell juts out instead of widening its column for every row.
const WIDEST_COLUMN: usize = 60;

#[derive(clap::Args)]
pub struct Args {
    /// Only locks whose key, group or holder contains this
    #[arg(default_value = "", hide_default_value = true)]
    search: String,

    /// Print JSON, as /api/locks does
    #[arg(long)]
    json: bool,

    /// Only locks in this state: stalled, immortal, unrenewed or renewing
    #[arg(long)]
    state: Option<State>,

    /// Keep looking for this long first, to see which locks renew
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    observe: Option<Duration>,

    #[command(flatten)]
    watch: WatchArgs,
}

#[derive(Serialize)]
struct Listing<'a> {
    #[serde(flatten)]
    page: &'a Page,
    /// What this listing cannot know.
    notes: &'a [String],
}

pub fn main(args: Args) -> super::Result {
    let mut settings = args.watch.load()?.agent;
    settings.notifications &= args.observe.is_some();
    let query = Query {
        search: args.search,
        state: args.state,
        limit: usize::MAX,
        ..Query::default()
    };
    let (page, targets) = super::runtime()?.block_on(async {
        let agent = Agent::start(settings);
        agent.settled().await;
        if let Some(span) = args.observe.filter(|_| agent.ready()) {
            tokio::time::sleep(span).await;
        }
        (agent.locks(&query), agent.targets())
    });

    let mut notes: Vec<_> = targets.iter().filter_map(gap_in).collect();
    if args.observe.is_none() && page.counts.unrenewed > 0 {
        notes.push(format!(
            "A single look cannot tell a fixed lease from a renewed or stalled one ({} here). \
             Add --observe with a whole lease, such as --observe 30s, or run `lockdog top`.",
            count(page.counts.unrenewed, "lock")
        ));
    }
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    if args.json {
        serde_json::to_writer(
            &mut out,
            &Listing {
                page: &page,
                notes: &notes,
            },
        )
        .map_err(io::Error::from)?;
        writeln!(out)?;
    } else if !page.locks.is_empty() {
        write_table(&mut out, &page.locks, targets.len() > 1)?;
    } else if page.complete {
        notes.push("No locks found. Those whose names do not say so may need --match.".into());
    }
    out.flush()?;
    for note in notes.iter().filter(|_| !args.json || !page.complete) {
        writeln!(io::stderr(), "{}", printable(note))?;
    }
    Ok(match page.complete {
        true => ExitCode::SUCCESS,
        false if targets.iter().all(|target| target.up) => ExitCode::FAILURE,
        false => ExitCode::from(UNREACHABLE_STATUS),
    })
}

/// Why locks of this target may be missing.
fn gap_in(status: &TargetStatus) -> Option<String> {
    let why = match &status.error {
        Some(error) => error,
        None if status.coverage == 1.0 => return None,
        None if status.degraded.contains(&Feature::Scan) => {
            "the server refuses SCAN; name each key exactly with --match"
        }
        None => "there are more than the cap, `locks` under [limits]",
    };
    Some(format!("Locks on {} are missing: {why}", status.target))
}

fn write_table(out: &mut impl Write, locks: &[Lock], with_target: bool) -> io::Result<()> {
    let header = [
        "TARGET", "STATE", "KEY", "KIND", "TTL", "IDLE", "HELD", "HOLDER",
    ]
    .map(String::from);
    let rows = || std::iter::once(header.clone()).chain(locks.iter().map(row));
    let mut widths = [0; 8];
    for cells in rows() {
        for (width, cell) in widths.iter_mut().zip(&cells) {
            *width = cell.width().min(WIDEST_COLUMN).max(*width);
        }
    }
    for [cells @ .., last] in rows() {
        for (cell, width) in cells.iter().zip(widths).skip(usize::from(!with_target)) {
            write!(
                out,
                "{cell}{:1$}",
                "",
                width.saturating_sub(cell.width()) + 2
            )?;
        }
        writeln!(out, "{last}")?;
    }
    Ok(())
}

fn row(lock: &Lock) -> [String; 8] {
    let state = match lock.basis {
        Basis::Inferred => format!("{} (inferred)", lock.state),
        _ => lock.state.to_string(),
    };
    let kind = match (
        lock.readers,
        lock.waiters.or(lock.queued).filter(|&waiting| waiting > 0),
    ) {
        (Some(readers), _) => format!("{} x{readers}", lock.kind),
        (None, Some(waiting)) => format!("{} +{waiting}", lock.kind),
        (None, None) => lock.kind.to_string(),
    };
    let held = span((lock.held_seconds * 1000.0) as u64);
    [
        printable(&lock.target).into(),
        state,
        printable(&lock.key).into(),
        kind,
        lock.pttl_ms.map_or("none".into(), span),
        lock.idle_seconds.map_or("?".into(), |seconds| {
            if seconds == 0 {
                "0s".into()
            } else {
                span(seconds * 1000)
            }
        }),
        match lock.held_too_long {
            true => format!("{held}+ (too long)"),
            false if lock.held_seconds < 1.0 => "?".into(),
            false => format!("{held}+"),
        },
        printable(lock.holder.as_deref().unwrap_or("?")).into(),
    ]
}
