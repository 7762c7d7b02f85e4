//! Faults while a lock is held.

use std::assert_matches;

use futures_util::future::join_all;
use lockdog::{Error, Loss};
use testkit::{eventually, wait_until};

use crate::fixture::*;

#[test]
fn a_wedged_holder_loses_the_lock_at_its_maximum_hold() {
    for_kinds(EVERY_KIND, async |kind| {
        let stage = Stage::new(kind);
        let holder = stage.victim().await;
        let guard = holder.lock(NAME).max_hold(LEASE).lock().await.unwrap();
        let _next = soon(stage.rival().await.lock(NAME).lock()).await.unwrap();
        assert_matches!(
            guard.check(),
            Err(Error::Lost {
                reason: Loss::MaxHold,
                ..
            })
        );
        assert_eq!(
            value(
                &holder.metrics,
                "lockdog_losses_total",
                &[("reason", "max_hold")]
            ),
            1.0
        );
    });
}

#[test]
fn failed_renewals_mark_the_guard_at_risk_and_are_retried() {
    for_kinds(EVERY_KIND, async |kind| {
        let stage = Stage::new(kind);
        let holder = stage.victim_with(LEASE * 2).await;
        let guard = holder.lock(NAME).lock().await.unwrap();
        stage
            .proxy
            .refuse("EVALSHA", "BUSY Redis is busy running a script");
        let risk = soon(guard.at_risk()).await;
        assert!(
            risk.cause.to_string().contains("BUSY") && !risk.valid_for.is_zero(),
            "{risk:?}"
        );
        eventually("failures add up", async || {
            guard.risk().unwrap().failures >= 3
        })
        .await;
        assert_eq!(
            (
                holder.health().at_risk,
                holder.count("lockdog_at_risk_locks")
            ),
            (1, 1.0)
        );

        stage.proxy.heal();
        stage.proxy.reset();
        holder.renewed(2).await;
        assert_eq!(
            (guard.risk(), holder.count("lockdog_at_risk_locks")),
            (None, 0.0)
        );
        assert!(holder.health().is_healthy());
        guard.unlock().await.unwrap();
    });
}

#[test]
fn a_stale_guard_cannot_touch_the_next_hold() {
    for_kinds(EVERY_KIND, async |kind| {
        let stage = Stage::new(kind);
        let holder = stage.victim().await;
        let stale = holder.lock(NAME).lock().await.unwrap();
        stage.run(("DEL", NAME, format!("{NAME}:too")));
        let fresh = holder.lock(NAME).try_lock().await.unwrap();
        assert_eq!(soon(stale.lost()).await, Loss::Gone);
        assert!(stale.unlock().await.is_err());
        holder.renewed(9).await;
        assert!(stage.has(NAME));
        fresh.unlock().await.unwrap();
    });
}

#[test]
fn a_holder_that_is_cut_off_is_told_before_its_key_expires() {
    for_kinds(EVERY_KIND, async |kind| {
        let stage = Stage::new(kind);
        let guard = stage.victim().await.lock(NAME).lock().await.unwrap();
        stage.proxy.blackhole();
        loop {
            let present = stage.has(NAME);
            if guard.check().is_err() {
                break;
            }
            assert!(present, "the key went while the guard said it was held");
            let _ = tokio::time::timeout(ms(5), guard.lost()).await;
        }
        assert_eq!(guard.lost().await, Loss::Expired);
        soon(stage.rival().await.lock(NAME).lock())
            .await
            .unwrap()
            .unlock()
            .await
            .unwrap();

        // The renewals that were held up arrive now, and must not bring the key back.
        stage.proxy.heal();
        assert!(soon(guard.unlock()).await.is_err());
        assert!(!stage.has(NAME));
    });
}

#[test]
fn a_blocked_runtime_keeps_its_lock_for_three_leases() {
    for_kinds(EVERY_KIND, async |kind| {
        let stage = Stage::new(kind);
        let holder = stage.victim().await;
        let guard = holder.lock(NAME).lock().await.unwrap();
        // Nothing on this runtime can run meanwhile.
        wait_until("it is renewed", || {
            holder.count("lockdog_renewal_lag_seconds_count") >= 10.0
        });
        assert!(guard.check().is_ok() && stage.has(NAME));
        drop(guard);
        wait_until("even its release gets through", || !stage.has(NAME));
        assert_eq!(holder.count("lockdog_losses_total"), 0.0);
    });
}

#[tokio::test]
async fn thousands_of_locks_are_renewed_in_batches() {
    let stage = Stage::new(Kind::Mutex);
    let holder = Party::connect(Kind::Mutex, &[stage.servers[0].url()], LEASE * 4).await;
    let locks: Vec<_> = (0..5000)
        .map(|n| holder.lock(&format!("lock:{n}")))
        .collect();
    let guards = join_all(locks.iter().map(|lock| lock.lock())).await;
    holder.renewed(10_000).await;
    let calls = stage.servers[0].info("cmdstat_evalsha").unwrap();
    assert!(
        calls
            .split(['=', ','])
            .nth(1)
            .unwrap()
            .parse::<u32>()
            .unwrap()
            < 1500,
        "{calls}"
    );
    assert!(
        guards
            .iter()
            .all(|guard| guard.as_ref().unwrap().check().is_ok())
    );
}

#[test]
fn ownership_follows_the_guard_and_not_the_thread() {
    for_kinds(
        &[
            Kind::Mutex,
            Kind::Fair,
            Kind::Fenced,
            Kind::Write,
            Kind::Multi,
            Kind::Redlock,
        ],
        async |kind| {
            let stage = Stage::new(kind);
            let lock = stage.victim().await.lock(NAME);
            let guard = lock.lock().await.unwrap();
            assert_busy(lock.try_lock().await);
            let elsewhere = tokio::task::spawn_blocking(move || runtime().block_on(guard.unlock()));
            elsewhere.await.unwrap().unwrap();
            soon(lock.lock()).await.unwrap().unlock().await.unwrap();
        },
    );
}

#[test]
fn a_dead_socket_is_replaced_before_the_lease_runs_out() {
    for_kinds(EVERY_KIND, async |kind| {
        let stage = Stage::new(kind);
        let holder = stage.victim_with(LEASE * 2).await;
        let guard = holder.lock(NAME).lock().await.unwrap();
        holder.renewed(1).await;
        stage.proxy.blackhole_existing();
        holder.renewed(1).await;
        assert!(
            value(
                &holder.metrics,
                "lockdog_renewal_failures_total",
                &[("reason", "unreachable")]
            ) >= 1.0
        );

        // What the dead sockets swallowed arrives late, and idle ones are closed.
        stage.proxy.heal();
        stage.run(("CLIENT", "KILL", "USER", "default"));
        holder
            .lock("another")
            .try_lock()
            .await
            .unwrap()
            .unlock()
            .await
            .unwrap();
        guard.unlock().await.unwrap();
    });
}

#[test]
fn an_empty_restart_is_noticed_long_before_the_next_renewal() {
    for_kinds(ONE_SERVER_KINDS, async |kind| {
        let stage = Stage::new(kind);
        let guard = stage
            .victim_with(ms(600_000))
            .await
            .lock(NAME)
            .lock()
            .await
            .unwrap();
        stage.servers[0].restart();
        assert_eq!(soon(guard.lost()).await, Loss::Gone);
    });
}
