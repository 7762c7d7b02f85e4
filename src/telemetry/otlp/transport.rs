//! Sends OTLP requests to a collector, over HTTP or gRPC, from an exporter's own thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER, TE, USER_AGENT};
use hyper::{Method, Request};
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio::runtime::Runtime;

use super::Error;
use super::settings::{Destination, Protocol, Variable};

const ATTEMPTS: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_REPLY_BYTES: usize = 64 * 1024;
/// The statuses after which the OTLP specification allows another attempt.
const RETRYABLE_HTTP: [u16; 4] = [429, 502, 503, 504];
const RETRYABLE_GRPC: [&str; 6] = ["1", "4", "10", "11", "14", "15"];

#[derive(Debug)]
pub(super) struct Transport {
    destination: Destination,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    /// Present until the drop.
    runtime: Option<Runtime>,
    failing: AtomicBool,
}

struct Failure {
    cause: String,
    retryable: bool,
    retry_after: Option<Duration>,
}

impl Failure {
    fn network(error: &(dyn std::error::Error + 'static)) -> Self {
        let root = std::iter::successors(Some(error), |error| error.source()).last();
        Self {
            cause: root.unwrap_or(error).to_string(),
            retryable: true,
            retry_after: None,
        }
    }
}

impl Transport {
    pub fn new(destination: Destination) -> Result<Self, Error> {
        let grpc = destination.protocol == Protocol::Grpc;
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls(&destination)?)
            .https_or_http();
        let connector = if grpc {
            connector.enable_http2().build()
        } else {
            connector.enable_http1().build()
        };
        Ok(Self {
            destination,
            client: Client::builder(TokioExecutor::new())
                .http2_only(grpc)
                .build(connector),
            runtime: Some(
                tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build()?,
            ),
            failing: AtomicBool::new(false),
        })
    }

    /// Blocks until the collector has the message or the timeout ends. An outage is logged once.
    pub fn send(&self, message: &impl prost::Message) -> Result<(), String> {
        let Destination { url, timeout, .. } = &self.destination;
        let runtime = self
            .runtime
            .as_ref()
            .expect("the runtime is only taken on drop");
        let body = self.frame(message);
        let outcome = runtime
            .block_on(async { tokio::time::timeout(*timeout, self.deliver(body)).await })
            .unwrap_or_else(|_| Err(format!("no reply within {timeout:?}")));

        // The query is left out because some vendors put a key there.
        let collector = || {
            format!(
                "{}{}",
                url.authority().map_or("", |at| at.as_str()),
                url.path()
            )
        };
        match (
            self.failing.swap(outcome.is_err(), Ordering::Relaxed),
            &outcome,
        ) {
            (false, Err(cause)) => {
                tracing::warn!(collector = collector(), cause, "OTLP export is failing");
            }
            (true, Ok(())) => tracing::info!(collector = collector(), "OTLP export has recovered"),
            _ => {}
        }
        outcome
    }

    fn frame(&self, message: &impl prost::Message) -> Bytes {
        let payload = message.encode_to_vec();
        match self.destination.protocol {
            Protocol::HttpProtobuf => payload.into(),
            // A gRPC message is a "not compressed" byte, its length and itself.
            Protocol::Grpc => [&[0], &(payload.len() as u32).to_be_bytes()[..], &payload]
                .concat()
                .into(),
        }
    }

    async fn deliver(&self, body: Bytes) -> Result<(), String> {
        let mut attempt = 1;
        loop {
            match self.post(body.clone()).await {
                Ok(()) => return Ok(()),
                Err(failure) if failure.retryable && attempt < ATTEMPTS => {
                    tokio::time::sleep(failure.retry_after.unwrap_or(FIRST_PAUSE * attempt)).await;
                    attempt += 1;
                }
                Err(failure) => return Err(failure.cause),
            }
        }
    }

    async fn post(&self, body: Bytes) -> Result<(), Failure> {
        let response = self
            .client
            .request(self.request(body))
            .await
            .map_err(|error| Failure::network(&error))?;
        let (head, body) = response.into_parts();
        if !head.status.is_success() {
            let retry_after =
                text(&head.headers, RETRY_AFTER.as_str()).and_then(|s| s.parse().ok());
            return Err(Failure {
                cause: format!("HTTP status {}", head.status),
                retryable: RETRYABLE_HTTP.contains(&head.status.as_u16()),
                retry_after: retry_after.map(Duration::from_secs),
            });
        }
        let reply = Limited::new(body, MAX_REPLY_BYTES)
            .collect()
            .await
            .map_err(|error| Failure::network(&*error))?;
        if self.destination.protocol == Protocol::HttpProtobuf {
            return Ok(());
        }
        // A gRPC server that fails at once puts its status in the head instead of the trailers.
        match text(reply.trailers().unwrap_or(&head.headers), "grpc-status").unwrap_or("missing") {
            "0" => Ok(()),
            status => Err(Failure {
                cause: format!("gRPC status {status}"),
                retryable: RETRYABLE_GRPC.contains(&status),
                retry_after: None,
            }),
        }
    }

    fn request(&self, body: Bytes) -> Request<Full<Bytes>> {
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.destination.url.clone();
        let headers = request.headers_mut();
        headers.insert(
            USER_AGENT,
            HeaderValue::from_static(concat!("lockdog/", env!("CARGO_PKG_VERSION"))),
        );
        headers.extend(self.destination.headers.clone());
        let content_type = match self.destination.protocol {
            Protocol::HttpProtobuf => "application/x-protobuf",
            Protocol::Grpc => {
                headers.insert(TE, HeaderValue::from_static("trailers"));
                "application/grpc"
            }
        };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        request
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        // An ordinary drop blocks, and panics inside the application's runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn tls(destination: &Destination) -> Result<ClientConfig, Error> {
    #[allow(deprecated, reason = "ring builds with only a C compiler")]
    let provider = rustls::crypto::ring::default_provider();
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(std::io::Error::other)?;
    let builder = match &destination.ca_file {
        Some(file) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(file)?);
            builder.with_root_certificates(roots)
        }
        None if destination.url.scheme_str() == Some("https") => builder.with_native_roots()?,
        None => builder.with_root_certificates(RootCertStore::empty()),
    };
    let Some((certificate, key_file)) = &destination.identity else {
        return Ok(builder.with_no_client_auth());
    };
    let key =
        PrivateKeyDer::from_pem_file(&key_file.value).map_err(|error| key_file.error(error))?;
    builder
        .with_client_auth_cert(certificates(certificate)?, key)
        .map_err(|error| key_file.error(error))
}

fn certificates(
    file: &Variable<std::path::PathBuf>,
) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Vec<_> = CertificateDer::pem_file_iter(&file.value)
        .and_then(Iterator::collect)
        .map_err(|error| file.error(error))?;
    if found.is_empty() {
        return Err(file.error("the file holds no PEM certificate"));
    }
    Ok(found)
}
