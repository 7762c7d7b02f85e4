use redis::{Pipeline, Value};

use super::{Link, Op, Verdict};
use crate::{
    lock::{
        self,
        kind::{Request, Verb},
    },
    store::{Address, Error, Node, slot_of},
};

/// One script call: the same request about several locks of one slot.
pub(super) struct Call {
    pub request: Request,
    pub slot: u16,
    pub ops: Vec<Op>,
    pub route: Route,
}

/// What earlier tries have taught about sending a call.
#[derive(Clone, Default)]
pub(super) struct Route {
    /// Where MOVED or ASK pointed.
    pub redirect: Option<Node>,
    pub asking: bool,
    /// Whether to send the script's source, because the server does not have it.
    pub uncached: bool,
    /// Whether an earlier try may have run.
    pub repeated: bool,
    pub tries: u8,
}

impl Call {
    /// Sorts requests into as few calls as they allow, in the order of their verbs.
    pub fn plan(ops: Vec<Op>, by_slot: bool) -> Vec<Self> {
        let mut calls: Vec<Self> = Vec::with_capacity(2);
        let room = if by_slot { 1 } else { ops.len() };
        for op in ops.into_iter().filter(|op| op.hold.wants(op.request.verb)) {
            let slot = if by_slot {
                slot_of(op.key().as_bytes())
            } else {
                0
            };
            let index =
                calls.binary_search_by_key(&(op.request, slot), |call| (call.request, call.slot));
            let index = index.unwrap_or_else(|index| {
                calls.insert(
                    index,
                    Self {
                        request: op.request,
                        slot,
                        ops: Vec::with_capacity(room),
                        route: Route::default(),
                    },
                );
                index
            });
            calls[index].ops.push(op);
        }
        calls
    }

    /// Whether a replica should confirm it.
    pub fn extends_a_lease(&self) -> bool {
        matches!(self.request.verb, Verb::Acquire | Verb::Renew)
    }

    pub fn append_to(&self, pipeline: &mut Pipeline, link: &Link, publish: &str) {
        if self.route.asking {
            pipeline.cmd("ASKING");
        }
        let subjects = self.ops.iter().map(|op| op.hold.subject(op.part));
        pipeline.add_command(self.request.command(
            subjects,
            &link.naming,
            publish,
            !self.route.uncached,
        ));
    }

    /// One call for each lock, so that whatever is wrong with one spares the rest.
    pub fn split(self) -> impl Iterator<Item = Self> {
        let Self {
            request,
            slot,
            ops,
            route,
        } = self;
        ops.into_iter().map(move |op| Self {
            request,
            slot,
            ops: vec![op],
            route: route.clone(),
        })
    }

    pub fn fail(self, error: &Error) {
        self.ops.into_iter().for_each(|op| op.fail(error));
    }
}

/// A script's reply, as `batch.lua` describes it.
pub(super) struct Reply {
    now: u64,
    /// Whether a verdict so far says that publishing was denied.
    pub muted: bool,
    exceptions: std::iter::Peekable<std::vec::IntoIter<Value>>,
}

impl Reply {
    pub fn read(value: Value) -> Option<Self> {
        let (now, exceptions) = match value {
            Value::Array(items) => {
                let mut items = items.into_iter();
                (items.next()?, items)
            }
            now => (now, Default::default()),
        };
        let Value::Int(now) = now else { return None };
        Some(Self {
            now: now as u64,
            muted: false,
            exceptions: exceptions.peekable(),
        })
    }

    /// The verdict on `op`, which is at `position` in its call. Ask in order.
    pub fn verdict(&mut self, position: usize, op: &Op, address: &Address) -> Verdict {
        if self
            .exceptions
            .next_if(|next| matches!(next, Value::Int(at) if *at == position as i64))
            .is_none()
        {
            return Verdict::Yes { token: self.now };
        }
        let error = match self.exceptions.next().unwrap_or_default() {
            Value::Int(wait_ms) => {
                return Verdict::No {
                    wait_ms: wait_ms.try_into().ok(),
                };
            }
            Value::Array(grant) => match *grant {
                [Value::Int(number)] => {
                    self.muted |= number < 0;
                    return Verdict::Yes {
                        token: number.max(0) as u64,
                    };
                }
                _ => Error::unexpected_reply(address, "a lock script"),
            },
            Value::BulkString(text) => Error::from_text(address, &String::from_utf8_lossy(&text)),
            _ => Error::unexpected_reply(address, "a lock script"),
        };
        match error {
            // Something else has been written over the lock.
            Error::WrongType(_) if op.request.verb != Verb::Acquire => {
                Verdict::No { wait_ms: None }
            }
            error => Verdict::Failed(Box::new(lock::Error::from_store(error, op.key()))),
        }
    }
}
