//! Sending one batch, and whatever it takes until each request in it has an answer.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use redis::{Pipeline, Value};

use super::{
    Answer, Link, Op, Verdict,
    call::{Call, Reply},
    replicas::{Replicas, Seat},
};
use crate::{
    lock::{self, Feature, clock::Tick, kind::Verb},
    store::{Connection, Error, Node, Result, Topology},
};

/// How often a call is redirected or told to try again before its holds hear of it.
const TRIES: u8 = 6;
const RETRY_PAUSE: Duration = Duration::from_millis(25);

pub(super) struct Flight {
    link: Arc<Link>,
    topology: Arc<Topology>,
    /// The calls that have yet to be sent, or to be sent again.
    pending: Vec<Call>,
    /// Whether they should wait for the topology to settle.
    pause: bool,
    outage: Option<Error>,
}

/// Answers every op. Returns the cause if a node could not be reached at all.
pub(super) async fn fly(link: &Arc<Link>, ops: Vec<Op>) -> Option<Error> {
    match link.store.topology().await {
        Ok(topology) => {
            let mut flight = Flight::new(link.clone(), topology, ops);
            flight.send().await;
            flight.finish().await
        }
        Err(error) => {
            ops.into_iter().for_each(|op| op.fail(&error));
            Some(error)
        }
    }
}

/// Takes out the calls that go where the first one goes. Unless slots have moved, that is all.
fn take_one_nodes(calls: &mut Vec<Call>, topology: &Topology) -> Option<(Node, Vec<Call>)> {
    let target = |call: &Call| match &call.route.redirect {
        Some(node) => Ok(node.clone()),
        None => topology
            .index_for(call.slot)
            .map(|index| topology.primaries()[index].clone()),
    };
    loop {
        match target(calls.first()?) {
            Ok(node) => {
                let elsewhere = |call: &mut Call| !target(call).is_ok_and(|other| other.is(&node));
                let rest = calls.extract_if(1.., elsewhere).collect();
                return Some((node, std::mem::replace(calls, rest)));
            }
            Err(error) => calls.remove(0).fail(&error),
        }
    }
}

impl Flight {
    pub fn new(link: Arc<Link>, topology: Arc<Topology>, ops: Vec<Op>) -> Self {
        let proxied = link.one_slot_a_call.load(Relaxed);
        if proxied {
            link.degradations.note(
                Feature::Batching,
                &"the server refuses scripts over several slots",
            );
        }
        let pending = Call::plan(ops, topology.is_cluster() || proxied);
        Self {
            link,
            topology,
            pending,
            pause: false,
            outage: None,
        }
    }

    /// Sends each pending call once.
    pub async fn send(&mut self) {
        let mut calls = std::mem::take(&mut self.pending);
        while let Some((node, group)) = take_one_nodes(&mut calls, &self.topology) {
            self.exchange(&node, group).await;
        }
    }

    pub fn is_over(&self) -> bool {
        self.pending.is_empty()
    }

    /// Sends again until nothing is pending. Returns the cause if a node could not be reached.
    pub async fn finish(mut self) -> Option<Error> {
        while !self.is_over() {
            if std::mem::take(&mut self.pause) {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            if let Ok(topology) = self.link.store.topology().await {
                self.topology = topology;
            }
            self.send().await;
        }
        self.outage
    }

    async fn exchange(&mut self, node: &Node, mut calls: Vec<Call>) {
        let (link, topology) = (&self.link.clone(), self.topology.clone());
        let replicas = link.replicas(node);
        let extends = calls.iter().any(Call::extends_a_lease);
        let (acks, recount) = replicas.expected(link.settings.replica_acks);
        let recount = recount && extends;
        if acks == 0 && topology.is_failing_over() {
            let error = Error::Unreachable(format!(
                "Sentinel is replacing the primary at {}",
                node.address()
            ));
            calls
                .extract_if(.., |call| call.request.verb == Verb::Acquire)
                .for_each(|call| call.fail(&error));
        }
        let patience = calls
            .iter()
            .map(|call| call.ops[0].hold.patience(call.request.verb))
            .min();
        let Some(patience) = patience else { return };

        let mut seat = (acks > 0).then(|| replicas.seat());
        let connection = match connect(node, seat.as_ref(), patience).await {
            Ok(connection) => connection,
            Err(error) => {
                link.store.distrust_topology();
                return self.give_up(calls, error);
            }
        };
        let mut pipeline = Pipeline::with_capacity(calls.len() + 1);
        calls
            .iter()
            .for_each(|call| call.append_to(&mut pipeline, link, topology.publish_command()));
        if recount {
            pipeline.cmd("INFO").arg("replication");
        }
        let sent = Some(Tick::now());
        calls
            .iter_mut()
            .flat_map(|call| &mut call.ops)
            .for_each(|op| op.sent = sent);
        let mut replies = match connection
            .exchange(&pipeline, pipeline.len(), patience)
            .await
        {
            Ok(replies) => replies,
            // Servers and firewalls close idle sockets, so a new one gets one try.
            Err(_) if !connection.timed_out() && calls.iter().all(|call| !call.route.repeated) => {
                calls.iter_mut().for_each(|call| call.route.repeated = true);
                return self.pending.append(&mut calls);
            }
            Err(error) => return self.give_up(calls, error),
        };
        seat.iter_mut().for_each(Seat::finish_writing);

        // A first replica, or the loss of the last, changes how these writes must be made.
        let online = replies
            .pop_if(|_| recount)
            .map(|info| replicas.recount(link, node, info));
        let outdated = online.is_some_and(|online| (online > 0) != (acks > 0));
        let mut unconfirmed = Vec::new();
        let mut replies = replies.into_iter();
        for mut call in calls {
            match replies.nth(call.route.asking.into()).unwrap_or_default() {
                Value::ServerError(error) => {
                    self.refused(call, node, Error::from_reply(node.address(), &error))
                }
                _ if outdated && call.extends_a_lease() && call.route.tries < TRIES => {
                    call.route.tries += 1;
                    call.route.repeated = true;
                    self.pending.push(call);
                }
                reply => self.deliver(
                    call,
                    reply,
                    &connection,
                    seat.is_some().then_some(&mut unconfirmed),
                ),
            }
        }
        if let Some(seat) = seat.filter(|_| !unconfirmed.is_empty()) {
            tokio::spawn(confirm(link.clone(), replicas, seat, acks, unconfirmed));
        }
    }

    fn give_up(&mut self, calls: Vec<Call>, error: Error) {
        calls.into_iter().for_each(|call| call.fail(&error));
        self.outage = Some(error);
    }

    /// The server did not run the script.
    fn refused(&mut self, mut call: Call, node: &Node, error: Error) {
        let code = error.code().unwrap_or_default();
        let route = &mut call.route;
        if code == "CROSSSLOT" && call.ops.len() > 1 {
            self.link.one_slot_a_call.store(true, Relaxed);
        }
        let blames_a_key = matches!(code, "ASK" | "TRYAGAIN") || !error.is_transient();
        // Each of these happens once at most, and is no reason to give up, so it uses up no try.
        if code == "NOSCRIPT" && !route.uncached {
            route.uncached = true;
            return self.pending.push(call);
        } else if blames_a_key && call.ops.len() > 1 {
            return self.pending.extend(call.split());
        }
        route.tries += 1;
        if route.tries > TRIES {
            return call.fail(&error);
        } else if let Some(target) = self.link.store.redirect(node.address(), &error) {
            (route.redirect, route.asking) = (Some(target), code == "ASK");
        } else if matches!(code, "TRYAGAIN" | "READONLY") {
            (route.redirect, route.asking) = (None, false);
            self.pause = true;
        } else {
            return call.fail(&error);
        }
        self.pending.push(call);
    }

    /// Answers the call's ops. With `unconfirmed`, grants wait there for a replica instead.
    fn deliver(
        &self,
        call: Call,
        reply: Value,
        connection: &Connection,
        mut unconfirmed: Option<&mut Vec<(Op, Answer)>>,
    ) {
        let Some(mut reply) = Reply::read(reply) else {
            return call.fail(&Error::unexpected_reply(
                connection.address(),
                "a lock script",
            ));
        };
        let extends = call.extends_a_lease();
        for (position, mut op) in call.ops.into_iter().enumerate() {
            let verdict = reply.verdict(position, &op, connection.address());
            if std::mem::take(&mut reply.muted) {
                self.link
                    .degradations
                    .note(Feature::Notifications, &"publishing a release was denied");
            }
            // Inside a script, a demoted primary shows only in the items.
            if let Verdict::Failed(error) = &verdict
                && matches!(**error, lock::Error::Unreachable(_))
            {
                connection.abandon();
            }
            let waits = extends && matches!(verdict, Verdict::Yes { .. });
            let answer = Answer {
                repeated: call.route.repeated,
                ..Answer::unsent(verdict)
            };
            match unconfirmed.as_mut().filter(|_| waits) {
                None => op.answer(answer),
                Some(unconfirmed) => {
                    // A renewal counts at once, so that a sick replica cannot end every job.
                    if op.request.verb == Verb::Renew {
                        op.answer(Answer {
                            awaits_replica: true,
                            ..Answer::unsent(answer.verdict.clone())
                        });
                    }
                    unconfirmed.push((op, answer));
                }
            }
        }
    }
}

async fn connect(node: &Node, seat: Option<&Seat>, patience: Duration) -> Result<Connection> {
    let connecting = async {
        match seat {
            Some(seat) => seat.connection(node).await,
            None => node.connection().await,
        }
    };
    tokio::time::timeout(patience, connecting)
        .await
        .unwrap_or_else(|_| {
            Err(Error::Unreachable(format!(
                "cannot reach Redis at {} within {patience:?}",
                node.address()
            )))
        })
}

async fn confirm(
    link: Arc<Link>,
    replicas: Arc<Replicas>,
    seat: Seat,
    acks: usize,
    writes: Vec<(Op, Answer)>,
) {
    let outcome = replicas.confirm(&link, seat, acks).await;
    for (mut op, answer) in writes {
        match (op.request.verb, &outcome) {
            (Verb::Renew, _) => op.hold.acknowledged(op.round, outcome == Ok(true)),
            (_, Ok(true)) => op.answer(answer),
            (_, Ok(false)) => {
                let error = lock::Error::Unacknowledged {
                    key: op.key().to_owned(),
                };
                op.answer(Answer::unsent(Verdict::Failed(Box::new(error))));
            }
            (_, Err(error)) => op.fail(error),
        }
    }
}
