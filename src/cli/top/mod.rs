//! `lockdog top`: the locks of a Redis, worst first, live in the terminal.

mod draw;
mod screen;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use tokio::task::JoinHandle;

use self::screen::{Flow, Screen};
use super::settings::WatchArgs;
use crate::agent::Agent;

const REFRESH: Duration = Duration::from_millis(500);
/// Until the first sweep is in, so that the first picture comes at once.
const FIRST_REFRESH: Duration = Duration::from_millis(10);

/// The options of `lockdog top`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    watch: WatchArgs,
}

/// Runs until `q`, Ctrl-C or a signal.
pub fn main(args: Args) -> super::Result {
    let config = args.watch.load()?;
    if !io::stdout().is_terminal() {
        return Err("top needs a terminal; for a pipe or a file, use `lockdog ls`".into());
    }
    let runtime = super::runtime()?;
    let _inside = runtime.enter();
    let agent = Agent::start(config.agent);
    let signalled = runtime.spawn(super::shutdown_signal());

    let mut terminal = ratatui::try_init()?;
    let outcome = watch(&mut terminal, &agent, &signalled);
    // Unlike `restore`, this does not print to a terminal that may have hung up.
    let restored = ratatui::try_restore();
    outcome.and(restored)?;
    Ok(ExitCode::SUCCESS)
}

fn watch(
    terminal: &mut DefaultTerminal,
    agent: &Agent,
    signalled: &JoinHandle<()>,
) -> io::Result<()> {
    let mut screen = Screen::default();
    while !signalled.is_finished() {
        let started = Instant::now();
        screen.refresh(agent, draw::rows_in(terminal.size()?.height));
        terminal.draw(|frame| draw::draw(frame, &screen))?;

        // Listing a million locks takes a while, and must leave the agent most of the time.
        let pause = if screen.starting() {
            FIRST_REFRESH
        } else {
            REFRESH
        };
        let mut wait = pause.max(started.elapsed() * 4);
        while event::poll(wait)? {
            if let Event::Key(key) = event::read()?
                && key.is_press()
                && screen.press(key) == Flow::Quit
            {
                return Ok(());
            }
            wait = Duration::ZERO;
        }
    }
    Ok(())
}
