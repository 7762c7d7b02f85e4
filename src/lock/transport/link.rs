use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, atomic::AtomicBool},
};

use parking_lot::Mutex;

use super::{Op, flight, replicas::Replicas};
use crate::{
    lock::{degraded::Degradations, kind::Naming, shared::Settings},
    store::{Address, Node, Store},
};

/// The most requests in one flight. A larger script would hold up the server's other clients.
const FLIGHT_SIZE: usize = 128;
/// Flights under way to one node. With more than one, client and server work at the same time.
const FLIGHTS: usize = 4;

/// The way to one Redis deployment from one runtime.
///
/// It has no task of its own: a request starts a flight, and the requests that arrive while all
/// flights are away share the next one.
pub(in crate::lock) struct Link {
    pub store: Store,
    pub(super) settings: Settings,
    pub(super) naming: Arc<Naming>,
    pub(super) degradations: Arc<Degradations>,
    /// Set when a proxy has refused a script over several slots.
    pub(super) one_slot_a_call: AtomicBool,
    replicas: Mutex<HashMap<Address, Arc<Replicas>>>,
    /// One for each primary, so that a dead node holds up no other.
    lanes: Mutex<Vec<Lane>>,
}

#[derive(Default)]
struct Lane {
    queue: VecDeque<Op>,
    pilots: usize,
    /// How many of the pilots are about to take from the queue.
    boarding: usize,
}

/// A task that flies batches from one lane until it is empty.
struct Pilot {
    link: Arc<Link>,
    lane: usize,
    boarding: bool,
    retired: bool,
}

impl Link {
    pub fn new(
        store: Store,
        settings: Settings,
        naming: Arc<Naming>,
        degradations: Arc<Degradations>,
    ) -> Arc<Self> {
        Arc::new(Self {
            store,
            settings,
            naming,
            degradations,
            one_slot_a_call: AtomicBool::new(false),
            replicas: Mutex::default(),
            lanes: Mutex::default(),
        })
    }

    /// Queues requests. Those for one node go out together.
    pub fn submit(self: &Arc<Self>, ops: impl IntoIterator<Item = Op>) {
        let cluster = self
            .store
            .last_topology()
            .filter(|topology| topology.is_cluster());
        let mut pilots = smallvec::SmallVec::<[Pilot; 1]>::new();
        let mut lanes = self.lanes.lock();
        for op in ops {
            let slot = || crate::store::slot_of(op.key().as_bytes());
            let index = cluster
                .as_ref()
                .and_then(|cluster| cluster.index_for(slot()).ok())
                .unwrap_or(0);
            if lanes.len() <= index {
                lanes.resize_with(index + 1, Lane::default);
            }
            lanes[index].queue.push_back(op);
            pilots.extend(self.hire(&mut lanes[index], index));
        }
        drop(lanes);
        pilots.into_iter().for_each(Pilot::start);
    }

    fn hire(self: &Arc<Self>, lane: &mut Lane, index: usize) -> Option<Pilot> {
        (lane.boarding == 0 && lane.pilots < FLIGHTS && !lane.queue.is_empty()).then(|| {
            lane.pilots += 1;
            lane.boarding += 1;
            Pilot {
                link: self.clone(),
                lane: index,
                boarding: true,
                retired: false,
            }
        })
    }

    pub(super) fn replicas(&self, node: &Node) -> Arc<Replicas> {
        let mut known = self.replicas.lock();
        if let Some(replicas) = known.get(node.address()) {
            return replicas.clone();
        }
        // A new primary may have replaced one whose connections can go.
        let topology = self.store.last_topology();
        known.retain(|address, _| {
            topology
                .iter()
                .flat_map(|t| t.primaries())
                .any(|node| node.address() == address)
        });
        known.entry(node.address().clone()).or_default().clone()
    }

    /// Closes every connection that no flight is using.
    pub fn close(&self) {
        self.replicas.lock().clear();
        self.store.close();
    }
}

impl Pilot {
    fn start(self) {
        tokio::spawn(self.work());
    }

    async fn work(mut self) {
        while let Some(ops) = self.board() {
            let outage = flight::fly(&self.link, ops).await;
            self.boarding = true;
            let stranded = {
                let lane = &mut self.link.lanes.lock()[self.lane];
                lane.boarding += 1;
                // They would each wait out the same timeout, a flight at a time.
                outage.map(|error| (std::mem::take(&mut lane.queue), error))
            };
            if let Some((ops, error)) = stranded {
                ops.into_iter().for_each(|op| op.fail(&error));
            }
            // The callers that were just answered get to queue their next requests.
            tokio::task::yield_now().await;
        }
    }

    fn board(&mut self) -> Option<Vec<Op>> {
        let mut lanes = self.link.lanes.lock();
        let lane = &mut lanes[self.lane];
        lane.boarding -= 1;
        self.boarding = false;
        if lane.queue.is_empty() {
            lane.queue.shrink_to(FLIGHT_SIZE * FLIGHTS);
            lane.pilots -= 1;
            self.retired = true;
            return None;
        }
        let ops = lane
            .queue
            .drain(..lane.queue.len().min(FLIGHT_SIZE))
            .collect();
        let relief = self.link.hire(lane, self.lane);
        drop(lanes);
        relief.into_iter().for_each(Self::start);
        Some(ops)
    }
}

impl Drop for Pilot {
    /// The runtime has stopped. Nobody may be left to send the queue, so its holds are told.
    fn drop(&mut self) {
        if !self.retired {
            let mut lanes = self.link.lanes.lock();
            let lane = &mut lanes[self.lane];
            lane.pilots -= 1;
            lane.boarding -= usize::from(self.boarding);
            let stranded = std::mem::take(&mut lane.queue);
            drop(lanes);
            drop(stranded);
        }
    }
}
