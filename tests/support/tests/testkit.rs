//! A fault that silently fails to happen would let every test that relies on it pass.

use std::process::Command;
use std::time::{Duration, Instant};

use testkit::redis::{self, Connection, RedisResult, ToRedisArgs};
use testkit::{Certificates, Cluster, Process, Proxy, SentinelSet, Server, wait_until};

fn connect(url: &str) -> Connection {
    redis::Client::open(url).unwrap().get_connection().unwrap()
}

fn send(connection: &mut Connection, command: impl ToRedisArgs) -> RedisResult<redis::Value> {
    redis::Cmd::new().arg(command).query(connection)
}

fn times_out(connection: &mut Connection, command: impl ToRedisArgs) -> bool {
    let limit = Duration::from_millis(300);
    connection.set_read_timeout(Some(limit)).unwrap();
    send(connection, command).is_err_and(|error| error.is_timeout())
}

#[test]
fn a_server_restarts_empty_on_its_port() {
    let server = Server::start_with(&["--requirepass", "secret"]);
    server.run(("SET", "a", 1));
    let link = Proxy::start(&server);
    let replica = server.start_replica_via(link.port());
    assert_eq!(replica.keys("*"), ["a"]);
    server.restart();
    assert!(server.keys("*").is_empty() && server.socket_path().exists());
}

#[test]
fn a_tls_server_listens() {
    let server = Server::start_tls(&Certificates::generate(), &[]);
    std::net::TcpStream::connect(("127.0.0.1", server.tls_port())).unwrap();
}

#[test]
fn a_frozen_process_answers_after_the_thaw() {
    let process = Process::spawn(&mut Command::new("cat"));
    process.freeze();
    process.send_line("hello");
    assert_eq!(process.next_line(Duration::from_millis(200)), None);
    process.thaw();
    assert_eq!(process.expect_line("ell"), "hello");
    process.close_stdin();
    assert!(process.wait().success());
}

#[test]
fn the_proxy_refuses_commands_in_order_and_delays_replies() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let mut connection = connect(&proxy.url());
    proxy.refuse("del", "BUSY not now");
    proxy.delay_replies(Duration::from_millis(100));
    let start = Instant::now();
    send(&mut connection, ("SET", "a", 1)).unwrap();
    assert!(start.elapsed() >= Duration::from_millis(100));
    let error = send(&mut connection, ("DEL", "a")).unwrap_err();
    assert_eq!(error.code(), Some("BUSY"));
    assert_eq!((server.keys("*").len(), proxy.count("DEL")), (1, 1));
    proxy.heal();
    send(&mut connection, ("DEL", "a")).unwrap();
    drop(connection);
    wait_until("the connection closes", || proxy.connections() == 0);
}

#[test]
fn the_proxy_loses_replies_and_holds_requests() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let ran = |key: &str| wait_until("the command runs", || server.call(("EXISTS", key)));

    proxy.cut_after("SET");
    assert!(send(&mut connect(&proxy.url()), ("SET", "cut", 1)).is_err());
    ran("cut");

    let mut connection = connect(&proxy.url());
    proxy.drop_replies();
    assert!(times_out(&mut connection, ("SET", "dropped", 1)));
    ran("dropped");
    proxy.heal();

    let mut connection = connect(&proxy.url());
    proxy.blackhole_existing();
    assert!(times_out(&mut connection, ("SET", "late", 1)));
    send(&mut connect(&proxy.url()), "PING").unwrap();
    assert!(server.keys("late").is_empty());
    proxy.heal();
    ran("late");

    proxy.reset();
    wait_until("the connections close", || proxy.connections() == 0);
}

#[test]
fn sentinels_fail_over_behind_the_proxy() {
    let set = SentinelSet::start();
    let proxy = Proxy::start_all(set.sentinels().iter().chain(set.servers()));
    let old = set.primary();
    let new = set.failover();
    let mut question = redis::cmd("SENTINEL");
    question.arg(("GET-MASTER-ADDR-BY-NAME", SentinelSet::SERVICE));
    let (_, port): (String, u16) = question.query(&mut connect(&proxy.url())).unwrap();
    assert_eq!(port, proxy.port_for(new));
    set.rejoin(old);
    assert!(new.is_primary() && !old.is_primary());
}

#[test]
fn a_cluster_moves_slots_and_fails_over_behind_the_proxy() {
    let cluster = Cluster::start_with_replicas();
    let proxy = Proxy::start_all(cluster.nodes());
    cluster.call::<()>("a", ("SET", "a", 1));
    let migration = cluster.begin_migration("a");
    migration.move_key("a");
    let mut source = connect(&proxy.reroute(&migration.source.url()));
    let error = send(&mut source, ("GET", "a")).unwrap_err();
    let target = format!("127.0.0.1:{}", proxy.port_for(migration.target));
    assert_eq!(error.redirect_node().unwrap().0, target);
    let first = migration.finish();
    assert_ne!(cluster.failover("a").port(), first.port());
    assert_eq!(cluster.kill_primary("a").port(), first.port());
    assert_eq!(cluster.keys("*"), ["a"]);
}
