//! Requests that are cancelled, repeated or refused.

use std::assert_matches;

use lockdog::{Client, Error, Loss};
use testkit::{Server, eventually};

use crate::fixture::*;

/// So long that a key which goes was released.
const NEVER_EXPIRES: std::time::Duration = std::time::Duration::from_mins(10);

/// A victim whose scripts are cached, so that the next EVALSHA runs.
async fn warmed_up(stage: &Stage) -> Party {
    let party = stage.victim_with(NEVER_EXPIRES).await;
    party
        .lock(NAME)
        .lock()
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
    stage.until_clean().await;
    party
}

#[test]
fn a_cancelled_acquire_is_undone_and_never_renewed() {
    for_kinds(EVERY_KIND, async |kind| {
        let stage = Stage::new(kind);
        let party = warmed_up(&stage).await;
        stage.proxy.delay_replies(ms(1500));
        let lock = party.lock(NAME);
        tokio::select! {
            _ = lock.lock() => panic!("the reply was to be delayed"),
            () = eventually("Redis grants it", async || stage.has(NAME)) => {}
        }
        stage.until_clean().await;
        assert_eq!(
            [
                party.count("lockdog_renewals_total"),
                party.count("lockdog_held_locks")
            ],
            [0.0; 2]
        );
    });
}

#[test]
fn a_cancelled_acquire_that_is_sent_again_after_its_release_is_undone_again() {
    for_kinds(ONE_SERVER_KINDS, async |kind| {
        let stage = Stage::new(kind);
        warmed_up(&stage).await;
        // A client that finds out about a replica repeats its acquire, to have it confirmed.
        let _replica = stage.servers[0].start_replica();
        let lock = stage.victim_with(NEVER_EXPIRES).await.lock(NAME);
        stage.proxy.delay_replies(ms(200));
        tokio::select! {
            _ = lock.lock() => {}
            () = eventually("Redis grants it", async || stage.has(NAME)) => {}
        }
        eventually("it is repeated", async || stage.proxy.count("WAIT") > 0).await;
        stage.until_clean().await;
    });
}

#[test]
fn an_acquire_that_is_cancelled_at_any_point_leaves_nothing() {
    for_kinds(EVERY_KIND, async |kind| {
        let stage = Stage::new(kind);
        let lock = warmed_up(&stage).await.lock(NAME);
        for turns in 0..60 {
            tokio::select! {
                guard = lock.lock() => drop(guard.unwrap()),
                () = async { for _ in 0..turns { tokio::task::yield_now().await } } => {}
            }
        }
        stage.until_clean().await;
    });
}

#[test]
fn a_request_whose_reply_is_lost_counts_once() {
    for_kinds(EVERY_KIND, async |kind| {
        let stage = Stage::new(kind);
        let party = warmed_up(&stage).await;
        stage.proxy.cut_after("EVALSHA");
        let guard = party.lock(NAME).try_lock().await.unwrap();
        assert_eq!(
            party.lock(NAME).inspect().await.unwrap().holders[0].id,
            guard.holder()
        );

        let next = wait_for_lock(&stage.rival().await.lock(NAME));
        stage.proxy.cut_after("EVALSHA");
        guard.unlock().await.unwrap();
        next.await.unwrap().unlock().await.unwrap();
        stage.until_clean().await;
        assert_eq!(party.count("lockdog_losses_total"), 0.0);
    });
}

#[test]
fn an_interrupted_release_goes_on_in_the_background() {
    for_kinds(EVERY_KIND, async |kind| {
        let stage = Stage::new(kind);
        let party = warmed_up(&stage).await;
        let guard = party.lock(NAME).lock().await.unwrap();
        stage.proxy.close();
        tokio::select! {
            _ = guard.unlock() => {}
            () = eventually("it fails", async || party.count("lockdog_release_failures_total") == 1.0) => {}
        }
        assert!(stage.has(NAME));
        assert_eq!(party.count("lockdog_watchdogs"), 0.0);
        stage.proxy.heal();
        stage.until_clean().await;
        assert_eq!(party.count("lockdog_release_failures_total"), 1.0);
    });
}

#[tokio::test]
async fn contention_an_outage_bad_credentials_and_a_late_release_are_told_apart() {
    let server = Server::start_with(&["--requirepass", "right"]);
    let url = |login: &str| server.url().replace("//", &format!("//{login}"));
    for login in [":hunter2@", ""] {
        let refused = Client::builder(url(login)).connect().await.unwrap_err();
        assert!(
            matches!(&refused, Error::Refused(cause) if !cause.contains("hunter2")),
            "{refused:?}"
        );
    }
    let client = Client::builder(url(":right@"))
        .retry_for(ms(300))
        .timeout(LEASE)
        .connect()
        .await
        .unwrap();
    let (lock, other) = (
        client.mutex(NAME),
        client.mutex("other").lock().await.unwrap(),
    );
    let late = lock.lock().await.unwrap();
    assert_busy(lock.try_lock().await);
    server.run(("DEL", NAME));
    assert_eq!(
        late.unlock().await,
        Err(Error::Lost {
            key: NAME.into(),
            reason: Loss::Gone
        })
    );

    server.kill();
    for outcome in [
        lock.try_lock().await,
        soon(lock.lock()).await,
        lock.lock_timeout(ms(100)).await,
    ] {
        assert!(
            matches!(&outcome, Err(Error::Unreachable(cause)) if cause.contains(&server.address())),
            "{outcome:?}"
        );
    }
    assert_matches!(soon(other.unlock()).await, Err(Error::Unreachable(_)));
}

/// A call is tried only so often, and a migrating slot can use up all the tries but the last.
#[tokio::test]
async fn a_missing_script_is_no_error_however_many_refusals_come_before_it() {
    let stage = Stage::new(Kind::Mutex);
    let lock = stage.victim().await.lock(NAME);
    for refusals in 0..10 {
        stage.run(("SCRIPT", "FLUSH"));
        let mut left = 0..refusals;
        stage.proxy.refuse_if(move |words| {
            let refused = words[0] == "EVALSHA" && left.next().is_some();
            refused.then(|| "TRYAGAIN Multiple keys request during rehashing of slot".into())
        });
        lock.lock().await.unwrap().unlock().await.unwrap();
    }
}

#[test]
fn a_flushed_script_cache_goes_unnoticed() {
    for_kinds(EVERY_KIND, async |kind| {
        let stage = Stage::new(kind);
        let party = stage.victim().await;
        let flush = || stage.run(("SCRIPT", "FLUSH"));
        let guard = party.lock(NAME).lock().await.unwrap();
        flush();
        party.renewed(2).await;
        flush();
        assert!(party.lock(NAME).inspect().await.unwrap().is_locked());
        guard.unlock().await.unwrap();
        flush();
        let _guard = soon(party.lock(NAME).lock()).await.unwrap();
        assert!(party.lock(NAME).force_unlock().await.unwrap());
        assert_eq!(
            value(
                &party.metrics,
                "lockdog_renewal_failures_total",
                &[("reason", "server")]
            ),
            0.0
        );
        assert_eq!(party.count("lockdog_release_failures_total"), 0.0);
    });
}
