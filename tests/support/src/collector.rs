//! An OTLP receiver that decodes what it is sent, over HTTP/protobuf and gRPC alike.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::Metric;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use tokio_rustls::TlsAcceptor;

use crate::Certificates;
use crate::process::lock;

/// A collector on a loopback port.
pub struct Collector {
    url: String,
    received: Arc<Mutex<Received>>,
    _runtime: tokio::runtime::Runtime,
}

/// All that a [`Collector`] has been sent.
#[derive(Clone, Debug, Default)]
pub struct Received {
    /// The headers of each request.
    pub headers: Vec<HeaderMap>,
    /// The attributes of each resource, one after another.
    pub resource: Vec<KeyValue>,
    /// Every span.
    pub spans: Vec<Span>,
    /// Every metric, once an export.
    pub metrics: Vec<Metric>,
    /// How many requests are yet to be refused.
    pub refusals: usize,
}

impl Collector {
    /// Starts it on a runtime of its own, so the test must not be async.
    pub fn start() -> Self {
        Self::listen(None)
    }

    /// As [`Self::start`], behind TLS that requires a client certificate.
    pub fn start_tls(certificates: &Certificates) -> Self {
        Self::listen(Some(certificates.acceptor()))
    }

    fn listen(tls: Option<TlsAcceptor>) -> Self {
        let runtime = tokio::runtime::Runtime::new().expect("a runtime");
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .expect("a free port");
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().expect("it is bound"));
        let received = Arc::<Mutex<Received>>::default();
        let inbox = Arc::clone(&received);
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let inbox = Arc::clone(&inbox);
                let service = service_fn(move |request| receive(request, Arc::clone(&inbox)));
                let server = auto::Builder::new(TokioExecutor::new());
                let tls = tls.clone();
                tokio::spawn(async move {
                    let Some(tls) = tls else {
                        return server.serve_connection(TokioIo::new(socket), service).await;
                    };
                    let socket = tls.accept(socket).await?;
                    server.serve_connection(TokioIo::new(socket), service).await
                });
            }
        });
        Self {
            url,
            received,
            _runtime: runtime,
        }
    }

    /// The value for `OTEL_EXPORTER_OTLP_ENDPOINT`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Answers the next requests with status 503, and keeps nothing of them.
    pub fn refuse(&self, requests: usize) {
        lock(&self.received).refusals = requests;
    }

    /// What has come so far.
    pub fn received(&self) -> Received {
        lock(&self.received).clone()
    }
}

/// The text or integer attribute of this name.
pub fn attribute(attributes: &[KeyValue], name: &str) -> Option<String> {
    match attributes
        .iter()
        .find(|pair| pair.key == name)?
        .value
        .clone()?
        .value?
    {
        any_value::Value::StringValue(text) => Some(text),
        any_value::Value::IntValue(number) => Some(number.to_string()),
        _ => None,
    }
}

async fn receive(
    request: Request<Incoming>,
    inbox: Arc<Mutex<Received>>,
) -> Result<Response<impl hyper::body::Body<Data = Bytes, Error = Infallible>>, hyper::Error> {
    let (head, body) = request.into_parts();
    let mut body = body.collect().await?.to_bytes();
    let content_type = head.headers[CONTENT_TYPE].clone();
    let grpc = content_type == "application/grpc";
    if grpc {
        let prefix = body.split_to(5);
        assert_eq!(prefix[1..], (body.len() as u32).to_be_bytes());
    }

    let mut inbox = lock(&inbox);
    let refused = inbox.refusals > 0;
    match (grpc, head.uri.path()) {
        _ if refused => inbox.refusals -= 1,
        (false, "/v1/traces")
        | (true, "/opentelemetry.proto.collector.trace.v1.TraceService/Export") => {
            for batch in ExportTraceServiceRequest::decode(body)
                .expect("OTLP traces")
                .resource_spans
            {
                inbox
                    .resource
                    .extend(batch.resource.expect("a resource").attributes);
                inbox
                    .spans
                    .extend(batch.scope_spans.into_iter().flat_map(|scope| scope.spans));
            }
        }
        (false, "/v1/metrics")
        | (true, "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export") => {
            for batch in ExportMetricsServiceRequest::decode(body)
                .expect("OTLP metrics")
                .resource_metrics
            {
                inbox
                    .resource
                    .extend(batch.resource.expect("a resource").attributes);
                inbox.metrics.extend(
                    batch
                        .scope_metrics
                        .into_iter()
                        .flat_map(|scope| scope.metrics),
                );
            }
        }
        other => panic!("not an OTLP request: {other:?}"),
    }
    inbox.headers.push(head.headers);

    let empty_reply: &[u8] = if grpc { &[0; 5] } else { &[] };
    let success =
        HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), HeaderValue::from(0))]);
    let trailers = std::future::ready(grpc.then_some(Ok(success)));
    let mut response = Response::new(Full::new(Bytes::from(empty_reply)).with_trailers(trailers));
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    if refused {
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    }
    Ok(response)
}
