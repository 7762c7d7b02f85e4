use std::{
    collections::VecDeque,
    pin::Pin,
    sync::{Arc, atomic::AtomicBool},
    task::{Context, Poll, ready},
};

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::{
    Op,
    flight::{self, Flight},
    replicas::Replicas,
};
use crate::{
    lock::{degraded::Degradations, kind::Naming, shared::Settings},
    store::{Address, Node, Store, Topology, slot_of},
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
        let topology = self.store.last_topology();
        let mut pilots = smallvec::SmallVec::<Pilot, 1>::new();
        let mut lanes = self.lanes.lock();
        for op in ops {
            let index = lane_of(&op, topology.as_deref());
            if lanes.len() <= index {
                lanes.resize_with(index + 1, Lane::default);
            }
            lanes[index].queue.push_back(op);
            pilots.extend(self.hire(&mut lanes[index], index));
        }
        drop(lanes);
        pilots.into_iter().for_each(Pilot::start);
    }

    /// As [`Self::submit`], but on an idle link the caller gets the flight to run itself. A lone
    /// request then passes through no other task.
    pub fn submit_awaited(
        self: &Arc<Self>,
        ops: impl ExactSizeIterator<Item = Op>,
    ) -> Option<Solo> {
        let mut ops = ops.peekable();
        let count = ops.len();
        let Some((topology, index)) = ops.peek().and_then(|op| self.clear_way(op, count)) else {
            self.submit(ops);
            return None;
        };
        let pilot = Pilot {
            link: self.clone(),
            lane: index,
            boarding: false,
            retired: false,
        };
        Some(Solo(Some(Box::pin(
            pilot.fly_solo(topology, ops.collect()),
        ))))
    }

    /// Takes the lane of `op` if it is idle, and a flight there would have nothing to wait for but
    /// its reply. A caller may leave its future unpolled, and must hold up nobody else by that.
    fn clear_way(&self, op: &Op, count: usize) -> Option<(Arc<Topology>, usize)> {
        if self.lanes.lock().first().is_none_or(|lane| lane.pilots > 0) {
            return None;
        }
        let topology = self
            .store
            .trusted_topology()
            .filter(|topology| count == 1 || !topology.is_cluster())?;
        let index = lane_of(op, Some(&topology));
        let node = &topology.primaries()[index];
        if !node.is_connected() || self.replicas(node).expected(self.settings.replica_acks).0 > 0 {
            return None;
        }
        self.lanes
            .lock()
            .get_mut(index)
            .filter(|lane| lane.pilots == 0)?
            .pilots += 1;
        Some((topology, index))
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

fn lane_of(op: &Op, topology: Option<&Topology>) -> usize {
    let cluster = topology.filter(|topology| topology.is_cluster());
    cluster
        .and_then(|cluster| cluster.index_for(slot_of(op.key().as_bytes())).ok())
        .unwrap_or(0)
}

/// A flight that its caller runs. If it is dropped, it goes on as a task, so that the hold still
/// learns what became of its request.
pub(in crate::lock) struct Solo(Option<BoxFuture<'static, ()>>);

impl Future for Solo {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if let Some(flight) = &mut self.0 {
            ready!(flight.as_mut().poll(context));
        }
        self.0 = None;
        Poll::Ready(())
    }
}

impl Drop for Solo {
    fn drop(&mut self) {
        if let Some(flight) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(flight);
        }
    }
}

impl Pilot {
    async fn fly_solo(mut self, topology: Arc<Topology>, ops: Vec<Op>) {
        let mut flight = Flight::new(self.link.clone(), topology, ops);
        flight.send().await;
        if !flight.is_over() {
            tokio::spawn(flight.finish());
        }
        let mut lanes = self.link.lanes.lock();
        lanes[self.lane].pilots -= 1;
        self.retired = true;
    }

    fn start(self) {
        tokio::spawn(self.work());
    }

    async fn work(mut self) {
        while let Some(ops) = self.board() {
            let several = ops.len() > 1;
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
            if several {
                tokio::task::yield_now().await;
            }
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
