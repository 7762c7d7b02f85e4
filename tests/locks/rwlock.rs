use std::assert_matches;

use futures_util::future::join_all;
use lockdog::{Error, Owner};
use testkit::{Server, eventually};

use crate::fixture::*;

#[tokio::test]
async fn readers_share_in_redissons_layout_and_keep_a_writer_out() {
    let server = Server::start();
    let lock = connect(server.url()).await.rwlock(NAME);
    let (first, second) = (
        lock.read().try_lock().await.unwrap(),
        lock.read().try_lock().await.unwrap(),
    );
    assert_eq!(server.call::<String>(("HGET", NAME, "mode")), "read");
    assert!(
        server.call::<i64>((
            "PTTL",
            format!("{{{NAME}}}:{}:rwlock_timeout:1", first.holder())
        )) > 0
    );
    assert_eq!(lock.read().inspect().await.unwrap().holders.len(), 2);

    first.unlock().await.unwrap();
    assert_busy(lock.write().try_lock().await);
    second.unlock().await.unwrap();
    let writer = lock.write().try_lock().await.unwrap();
    assert_eq!(
        server.call::<Vec<String>>(("HKEYS", NAME)),
        ["mode".into(), writer.holder() + ":write"]
    );
    assert!(lock.read().inspect().await.unwrap().holders[0].writes);
    assert_busy(lock.read().try_lock().await);
}

#[tokio::test]
async fn a_downgrade_lets_readers_in_but_no_writer() {
    let server = Server::start();
    let (lock, other) = (
        connect(server.url()).await.rwlock(NAME),
        connect(server.url()).await.rwlock(NAME),
    );
    let writer = lock.write().lock().await.unwrap();
    let waiting_reader = wait_for_lock(&other.read());
    eventually("the reader waits", async || {
        !server
            .call::<Vec<String>>(("PUBSUB", "CHANNELS", "redisson_rwlock:*"))
            .is_empty()
    })
    .await;

    let reader = writer.downgrade().await.unwrap();
    waiting_reader.await.unwrap().unlock().await.unwrap();
    assert_busy(other.write().try_lock().await);
    assert_matches!(reader.downgrade().await, Err(Error::Invalid(_)));
    soon(other.write().lock())
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
}

#[tokio::test]
async fn an_owner_reenters_reads_under_its_write_lock_and_cannot_upgrade() {
    let server = Server::start();
    let (lock, owner) = (connect(server.url()).await.rwlock(NAME), Owner::new());
    let (read, write) = (lock.read().owned_by(&owner), lock.write().owned_by(&owner));
    let writers = [
        write.try_lock().await.unwrap(),
        write.try_lock().await.unwrap(),
    ];
    let reader = read.try_lock().await.unwrap();
    assert_busy(lock.read().try_lock().await);
    drop(writers);
    assert_matches!(write.lock().await, Err(Error::Upgrade { .. }));

    // A waiting writer holds back new readers, but not one that is already inside.
    let waiter = wait_for_lock(&lock.write());
    eventually("new readers stand back", async || {
        lock.read().try_lock().await.is_err()
    })
    .await;
    assert_eq!(read.try_lock().await.unwrap().holder(), reader.holder());
    drop(reader);
    waiter.await.unwrap().unlock().await.unwrap();
}

#[tokio::test]
async fn a_writer_that_gives_up_holds_nobody_back() {
    let server = Server::start();
    let lock = connect(server.url()).await.rwlock(NAME);
    let _reader = lock.read().lock().await.unwrap();
    assert_busy(lock.write().lock_timeout(ms(300)).await);
    lock.read()
        .try_lock()
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
}

#[tokio::test]
async fn the_last_of_many_readers_frees_the_lock() {
    let server = Server::start();
    let lock = connect(server.url()).await.rwlock(NAME);
    let read = lock.read().lease(ms(600_000));
    let readers = join_all((0..500).map(|_| read.lock())).await;
    assert!(server.call::<i64>(("PTTL", NAME)) <= 30_000);
    join_all(
        readers
            .into_iter()
            .rev()
            .map(|reader| reader.unwrap().unlock()),
    )
    .await
    .into_iter()
    .for_each(Result::unwrap);
    assert_eq!(lock_keys(server.keys("*")), [""; 0]);
}

#[tokio::test]
async fn a_redisson_reader_without_a_share_is_not_taken_for_dead() {
    let server = Server::start();
    let lock = connect(server.url()).await.rwlock(NAME);
    let ours = lock.read().lock().await.unwrap();
    server.run(("HSET", NAME, "7a9c1e52-0d3b-4c8e-9f10-2b6d8e4a7c31:58", 1));
    server.run(("PEXPIRE", NAME, 30_000));
    ours.unlock().await.unwrap();
    assert_busy(lock.write().try_lock().await);
    assert_eq!(lock.read().inspect().await.unwrap().holders.len(), 1);
}
