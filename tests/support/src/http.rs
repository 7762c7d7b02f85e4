//! Just enough HTTP and exposition format to question an agent or a Prometheus.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use crate::PATIENCE;

/// An HTTP response.
#[derive(Debug)]
pub struct Response {
    /// The status code.
    pub status: u16,
    /// The status line and the headers.
    pub head: String,
    /// The body.
    pub body: String,
}

impl Response {
    /// The body as JSON.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_else(|e| panic!("{e} in {self:?}"))
    }
}

/// Gets `path` from a loopback port. It speaks HTTP/1.0, so the body is never chunked.
pub fn http_get(port: u16, path: &str) -> io::Result<Response> {
    let mut socket = TcpStream::connect(("127.0.0.1", port))?;
    // redis_exporter takes most of a minute to scrape 100,000 keys on a busy machine.
    socket.set_read_timeout(Some(3 * PATIENCE))?;
    let request = format!("GET {path} HTTP/1.0\r\nHost: 127.0.0.1:{port}\r\n\r\n");
    socket.write_all(request.as_bytes())?;
    let mut text = String::new();
    socket.read_to_string(&mut text)?;
    let parse = || {
        let (head, body) = text.split_once("\r\n\r\n")?;
        Some(Response {
            status: head.split(' ').nth(1)?.parse().ok()?,
            head: head.into(),
            body: body.into(),
        })
    };
    parse().ok_or_else(|| io::Error::other(format!("not an HTTP response: {text:?}")))
}

/// Adds up the samples of `name` that have all of `labels`; zero if there is none.
pub fn metric_sum(exposition: &str, name: &str, labels: &[(&str, &str)]) -> f64 {
    let has = |series: &str, (label, value): &(&str, &str)| {
        ["{", ","]
            .iter()
            .any(|before| series.contains(&format!("{before}{label}=\"{value}\"")))
    };
    exposition
        .lines()
        .filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '))
        .filter(|(series, _)| series.is_empty() || series.starts_with('{'))
        .filter(|(series, _)| labels.iter().all(|label| has(series, label)))
        .map(|(_, value)| value.parse::<f64>().expect("a sample is a number"))
        .fold(0.0, |sum, value| sum + value)
}
