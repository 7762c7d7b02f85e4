use std::assert_matches;

use lockdog::{Error, Redlock};
use testkit::Server;

use crate::fixture::*;

#[tokio::test]
async fn a_multi_lock_takes_all_names_or_none() {
    let server = Server::start();
    let client = connect(server.url()).await;
    let single = client.mutex("b").lock().await.unwrap();
    assert_eq!(
        client.multi(["c", "b", "a"]).try_lock().await.unwrap_err(),
        Error::Busy { key: "b".into() }
    );
    client
        .mutex("a")
        .try_lock()
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();

    let waiter = wait_for_lock(&client.multi(["c", "b", "a", "b"]));
    let token = single.fencing_token();
    drop(single);
    let all = waiter.await.unwrap();
    assert_eq!(lock_keys(server.keys("*")), ["a", "b", "c"]);
    assert!(
        all.fencing_tokens()
            .iter()
            .all(|&(_, own)| own > token && own <= all.fencing_token())
    );
    assert_eq!(all.fencing_tokens().len(), 3);
}

#[tokio::test]
async fn a_redlock_needs_a_majority_of_different_servers() {
    let servers = [Server::start(), Server::start(), Server::start()];
    let urls = servers.each_ref().map(Server::url);
    assert_matches!(
        Redlock::builder(&urls[..2]).connect().await,
        Err(Error::Invalid(_))
    );
    let twice = Redlock::builder([&urls[0], &urls[1], &format!("{}/1", urls[0])])
        .connect()
        .await;
    assert!(twice.unwrap_err().to_string().contains("listed twice"));

    servers[0].kill();
    let lock = Redlock::builder(&urls).connect().await.unwrap().mutex(NAME);
    let guard = lock.try_lock().await.unwrap();
    assert_busy(lock.try_lock().await);
    guard.unlock().await.unwrap();

    servers[1].kill();
    assert_matches!(lock.try_lock().await, Err(Error::Unreachable(_)));
    assert_matches!(
        Redlock::builder(&urls).connect().await,
        Err(Error::Unreachable(_))
    );
    testkit::eventually("the minority is given back", async || {
        !servers[2].call::<bool>(("EXISTS", NAME))
    })
    .await;
}

#[tokio::test]
async fn a_redlock_release_reaches_a_server_that_failed_it_at_first() {
    let servers = [Server::start(), Server::start(), Server::start()];
    let proxy = testkit::Proxy::start(&servers[0]);
    let redlock =
        Redlock::builder([proxy.url(), servers[1].url(), servers[2].url()]).lease(ms(600_000));
    let redlock = redlock.connect().await.unwrap();
    let guard = redlock.mutex(NAME).lock().await.unwrap();
    let has_key = || servers[0].call::<bool>(("EXISTS", NAME));
    testkit::eventually("all three grant it", async || has_key()).await;

    proxy.refuse("EVALSHA", "BUSY Redis is busy running a script");
    let calls = proxy.count("EVALSHA");
    soon(guard.unlock()).await.unwrap();
    testkit::eventually("it tries again", async || {
        proxy.count("EVALSHA") > calls + 2
    })
    .await;
    proxy.heal();
    testkit::eventually("the key goes", async || !has_key()).await;
}
