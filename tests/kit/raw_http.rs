//! HTTP by hand, for requests that a proper client would not send.

use std::io::{Read, Write};
use std::net::TcpStream;

pub fn connect(port: u16) -> TcpStream {
    let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket.set_read_timeout(Some(testkit::PATIENCE)).unwrap();
    socket
}

/// Sends `request` and returns all that comes back before the connection ends or fails.
pub fn exchange(mut stream: impl Read + Write, request: &str) -> String {
    // The server may rightly hang up before it has read everything.
    let _ = stream.write_all(request.as_bytes());
    let mut answer = Vec::new();
    let _ = stream.read_to_end(&mut answer);
    String::from_utf8_lossy(&answer).into_owned()
}

/// A GET request. Each of `headers` ends with CRLF.
pub fn get(path: &str, headers: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{headers}\r\n")
}

pub fn status(answer: &str) -> Option<u16> {
    answer.strip_prefix("HTTP/1.1 ")?.get(..3)?.parse().ok()
}
