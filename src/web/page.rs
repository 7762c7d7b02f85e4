//! The status page's files, embedded in the binary.

use hyper::StatusCode;

use super::reply::{self, Reply};

const SCRIPT: &str = "text/javascript; charset=utf-8";

pub(super) fn asset(path: &str) -> Option<Reply> {
    let (content_type, body) = match path {
        "/" => ("text/html; charset=utf-8", include_str!("page/index.html")),
        "/page/style.css" => ("text/css; charset=utf-8", include_str!("page/style.css")),
        "/page/icon.svg" => ("image/svg+xml", include_str!("page/icon.svg")),
        "/page/app.js" => (SCRIPT, include_str!("page/app.js")),
        "/page/chart.js" => (SCRIPT, include_str!("page/chart.js")),
        "/page/detail.js" => (SCRIPT, include_str!("page/detail.js")),
        "/page/dom.js" => (SCRIPT, include_str!("page/dom.js")),
        "/page/format.js" => (SCRIPT, include_str!("page/format.js")),
        "/page/locks.js" => (SCRIPT, include_str!("page/locks.js")),
        "/page/status.js" => (SCRIPT, include_str!("page/status.js")),
        _ => return None,
    };
    Some(reply::with_body(StatusCode::OK, content_type, body))
}
