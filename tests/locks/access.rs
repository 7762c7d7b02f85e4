//! Logging in: ACL users, password files, TLS, sockets and databases.

use lockdog::{Client, Endpoint, Error, Tls};
use testkit::{Certificates, Cluster, Server, eventually};

use crate::fixture::*;

async fn works(client: &Client) {
    client
        .mutex(NAME)
        .try_lock()
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
}

/// The ACL rules that the manual gives, from the code block after `marker`.
fn documented_rules(marker: &str) -> Vec<String> {
    let manual = include_str!("../../docs/connecting.md");
    let block = manual
        .split_once(marker)
        .unwrap()
        .1
        .split("```")
        .nth(1)
        .unwrap();
    block
        .split_whitespace()
        .skip_while(|word| !word.starts_with(['~', '&', '+']))
        .map(String::from)
        .collect()
}

fn add_user(server: &Server, rules: &[String]) {
    // Redis 6.2 has no sharded channels.
    let known = |rule: &&String| {
        server.version().0 >= 7
            || !["+spublish", "+ssubscribe", "+sunsubscribe"].contains(&rule.as_str())
    };
    server.run((
        &["ACL", "SETUSER", "orders", "on", ">secret", "resetchannels"],
        rules.iter().filter(known).collect::<Vec<_>>(),
    ));
}

/// Takes each lock through waiting, renewal, inspection, revocation and a minimum hold.
async fn exercise(
    url: String,
    locks: impl Fn(&Client, &str) -> Vec<(lockdog::Lock, lockdog::Lock)>,
) {
    let endpoint = Endpoint::parse(&url)
        .unwrap()
        .with_username("orders")
        .with_password("secret");
    let metrics = lockdog::Metrics::new();
    let client = Client::builder(endpoint)
        .prefix("orders:")
        .lease(LEASE)
        .metrics(metrics.clone())
        .connect()
        .await
        .unwrap();
    let runs = locks(&client, "lock")
        .into_iter()
        .map(async |(first, second)| {
            let guard = first.lock().await.unwrap();
            assert_busy(second.lock_timeout(LEASE).await);
            let waiter = wait_for_lock(&second);
            guard.unlock().await.unwrap();
            let guard = waiter.await.unwrap();
            assert!(first.inspect().await.unwrap().is_locked());
            assert!(first.force_unlock().await.unwrap());
            soon(guard.lost()).await;
            second
                .min_hold(ms(500))
                .lock()
                .await
                .unwrap()
                .unlock()
                .await
                .unwrap();
        });
    futures_util::future::join_all(runs).await;
    assert_eq!(
        value(
            &metrics,
            "lockdog_renewal_failures_total",
            &[("reason", "refused")]
        ),
        0.0
    );
    assert_eq!(client.health().degraded, []);
    client.shutdown().await;
}

#[track_caller]
fn assert_nothing_denied(server: &Server) {
    let log = server.call::<testkit::redis::Value>(("ACL", "LOG"));
    assert_eq!(log.as_sequence().map(<[_]>::len), Some(0), "{log:?}");
}

#[tokio::test]
async fn the_documented_acl_is_enough_for_a_mutex_with_a_replica() {
    let server = Server::start();
    let _replica = server.start_replica();
    add_user(&server, &documented_rules("### The library's ACL"));
    exercise(server.url(), |client, name| {
        vec![(client.mutex(name), client.multi([name, "too"]))]
    })
    .await;
    assert_nothing_denied(&server);
}

#[tokio::test]
async fn the_documented_acl_is_enough_for_every_kind_in_a_cluster() {
    let cluster = Cluster::single_node();
    let rules = [
        "### The library's ACL",
        "Fair, fenced and read-write locks also need",
        "A cluster also needs",
    ]
    .map(documented_rules);
    add_user(&cluster.nodes()[0], &rules.concat());
    exercise(cluster.url(), |client, _| {
        let (fair, fenced, rw) = (
            client.fair_mutex("a"),
            client.fenced_mutex("b"),
            client.rwlock("c"),
        );
        vec![
            (fair.clone(), fair),
            (fenced.clone(), fenced),
            (rw.read(), rw.write()),
        ]
    })
    .await;
    assert_nothing_denied(&cluster.nodes()[0]);
}

#[tokio::test]
async fn a_password_file_is_read_again_after_a_rotation() {
    let server = Server::start_with(&["--requirepass", "first"]);
    let file = server.directory().join("password");
    let endpoint = Endpoint::parse(&server.url())
        .unwrap()
        .with_password_file(&file);
    let missing = Client::builder(endpoint.clone())
        .connect()
        .await
        .unwrap_err();
    assert!(
        missing
            .to_string()
            .contains("cannot read the password file"),
        "{missing}"
    );

    std::fs::write(&file, "\u{feff}first\r\n").unwrap();
    let metrics = lockdog::Metrics::new();
    let client = Client::builder(endpoint)
        .lease(LEASE)
        .metrics(metrics.clone())
        .connect()
        .await
        .unwrap();
    let guard = client.mutex("held").lock().await.unwrap();
    server.run(("ACL", "SETUSER", "default", ">second"));
    let next = server.directory().join("next");
    std::fs::write(&next, "second\n").unwrap();
    std::fs::rename(next, &file).unwrap();
    server.run(("ACL", "SETUSER", "default", "<first"));
    server.run(("CLIENT", "KILL", "USER", "default"));

    works(&client).await;
    eventually("it is renewed for a whole lease", async || {
        value(&metrics, "lockdog_renewals_total", &[]) > 4.0
    })
    .await;
    guard.unlock().await.unwrap();
}

#[tokio::test]
async fn tls_needs_the_private_authority_and_a_client_certificate() {
    let certificates = Certificates::generate();
    let server = Server::start_tls(&certificates, &[]);
    let connect = |tls| {
        Client::builder(Endpoint::parse(&server.tls_url()).unwrap().with_tls(tls))
            .lease(LEASE)
            .connect()
    };
    let trusting = Tls {
        ca_file: Some(certificates.ca.clone()),
        ..Tls::default()
    };
    let complete = Tls {
        cert_file: Some(certificates.client_cert.clone()),
        key_file: Some(certificates.client_key.clone()),
        ..trusting.clone()
    };

    let client = connect(complete.clone()).await.unwrap();
    let guard = client.mutex(NAME).lock().await.unwrap();
    assert_busy(client.mutex(NAME).lock_timeout(LEASE).await);
    guard.unlock().await.unwrap();

    let stranger = Certificates::generate();
    let untrusted = connect(Tls {
        ca_file: Some(stranger.ca.clone()),
        ..complete
    })
    .await
    .unwrap_err();
    assert!(untrusted.to_string().contains("certificate"), "{untrusted}");
    assert!(connect(trusting).await.is_err());
}

#[tokio::test]
async fn the_wrong_scheme_for_a_port_gets_a_hint_about_tls() {
    let certificates = Certificates::generate();
    let (secure, plain) = (Server::start_tls(&certificates, &[]), Server::start());
    let without_tls = Client::builder(secure.tls_url().replace("rediss:", "redis:"));
    let error = without_tls.connect().await.unwrap_err().to_string();
    assert!(error.contains("use rediss://"), "{error}");

    let with_tls = Endpoint::parse(&plain.url()).unwrap().with_tls(Tls {
        ca_file: Some(certificates.ca.clone()),
        ..Tls::default()
    });
    let error = Client::builder(with_tls).connect().await.unwrap_err();
    assert!(error.to_string().contains("speak TLS?"), "{error}");

    let closed = Client::builder(format!("redis://127.0.0.1:{}", testkit::free_port()));
    let error = closed.connect().await.unwrap_err().to_string();
    assert!(!error.contains("TLS"), "{error}");
}

#[tokio::test]
async fn a_unix_socket_and_a_database_number_are_honoured() {
    let server = Server::start();
    let by_socket = connect(format!("unix://{}?db=3", server.socket_path().display())).await;
    let _guard = by_socket.mutex(NAME).lock().await.unwrap();
    assert_busy(
        connect(format!("{}/3", server.url()))
            .await
            .mutex(NAME)
            .try_lock()
            .await,
    );
    works(&connect(server.url()).await).await;
    let beyond = Client::builder(format!("{}/99", server.url()))
        .connect()
        .await
        .unwrap_err();
    assert!(
        !matches!(beyond, Error::Unreachable(_)) && beyond.to_string().contains("out of range"),
        "{beyond}"
    );
}
