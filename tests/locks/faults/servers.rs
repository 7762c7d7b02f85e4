//! Servers that are replicated, demoted, restricted or full.

use std::assert_matches;

use futures_util::future::join_all;
use lockdog::{Client, Error, Feature, Loss};
use testkit::{Cluster, Process, Server, eventually};

use crate::fixture::*;

#[test]
fn an_acquire_that_no_replica_confirms_is_undone_and_renewals_go_on() {
    for_kinds(ONE_SERVER_KINDS, async |kind| {
        let stage = Stage::new(kind);
        let replica = stage.servers[0].start_replica();
        let party = stage.victim().await;
        let guard = party.lock(NAME).lock().await.unwrap();
        assert!(replica.call::<bool>(("EXISTS", NAME)));

        replica.freeze();
        let doomed = party.lock("doomed").lease(ms(600_000));
        assert_matches!(doomed.lock().await, Err(Error::Unacknowledged { .. }));
        eventually("it is undone", async || !stage.has("doomed")).await;
        assert_matches!(
            soon(guard.at_risk()).await.cause,
            Error::Unacknowledged { .. }
        );
        let renewals = party.count("lockdog_renewals_total");
        eventually("a lease passes", async || {
            party.count("lockdog_renewals_total") > renewals + 3.0
        })
        .await;
        guard.check().unwrap();

        replica.thaw();
        eventually("the risk ends", async || guard.risk().is_none()).await;
        guard.unlock().await.unwrap();
    });
}

#[tokio::test]
async fn a_repeated_acquire_is_not_confirmed_by_an_empty_wait() {
    let stage = Stage::new(Kind::Mutex);
    let replica = stage.servers[0].start_replica();
    let lock = stage.victim_with(ms(600_000)).await.lock(NAME);
    lock.lock().await.unwrap().unlock().await.unwrap();
    replica.freeze();
    stage.proxy.cut_after("EVALSHA");
    assert_matches!(lock.try_lock().await, Err(Error::Unacknowledged { .. }));
}

#[test]
fn a_demoted_primary_grants_nothing_and_its_holder_finds_out() {
    for_kinds(ONE_SERVER_KINDS, async |kind| {
        let stage = Stage::new(kind);
        let party = stage.victim().await;
        let guard = party.lock(NAME).lock().await.unwrap();
        let connections = stage.proxy.accepted();
        stage.run(("REPLICAOF", "127.0.0.1", testkit::free_port()));

        let refused = party.lock("other").try_lock().await;
        assert!(
            matches!(&refused, Err(Error::Unreachable(cause)) if cause.contains("READONLY")),
            "{refused:?}"
        );
        assert_eq!(soon(guard.lost()).await, Loss::Expired);
        assert!(
            stage.proxy.accepted() > connections,
            "only a new socket can find a new primary"
        );
        stage.run(("REPLICAOF", "NO", "ONE"));
        soon(party.lock("other").lock())
            .await
            .unwrap()
            .unlock()
            .await
            .unwrap();
    });
}

#[test]
fn a_restricted_server_works_in_a_visibly_degraded_mode() {
    for_kinds(ONE_SERVER_KINDS, async |kind| {
        let stage = Stage::new(kind);
        let _replica = stage.servers[0].start_replica();
        let denied = if matches!(kind, Kind::Mutex | Kind::Read) {
            "-info"
        } else {
            "-wait"
        };
        stage.run(&[
            "ACL",
            "SETUSER",
            "default",
            "resetchannels",
            "-config",
            "-client",
            denied,
        ]);
        let (party, rival) = (stage.victim().await, stage.rival().await);
        let guard = rival.lock(NAME).lease(ms(600_000)).lock().await.unwrap();
        let waiter = wait_for_lock(&party.lock(NAME));
        party.until_waiting(1).await;
        guard.unlock().await.unwrap();
        waiter.await.unwrap().unlock().await.unwrap();

        let expected = [Feature::Notifications, Feature::ReplicaAcknowledgement];
        eventually("it shows", async || party.health().degraded == expected).await;
        assert_eq!(party.count("lockdog_degraded_clients"), 2.0);
    });
}

#[tokio::test]
async fn a_denied_key_fails_alone_and_is_named() {
    let server = Server::start();
    server.run(&["ACL", "SETUSER", "default", "resetkeys", "~app:*"]);
    let client = connect(server.url()).await;
    let locks = [
        client.mutex("app:1"),
        client.mutex("theirs"),
        client.mutex("app:2"),
        client.fair_mutex("app:3"),
    ];
    let outcomes = join_all(locks.iter().map(|lock| lock.try_lock())).await;
    assert!(outcomes[0].is_ok() && outcomes[2].is_ok());
    assert!(
        matches!(&outcomes[1], Err(Error::Refused(cause)) if cause.contains("theirs")),
        "{:?}",
        outcomes[1]
    );
    assert!(
        matches!(&outcomes[3], Err(Error::Refused(cause)) if cause.contains("app:3")),
        "{:?}",
        outcomes[3]
    );
    eventually("the denied report shows", async || {
        client.health().degraded == [Feature::Report]
    })
    .await;

    let prefixed = Client::builder(server.url())
        .prefix("app:")
        .connect()
        .await
        .unwrap();
    prefixed
        .rwlock("4")
        .write()
        .lock()
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
    prefixed.shutdown().await;
    assert_eq!(server.keys("app:lockdog:client:*").len(), 1);
}

#[tokio::test]
async fn a_proxy_without_hello_or_cross_slot_scripts_gets_one_call_a_slot() {
    let stage = Stage::new(Kind::Mutex);
    stage.proxy.refuse_if(|words| match &*words[0] {
        "HELLO" => Some("ERR unknown command 'HELLO'".into()),
        "EVAL" | "EVALSHA" if words[2] != "1" => {
            Some("CROSSSLOT Keys in request don't hash to the same slot".into())
        }
        _ => None,
    });
    let party = stage.victim().await;
    let locks: Vec<_> = (0..20).map(|n| party.lock(&format!("lock:{n}"))).collect();
    let guards = join_all(locks.iter().map(|lock| lock.lock())).await;
    party.renewed(40).await;
    assert!(party.health().degraded.contains(&Feature::Batching));
    join_all(guards.into_iter().map(|guard| guard.unwrap().unlock()))
        .await
        .into_iter()
        .for_each(Result::unwrap);
}

#[test]
fn scripts_stay_within_one_slot() {
    let cluster = Cluster::single_node();
    for_kinds(ONE_SERVER_KINDS, async |kind| {
        let party = Party::connect(kind, &[cluster.url()], LEASE * 2).await;
        let names = (0..10).flat_map(|n| {
            [
                format!("{kind:?}:{n}"),
                format!("{{{n}}}{kind:?}"),
                format!("{kind:?}}}{{same}}{n}"),
            ]
        });
        let locks: Vec<_> = names.map(|name| party.lock(&name)).collect();
        let guards = join_all(locks.iter().map(|lock| lock.lock())).await;
        party.renewed(30).await;
        join_all(guards.into_iter().map(|guard| guard.unwrap().unlock()))
            .await
            .into_iter()
            .for_each(Result::unwrap);
        assert_eq!(party.count("lockdog_renewal_failures_total"), 0.0);

        for malformed in ["a{b", "a{}b", "a}b"] {
            match party.lock(&format!("{kind:?}{malformed}")).try_lock().await {
                Ok(guard) if matches!(kind, Kind::Mutex | Kind::Multi) => {
                    guard.unlock().await.unwrap()
                }
                outcome => assert!(
                    matches!(&outcome, Err(Error::Invalid(cause)) if cause.contains("hash tag")),
                    "{outcome:?}"
                ),
            }
        }
    });
}

#[test]
fn a_full_server_renews_and_releases_and_an_eviction_is_a_loss() {
    for_kinds(EVERY_KIND, async |kind| {
        let stage = Stage::new(kind);
        let party = stage.victim().await;
        let (kept, evicted) = (
            party.lock(NAME).lock().await.unwrap(),
            party.lock("evicted").lock().await.unwrap(),
        );
        stage.run(("CONFIG", "SET", "maxmemory", 1));
        let refused = party.lock("new").try_lock().await;
        assert!(
            matches!(&refused, Err(Error::Server(cause)) if cause.contains("OOM")),
            "{refused:?}"
        );
        party.renewed(8).await;
        kept.unlock().await.unwrap();
        assert!(!stage.has(NAME) && !stage.has("new"));

        stage.run(("CONFIG", "SET", "maxmemory-policy", "volatile-lru"));
        assert_eq!(soon(evicted.lost()).await, Loss::Gone);
    });
}

#[test]
fn a_wrong_wall_clock_changes_nothing() {
    let server = Server::start();
    let run = |offset: &str, script: &str| {
        let mut command = std::process::Command::new("faketime");
        command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").args([
            "-f",
            offset,
            env!("CARGO_BIN_EXE_lockdog"),
        ]);
        Process::spawn(command.args([
            "run",
            "--fair",
            "--lease",
            "3s",
            "--redis",
            &server.url(),
            NAME,
            "--",
            "sh",
            "-c",
            script,
        ]))
    };
    let queued = |count: usize| {
        testkit::wait_until("it is queued", || {
            server.call::<usize>(("LLEN", "redisson_lock_queue:{lock:test:1}")) == count
        })
    };
    let job = "echo token $LOCKDOG_FENCING_TOKEN; read line; exit 0";
    let holder = run("+2h", job);
    let mut tokens = vec![holder.expect_line("token")];
    let behind = run("-2h", job);
    queued(1);
    let ahead = run("+4h", job);
    queued(2);
    for (current, next) in [(&holder, &behind), (&behind, &ahead)] {
        current.close_stdin();
        assert!(current.wait().success());
        tokens.push(next.expect_line("token"));
    }
    ahead.close_stdin();
    assert!(ahead.wait().success() && tokens.is_sorted(), "{tokens:?}");
}
