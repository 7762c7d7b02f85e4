//! Keeping passwords out of messages that quote what the user typed.

/// The text without the credentials and options of any URL in it.
pub fn credentials(text: &str) -> String {
    text.split_inclusive('\n').map(redact_line).collect()
}

fn redact_line(line: &str) -> String {
    let mut line = line.to_owned();
    // A password may hold spaces and quotes, so everything up to the last `@` goes.
    if let Some(at) = line.rfind('@') {
        let word = line[..at]
            .rfind([' ', '\'', '"', '`'])
            .map_or(0, |before| before + 1);
        let bare_login = line[word..at].contains(':').then_some(word);
        let after_scheme = line[..at].find("://").map(|scheme| scheme + 3);
        if let Some(start) = after_scheme.or(bare_login) {
            line.replace_range(start..at, "***");
        }
    }
    let secret_option = ["password=", "pass="]
        .iter()
        .filter_map(|name| line.find(name))
        .min();
    if let Some(option) = secret_option {
        line.replace_range(option..line.trim_end().len(), "password=***");
    }
    line
}

#[cfg(test)]
mod tests {
    use super::credentials;

    #[test]
    fn passwords_go_and_the_rest_stays() {
        for (text, expected) in [
            (
                "bad 'redis://u:p @'x@host:1'\nnext",
                "bad 'redis://***@host:1'\nnext",
            ),
            ("bad ':secret@host'", "bad '***@host'"),
            (
                "bad unix:///s?db=1&password=a b\n",
                "bad unix:///s?db=1&password=***\n",
            ),
            ("no key user@example.com", "no key user@example.com"),
        ] {
            assert_eq!(credentials(text), expected);
        }
    }
}
