//! Building responses.

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};

pub(super) type Reply = Response<Full<Bytes>>;

pub(super) const JSON: &str = "application/json";

pub(super) fn with_body(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    *reply.status_mut() = status;
    with_header(reply, CONTENT_TYPE, content_type)
}

pub(super) fn with_header(mut reply: Reply, name: HeaderName, value: &'static str) -> Reply {
    reply
        .headers_mut()
        .insert(name, HeaderValue::from_static(value));
    reply
}

pub(super) fn text(status: StatusCode, line: &str) -> Reply {
    with_body(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

pub(super) fn json_error(status: StatusCode, message: &str) -> Reply {
    with_body(
        status,
        JSON,
        serde_json::json!({ "error": message }).to_string(),
    )
}
