//! Who may hold what at the same time.

use std::time::Duration;

use lockdog::Error;
use tokio::time::sleep;

use crate::rig::{CONFLICTS, Rig, Setting};

const LEASE: Duration = Duration::from_secs(6);

pub async fn each_side_excludes_the_other_beyond_the_lease(setting: Setting) {
    let rig = Rig::start(setting, LEASE).await;
    let mut cases = Vec::new();
    // A name with a hash tag keeps it in its helper keys; any other is wrapped in braces.
    for stem in ["lock:plain", "lock:{tagged}", "锁:订单"] {
        for (held, rival) in CONFLICTS {
            let [javas, ours] = ["java", "rust"].map(|by| format!("{stem}:{by}:{held}:{rival}"));
            rig.java.ask(&format!("lock {held} {javas}"));
            let guard = rig.lock(held, &ours).lock().await.unwrap();
            cases.push((held, rival, javas, ours, guard));
        }
    }

    for wait in [Duration::ZERO, LEASE * 7 / 6] {
        sleep(wait).await;
        for (_, rival, javas, ours, _) in &cases {
            let attempt = rig.lock(rival, javas).try_lock().await;
            assert!(
                matches!(attempt, Err(Error::Busy { .. })),
                "{javas}: {attempt:?}"
            );
            assert_eq!(
                rig.java.ask(&format!("try {rival} {ours}")),
                "false",
                "{ours}"
            );
        }
    }

    for (held, rival, javas, ours, guard) in cases {
        rig.java.ask(&format!("unlock {held} {javas}"));
        let taken = rig.lock(rival, &javas).try_lock().await.unwrap();
        taken.unlock().await.unwrap();
        guard.unlock().await.unwrap();
        assert_eq!(
            rig.java.ask(&format!("try {rival} {ours}")),
            "true",
            "{ours}"
        );
    }
}

pub async fn readers_share_and_keep_their_own_leases(setting: Setting) {
    let rig = Rig::start(setting, LEASE).await;
    let names = ["lock:java-leaves", "lock:rust-leaves", "lock:downgraded"];
    let [java_leaves, rust_leaves, downgraded] = names;

    rig.java.ask(&format!("lock read {java_leaves}"));
    let staying = rig.lock("read", java_leaves).try_lock().await.unwrap();
    let leaving = rig.lock("read", rust_leaves).lock().await.unwrap();
    assert_eq!(rig.java.ask(&format!("try read {rust_leaves}")), "true");
    for action in ["lock write", "lock read", "unlock write"] {
        rig.java.ask(&format!("{action} {downgraded}"));
    }
    let joined = rig.lock("read", downgraded).try_lock().await.unwrap();

    // Each side's release recomputes the hash's TTL from the other side's share.
    sleep(LEASE / 2).await;
    rig.java.ask(&format!("unlock read {java_leaves}"));
    leaving.unlock().await.unwrap();
    sleep(LEASE * 7 / 6).await;

    for name in names {
        rig.java.begin("rival", &format!("try write {name}"));
        assert_eq!(rig.java.answer("rival"), "false", "{name}");
        let attempt = rig.lock("write", name).try_lock().await;
        assert!(
            matches!(attempt, Err(Error::Busy { .. })),
            "{name}: {attempt:?}"
        );
    }
    staying.unlock().await.unwrap();
    joined.unlock().await.unwrap();
    for name in [rust_leaves, downgraded] {
        assert_eq!(rig.java.ask(&format!("held read {name}")), "true", "{name}");
        rig.java.ask(&format!("unlock read {name}"));
    }
    for name in names {
        assert!(
            !rig.redis.call::<bool>(name, ("EXISTS", name)),
            "{name} is left"
        );
    }
}

pub async fn fenced_locks_share_one_counter(setting: Setting) {
    let rig = Rig::start(setting, LEASE).await;
    for (name, java_starts) in [("lock:fenced:a", true), ("lock:{fenced}:b", false)] {
        let mut tokens = Vec::new();
        for turn in 0..6 {
            if (turn % 2 == 0) == java_starts {
                tokens.push(
                    rig.java
                        .ask(&format!("lock fenced {name}"))
                        .parse()
                        .unwrap(),
                );
                rig.java.ask(&format!("unlock fenced {name}"));
            } else {
                let guard = rig.lock("fenced", name).lock().await.unwrap();
                tokens.push(guard.fencing_token());
                guard.unlock().await.unwrap();
            }
        }
        let consecutive: Vec<u64> = (tokens[0]..).take(6).collect();
        assert_eq!(tokens, consecutive, "{name}");
    }
}
