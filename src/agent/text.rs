//! Turning bytes from Redis into text that stays text.

use std::borrow::Cow;
use std::fmt::Write;

/// The bytes as text, with each byte that is not UTF-8 written as `\xNN`.
pub fn lossless(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return Cow::Borrowed(text);
    }
    let mut text = String::with_capacity(bytes.len() + 8);
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    Cow::Owned(text)
}

/// The text with everything that could steer a terminal or forge a log line escaped.
pub fn printable(text: &str) -> Cow<'_, str> {
    fn steers(c: char) -> bool {
        // Line separators and bidirectional overrides rearrange a line without being controls.
        c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    }
    if !text.contains(steers) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if steers(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    Cow::Owned(safe)
}

/// A span of milliseconds as people say it: `850ms`, `9.5s`, `42s`, `3m20s`, `2h05m`, `3d04h`.
pub fn span(ms: u64) -> String {
    let seconds = (ms + 500) / 1000;
    match ms {
        0..1000 => format!("{ms}ms"),
        1000..9950 => format!("{}s", ((ms + 50) / 100) as f64 / 10.0),
        _ if seconds < 120 => format!("{seconds}s"),
        _ if seconds < 3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ if seconds < 86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// `1 lock`, `2 locks`.
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invalid_bytes_are_spelled_out() {
        assert_eq!(lossless(b"a\xff\xe9\x94\x81"), "a\\xff锁");
    }

    #[test]
    fn terminal_escapes_are_defused() {
        assert_eq!(
            printable("a\n\x1b[2J\u{9b}\u{202e}锁\"'"),
            "a\\n\\u{1b}[2J\\u{9b}\\u{202e}锁\"'"
        );
    }

    #[test]
    fn spans_read_naturally() {
        let spans = [850, 2000, 9449, 9999, 200_000, 7_500_000, 273_600_000].map(span);
        assert_eq!(
            spans,
            ["850ms", "2s", "9.4s", "10s", "3m20s", "2h05m", "3d04h"]
        );
    }
}
