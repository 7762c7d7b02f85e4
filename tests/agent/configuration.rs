//! Flags, variables and the configuration file.

use testkit::Server;

use crate::fixture::*;

fn check(config: &str) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("lockdog.toml");
    std::fs::write(&path, config).unwrap();
    Outcome::of(lockdog(&["agent", "--check", "--config"]).arg(path))
}

#[test]
fn the_manuals_example_is_valid_however_it_is_saved() {
    let manual = include_str!("../../docs/configuration.md");
    let example = manual
        .split("```toml\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let plain = check(example);
    plain.assert(0, "group checkout: lock:order:*");
    assert_eq!(
        check(&format!("\u{feff}{}", example.replace('\n', "\r\n"))).stdout,
        plain.stdout
    );
}

#[test]
fn a_wrong_setting_is_an_error_with_its_line() {
    for (config, line, cause) in [
        (
            "\nscan_intervall = '1s'",
            2,
            "unknown field `scan_intervall`",
        ),
        ("scan_interval = 30", 1, "needs a unit"),
        ("\nscan_interval\u{a0}= '1s'", 2, "non-breaking space"),
        ("\r\n\r\nload_budget = 0.05", 3, "percentage"),
        ("acknowledge = ['evictions']", 1, "not one of"),
        ("[log]\nformat = 'xml'", 2, "xml"),
        ("[limits]\nlocks = 0", 2, "nonzero"),
        ("\n[[group]]\nowner = 'a'", 2, "needs `match`"),
        ("[[group]]\nmatch = 'a'\nrenews = 'yes'", 3, "boolean"),
        ("[[target]]\nredis = 'http://:s3cret@host'", 2, "scheme"),
        ("[[target]]\npassword = 73737373", 2, "in quotes"),
        ("[[target]]\npassword = s3cret", 2, "quoted"),
        ("[[target]]\npasword = 's3cret'", 2, "unknown field"),
    ] {
        let outcome = check(config);
        outcome
            .assert(2, &format!("lockdog.toml, line {line}: "))
            .assert(2, cause);
        assert!(
            !outcome.stderr.contains("s3cret") && !outcome.stderr.contains("7373"),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_wrong_flag_is_an_error_that_names_the_cause_and_no_password() {
    for (args, cause) in [
        ("agent --redis redis://u:s3cret@host:port", "port"),
        ("ls --redis htp://:s3cret@host", "scheme"),
        ("doctor redis://u:s3cret@host", "unexpected argument"),
        ("agent --scan-interval 5", "needs a unit"),
        ("agent --scan-interval -1s", "negative"),
        ("agent --scan-interval 0s", "from 10ms"),
        ("agent --load-budget 200%", "percentage"),
        ("agent --match=", "empty"),
        ("agent --config /nonexistent.toml", "/nonexistent.toml"),
        ("agent --redis.password-file /nonexistent", "password file"),
        ("agent --redis.password=s3cret", "unexpected argument"),
        ("agent --node-only --redis a:1,b:1", "exactly that node"),
        ("ls --state stuck", "not one of"),
    ] {
        let outcome = Outcome::of(&mut lockdog(&args.split(' ').collect::<Vec<_>>()));
        assert!(
            !outcome.assert(2, cause).stderr.contains("s3cret"),
            "{outcome:?}"
        );
    }
    let help = Outcome::of(lockdog(&["agent", "--help"]).env("REDIS_URL", "redis://:s3cret@host"));
    assert!(!help.assert(0, "--scan-interval").stdout.contains("s3cret"));
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("lockdog.toml");
    std::fs::write(&path, "[[target]]\nredis = 'file:1'").unwrap();
    let target = |variables: &[(&str, &str)], flags: &[&str]| {
        let mut command = lockdog(&["agent", "--check"]);
        Outcome::of(
            command
                .env("LOCKDOG_CONFIG", &path)
                .envs(variables.iter().copied())
                .args(flags),
        )
    };
    target(&[("REDIS_URL", ""), ("REDIS_PASSWORD_FILE", "")], &[]).assert(0, "target file:1");
    target(&[("REDIS_ADDR", "addr:1")], &[]).assert(0, "target addr:1");
    target(&[("REDIS_ADDR", "addr:1"), ("REDIS_URL", "url:1/2")], &[]).assert(0, "target url:1/2");
    target(
        &[("REDIS_URL", "url:1")],
        &["--redis", "flag:1", "--target", "main"],
    )
    .assert(0, "target main: redis://flag:1");
}

#[test]
fn redis_exporters_variables_are_honoured() {
    let server = Server::start();
    server.run(("ACL", "SETUSER", "exporter", "on", ">s3cret", "~*", "+@all"));
    server.run(("ACL", "SETUSER", "default", "off"));
    server.run(("SET", "lock:a", TOKEN));
    let by_url = format!(
        "{{\"redis://other:1\": \"wrong\", \"{}\": \"s3cret\"}}",
        server.url()
    );
    let files = [
        write_file(&server, "plain", "s3cret\n"),
        write_file(&server, "by-url.json", &by_url),
    ];
    for (name, value) in [
        ("REDIS_PASSWORD", "s3cret"),
        ("REDIS_PASSWORD_FILE", &files[0]),
        ("REDIS_PASSWORD_FILE", &files[1]),
    ] {
        let mut command = lockdog(&["ls"]);
        command
            .env("REDIS_ADDR", server.address())
            .env("REDIS_USER", "exporter")
            .env(name, value);
        Outcome::of(&mut command).assert(0, "lock:a");
    }
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        Outcome::of(&mut lockdog(&["completions", shell])).assert(0, "scan-interval");
    }
}
