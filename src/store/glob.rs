//! Redis's key patterns.

/// Whether `SCAN MATCH pattern` would return `key`: `*`, `?`, `[a-z]`, `[^a]` and `\` escapes.
pub fn matches(pattern: &[u8], key: &[u8]) -> bool {
    let (mut pattern, mut key) = (pattern, key);
    // Only the latest star ever needs to take more, which keeps the time quadratic at worst.
    let mut star: Option<(&[u8], &[u8])> = None;
    while let [byte, rest_of_key @ ..] = key {
        if let [b'*', rest @ ..] = pattern {
            (pattern, star) = (rest, Some((rest, key)));
        } else if let Some(rest) = take_one(pattern, *byte) {
            (pattern, key) = (rest, rest_of_key);
        } else if let Some((after, [_, shorter @ ..])) = star {
            (pattern, key, star) = (after, shorter, Some((after, shorter)));
        } else {
            return false;
        }
    }
    pattern.iter().all(|&byte| byte == b'*')
}

/// The rest of the pattern, if its first element matches `byte`.
fn take_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    match pattern {
        [] => None,
        [b'?', rest @ ..] => Some(rest),
        [b'[', b'^', class @ ..] => take_class(class, byte, false),
        [b'[', class @ ..] => take_class(class, byte, true),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte).then_some(rest),
    }
}

fn take_class(mut class: &[u8], byte: u8, wanted: bool) -> Option<&[u8]> {
    let mut found = false;
    loop {
        let (low, high, rest) = match class {
            [b'\\', literal, rest @ ..] => (*literal, *literal, rest),
            [b']', rest @ ..] | rest @ [] => return (found == wanted).then_some(rest),
            [from, b'-', to, rest @ ..] => (*from.min(to), *from.max(to), rest),
            [literal, rest @ ..] => (*literal, *literal, rest),
        };
        found |= (low..=high).contains(&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn patterns_match_as_in_redis() {
        for (pattern, key, expected) in [
            ("lock:*", "lock:", true),
            ("*:lock", "a:lock:b:lock", true),
            ("*:lock", "a:locks", false),
            ("a?c", "abc", true),
            ("a[0-9x]c", "axc", true),
            ("a[^0-9]c", "a1c", false),
            ("a\\*", "a*", true),
            ("a\\*", "ab", false),
            ("", "a", false),
        ] {
            assert_eq!(
                super::matches(pattern.as_bytes(), key.as_bytes()),
                expected,
                "{pattern} {key}"
            );
        }
    }
}
