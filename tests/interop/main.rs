//! lockdog against real Redisson: every shared kind, on both versions and both topologies.
//!
//! `scripts/interop` runs this. It needs Java and Maven, so plain `cargo test` leaves it out.

mod agent;
mod crowd;
mod exclusion;
mod rig;
mod waking;

use std::sync::LazyLock;

use testkit::JavaProgram;

static REDISSON_4: LazyLock<JavaProgram> = LazyLock::new(|| rig::build_driver("4.8.0"));
static REDISSON_3: LazyLock<JavaProgram> = LazyLock::new(|| rig::build_driver("3.52.0"));

macro_rules! suite {
    ($name:ident, $driver:ident, $topology:ident) => {
        suite!($name, $driver, $topology:
            agent::the_agent_flags_a_frozen_jvm_and_never_a_running_one,
            crowd::a_mixed_crowd_loses_no_update,
            exclusion::each_side_excludes_the_other_beyond_the_lease,
            exclusion::readers_share_and_keep_their_own_leases,
            exclusion::fenced_locks_share_one_counter,
            waking::each_release_wakes_the_other_sides_waiter,
            waking::fair_waiters_are_served_in_order_of_arrival
        );
    };
    ($name:ident, $driver:ident, $topology:ident: $($module:ident::$test:ident),*) => {
        mod $name {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                let topology = crate::rig::Topology::$topology;
                crate::$module::$test(crate::rig::Setting(&crate::$driver, topology)).await;
            })*
        }
    };
}

suite!(redisson_4_standalone, REDISSON_4, Standalone);
suite!(redisson_4_cluster, REDISSON_4, Cluster);
suite!(redisson_3_standalone, REDISSON_3, Standalone);
suite!(redisson_3_cluster, REDISSON_3, Cluster);
