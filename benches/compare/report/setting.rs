//! The hardware and versions that a run's figures belong to.

use std::process::Command;

const POM: &str = include_str!("../../peers/java/pom.xml");
const GO_MOD: &str = include_str!("../../peers/go/go.mod");
const CARGO_LOCK: &str = include_str!("../../../Cargo.lock");

pub fn describe() -> String {
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let processor = between(&cpuinfo, "model name\t: ", "\n");
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let server = output(Command::new(testkit::server_binary()).arg("--version"));
    let java = output(Command::new("java").arg("-version"));
    let exporter = output(crate::scenarios::exporter().arg("--version"));
    format!(
        "Measured on {cores} cores ({processor}), shared by clients and servers, with {} {}. \
         Peers: Redisson {} on Java {}, rslock {}, redsync {}, rueidislock {}, redis_exporter {}.",
        server.split(' ').next().unwrap_or_default(),
        between(&server, " v=", " "),
        between(POM, "<redisson.version>", "<"),
        between(&java, "version \"", "\""),
        between(CARGO_LOCK, "name = \"rslock\"\nversion = \"", "\""),
        between(GO_MOD, "redsync/v4 v", "\n"),
        between(GO_MOD, "redis/rueidis v", "\n"),
        between(&exporter, "Redis Metrics Exporter ", " "),
    )
}

fn between<'a>(text: &'a str, before: &str, after: &str) -> &'a str {
    let found = text
        .split_once(before)
        .and_then(|(_, rest)| rest.split_once(after));
    found.map_or("(unknown)", |(value, _)| value)
}

/// Everything that the command prints; nothing if it is not installed.
fn output(command: &mut Command) -> String {
    let bytes = command
        .output()
        .map(|output| [output.stdout, output.stderr].concat());
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}
