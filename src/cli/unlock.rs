//! `lockdog unlock --force`.

use std::ffi::OsString;
use std::io::{self, BufRead, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::Duration;

use redis::cmd;

use super::Usage;
use super::logging::{Level, LogArgs};
use super::settings::SourceArgs;
use crate::agent::inspect::{Held, inspect};
use crate::agent::text::{count, lossless, printable, span};
use crate::store::{self, Store};

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The lock's name: its Redis key, less any configured prefix
    name: OsString,

    /// Required: the holder may still be working, and another will start
    #[arg(long, required = true)]
    force: bool,

    /// Do not ask
    #[arg(long, short)]
    yes: bool,

    #[command(flatten)]
    source: SourceArgs,
}

pub fn main(args: Args) -> super::Result {
    let config = args.source.load()?;
    let [target] = &config.agent.targets[..] else {
        return Err(
            Usage("the file names several targets: choose one with --target".into()).into(),
        );
    };
    if args.name.is_empty() {
        return Err(Usage("the lock's name is empty".into()).into());
    }
    LogArgs::default().init(Level::Warn, None);
    let key = [target.prefix.as_bytes(), args.name.as_bytes()].concat();
    let shown = printable(&lossless(&key)).into_owned();
    let (runtime, store) = (
        super::runtime()?,
        Store::new(target.endpoint.clone(), TIMEOUT),
    );

    let held = runtime.block_on(inspect(&store, target, &key));
    let held = held.map_err(|cause| format!("cannot unlock {shown}: {cause}"))?;
    let mut out = io::stdout();
    show(&mut out, &shown, &held)?;
    if !args.yes && !confirmed()? {
        return Err(format!("{shown} was left alone").into());
    }
    if runtime
        .block_on(store::revoke(&store, &key, &held.tokens))?
        .is_empty()
    {
        return Err(format!(
            "{shown} was released or changed hands meanwhile; nothing was removed"
        )
        .into());
    }
    if let Err(error) = runtime.block_on(wake_waiters(&store, &key, held.library)) {
        tracing::warn!("its waiters could not be woken, and will notice by themselves: {error}");
    }
    writeln!(out, "Removed.")?;
    Ok(ExitCode::SUCCESS)
}

fn show(out: &mut impl Write, key: &str, held: &Held) -> io::Result<()> {
    let ttl = held.ttl.map_or("no TTL".into(), |ttl| {
        format!("{} left", span(ttl.as_millis() as u64))
    });
    writeln!(
        out,
        "{key}: {} lock (library: {}), {ttl}, held by",
        held.kind, held.library
    )?;
    for name in &held.names {
        writeln!(out, "  {}", printable(name))?;
    }
    match held.holders.saturating_sub(held.names.len()) {
        0 => Ok(()),
        more => writeln!(out, "  and {}", count(more, "other")),
    }
}

fn confirmed() -> super::Result<bool> {
    write!(
        io::stderr(),
        "The holder may still be working. Remove its hold? [y/N] "
    )?;
    let mut answer = Vec::new();
    if io::stdin()
        .lock()
        .take(256)
        .read_until(b'\n', &mut answer)?
        == 0
    {
        writeln!(io::stderr())?;
        return Err("no answer came; to go without one, add --yes".into());
    }
    Ok(matches!(
        &*answer.trim_ascii().to_ascii_lowercase(),
        b"y" | b"yes"
    ))
}

/// Wakes the waiters of the other libraries that block rather than poll.
async fn wake_waiters(store: &Store, key: &[u8], library: &str) -> store::Result<()> {
    match (library, key.strip_prefix(b"lock:")) {
        // With an id of the caller's own, a python-redis-lock lock looks like any other.
        ("python-redis-lock" | "unknown", Some(name)) => {
            let signal = [b"lock-signal:", name].concat();
            store
                .call(&signal, cmd("LPUSH").arg(&signal).arg(1))
                .await?;
            store
                .call(&signal, cmd("PEXPIRE").arg(&signal).arg(1000))
                .await?;
        }
        ("spring-integration", _) => {
            let registry = key.split(|&byte| byte == b':').next().unwrap_or_default();
            let channel = [registry, b"-channel:", key].concat();
            store
                .call(key, cmd("PUBLISH").arg(channel).arg(key))
                .await?;
        }
        _ => {}
    }
    Ok(())
}
