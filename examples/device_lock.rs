//! A lock that is tied to something alive: a gateway owns a device only while it is connected.
//!
//! The gateway sends a heartbeat for each message from its device. A monitor revokes the hold when
//! the device is reported offline or the heartbeats stop, so another gateway takes over at once
//! instead of after the lease.
//!
//! ```text
//! REDIS_URL=redis://127.0.0.1:6379 cargo run --example device_lock
//! ```

use std::{collections::HashMap, time::Duration};

use lockdog::{Client, Heartbeats, Loss, Result};
use tokio::{
    sync::mpsc,
    time::{Instant, interval},
};

const DEVICE: &str = "lock:device:42";
const CHANNEL: &str = "device-heartbeats";
const BEAT: Duration = Duration::from_millis(200);
/// The monitor's patience. The gateway's own, which works without a monitor, is longer.
const SILENCE: Duration = Duration::from_secs(2);

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::var("REDIS_URL").unwrap_or_else(|_| "redis://127.0.0.1:6379".into());
    play(&url).await
}

async fn play(url: &str) -> Result<()> {
    let connect = |service| Client::builder(url).service(service).connect();
    let (client, monitor_client) = (connect("gateway").await?, connect("monitor").await?);
    let heartbeats = monitor_client.heartbeats(CHANNEL).await?;
    let (offline, offline_events) = mpsc::unbounded_channel();

    let story = async {
        gateway(&client, "A", |holder| {
            println!("the broker reports the device offline");
            let _ = offline.send((DEVICE.to_owned(), holder));
        })
        .await?;
        gateway(&client, "B", |_| println!("the device falls silent")).await
    };
    tokio::select! {
        outcome = story => outcome,
        outcome = monitor(&monitor_client, heartbeats, offline_events) => outcome,
    }
}

/// Serves the device for three messages, after which `disconnect` happens.
async fn gateway(client: &Client, name: &str, disconnect: impl FnOnce(String)) -> Result<()> {
    let lock = client
        .mutex(DEVICE)
        .require_heartbeat(SILENCE * 5)
        .publish_heartbeats(CHANNEL);
    let guard = lock.lock().await?;
    println!(
        "gateway {name} owns the device, with token {}",
        guard.fencing_token()
    );
    let mut messages = interval(BEAT);
    for _ in 0..3 {
        messages.tick().await;
        guard.heartbeat()?;
    }
    disconnect(guard.holder());
    let reason = guard.lost().await;
    println!("gateway {name} lets go: {reason}");
    assert_ne!(
        reason,
        Loss::Heartbeat,
        "the monitor should have been quicker"
    );
    Ok(())
}

/// Revokes by holder, so a late event cannot hit a gateway that has taken over since.
async fn monitor(
    client: &Client,
    mut heartbeats: Heartbeats,
    mut offline: mpsc::UnboundedReceiver<(String, String)>,
) -> Result<()> {
    let mut last_heard = HashMap::new();
    let mut checks = interval(BEAT);
    loop {
        let mut gone = Vec::new();
        tokio::select! {
            beat = heartbeats.next() => drop(last_heard.insert((beat.name, beat.holder), Instant::now())),
            Some(hold) = offline.recv() => gone.push(hold),
            _ = checks.tick() => {
                // While the monitor cannot listen, silence is not the holders' fault.
                if !heartbeats.is_listening() {
                    last_heard.values_mut().for_each(|heard| *heard = Instant::now());
                }
                gone.extend(last_heard.extract_if(|_, heard| heard.elapsed() > SILENCE).map(|(hold, _)| hold));
            }
        }
        for (name, holder) in gone {
            if client.mutex(&name).revoke(&holder).await? {
                println!("the monitor has revoked {holder}");
            }
        }
    }
}

#[tokio::test]
async fn the_monitor_revokes_both_holds() {
    let server = testkit::Server::start();
    play(&server.url()).await.unwrap();
    assert_eq!(server.keys("lock:*"), [""; 0]);
}
