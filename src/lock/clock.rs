use std::{
    ops::{Add, Sub},
    sync::LazyLock,
    time::{Duration, Instant},
};

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// A moment on the monotonic clock, in nanoseconds. It is half the size of an `Instant`, and each
/// held lock keeps several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tick(u64);

impl Tick {
    pub const NEVER: Self = Self(u64::MAX);

    pub fn now() -> Self {
        Self(EPOCH.elapsed().as_nanos() as u64)
    }

    /// The last multiple of `step` that is not later.
    pub fn floor(self, step: Duration) -> Self {
        Self(self.0 - self.0 % (step.as_nanos() as u64).max(1))
    }

    /// Ends at this moment, and never for [`Self::NEVER`].
    pub async fn reached(self) {
        match self {
            Self::NEVER => std::future::pending().await,
            Self(nanos) => {
                tokio::time::sleep_until((*EPOCH + Duration::from_nanos(nanos)).into()).await
            }
        }
    }

    /// The output of `future`, unless this moment comes first.
    pub async fn limit<T>(self, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = future => Some(output),
            () = self.reached() => None,
        }
    }
}

impl Add<Duration> for Tick {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(
            self.0
                .saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX)),
        )
    }
}

impl Sub for Tick {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// The pause after so many failures in a row: 25 ms, doubling up to `longest`.
pub(super) fn backoff(failures: u32, longest: Duration) -> Duration {
    (Duration::from_millis(25) * (1 << failures.saturating_sub(1).min(10))).min(longest)
}

/// Between half of `duration` and all of it, so that processes do not act in step.
pub(super) fn jitter(duration: Duration) -> Duration {
    duration.mul_f32(0.5 + fastrand::f32() / 2.0)
}
