//! Waiting for a busy lock: one subscription for each channel, and a queue behind it.

mod acquire;
mod channels;
mod courtesy;
mod seat;
mod subscriber;

pub(super) use self::{
    acquire::{Patience, SHORTEST_ANSWER_TIME, Wanted},
    channels::{Event, Subscription},
    subscriber::Subscriber,
};
