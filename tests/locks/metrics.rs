use lockdog::{Client, Error, telemetry::report::Report};
use testkit::{Server, eventually, eventually_some, metric_sum};

use crate::fixture::*;

fn report_of(server: &Server, client: &Client) -> Option<Report> {
    let json =
        server.call::<Option<Vec<u8>>>(("GET", format!("app:lockdog:client:{}", client.id())));
    json.map(|json| Report::parse(&json).unwrap())
}

#[tokio::test]
async fn the_applications_registry_gets_the_numbers_and_the_report_does_not() {
    let server = Server::start();
    let registry = prometheus::Registry::new();
    let builder = || {
        Client::builder(server.url())
            .service("orders")
            .prefix("app:")
            .lease(LEASE)
            .registry(&registry)
    };
    let client = builder().connect().await.unwrap();
    assert!(
        matches!(builder().connect().await, Err(Error::Invalid(cause)) if cause.contains("lockdog::Metrics"))
    );
    let value = |name, more: &[(&str, &str)]| {
        let text = prometheus::TextEncoder
            .encode_to_string(&registry.gather())
            .unwrap();
        metric_sum(
            &text,
            name,
            &[
                &[
                    ("service", "orders"),
                    ("group", "app:order:*"),
                    ("kind", "mutex"),
                ],
                more,
            ]
            .concat(),
        )
    };

    let lock = client.mutex("order:17");
    let guard = lock.lock().await.unwrap();
    assert_busy(lock.try_lock().await);
    assert_busy(lock.lock_timeout(ms(300)).await);
    assert!(tokio::time::timeout(ms(1), lock.lock()).await.is_err());
    eventually("it is renewed", async || {
        value("lockdog_renewals_total", &[]) >= 2.0
    })
    .await;
    assert_eq!(
        [
            value("lockdog_held_locks", &[]),
            value("lockdog_watchdogs", &[])
        ],
        [1.0; 2]
    );
    guard.unlock().await.unwrap();

    for outcome in ["acquired", "busy", "timeout", "cancelled"] {
        assert_eq!(
            value("lockdog_acquisitions_total", &[("outcome", outcome)]),
            1.0,
            "{outcome}"
        );
    }
    for histogram in [
        "lockdog_renewal_duration_seconds_count",
        "lockdog_renewal_lag_seconds_count",
    ] {
        assert_eq!(value(histogram, &[]), value("lockdog_renewals_total", &[]));
    }
    assert_eq!(value("lockdog_wait_duration_seconds_count", &[]), 4.0);
    assert!(value("lockdog_hold_duration_seconds_sum", &[]) > 1.0);
    for idle in [
        "lockdog_held_locks",
        "lockdog_waiters",
        "lockdog_watchdogs",
        "lockdog_losses_total",
    ] {
        assert_eq!(value(idle, &[]), 0.0, "{idle}");
    }
    let report = eventually_some("it reports", async || report_of(&server, &client)).await;
    assert!(report.metrics.is_empty() && report.groups[0].metrics.is_empty());
}

#[tokio::test]
async fn without_a_registry_the_report_carries_the_numbers_and_expires() {
    let server = Server::start();
    let builder = Client::builder(server.url())
        .service("cron")
        .prefix("app:")
        .group("app:tenant:*", "tenants")
        .group_limit(2);
    let client = builder.connect().await.unwrap();
    for name in ["tenant:acme", "a", "b", "c"] {
        client
            .mutex(name)
            .fixed_lease(ms(9000))
            .lock()
            .await
            .unwrap()
            .unlock()
            .await
            .unwrap();
    }
    client.shutdown().await;

    let report = report_of(&server, &client).unwrap();
    assert!(report.closed && report.service == "cron" && report.pid == std::process::id());
    let groups: Vec<_> = report
        .groups
        .iter()
        .map(|entry| (&*entry.group, entry.metrics["acquisitions_total:acquired"]))
        .collect();
    assert_eq!(groups, [("(other)", 2), ("app:a", 1), ("tenants", 1)]);
    assert_eq!(
        (
            report.groups[0].leases[0].lease_ms,
            report.groups[0].leases[0].renewed
        ),
        (9000, false)
    );
    assert!(server.call::<i64>(("PTTL", &server.keys("*")[0])) > 0);
}

#[tokio::test]
async fn without_metrics_nothing_is_left_in_redis() {
    let server = Server::start();
    let client = Client::builder(server.url())
        .without_metrics()
        .connect()
        .await
        .unwrap();
    client
        .mutex(NAME)
        .lock()
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
    client.shutdown().await;
    assert_eq!(server.keys("*"), [""; 0]);
}
