use testkit::{Server, eventually};

use crate::fixture::*;

const QUEUE: &str = "redisson_lock_queue:{lock:test:1}";
const DEADLINES: &str = "redisson_lock_timeout:{lock:test:1}";
const JAVA: &str = "7a9c1e52-0d3b-4c8e-9f10-2b6d8e4a7c31:58";

async fn until_queued(server: &Server, length: usize) {
    eventually("the waiter is queued", async || {
        server.call::<usize>(("LLEN", QUEUE)) == length
    })
    .await;
}

#[tokio::test]
async fn waiters_of_several_clients_are_served_in_order() {
    let server = Server::start();
    let clients = [
        connect(server.url()).await,
        connect(server.url()).await,
        connect(server.url()).await,
    ];
    let mut guard = clients[0].fair_mutex(NAME).lock().await.unwrap();
    let mut waiters = Vec::new();
    for place in 0..9 {
        waiters.push(wait_for_lock(&clients[place * 5 % 3].fair_mutex(NAME)));
        until_queued(&server, place + 1).await;
    }
    waiters.remove(4).abort();
    until_queued(&server, 8).await;
    for waiter in waiters {
        guard.unlock().await.unwrap();
        assert_busy(clients[0].fair_mutex(NAME).try_lock().await);
        guard = waiter.await.unwrap();
    }
    guard.unlock().await.unwrap();
    assert_eq!(lock_keys(server.keys("*")), [""; 0]);
}

#[tokio::test]
async fn redissons_deadlines_keep_their_arithmetic() {
    let server = Server::start();
    let client = connect(server.url()).await;
    let lock = client.fair_mutex(NAME);
    let guard = lock.lock().await.unwrap();
    let waiter = wait_for_lock(&lock);
    until_queued(&server, 1).await;

    // As Redisson joins: behind the last waiter's deadline, by its own wait time.
    let ours = server.call::<Vec<(String, f64)>>(("ZRANGE", DEADLINES, 0, 0, "WITHSCORES"))[0].1;
    server.run(("RPUSH", QUEUE, JAVA));
    server.run(("ZADD", DEADLINES, ours + 300_000.0, JAVA));
    guard.unlock().await.unwrap();
    waiter.await.unwrap().unlock().await.unwrap();

    assert_eq!(server.call::<f64>(("ZSCORE", DEADLINES, JAVA)), ours);
    assert_eq!(server.call::<i64>(("PTTL", QUEUE)), -1);
    assert_busy(lock.try_lock().await);
    server.run(("ZADD", DEADLINES, 1, JAVA));
    lock.try_lock().await.unwrap().unlock().await.unwrap();
    assert_eq!(lock_keys(server.keys("*")), [""; 0]);
}

#[tokio::test]
async fn a_lockdog_waiter_that_no_record_shows_alive_blocks_nobody() {
    let server = Server::start();
    let client = connect(server.url()).await;
    let dead = format!("{}:999", client.id());
    server.run(("RPUSH", QUEUE, &dead));
    server.run(("ZADD", DEADLINES, 1e15, &dead));
    client
        .fair_mutex(NAME)
        .try_lock()
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
    assert_eq!(lock_keys(server.keys("*")), [""; 0]);
}
