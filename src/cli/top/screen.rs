//! What `top` is showing, and how keys change that.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::agent::Agent;
use crate::agent::view::{Detail, Incident, Lock, Page, Query, State, TargetStatus};

#[derive(Debug, PartialEq)]
pub(super) enum Flow {
    Continue,
    Quit,
}

#[derive(Default)]
pub(super) struct Screen {
    /// Asks for the visible rows only, however many locks there are.
    pub query: Query,
    /// The chosen lock's place among all that match.
    cursor: usize,
    /// The target and id of the lock that the cursor was moved to. The cursor follows it as the
    /// list is sorted anew; without one it stays on the worst lock.
    followed: Option<(String, String)>,
    moved: bool,
    pub typing: bool,
    pub page: Page,
    pub detail: Option<Detail>,
    pub targets: Vec<TargetStatus>,
    pub incidents: Vec<Incident>,
}

impl Screen {
    /// Whether a first sweep is under way.
    pub fn starting(&self) -> bool {
        self.targets.iter().any(|target| !target.ready)
    }

    /// The chosen lock's place in the page.
    pub fn chosen_row(&self) -> usize {
        self.cursor.saturating_sub(self.query.offset)
    }

    pub fn chosen(&self) -> Option<&Lock> {
        self.page.locks.get(self.chosen_row())
    }

    pub fn refresh(&mut self, agent: &Agent, rows: usize) {
        // Read first, so that a target that is ready is never shown with an older, empty page.
        self.targets = agent.targets();
        self.load_page(rows, |query| agent.locks(query));
        self.detail = self
            .chosen()
            .and_then(|lock| agent.lock(Some(&lock.target), &lock.id));
        self.incidents = agent.events().incidents;
    }

    pub fn load_page(&mut self, rows: usize, locks: impl Fn(&Query) -> Page) {
        self.query.limit = rows.max(1);
        self.scroll_to_cursor();
        self.page = locks(&self.query);
        if self.page.total > 0 && self.chosen().is_none() {
            // The list has shrunk to above the cursor.
            self.scroll_to_cursor();
            self.page = locks(&self.query);
        }

        if std::mem::take(&mut self.moved) {
            let chosen = self.chosen().filter(|_| self.cursor > 0);
            self.followed = chosen.map(|lock| (lock.target.clone(), lock.id.clone()));
        } else if let Some((target, id)) = &self.followed
            && let Some(row) = self
                .page
                .locks
                .iter()
                .position(|lock| lock.id == *id && lock.target == *target)
        {
            self.cursor = self.query.offset + row;
        }
    }

    fn scroll_to_cursor(&mut self) {
        let Query { offset, limit, .. } = self.query;
        self.cursor = self.cursor.min(self.page.total.saturating_sub(1));
        let last_page = self.page.total.saturating_sub(limit);
        self.query.offset = offset
            .min(last_page)
            .clamp((self.cursor + 1).saturating_sub(limit), self.cursor);
    }

    pub fn press(&mut self, key: KeyEvent) -> Flow {
        let page = self.query.limit as isize;
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return Flow::Quit;
            }
            KeyCode::Char(typed) if self.typing => self.filter(|query| query.search.push(typed)),
            KeyCode::Backspace if self.typing => self.filter(|query| _ = query.search.pop()),
            KeyCode::Enter => self.typing = false,
            KeyCode::Esc => {
                self.typing = false;
                self.filter(|query| *query = Query::default());
            }
            KeyCode::Char('q') => return Flow::Quit,
            KeyCode::Char('/') => self.typing = true,
            KeyCode::Char('s') | KeyCode::Tab => self.filter(|query| {
                query.state = State::ALL
                    .into_iter()
                    .find(|&next| Some(next) > query.state);
            }),
            KeyCode::Up | KeyCode::Char('k') => self.move_by(-1),
            KeyCode::Down | KeyCode::Char('j') => self.move_by(1),
            KeyCode::PageUp => self.move_by(-page),
            KeyCode::PageDown => self.move_by(page),
            KeyCode::Home | KeyCode::Char('g') => self.move_by(isize::MIN),
            KeyCode::End | KeyCode::Char('G') => self.move_by(isize::MAX),
            _ => {}
        }
        Flow::Continue
    }

    fn filter(&mut self, change: impl FnOnce(&mut Query)) {
        change(&mut self.query);
        self.move_by(isize::MIN);
    }

    fn move_by(&mut self, rows: isize) {
        self.cursor = self
            .cursor
            .saturating_add_signed(rows)
            .min(self.page.total.saturating_sub(1));
        self.moved = true;
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::agent::view::{Basis, Kind};

    pub fn lock(key: &str) -> Lock {
        Lock {
            key: key.into(),
            id: key.into(),
            target: "redis".into(),
            group: key.into(),
            state: State::Stalled,
            basis: Basis::Seen,
            reason: format!("{key} is overdue."),
            pttl_ms: Some(9000),
            idle_seconds: Some(21),
            held_seconds: 64.0,
            renewals: 4,
            holder: Some(format!("holder of {key}")),
            client: None,
            kind: Kind::Mutex,
            library: "redisson",
            lease_ms: Some(30_000),
            period_ms: Some(10_000),
            readers: None,
            queued: None,
            waiters: None,
            held_too_long: false,
            owner: None,
        }
    }

    /// Loads three rows of `keys` and returns the chosen one.
    pub fn load(screen: &mut Screen, keys: &[&str]) -> String {
        screen.load_page(3, |query| Page {
            locks: keys
                .iter()
                .skip(query.offset)
                .take(query.limit)
                .map(|key| lock(key))
                .collect(),
            total: keys.len(),
            ..Page::default()
        });
        screen
            .chosen()
            .map(|lock| lock.key.clone())
            .unwrap_or_default()
    }

    #[test]
    fn the_cursor_scrolls_and_survives_a_shrinking_list() {
        let (mut screen, keys) = (Screen::default(), ["a", "b", "c", "d", "e"]);
        assert_eq!(load(&mut screen, &keys), "a");
        screen.press(KeyCode::End.into());
        assert_eq!(load(&mut screen, &keys), "e");
        assert_eq!(screen.query.offset, 2);
        assert_eq!(load(&mut screen, &keys[..2]), "b");
        assert_eq!(load(&mut screen, &[]), "");
    }

    #[test]
    fn the_cursor_follows_a_chosen_lock_and_otherwise_the_worst() {
        let mut screen = Screen::default();
        load(&mut screen, &["a", "b", "c"]);
        assert_eq!(load(&mut screen, &["b", "a", "c"]), "b");
        screen.press(KeyCode::Down.into());
        assert_eq!(load(&mut screen, &["b", "a", "c"]), "a");
        assert_eq!(load(&mut screen, &["b", "c", "a"]), "a");
    }

    #[test]
    fn letters_are_commands_except_in_a_search() {
        let mut screen = Screen::default();
        for typed in "s/qs".chars() {
            assert_eq!(screen.press(KeyCode::Char(typed).into()), Flow::Continue);
        }
        assert_eq!(
            (&*screen.query.search, screen.query.state),
            ("qs", Some(State::Stalled))
        );
        screen.press(KeyCode::Enter.into());
        assert_eq!(screen.press(KeyCode::Char('q').into()), Flow::Quit);
    }
}
