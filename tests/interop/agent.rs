//! The agent's verdict on locks that Redisson holds.

use std::time::Duration;

use testkit::{Agent, wait_until};

use crate::rig::{Rig, Setting};

/// A renewal is overdue a second after it was due, which a JVM on a busy machine can keep to.
const LEASE: Duration = Duration::from_secs(15);

pub async fn the_agent_flags_a_frozen_jvm_and_never_a_running_one(setting: Setting) {
    const FIXED: &str = "lock:fixed";
    let rig = Rig::start(setting, LEASE).await;
    let agent = Agent::start(env!("CARGO_BIN_EXE_lockdog"), &rig.redis.url(), &[]);

    let kinds = ["mutex", "fair", "fenced", "read", "write"];
    let names = kinds.map(|kind| format!("lock:{kind}"));
    for (kind, name) in kinds.iter().zip(&names) {
        rig.java.ask(&format!("lock {kind} {name}"));
    }
    rig.java.ask(&format!("lock-fixed mutex {FIXED} 120000"));
    // A rival's attempts reset the idle time, which must not hide the stall.
    let contended = rig.lock("mutex", &names[0]);
    let rival = tokio::spawn(async move {
        while contended.try_lock().await.is_err() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    });

    wait_until("each lock has renewed three times", || {
        let renewals = |name| agent.lock(name)?["renewals"].as_u64();
        std::thread::sleep(Duration::from_millis(200));
        names.iter().all(|name| renewals(name) >= Some(3))
    });
    for name in &names {
        let lock = agent.lock(name).unwrap();
        assert_eq!(lock["state"], "renewing", "{lock}");
        assert_eq!(lock["client"]["id"], *rig.java.id, "{lock}");
    }
    let stalls = || agent.metric("lockdog_observed_stalls_total", &[]);
    assert_eq!(stalls(), 0.0, "{}", agent.get("/api/events").body);
    let locks = agent.metric("lockdog_observed_locks", &[]);
    assert_eq!(locks, 6.0, "{}", agent.get("/api/locks").body);

    rig.java.process.freeze();
    for name in &names {
        wait_until(&format!("{name} is stalled"), || {
            agent
                .lock(name)
                .is_some_and(|lock| lock["state"] == "stalled")
        });
        assert!(
            rig.redis.call::<i64>(name, ("PTTL", name)) > 0,
            "{name} has expired"
        );
    }
    assert_eq!(agent.lock(FIXED).unwrap()["state"], "unrenewed");
    assert_eq!(stalls(), 5.0);

    rig.java.process.thaw();
    wait_until("the locks recover", || {
        agent.metric("lockdog_observed_locks", &[("state", "renewing")]) == 5.0
    });
    rival.abort();
}
