//! `lockdog doctor`.

use std::io::{self, Write};
use std::process::ExitCode;

use super::UNREACHABLE_STATUS;
use super::settings::WatchArgs;
use crate::agent::Agent;
use crate::agent::text::{count, printable};
use crate::agent::view::{Finding, Severity, TargetStatus};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    watch: WatchArgs,
}

pub fn main(args: Args) -> super::Result {
    let mut settings = args.watch.load()?.agent;
    settings.notifications = false;
    let targets = super::runtime()?.block_on(async {
        let agent = Agent::start(settings);
        agent.settled().await;
        agent.targets()
    });

    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{:#}", serde_json::json!({ "targets": targets }))?;
    } else {
        targets
            .iter()
            .try_for_each(|target| report(&mut out, target))?;
    }
    let errors: Vec<_> = targets
        .iter()
        .filter_map(|target| target.error.as_deref())
        .collect();
    for error in &errors {
        writeln!(io::stderr(), "lockdog: {}", printable(error))?;
    }
    Ok(if !errors.is_empty() {
        ExitCode::from(UNREACHABLE_STATUS)
    } else if targets
        .iter()
        .flat_map(|target| &target.findings)
        .any(is_hazard)
    {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn is_hazard(finding: &Finding) -> bool {
    finding.severity != Severity::Info && !finding.acknowledged
}

fn report(out: &mut impl Write, status: &TargetStatus) -> io::Result<()> {
    let (name, answering) = (
        printable(&status.target),
        status.nodes.iter().filter(|node| node.up).count(),
    );
    if answering == 0 {
        return writeln!(out, "{name}: not checked");
    }
    let hazards = match status
        .findings
        .iter()
        .filter(|finding| is_hazard(finding))
        .count()
    {
        0 => "no hazards".into(),
        hazards => count(hazards, "hazard"),
    };
    let nodes = match status.nodes.len() {
        1 => String::new(),
        all => format!(" on {answering} of {all} primaries"),
    };
    writeln!(
        out,
        "{name}: {}{nodes}, {hazards}",
        count(status.locks, "lock")
    )?;
    for finding in &status.findings {
        let acknowledged = if finding.acknowledged {
            " (acknowledged)"
        } else {
            ""
        };
        writeln!(
            out,
            "\n{:8} {}{acknowledged}",
            finding.severity, finding.hazard
        )?;
        writeln!(out, "         {}", printable(&finding.message))?;
        writeln!(out, "         Fix: {}", printable(&finding.fix))?;
    }
    writeln!(out)
}
