//! From a request to its response.

use std::sync::Arc;

use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode};
use parking_lot::RwLock;
use prometheus::TextEncoder;
use tokio::sync::Mutex;

use super::api::{Api, Endpoint};
use super::config::Security;
use super::page;
use super::reply::{self, Reply};
use crate::agent::Agent;

const METRICS_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Sent unless the web configuration sets its own.
const DEFAULT_HEADERS: [(HeaderName, &str); 3] = [
    (header::CACHE_CONTROL, "no-store"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'",
    ),
];

pub(super) struct Routes {
    agent: Agent,
    api: Arc<Api>,
    security: RwLock<Arc<Security>>,
    /// Scrapes and API calls queue apart, so no number of open pages delays a scrape.
    scrape_lane: Lane,
    api_lane: Lane,
}

impl Routes {
    pub fn new(agent: Agent, security: Security) -> Self {
        Self {
            api: Arc::new(Api::new(agent.clone())),
            agent,
            security: RwLock::new(Arc::new(security)),
            scrape_lane: Lane::default(),
            api_lane: Lane::default(),
        }
    }

    pub fn security(&self) -> Arc<Security> {
        Arc::clone(&self.security.read())
    }

    pub fn set_security(&self, security: Security) {
        *self.security.write() = Arc::new(security);
    }

    pub async fn respond(&self, request: Request<Incoming>) -> Reply {
        let security = self.security();
        let mut reply = self.route(&request, &security).await;
        let headers = reply.headers_mut();
        headers
            .extend(DEFAULT_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
        headers.extend(security.headers.clone());
        if !request.body().is_end_stream() {
            // No path takes a body, so none is ever read.
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        reply
    }

    async fn route(&self, request: &Request<Incoming>, security: &Security) -> Reply {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let refusal = reply::text(
                StatusCode::METHOD_NOT_ALLOWED,
                "lockdog's HTTP interface is read-only",
            );
            return reply::with_header(refusal, header::ALLOW, "GET, HEAD");
        }
        // The health paths reveal nothing, and a kubelet's probe cannot keep a password.
        let path = request.uri().path();
        match path {
            "/-/healthy" => return reply::text(StatusCode::OK, "healthy"),
            "/-/ready" if self.agent.ready() => return reply::text(StatusCode::OK, "ready"),
            "/-/ready" => {
                return reply::text(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the first sweep has not finished",
                );
            }
            _ => {}
        }
        if !security
            .users
            .admit(request.headers().get(header::AUTHORIZATION))
            .await
        {
            let refusal = reply::text(
                StatusCode::UNAUTHORIZED,
                "a user name and password are required",
            );
            return reply::with_header(
                refusal,
                header::WWW_AUTHENTICATE,
                r#"Basic realm="lockdog", charset="UTF-8""#,
            );
        }

        if path == "/metrics" {
            let agent = self.agent.clone();
            self.scrape_lane.run(move || scrape(&agent)).await
        } else if let Some(endpoint) = Endpoint::at(path) {
            let (api, uri) = (Arc::clone(&self.api), request.uri().clone());
            self.api_lane
                .run(move || api.answer(endpoint, uri.query().unwrap_or("")))
                .await
        } else {
            page::asset(path).unwrap_or_else(|| {
                reply::text(StatusCode::NOT_FOUND, "no such path; try / or /metrics")
            })
        }
    }
}

fn scrape(agent: &Agent) -> Reply {
    match TextEncoder::new().encode_to_string(&agent.gather()) {
        Ok(text) => reply::with_body(StatusCode::OK, METRICS_TYPE, text),
        Err(error) => reply::text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
    }
}

/// Runs one job at a time, off the threads that watch Redis.
#[derive(Default)]
struct Lane(Arc<Mutex<()>>);

impl Lane {
    async fn run(&self, job: impl FnOnce() -> Reply + Send + 'static) -> Reply {
        // The job owns its turn, because it runs on even if its client hangs up.
        let turn = Arc::clone(&self.0).lock_owned().await;
        let done = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            job()
        });
        done.await.unwrap_or_else(|_| {
            reply::text(StatusCode::INTERNAL_SERVER_ERROR, "see the agent's log")
        })
    }
}
