//! Hearing at once that a hold has been removed.

use tokio::sync::broadcast::error::RecvError;

use crate::{
    lock::{
        shared::{Server, Shared},
        waiting::Event,
    },
    store::layout,
};

/// Has holds verified when there is a reason to. It never ends.
pub(super) async fn watch(shared: &Shared, server: &Server) {
    let channel = format!("{}{}", layout::REVOKED_CHANNEL, shared.naming.client);
    let (_subscription, events) = server.subscriber.listen(&channel);
    let mut events = events.expect("only the watchdog listens on its subscriber");
    loop {
        match events.recv().await {
            Ok(Event::Message(holder)) => {
                let owner = str::from_utf8(&holder)
                    .ok()
                    .and_then(|holder| holder.split(':').nth(1)?.parse().ok());
                owner
                    .and_then(|owner| shared.registry.get(owner))
                    .inspect(|hold| hold.doubt(true));
            }
            // The connection was gone, and perhaps the server with it. Its holders should not
            // have to wait for their next renewal to find out.
            Ok(Event::Subscribed) | Err(RecvError::Lagged(_)) => shared
                .registry
                .all()
                .iter()
                .for_each(|hold| hold.doubt(false)),
            Err(RecvError::Closed) => std::future::pending().await,
        }
    }
}
