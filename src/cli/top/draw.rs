//! Draws `top`'s screen, in the terminal's own palette so that it suits light and dark themes.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::symbols::Marker;
use ratatui::text::{Line, Span};
use ratatui::widgets::{
    Axis, Block, Borders, Cell, Chart, Dataset, GraphType, Paragraph, Row, Table, TableState, Wrap,
};

use super::screen::Screen;
use crate::agent::text::{printable, span};
use crate::agent::view::{Basis, Lock, Sample, State, TargetStatus};

const HEADER_HEIGHT: u16 = 3;
const BAR_WIDTH: u64 = 10;
const CHART_SECONDS: f64 = 60.0;
/// Narrower than this, the chart and the lesser columns give way to the keys.
const WIDE: u16 = 100;

/// The heights of the chosen lock's pane and the incidents' pane.
fn pane_heights(height: u16) -> (u16, u16) {
    match height {
        0..14 => (0, 0),
        14..22 => (4, 0),
        22..32 => (5, 3),
        _ => (9, 5),
    }
}

/// How many locks fit in a terminal of this height.
pub(super) fn rows_in(height: u16) -> usize {
    let (detail, incidents) = pane_heights(height);
    let column_titles_and_footer = 2;
    height
        .saturating_sub(HEADER_HEIGHT + detail + incidents + column_titles_and_footer)
        .into()
}

pub(super) fn draw(frame: &mut Frame, screen: &Screen) {
    let (detail_height, incidents_height) = pane_heights(frame.area().height);
    let heights = [
        Length(HEADER_HEIGHT),
        Fill(1),
        Length(detail_height),
        Length(incidents_height),
        Length(1),
    ];
    let [header, locks, detail, incidents, footer] = Layout::vertical(heights).areas(frame.area());
    frame.render_widget(
        Paragraph::new(vec![targets_line(&screen.targets), counts_line(screen)]),
        header,
    );
    draw_locks(frame, locks, screen);
    draw_detail(frame, detail, screen);
    frame.render_widget(incident_list(screen), incidents);
    frame.render_widget(footer_line(screen), footer);
}

fn colour(state: State) -> Color {
    match state {
        State::Stalled => Color::Red,
        State::Immortal => Color::Yellow,
        State::Unrenewed => Color::Blue,
        State::Renewing => Color::Green,
    }
}

/// Text from Redis. Everything that did not come from this file goes through here.
fn foreign(text: &str) -> Span<'static> {
    Span::raw(printable(text).into_owned())
}

fn pane(title: Span<'static>) -> Block<'static> {
    let title = Line::from(vec!["─ ".dim(), title.bold().not_dim(), " ".into()]);
    Block::new()
        .borders(Borders::TOP)
        .border_style(Style::new().dim())
        .title(title)
}

fn targets_line(targets: &[TargetStatus]) -> Line<'static> {
    let mut line = Line::from("lockdog".bold());
    for target in targets {
        let note = match &target.error {
            Some(error) => foreign(error).red(),
            None if !target.ready => "first sweep…".yellow(),
            None if target.coverage < 1.0 => {
                format!("{:.0}% covered", (target.coverage * 100.0).floor()).yellow()
            }
            None => "up".green(),
        };
        line.extend(["  ".into(), foreign(&target.target), " ".into(), note]);
        line.extend(
            target
                .degraded
                .iter()
                .map(|feature| format!(", no {feature}").dim()),
        );
    }
    line
}

fn counts_line(screen: &Screen) -> Line<'static> {
    let counts = screen.page.counts;
    let numbers = [
        counts.stalled,
        counts.immortal,
        counts.unrenewed,
        counts.renewing,
    ];
    let mut line = Line::default();
    for (state, number) in State::ALL.into_iter().zip(numbers) {
        let count = Span::raw(format!("{number} {state}"));
        let count = if number > 0 {
            count.fg(colour(state)).bold()
        } else {
            count.dim()
        };
        line.extend([
            if screen.query.state == Some(state) {
                count.reversed()
            } else {
                count
            },
            "   ".into(),
        ]);
    }
    line
}

fn draw_locks(frame: &mut Frame, area: Rect, screen: &Screen) {
    let wide = area.width >= WIDE;
    let columns = [
        ("STATE", Length(9)),
        ("KEY", Fill(1)),
        ("TIME LEFT", Length(if wide { 17 } else { 9 })),
        ("  IDLE", Length(6)),
        ("  HELD", Length(6)),
        ("RENEWALS", Length(8)),
        ("HOLDER", Fill(1)),
    ];
    let columns = &columns[..if wide { 7 } else { 5 }];
    let rows = screen
        .page
        .locks
        .iter()
        .map(|lock| Row::new(cells(lock, wide).into_iter().take(columns.len())));
    let table = Table::new(rows, columns.iter().map(|(_, width)| width))
        .header(Row::new(columns.iter().map(|(title, _)| *title)).dim())
        .column_spacing(2)
        .highlight_symbol("▌")
        .row_highlight_style(Style::new().bold());
    frame.render_stateful_widget(
        table,
        area,
        &mut TableState::new().with_selected(screen.chosen_row()),
    );

    if screen.page.locks.is_empty() {
        let filtered = !screen.query.search.is_empty() || screen.query.state.is_some();
        let note = match (screen.page.complete, filtered) {
            (false, _) => "No lock seen so far.",
            (true, true) => "No lock matches. Esc clears the filter.",
            (true, false) => "No lock is held. If you expected some, name their keys with --match.",
        };
        frame.render_widget(
            Line::from(note).centered(),
            area.centered_vertically(Length(1)),
        );
    }
}

fn cells(lock: &Lock, wide: bool) -> [Cell<'static>; 7] {
    let doubt = if lock.state == State::Stalled && lock.basis == Basis::Inferred {
        "?"
    } else {
        ""
    };
    let mut left = Line::from(format!("{:>6} ", lock.pttl_ms.map_or("never".into(), span)));
    if let (true, Some(pttl), Some(lease @ 1..)) = (wide, lock.pttl_ms, lock.lease_ms) {
        let filled = pttl
            .saturating_mul(BAR_WIDTH)
            .div_ceil(lease)
            .min(BAR_WIDTH);
        let empty = BAR_WIDTH - filled;
        left.extend([
            "━".repeat(filled as usize).fg(colour(lock.state)),
            "─".repeat(empty as usize).dim(),
        ]);
    }
    let held = Span::raw(format!("{:>6}", whole_seconds(lock.held_seconds as u64)));
    [
        format!("{}{doubt}", lock.state)
            .fg(colour(lock.state))
            .into(),
        foreign(&lock.key).into(),
        left.into(),
        format!("{:>6}", lock.idle_seconds.map_or("-".into(), whole_seconds)).into(),
        if lock.held_too_long {
            held.yellow()
        } else {
            held
        }
        .into(),
        format!("{:>8}", lock.renewals).into(),
        foreign(lock.holder.as_deref().unwrap_or("-")).into(),
    ]
}

fn whole_seconds(seconds: u64) -> String {
    if seconds == 0 {
        "0s".into()
    } else {
        span(seconds.saturating_mul(1000))
    }
}

fn draw_detail(frame: &mut Frame, area: Rect, screen: &Screen) {
    let Some(listed) = screen.chosen() else {
        return;
    };
    let lock = screen
        .detail
        .as_ref()
        .and_then(|detail| detail.lock.as_ref())
        .unwrap_or(listed);
    let block = pane(foreign(&lock.key));
    let inner = block.inner(area);
    frame.render_widget(block, area);

    let charted = area.width >= WIDE && inner.height >= 6;
    let [words, chart] = Layout::horizontal([Fill(1), Fill(charted.into())])
        .spacing(2)
        .areas(inner);
    let facts = [
        Some(format!("{} {}", lock.library, lock.kind)),
        lock.lease_ms.map(|lease| format!("lease {}", span(lease))),
        lock.period_ms
            .map(|period| format!("renews every {} ({})", span(period), lock.basis)),
        lock.held_too_long.then(|| "held too long".into()),
        lock.readers.map(|readers| format!("{readers} reading")),
        lock.queued.map(|queued| format!("{queued} queued")),
        lock.waiters.map(|waiters| format!("{waiters} waiting")),
        lock.owner.as_ref().map(|owner| format!("owner {owner}")),
    ];
    let facts: Vec<_> = facts.into_iter().flatten().collect();
    let lines = vec![
        Line::from(foreign(&lock.reason).fg(colour(lock.state))),
        Line::from(vec![
            "Holder ".dim(),
            foreign(lock.holder.as_deref().unwrap_or("unknown")),
        ]),
        Line::from(foreign(&facts.join(" · ")).dim()),
    ];
    frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: true }), words);
    if let (true, Some(detail)) = (charted, &screen.detail) {
        draw_chart(frame, chart, &detail.samples);
    }
}

fn draw_chart(frame: &mut Frame, area: Rect, samples: &[Sample]) {
    let Some(last) = samples.last() else { return };
    let points = |milliseconds: fn(&Sample) -> Option<u64>| -> Vec<(f64, f64)> {
        let seconds_ago = |sample: &Sample| last.at_ms.saturating_sub(sample.at_ms) as f64 / 1000.0;
        let recent = samples
            .iter()
            .filter(|sample| seconds_ago(sample) <= CHART_SECONDS);
        recent
            .filter_map(|sample| Some((-seconds_ago(sample), milliseconds(sample)? as f64)))
            .collect()
    };
    let ttl = points(|sample| sample.pttl_ms);
    let idle = points(|sample| Some(sample.idle_seconds?.saturating_mul(1000)));
    let top = ttl
        .iter()
        .chain(&idle)
        .fold(1000.0, |top, &(_, value)| value.max(top));
    let line = |data| {
        Dataset::default()
            .data(data)
            .graph_type(GraphType::Line)
            .marker(Marker::Braille)
    };
    let legend =
        Line::from(vec!["PTTL ".blue(), "idle ".magenta(), "last 60s".dim()]).right_aligned();
    let chart = Chart::new(vec![line(&idle).magenta(), line(&ttl).blue()])
        .block(Block::new().title_bottom(legend))
        .x_axis(Axis::default().bounds([-CHART_SECONDS, 0.0]))
        .y_axis(
            Axis::default()
                .bounds([0.0, top])
                .labels(["0".into(), span(top as u64)])
                .dim(),
        );
    frame.render_widget(chart, area);
}

fn incident_list(screen: &Screen) -> Paragraph<'static> {
    let now_ms = std::time::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_millis() as u64;
    let lines = screen.incidents.iter().map(|incident| {
        let age = whole_seconds(now_ms.saturating_sub(incident.updated_ms) / 1000);
        let when = if incident.ongoing {
            "   ongoing".red()
        } else {
            format!("{age:>6} ago").dim()
        };
        Line::from(vec![when, "  ".into(), foreign(&incident.summary)])
    });
    let none = screen
        .incidents
        .is_empty()
        .then(|| Line::from("No stall or expiry since top started.".dim()));
    Paragraph::new(lines.chain(none).collect::<Vec<_>>()).block(pane("Incidents".into()))
}

fn footer_line(screen: &Screen) -> Line<'static> {
    let mut line = Line::default();
    if screen.typing || !screen.query.search.is_empty() {
        let caret = if screen.typing { "▏" } else { "" };
        line.extend([
            "/".bold(),
            foreign(&screen.query.search).bold(),
            caret.into(),
            "   ".into(),
        ]);
    }
    let keys: &[_] = match screen.typing {
        true => &[("Enter", "keep"), ("Esc", "clear")],
        false => &[
            ("↑↓", "choose"),
            ("/", "search"),
            ("s", "state"),
            ("q", "quit"),
        ],
    };
    line.extend(
        keys.iter()
            .flat_map(|(key, action)| [key.bold(), format!(" {action}   ").dim()]),
    );
    if screen.chosen().is_some() {
        let place = screen.query.offset + screen.chosen_row() + 1;
        line.push_span(format!("{place} of {}", screen.page.total).dim());
    }
    line
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::super::screen::tests::load;
    use super::*;

    fn drawn(key: &str, width: u16, height: u16) -> String {
        let mut screen = Screen::default();
        load(&mut screen, &[key]);
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| draw(frame, &screen)).unwrap();
        terminal
            .backend()
            .buffer()
            .content
            .iter()
            .map(|cell| cell.symbol())
            .collect()
    }

    #[test]
    fn terminal_escapes_stay_text_in_every_pane() {
        let text = drawn("a\x1b[2J\nb", 120, 40);
        assert!(!text.contains(char::is_control));
        // The key, its holder and its reason, in the list and in the pane below it.
        assert_eq!(text.matches(r"a\u{1b}[2J\nb").count(), 5, "{text}");
    }

    #[test]
    fn any_terminal_size_is_drawn() {
        for (width, height) in [(0, 0), (1, 1), (10, 3), (200, 2), (3, 60)] {
            assert!(drawn("lock:a", width, height).chars().count() == usize::from(width * height));
        }
        for (width, height) in [(60, 8), (80, 24), (250, 70)] {
            assert!(drawn("lock:a", width, height).contains("stalled    lock:a"));
        }
    }
}
