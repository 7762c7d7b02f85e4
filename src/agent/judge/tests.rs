//! The judge, against simulated holders and a simulated watcher.

use proptest::prelude::*;

use super::*;

const NEVER: [Ms; 0] = [];
const THIRD: Beat = Beat::Share(1.0 / 3.0);
const REDISSON: Habits = Habits {
    beats: &[THIRD],
    lease: Some(30_000),
    reuses_owner: true,
    ..Habits::UNKNOWN
};
const BULLMQ: Habits = Habits {
    beats: &[Beat::Share(0.5), Beat::Share(0.25)],
    uneven: true,
    ..Habits::UNKNOWN
};

fn prior(habits: &Habits) -> Prior<'_> {
    Prior {
        habits,
        renews: None,
        renew_every: None,
        declared: &[],
        peers: &[],
        outage: None,
    }
}

fn look(at: Ms, pttl: Ms) -> Look {
    Look {
        at,
        slack: 1,
        pttl: Some(pttl),
        idle: None,
    }
}

/// What `OBJECT IDLETIME` shows.
#[derive(Clone, Copy, Debug)]
enum Idle {
    Honest,
    /// A rival keeps resetting it.
    Masked,
    /// A fork keeps renewals from resetting it.
    Frozen,
    Absent,
}

/// A key that was taken at zero, and whose TTL was set to `lease` again after each gap.
struct Key {
    lease: Ms,
    writes: Vec<Ms>,
    idle: Idle,
}

/// What a watcher saw of a key until it expired.
struct Seen {
    stalls: Vec<Ms>,
    recoveries: usize,
    hold: Hold,
    end: End,
}

impl Key {
    fn new(lease: Ms, gaps: &[Ms]) -> Self {
        let sums = gaps.iter().scan(0, |at, gap| {
            *at += gap;
            Some(*at)
        });
        Self {
            lease,
            writes: std::iter::once(0).chain(sums).collect(),
            idle: Idle::Honest,
        }
    }

    fn last_write(&self) -> Ms {
        self.writes[self.writes.len() - 1]
    }

    fn look(&self, at: Ms) -> Option<Look> {
        let written = *self.writes.iter().rfind(|&&written| written <= at)?;
        let idle = match self.idle {
            Idle::Honest => Some(at / 1000 * 1000 - written / 1000 * 1000),
            Idle::Masked => Some(0),
            Idle::Frozen => Some(at / 1000 * 1000),
            Idle::Absent => None,
        };
        let pttl = written + self.lease - at;
        (pttl >= 0).then_some(Look {
            idle,
            ..look(at, pttl)
        })
    }

    /// Looks whenever the judge asks, a tick late, with the default scan interval.
    fn watch(&self, first_sight: Ms, prior: &Prior) -> Seen {
        let mut hold = Hold::begin(self.look(first_sight).unwrap(), None);
        let (mut stalls, mut recoveries) = (Vec::new(), 0);
        loop {
            if hold.assess(prior) {
                stalls.push(hold.looked_at());
            }
            let at = hold
                .routine_look_at(1000)
                .min(hold.critical_look_at().unwrap())
                + 25;
            assert!(at > hold.looked_at());
            match self.look(at) {
                Some(look) => recoveries += usize::from(hold.advance(look, prior.habits).recovered),
                None => {
                    return Seen {
                        stalls,
                        recoveries,
                        end: hold.end(at, None),
                        hold,
                    };
                }
            }
        }
    }
}

#[test]
fn one_renewal_in_a_known_rhythm_is_enough_but_an_unknown_library_needs_two() {
    let once = Key::new(30_000, &[10_000]);
    assert_eq!(once.watch(500, &prior(&REDISSON)).stalls.len(), 1);
    assert_eq!(once.watch(500, &prior(&Habits::UNKNOWN)).stalls, NEVER);
    let twice = Key::new(30_000, &[10_000, 10_000]).watch(500, &prior(&Habits::UNKNOWN));
    assert_eq!(
        (twice.stalls.len(), twice.hold.basis(), twice.end.outcome),
        (1, Basis::Seen, Outcome::Expired)
    );
}

#[test]
fn a_short_first_gap_or_extra_timers_do_not_shorten_the_period() {
    for gaps in [
        &[800, 10_000, 10_000][..],
        &[10_000, 3000, 7000, 3000, 3000, 3000, 10_100],
    ] {
        let key = Key::new(30_000, gaps);
        let seen = key.watch(100, &prior(&REDISSON));
        assert_eq!(seen.recoveries, 0, "{gaps:?}");
        assert!(seen.stalls[0] > key.last_write() + 10_000, "{gaps:?}");
    }
}

#[test]
fn a_holder_that_renews_faster_than_the_agent_looks_is_learned_too() {
    for gap in [90, 330, 700, 1600] {
        let key = Key::new(30_000, &[gap; 60]);
        let seen = key.watch(100, &prior(&Habits::UNKNOWN));
        assert!(
            matches!(seen.stalls[..], [at] if at > key.last_write() + 10_000),
            "{gap}"
        );
    }
}

#[test]
fn uneven_gaps_are_normal_for_a_library_that_has_them() {
    let key = Key::new(30_000, &[7500, 7500, 7500, 15_000, 7500, 15_000]);
    let seen = key.watch(100, &prior(&BULLMQ));
    assert_eq!((seen.recoveries, seen.stalls.len()), (0, 1));
}

#[test]
fn irregular_extensions_and_hasty_retaking_teach_nothing() {
    for gaps in [&[2000, 14_000, 5000, 21_000][..], &[1200; 40]] {
        let seen = Key::new(30_000, gaps).watch(100, &prior(&REDISSON));
        assert_eq!(
            (seen.stalls, seen.hold.basis()),
            (vec![], Basis::None),
            "{gaps:?}"
        );
    }
}

#[test]
fn one_late_renewal_is_a_recovery_and_does_not_slow_the_next_verdict() {
    let key = Key::new(30_000, &[10_000, 10_000, 22_000, 10_000]);
    let seen = key.watch(100, &prior(&REDISSON));
    assert_eq!((seen.stalls.len(), seen.recoveries), (2, 1));
    assert!(seen.stalls[1] <= key.last_write() + 13_000);
}

#[test]
fn a_rhythm_that_slows_for_good_is_learned_again() {
    let seen = Key::new(30_000, &[10_000, 10_000, 18_000, 18_000, 18_000, 18_000])
        .watch(100, &prior(&REDISSON));
    assert_eq!(seen.recoveries, 2);
}

#[test]
fn two_stalls_in_a_row_do_not_hide_a_later_one() {
    let key = Key::new(30_000, &[10_000, 10_000, 28_000, 29_600, 10_000, 10_000]);
    let seen = key.watch(100, &prior(&REDISSON));
    assert_eq!((seen.stalls.len(), seen.recoveries), (3, 2));
    assert!(seen.stalls[2] <= key.last_write() + 13_000);
}

#[test]
fn a_declared_watchdog_keeps_its_period_however_often_it_is_late() {
    let prior = Prior {
        declared: &[Declared {
            lease: 30_000,
            renewed: true,
        }],
        ..prior(&REDISSON)
    };
    let key = Key::new(30_000, &[28_000, 29_600, 28_000]);
    let seen = key.watch(100, &prior);
    assert_eq!((seen.stalls.len(), seen.recoveries), (4, 3));
    assert!(seen.stalls[3] <= key.last_write() + 13_000);
}

#[test]
fn renewal_in_the_last_half_second_leaves_only_the_expiry_to_report() {
    let seen = Key::new(5000, &[4500; 4]).watch(100, &prior(&Habits::UNKNOWN));
    assert_eq!(
        (seen.stalls, seen.hold.basis(), seen.end.outcome),
        (vec![], Basis::Seen, Outcome::Expired)
    );
}

#[test]
fn a_holder_that_dies_before_its_first_renewal_is_inferred_only_from_the_same_lease() {
    let peers = [Pace {
        lease: 30_000,
        period: 10_000,
    }];
    let prior = Prior {
        peers: &peers,
        ..prior(&REDISSON)
    };
    let alike = Key::new(30_000, &[]).watch(5000, &prior);
    assert_eq!(
        (alike.stalls.len(), alike.hold.basis()),
        (1, Basis::Inferred)
    );
    for (lease, first_sight) in [(10_000, 100), (60_000, 100), (60_000, 31_000)] {
        assert_eq!(
            Key::new(lease, &[]).watch(first_sight, &prior).stalls,
            NEVER
        );
    }
}

#[test]
fn a_report_tells_renewed_from_fixed_at_first_sight() {
    let (renewed, fixed) = (
        Declared {
            lease: 30_000,
            renewed: true,
        },
        Declared {
            lease: 9000,
            renewed: false,
        },
    );
    let judge = |declared: &[Declared], pttl, max_age| {
        let mut hold = Hold::begin(look(0, pttl), max_age);
        hold.assess(&Prior {
            declared,
            ..prior(&REDISSON)
        });
        (hold.state(0), hold.basis())
    };
    assert_eq!(
        judge(&[renewed], 8900, None),
        (State::Stalled, Basis::Reported)
    );
    assert_eq!(
        judge(&[renewed, fixed], 25_000, None),
        (State::Renewing, Basis::Reported)
    );
    assert_eq!(
        judge(&[renewed, fixed], 8900, None),
        (State::Unrenewed, Basis::None)
    );
    // The client has begun to use a fixed lease, and its report does not say so yet.
    assert_eq!(
        judge(&[renewed], 8900, Some(100)),
        (State::Unrenewed, Basis::None)
    );
}

#[test]
fn a_reported_fixed_lease_is_known_whatever_idle_time_says() {
    let declared = [Declared {
        lease: 20_000,
        renewed: false,
    }];
    let mut hold = Hold::begin(look(0, 5000), None);
    hold.assess(&Prior {
        declared: &declared,
        ..prior(&REDISSON)
    });
    assert_eq!(
        (hold.state(0), hold.fixed_lease_used()),
        (State::Unrenewed, Some(0.75))
    );
    assert!(hold.reason(0).contains("fixed lease of 20s"));
}

#[test]
fn the_configuration_overrules_what_is_seen() {
    let told = |renews| Prior {
        renews: Some(renews),
        ..prior(&REDISSON)
    };
    assert_eq!(
        Key::new(30_000, &[10_000; 4])
            .watch(100, &told(false))
            .stalls,
        NEVER
    );
    let seen = Key::new(30_000, &[]).watch(100, &told(true));
    assert_eq!(
        (seen.stalls.len(), seen.hold.basis()),
        (1, Basis::Configured)
    );
}

/// A hold that renews a 30 s lease every 10 s, last seen just after doing so at 20 s.
fn renewing() -> Hold {
    let mut hold = Hold::begin(look(9900, 20_100), None);
    for (at, pttl) in [(10_000, 30_000), (19_900, 20_100), (20_000, 30_000)] {
        hold.advance(look(at, pttl), &REDISSON);
        hold.assess(&prior(&REDISSON));
    }
    hold
}

#[test]
fn time_out_of_sight_is_neither_healthy_nor_the_holders_fault() {
    let mut hold = renewing();
    assert_eq!(
        (hold.state(31_000), hold.state(36_000)),
        (State::Renewing, State::Unrenewed)
    );
    assert_eq!(hold.end(55_000, None).outcome, Outcome::Unknown);

    let after_outage = Prior {
        outage: Some(Outage {
            from: 25_000,
            to: 36_000,
        }),
        ..prior(&REDISSON)
    };
    let mut state_at = |at| {
        hold.advance(look(at, 50_000 - at), &REDISSON);
        hold.assess(&after_outage);
        hold.state(at)
    };
    assert_eq!(
        [state_at(36_000), state_at(42_000), state_at(43_000)],
        [State::Unrenewed, State::Unrenewed, State::Stalled]
    );
}

#[test]
fn a_key_that_goes_early_was_released_unless_the_server_lost_keys_just_then() {
    let outcome = |disturbed_at| renewing().end(21_000, disturbed_at).outcome;
    assert_eq!(
        [None, Some(19_000), Some(20_500)].map(outcome),
        [Outcome::Released, Outcome::Released, Outcome::Vanished]
    );
}

#[test]
fn a_holder_that_shortens_its_lease_is_done() {
    let mut hold = renewing();
    for (at, pttl) in [(21_000, 4000), (24_900, 100)] {
        hold.advance(look(at, pttl), &REDISSON);
        assert!(!hold.assess(&prior(&REDISSON)));
    }
    assert_eq!(hold.end(25_100, None).outcome, Outcome::Lapsed);
}

#[test]
fn impossible_idle_times_are_rejected() {
    let noisy = Hold::begin(
        Look {
            idle: Some(9_000_000_000),
            ..look(0, 20_000)
        },
        None,
    );
    assert_eq!(
        (noisy.idle_seconds(), noisy.held(0), noisy.lease()),
        (None, 0, Some(20_000))
    );
    let mut hold = renewing();
    let mut idle_at = |at, idle| {
        hold.advance(
            Look {
                idle: Some(idle),
                ..look(at, 50_000 - at)
            },
            &REDISSON,
        );
        hold.idle_seconds()
    };
    assert_eq!(
        [idle_at(22_000, 22_000), idle_at(23_000, 3000)],
        [None, Some(3)]
    );
}

fn idles() -> impl Strategy<Value = Idle> {
    prop_oneof![
        Just(Idle::Honest),
        Just(Idle::Masked),
        Just(Idle::Frozen),
        Just(Idle::Absent)
    ]
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn with_a_30_s_lease_the_verdict_comes_within_3_s_of_the_missed_renewal(
        first_sight in 0..10_000_i64,
        renewals in 2..8_usize,
        habits in prop_oneof![Just(REDISSON), Just(Habits::UNKNOWN)],
        idle in idles(),
    ) {
        let key = Key { idle, ..Key::new(30_000, &vec![10_000; renewals]) };
        let seen = key.watch(first_sight, &prior(&habits));
        let delays: Vec<_> = seen.stalls.iter().map(|at| at - key.last_write() - 10_000).collect();
        prop_assert!(matches!(delays[..], [1..=3000]), "{delays:?}");
    }

    #[test]
    fn any_regular_holder_is_flagged_only_once_it_stops_and_before_it_expires(
        lease in 5000..120_000_i64,
        share in 0.2..0.8_f64,
        jitters in proptest::collection::vec(0.0..0.05_f64, 3..12),
        first_sight in 0..900_i64,
        idle in idles(),
    ) {
        let gaps: Vec<_> = jitters.iter().map(|jitter| (lease as f64 * share * (1.0 + jitter)) as Ms).collect();
        let key = Key { idle, ..Key::new(lease, &gaps) };
        let seen = key.watch(first_sight, &prior(&Habits::UNKNOWN));
        let missed = key.last_write() + (lease as f64 * share) as Ms;
        prop_assert!(matches!(seen.stalls[..], [at] if at > missed), "{:?} after {missed}", seen.stalls);
        prop_assert_eq!((seen.hold.renewals() as usize, seen.end.outcome), (gaps.len(), Outcome::Expired));
    }

    #[test]
    fn a_fixed_lease_is_never_stalled(lease in 200..600_000_i64, share in 0.0..1.0_f64, idle in idles()) {
        let key = Key { idle, ..Key::new(lease, &[]) };
        let seen = key.watch((lease as f64 * share) as Ms, &prior(&REDISSON));
        prop_assert_eq!((seen.stalls, seen.hold.renewals(), seen.end.outcome), (vec![], 0, Outcome::Expired));
    }

    #[test]
    fn any_looks_at_all_give_a_verdict_and_a_later_look(
        steps in proptest::collection::vec((-5000..100_000_i64, proptest::option::of(prop_oneof![0..40_000_i64, 0..1_i64 << 42]), proptest::option::of(0..1_i64 << 41)), 1..30),
        renews in proptest::option::of(any::<bool>()),
    ) {
        let (prior, mut at) = (Prior { renews, ..prior(&REDISSON) }, 1 << 40);
        let mut hold = Hold::begin(look(at, 1000), None);
        for (step, pttl, idle) in steps {
            at += step;
            hold.advance(Look { at, slack: 1, pttl, idle }, &REDISSON);
            hold.assess(&prior);
            prop_assert_eq!(hold.state(at) == State::Immortal, pttl.is_none());
            prop_assert!(hold.routine_look_at(1000) > at && hold.critical_look_at().is_none_or(|next| next > at));
            prop_assert!(hold.reason(at).ends_with('.') && hold.end(at + 1, None).held >= 0);
        }
    }
}
