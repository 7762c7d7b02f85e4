//! Finding the boundaries of RESP2 and RESP3 frames.

/// The length of the frame that starts `bytes`, if it is all there.
pub(super) fn frame_length(bytes: &[u8]) -> Option<usize> {
    let (mut end, mut frames) = (0, 1);
    while frames > 0 {
        let (kind, count, header) = header(bytes.get(end..)?)?;
        end += header;
        frames -= 1;
        match (kind, count) {
            (b'$' | b'=' | b'!', Some(length)) => end += length + 2,
            (b'*' | b'~' | b'>', Some(items)) => frames += items,
            (b'%', Some(pairs)) => frames += 2 * pairs,
            _ => {}
        }
    }
    (end <= bytes.len()).then_some(end)
}

/// The words of a complete command frame.
pub(super) fn words(frame: &[u8]) -> Vec<String> {
    let mut words = Vec::new();
    let mut rest = frame;
    while let Some((kind, count, header)) = header(rest) {
        rest = &rest[header..];
        if let (b'$', Some(length)) = (kind, count) {
            words.push(String::from_utf8_lossy(&rest[..length]).into_owned());
            rest = &rest[length + 2..];
        }
    }
    words
}

/// The type byte, the count if the line has one, and the length of the first line.
fn header(bytes: &[u8]) -> Option<(u8, Option<usize>, usize)> {
    let newline = bytes.iter().position(|&byte| byte == b'\n')?;
    let count = bytes.get(1..newline.saturating_sub(1));
    let count = count.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    Some((bytes[0], count, newline + 1))
}
