//! Watching locks from outside: discover, probe, judge, export.
//!
//! `watch` talks to Redis and feeds the `picture`, which `judge` keeps the verdicts in. `formats`
//! knows the libraries. [`view`] and [`export`] are what others get to see.

pub mod export;
mod formats;
mod hazards;
pub mod inspect;
mod judge;
mod picture;
mod server;
mod settings;
pub mod text;
pub mod view;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::proto::MetricFamily;
use tokio::task::JoinSet;

use picture::Picture;
pub use settings::{GroupSettings, HoldLimit, Limits, Settings, Target};
use view::{Detail, Events, Page, Query, TargetStatus};
use watch::SharedPicture;

/// A running agent. Every method answers from memory; it stops when the last clone is dropped.
#[derive(Clone)]
pub struct Agent(Arc<Running>);

struct Running {
    pictures: Vec<SharedPicture>,
    ready: AtomicBool,
    /// Aborts the supervisors when dropped.
    _tasks: JoinSet<()>,
}

impl Agent {
    /// Starts watching, on the current tokio runtime. Redis need not be up.
    pub fn start(settings: Settings) -> Self {
        let (settings, mut tasks) = (Arc::new(settings), JoinSet::new());
        let watch = |target: &Target| {
            let picture = Arc::new(Mutex::new(Picture::new(settings.clone(), target.clone())));
            tasks.spawn(watch::supervise(picture.clone()));
            picture
        };
        let pictures = settings.targets.iter().map(watch).collect();
        Self(Arc::new(Running {
            pictures,
            ready: AtomicBool::new(false),
            _tasks: tasks,
        }))
    }

    /// Whether the first full sweep is done. Of several targets, one that is down does not hold
    /// up the rest.
    pub fn ready(&self) -> bool {
        let swept = || {
            self.0
                .pictures
                .iter()
                .any(|picture| picture.lock().is_swept())
        };
        if !self.0.ready.load(Relaxed) && self.is_settled() && swept() {
            self.0.ready.store(true, Relaxed);
        }
        self.0.ready.load(Relaxed)
    }

    /// Resolves when every node has been swept once, or has failed.
    pub async fn settled(&self) {
        while !self.is_settled() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    fn is_settled(&self) -> bool {
        self.0
            .pictures
            .iter()
            .all(|picture| picture.lock().is_settled())
    }

    /// Every metric: the agent's own, and the sums of the client reports.
    pub fn gather(&self) -> Vec<MetricFamily> {
        export::gather(&self.0.pictures)
    }

    /// The locks that match, worst first.
    pub fn locks(&self, query: &Query) -> Page {
        let pictures: Vec<_> = self.pictures_of(query.target.as_deref()).collect();
        picture::list(
            &pictures
                .iter()
                .map(|picture| &**picture)
                .collect::<Vec<_>>(),
            query,
        )
    }

    /// One lock by [`view::Lock::id`]. Asking makes the agent record it closely for a while.
    pub fn lock(&self, target: Option<&str>, id: &str) -> Option<Detail> {
        let key = picture::key_of(id);
        self.pictures_of(target)
            .find_map(|mut picture| picture.choose(&key))
    }

    /// Recent events and incidents.
    pub fn events(&self) -> Events {
        let mut all = Events::default();
        for Events { events, incidents } in self.pictures_of(None).map(|picture| picture.events()) {
            all.events.extend(events);
            all.incidents.extend(incidents);
        }
        all.events
            .sort_by_key(|event| std::cmp::Reverse(event.at_ms));
        all.incidents
            .sort_by_key(|incident| std::cmp::Reverse(incident.updated_ms));
        all
    }

    /// How well each target is seen.
    pub fn targets(&self) -> Vec<TargetStatus> {
        self.pictures_of(None)
            .map(|picture| picture.status())
            .collect()
    }

    /// Locks the pictures in one order, so that holding several cannot deadlock.
    fn pictures_of(
        &self,
        target: Option<&str>,
    ) -> impl Iterator<Item = parking_lot::MutexGuard<'_, Picture>> {
        let pictures = self.0.pictures.iter().map(|picture| picture.lock());
        pictures.filter(move |picture| target.is_none_or(|name| name == picture.target.name))
    }
}

fn millis(duration: Duration) -> judge::Ms {
    duration.as_millis().min(1 << 50) as judge::Ms
}
