//! A verdict in a sentence.

use super::{Hold, Ms, Standing};
use crate::agent::text;
use crate::agent::view::Basis;

fn span(ms: Ms) -> String {
    text::span(ms.max(0) as u64)
}

impl Hold {
    /// Why the hold is in the state that it is in at `now`.
    pub fn reason(&self, now: Ms) -> String {
        let Some(left) = self.pttl(now) else {
            return "The key has no TTL: if its holder dies, the lock is never freed.".into();
        };
        let Some(pace) = self.pace() else {
            return self.reason_without_renewal(left);
        };
        let grounds = match self.basis() {
            Basis::Reported => "Its client reports renewing",
            Basis::Configured => "It is configured to renew",
            Basis::Inferred => "Similar locks in its group renew",
            Basis::Seen | Basis::None => "It was seen to renew",
        };
        let habit = format!(
            "{grounds} a {} lease at least every {}",
            span(pace.lease),
            span(pace.period)
        );
        let late = span(pace.due_ttl() - left);
        match self.standing {
            Standing::Stalled => {
                format!(
                    "{habit}, but the renewal is {late} late; it expires in {}.",
                    span(left)
                )
            }
            Standing::Excused => {
                format!("{habit} and is {late} late, but Redis was out of reach a moment ago.")
            }
            _ if self.unconfirmed(now) => {
                format!(
                    "{habit}, but the agent last looked {} ago.",
                    span(now - self.looked_at)
                )
            }
            _ if pace.overdue_ttl().is_none() => {
                format!("{habit}, too near the deadline for a stall to show before expiry.")
            }
            _ => format!("{habit}, and it is on time."),
        }
    }

    fn reason_without_renewal(&self, left: Ms) -> String {
        let (left, lease) = (span(left), span(self.lease.estimate()));
        if self.is_parting() {
            format!("Its holder is done and has left the key to lapse in {left}.")
        } else if self.standing == Standing::Fixed {
            format!("Its client reports a fixed lease of {lease}, of which {left} is left.")
        } else if self.renewals > 0 {
            format!("It was extended, but no further renewal is expected; it expires in {left}.")
        } else {
            format!("No renewal has been seen: {left} is left of a lease of about {lease}.")
        }
    }
}
