use std::assert_matches;
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use lockdog::{Client, Loss};
use testkit::Server;

use crate::fixture::*;

#[tokio::test]
async fn a_hold_lasts_while_heartbeats_come() {
    let stage = Stage::new(Kind::Mutex);
    let holder = stage.victim().await;
    let guard = holder
        .lock(NAME)
        .require_heartbeat(LEASE)
        .lock()
        .await
        .unwrap();
    for _ in 0..6 {
        holder.renewed(1).await;
        guard.heartbeat().unwrap();
    }
    assert_eq!(soon(guard.lost()).await, Loss::Heartbeat);
    assert!(guard.heartbeat().is_err());
    stage.until_clean().await;
}

#[tokio::test]
async fn a_hold_lasts_while_its_condition_is_true_and_a_panic_ends_only_its_own() {
    let stage = Stage::new(Kind::Mutex);
    let holder = stage.victim().await;
    let online = Arc::new(AtomicBool::new(true));
    let is_online = online.clone();
    let guard = holder
        .lock(NAME)
        .renew_while(move || is_online.load(SeqCst))
        .lock()
        .await
        .unwrap();
    let broken = holder
        .lock("other")
        .renew_while(|| panic!("on purpose"))
        .lock()
        .await
        .unwrap();
    assert_eq!(soon(broken.lost()).await, Loss::Condition);
    holder.renewed(3).await;
    guard.check().unwrap();
    online.store(false, SeqCst);
    assert_eq!(soon(guard.lost()).await, Loss::Condition);
    stage.until_clean().await;
}

#[tokio::test]
async fn a_monitor_revokes_the_hold_that_it_heard_and_never_a_later_one() {
    let server = Server::start();
    let connect = || {
        Client::builder(server.url())
            .prefix("fleet:")
            .lease(ms(600_000))
            .connect()
    };
    let (worker, monitor) = (connect().await.unwrap(), connect().await.unwrap());
    let mut heartbeats = monitor.heartbeats("beats").await.unwrap();
    let lock = worker.mutex("device:7").publish_heartbeats("beats");
    let guard = lock.lock().await.unwrap();
    server.run(("PUBLISH", "beats", "not a heartbeat"));
    guard.heartbeat().unwrap();

    let beat = soon(heartbeats.next()).await;
    assert_eq!(
        (&*beat.name, &beat.holder, beat.token),
        ("device:7", &guard.holder(), guard.fencing_token())
    );
    assert!(
        monitor
            .mutex(&beat.name)
            .revoke(&beat.holder)
            .await
            .unwrap()
    );
    assert_matches!(soon(guard.lost()).await, Loss::Revoked | Loss::Gone);

    let later = lock.try_lock().await.unwrap();
    assert!(
        !monitor
            .mutex(&beat.name)
            .revoke(&beat.holder)
            .await
            .unwrap()
    );
    drop(guard);
    later.unlock().await.unwrap();
}
