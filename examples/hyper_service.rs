//! A hyper service that ships each order under a lock, with Prometheus metrics, OTLP export and
//! a health check that reflects its locks.
//!
//! ```sh
//! cargo run --example hyper_service
//! curl -X POST localhost:8080/orders/42/ship & curl -X POST localhost:8080/orders/42/ship
//! curl localhost:8080/metrics
//! curl localhost:8080/health
//! ```
//!
//! `REDIS_URL` and `LISTEN_ADDRESS` move it. Set `OTEL_EXPORTER_OTLP_ENDPOINT` to send the same
//! metrics, and traces that continue a request's `traceparent`, to a collector.

use std::convert::Infallible;
use std::env;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use lockdog::telemetry::otlp::{Otlp, continue_trace};
use lockdog::{Client, Error};
use prometheus::{Registry, TextEncoder};
use tokio::net::TcpListener;
use tracing::Instrument;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

#[derive(Clone)]
struct Service {
    locks: Client,
    registry: Registry,
}

impl Service {
    async fn respond(self, request: Request<Incoming>) -> Result<Response<String>, Infallible> {
        let path: Vec<_> = request.uri().path().split('/').skip(1).collect();
        let (status, body) = match (request.method(), &path[..]) {
            (&Method::POST, ["orders", order, "ship"]) => {
                let span = tracing::info_span!("ship order", otel.kind = "server", order);
                if let Some(Ok(parent)) = request
                    .headers()
                    .get("traceparent")
                    .map(|value| value.to_str())
                {
                    continue_trace(&span, parent);
                }
                // The lock's spans become children of whichever span is current.
                match self.ship(order).instrument(span).await {
                    Ok(token) => (StatusCode::OK, format!("shipped under token {token}\n")),
                    Err(error @ Error::Busy { .. }) => (StatusCode::CONFLICT, format!("{error}\n")),
                    Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
                }
            }
            (&Method::GET, ["metrics"]) => self.metrics(),
            (&Method::GET, ["health"]) => self.health(),
            _ => (StatusCode::NOT_FOUND, "not found\n".into()),
        };
        let response = Response::builder()
            .status(status)
            .header("content-type", "text/plain; charset=utf-8");
        Ok(response.body(body).expect("the head is valid"))
    }

    /// If the caller hangs up, hyper drops this future, and the guard releases the lock.
    async fn ship(&self, order: &str) -> lockdog::Result<u64> {
        let lock = self.locks.mutex(format!("lock:order:{order}"));
        let guard = lock.lock_timeout(Duration::from_millis(500)).await?;
        let token = guard.fencing_token();
        // Stands for the real work, which should pass the token to the database. `run` cancels
        // it if the lock is lost.
        guard
            .run(tokio::time::sleep(Duration::from_secs(5)))
            .await?;
        Ok(token)
    }

    fn metrics(&self) -> (StatusCode, String) {
        match TextEncoder::new().encode_to_string(&self.registry.gather()) {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
        }
    }

    /// Suits a readiness probe. As a liveness probe, a Redis outage would restart every replica.
    fn health(&self) -> (StatusCode, String) {
        let health = self.locks.health();
        let status = if health.is_healthy() {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        };
        (
            status,
            format!(
                "{} held, {} at risk, {} lost\n",
                health.held, health.at_risk, health.lost
            ),
        )
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let otlp = Otlp::from_env("orders")?;
    let warnings = tracing_subscriber::fmt::layer().with_filter(LevelFilter::WARN);
    tracing_subscriber::registry()
        .with(warnings)
        .with(otlp.layer())
        .init();

    let registry = Registry::new();
    let redis = env::var("REDIS_URL").unwrap_or("redis://127.0.0.1".into());
    let locks = Client::builder(redis)
        .service("orders")
        .lease(Duration::from_secs(6))
        .registry(&registry)
        .connect()
        .await?;
    let exported = registry.clone();
    otlp.export_metrics(move || exported.gather());

    let listener =
        TcpListener::bind(env::var("LISTEN_ADDRESS").unwrap_or("127.0.0.1:8080".into())).await?;
    println!("listening on {}", listener.local_addr()?);
    let service = Service { locks, registry };
    let requests = GracefulShutdown::new();
    let mut interrupted = std::pin::pin!(tokio::signal::ctrl_c());
    loop {
        let (socket, _) = tokio::select! {
            accepted = listener.accept() => accepted?,
            _ = &mut interrupted => break,
        };
        let service = service.clone();
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .serve_connection(
                TokioIo::new(socket),
                service_fn(move |request| service.clone().respond(request)),
            );
        tokio::spawn(requests.watch(connection));
    }

    // Finish the orders in hand, release whatever is left, and let `otlp` flush as it drops.
    requests.shutdown().await;
    service.locks.shutdown().await;
    Ok(())
}
