//! `lockdog run`.

use std::process::Command;

use testkit::{Process, Proxy, Server, Signal, wait_until};

use crate::fixture::NAME;

/// Says when it has started, and ends when its input does.
const UNTIL_TOLD: &str = "echo started; read line; exit 0";
/// Ignores TERM, as does its child, whose process id it prints.
const STUBBORN: &str = "trap '' TERM; sleep 600 & echo started $!; wait";

fn lockdog(url: &str, flags: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lockdog"));
    command
        .arg("run")
        .env("REDIS_URL", url)
        .args(flags.split_whitespace());
    command
}

fn run(url: &str, flags: &str, script: &str) -> Process {
    Process::spawn(lockdog(url, flags).args([NAME, "--", "sh", "-c", script]))
}

#[track_caller]
fn status(process: &Process) -> i32 {
    process.wait().code().expect("it exits by itself")
}

fn is_alive(pid: &str) -> bool {
    let state = Command::new("ps")
        .args(["-o", "state=", "-p", pid])
        .output()
        .unwrap()
        .stdout;
    !matches!(state.first(), None | Some(b'Z'))
}

/// Starts a stubborn job, causes `trouble`, and checks that the job is gone before a rival gets in.
fn outlived_by_its_lease(trouble: impl FnOnce(&Process, &Proxy)) -> (Process, Server) {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let wrapper = run(&proxy.url(), "--lease 6s", STUBBORN);
    let grandchild = wrapper.expect_line("started")["started ".len()..].to_owned();
    let rival = run(&server.url(), "", UNTIL_TOLD);
    trouble(&wrapper, &proxy);
    rival.expect_line("started");
    assert!(!is_alive(&grandchild));
    (wrapper, server)
}

#[test]
fn processes_that_hold_longer_than_the_lease_lose_no_update_and_tokens_rise() {
    let server = Server::start();
    let log = server.directory().join("log");
    std::fs::write(&log, "0 0\n").unwrap();
    let job = r#"count=$(tail -n 1 "$0" | cut -d ' ' -f 1); sleep 3.2; echo "$((count + 1)) $LOCKDOG_FENCING_TOKEN" >> "$0""#;
    let start = |_| {
        Process::spawn(
            lockdog(&server.url(), "--lease 3s --grace 0s")
                .args([NAME, "--", "sh", "-c", job])
                .arg(&log),
        )
    };
    let workers: Vec<_> = (0..3).map(start).collect();
    workers
        .iter()
        .for_each(|worker| assert_eq!(status(worker), 0));

    let text = std::fs::read_to_string(log).unwrap();
    let (counts, tokens): (Vec<u64>, Vec<u64>) = text
        .lines()
        .map(|line| line.split_once(' ').unwrap())
        .map(|(a, b)| (a.parse::<u64>().unwrap(), b.parse::<u64>().unwrap()))
        .unzip();
    assert_eq!(counts, [0, 1, 2, 3]);
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

#[test]
fn the_exit_status_is_the_commands_or_names_the_obstacle() {
    let server = Server::start();
    let url = server.url();
    assert_eq!(status(&run(&url, "", "exit 42")), 42);
    assert_eq!(status(&run(&url, "", "kill -KILL $$")), 137);
    assert_eq!(
        status(&Process::spawn(lockdog(&url, "").args([
            NAME,
            "--",
            "no such command"
        ]))),
        127
    );
    assert!(!server.call::<bool>(("EXISTS", NAME)));

    let holder = run(&url, "", UNTIL_TOLD);
    holder.expect_line("started");
    assert_eq!(status(&run(&url, "--wait 0", "true")), 75);
    assert_eq!(status(&run(&url, "--wait 300ms", "true")), 75);
    let skipped = run(&url, "--wait 0s --busy-exit-code 0", "echo ran");
    assert_eq!(
        (status(&skipped), skipped.stdout() + &skipped.stderr()),
        (0, String::new())
    );

    server.run(("SET", NAME, "text"));
    assert_eq!(status(&run(&url, "", "true")), 65);
    holder.close_stdin();
    assert_eq!(status(&holder), 70);
    let refused = run(&url.replace("//", "//nobody:hunter2@"), "", "true");
    assert_eq!(status(&refused), 77);
    assert!(!refused.stderr().contains("hunter2"));
    server.kill();
    assert_eq!(status(&run(&url, "", "true")), 69);
}

#[test]
fn a_wrong_flag_is_named() {
    let server = Server::start();
    for (flags, cause) in [
        ("--lease 30", "needs a unit"),
        ("--lease 20ms", "too short to renew"),
        ("--read --write", "cannot be used with"),
        ("--wiat 1s", "--wait"),
    ] {
        let wrapper = run(&server.url(), flags, "true");
        assert_eq!(status(&wrapper), 2);
        wrapper.expect_stderr_line(cause);
    }
}

#[test]
fn arguments_reach_the_command_untouched() {
    let server = Server::start();
    let wrapper = Process::spawn(lockdog(&server.url(), "").args([
        "$(x) '锁'",
        "--",
        "printf",
        "[%s]\\n",
        "$HOME; a b",
        "--wait",
    ]));
    assert_eq!(status(&wrapper), 0);
    assert_eq!(
        [wrapper.expect_line("["), wrapper.expect_line("[")],
        ["[$HOME; a b]", "[--wait]"]
    );
}

#[test]
fn signals_are_forwarded_and_the_lock_is_kept_until_the_command_ends() {
    let server = Server::start();
    let wrapper = run(
        &server.url(),
        "",
        "trap 'echo term' TERM; trap 'exit 3' USR1; echo started; while :; do sleep 0.05; done",
    );
    wrapper.expect_line("started");
    wrapper.signal(Signal::SIGTERM);
    wrapper.expect_line("term");
    assert!(server.call::<bool>(("EXISTS", NAME)));
    wrapper.signal(Signal::SIGUSR1);
    assert_eq!(status(&wrapper), 3);
    assert!(!server.call::<bool>(("EXISTS", NAME)));
}

#[test]
fn a_cut_off_wrapper_ends_the_whole_group_before_the_lease_runs_out() {
    let (wrapper, _server) = outlived_by_its_lease(|_, proxy| proxy.blackhole());
    assert_eq!(status(&wrapper), 70);
}

#[test]
fn the_command_does_not_outlive_a_killed_wrappers_lease() {
    outlived_by_its_lease(|wrapper, _| wrapper.kill());
}

#[test]
fn the_command_does_not_outlive_a_frozen_wrappers_lease() {
    let (wrapper, _server) = outlived_by_its_lease(|wrapper, _| wrapper.freeze());
    wrapper.thaw();
    assert_eq!(status(&wrapper), 70);
}

#[test]
fn a_maximum_hold_sends_term_and_then_frees_the_lock() {
    let server = Server::start();
    let wrapper = run(
        &server.url(),
        "--max-hold 1500ms",
        "trap 'echo term; exit 0' TERM; sleep 600 & wait",
    );
    wrapper.expect_line("term");
    assert_eq!(status(&wrapper), 70);
    wrapper.expect_stderr_line("maximum hold");
    assert!(!server.call::<bool>(("EXISTS", NAME)));
}

#[test]
fn a_minimum_hold_skips_the_next_host_without_keeping_a_process() {
    let server = Server::start();
    assert_eq!(
        status(&run(&server.url(), "--wait 0 --min-hold 10m", "true")),
        0
    );
    assert_eq!(
        status(&run(&server.url(), "--wait 0 --min-hold 10m", "true")),
        75
    );
    assert!((500_000..=600_000).contains(&server.call::<i64>(("PTTL", NAME))));
    assert!(server.call::<Vec<String>>(("HKEYS", NAME))[0].ends_with(":done"));
}

#[test]
fn readers_share_and_an_interrupted_fair_waiter_leaves_the_queue() {
    let server = Server::start();
    let readers = [
        run(&server.url(), "--read", UNTIL_TOLD),
        run(&server.url(), "--read", UNTIL_TOLD),
    ];
    readers
        .iter()
        .for_each(|reader| drop(reader.expect_line("started")));
    assert_eq!(status(&run(&server.url(), "--write --wait 0", "true")), 75);

    let waiter = run(&server.url(), "--fair --lease 10m", "true");
    wait_until("it is queued", || {
        !server.keys("redisson_lock_queue:*").is_empty()
    });
    assert_eq!(waiter.terminate().code(), Some(143));
    assert_eq!(server.keys("redisson_lock_*"), [""; 0]);
}

#[test]
fn it_works_in_a_cluster_and_through_sentinel() {
    let (cluster, sentinels) = (testkit::Cluster::start(), testkit::SentinelSet::start());
    for url in [cluster.url(), sentinels.url()] {
        let holder = run(&url, "--write", UNTIL_TOLD);
        holder.expect_line("started");
        let waiter = run(&url, "--read", "exit 9");
        holder.close_stdin();
        assert_eq!([status(&holder), status(&waiter)], [0, 9]);
    }
}

#[test]
fn it_works_over_tls_with_a_password_file_and_over_a_socket() {
    let certificates = testkit::Certificates::generate();
    let server = Server::start_tls(&certificates, &["--requirepass", "secret"]);
    let file = server.directory().join("password");
    std::fs::write(&file, "secret\n").unwrap();
    let (ca, cert, key) = (
        certificates.ca.display(),
        certificates.client_cert.display(),
        certificates.client_key.display(),
    );
    let login = format!("--redis.password-file {}", file.display());
    let tls =
        format!("{login} --redis.ca-file {ca} --redis.cert-file {cert} --redis.key-file {key}");

    let holder = run(&format!("{}/2", server.tls_url()), &tls, UNTIL_TOLD);
    holder.expect_line("started");
    let socket = format!("unix://{}?db=2", server.socket_path().display());
    assert_eq!(
        status(&run(&socket, &format!("{login} --wait 0"), "true")),
        75
    );
}
