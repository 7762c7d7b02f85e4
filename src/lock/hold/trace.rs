//! Spans for waiting, holding and each renewal, with OpenTelemetry's attribute names.

use tracing::{Span, field::Empty, info_span};

use super::Hold;
use crate::{
    lock::{Error, Loss, kind::Kind, shared::Shared},
    store::Address,
};

const TARGET: &str = "lockdog::span";

pub(super) struct Trace {
    hold: Span,
    renewal: Option<Span>,
}

/// A span about one lock, with the attributes that all three share.
macro_rules! lock_span {
    ($parent:expr, $name:literal, $shared:expr, $kind:expr, $key:expr, $($field:tt)*) => {
        info_span!(
            target: TARGET,
            parent: $parent,
            $name,
            otel.status_code = Empty,
            error.type = Empty,
            db.system.name = "redis",
            db.namespace = %$shared.servers[0].endpoint().database(),
            server.address = server($shared).0,
            server.port = server($shared).1,
            lockdog.key = $key,
            lockdog.kind = $kind.label(),
            $($field)*
        )
    };
}

fn server(shared: &Shared) -> (String, Option<i64>) {
    match &shared.servers[0].endpoint().seeds()[0] {
        Address::Tcp(host, port) => (host.clone(), Some((*port).into())),
        path => (path.to_string(), None),
    }
}

/// The span of one call to take a lock.
pub(in crate::lock) fn wait_span(shared: &Shared, kind: Kind, key: &str) -> Span {
    lock_span!(
        Span::current(),
        "lockdog.wait",
        shared,
        kind,
        key,
        otel.kind = "client",
        db.operation.name = "EVALSHA",
        db.stored_procedure.name = "acquire",
        lockdog.outcome = Empty
    )
}

pub(in crate::lock) fn mark_failed(span: &Span, error_type: &str) {
    span.record("otel.status_code", "error")
        .record("error.type", error_type);
}

impl Trace {
    /// `None` unless someone collects spans.
    pub fn begin(hold: &Hold) -> Option<Box<Self>> {
        let span = lock_span!(
            Span::current(),
            "lockdog.hold",
            &hold.shared,
            hold.kind,
            &**hold.key(),
            lockdog.holder = hold.holder(),
            lockdog.lease_ms = i64::from(hold.terms.lease_ms)
        );
        (!span.is_disabled()).then(|| {
            Box::new(Self {
                hold: span,
                renewal: None,
            })
        })
    }

    pub fn begin_renewal(&mut self, hold: &Hold) {
        let span = || {
            lock_span!(
                &self.hold,
                "lockdog.renew",
                &hold.shared,
                hold.kind,
                &**hold.key(),
                otel.kind = "client",
                db.operation.name = "EVALSHA",
                db.stored_procedure.name = "renew"
            )
        };
        // The watchdog's thread may have another default subscriber than the holder's.
        self.renewal = self
            .hold
            .with_subscriber(|(_, subscriber)| tracing::dispatcher::with_default(subscriber, span));
    }

    pub fn end_renewal(&mut self, failure: Option<&Error>) {
        if let (Some(span), Some(error)) = (self.renewal.take(), failure) {
            mark_failed(&span, error.label());
        }
    }

    pub fn end(self, loss: Option<Loss>) {
        if let Some(reason) = loss {
            mark_failed(&self.hold, reason.label());
        }
    }
}
