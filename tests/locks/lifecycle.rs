use std::assert_matches;

use lockdog::{Client, Error, Loss};
use testkit::{Proxy, Server, eventually, wait_until};

use crate::fixture::*;

#[tokio::test]
async fn shutdown_releases_everything_and_leaves_no_task_or_connection() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let client = Client::builder(proxy.url()).connect().await.unwrap();
    let guards = [
        client.fair_mutex("a").lock().await.unwrap(),
        client.rwlock("b").read().lock().await.unwrap(),
    ];
    let waiters = [client.fair_mutex("a"), client.rwlock("b").write()]
        .map(|lock| tokio::spawn(async move { lock.lock().await }));
    eventually("both wait", async || {
        server
            .call::<Vec<String>>(("PUBSUB", "CHANNELS", "redisson*"))
            .len()
            == 2
    })
    .await;

    client.shutdown().await;
    assert_eq!(lock_keys(server.keys("*")), [""; 0]);
    for waiter in waiters {
        assert_eq!(soon(waiter).await.unwrap().unwrap_err(), Error::Closed);
    }
    for guard in guards {
        assert_eq!(guard.lost().await, Loss::Shutdown);
        assert_matches!(guard.unlock().await, Err(Error::Lost { .. }));
    }
    assert_eq!(
        client.mutex("c").try_lock().await.unwrap_err(),
        Error::Closed
    );
    assert!(!client.health().is_healthy());
    let tasks = tokio::runtime::Handle::current().metrics();
    eventually("all is gone", async || {
        proxy.connections() == 0 && tasks.num_alive_tasks() == 0
    })
    .await;
}

#[tokio::test]
async fn shutdown_ends_when_redis_is_silent() {
    let stage = Stage::new(Kind::Mutex);
    let client = Client::builder(stage.proxy.url())
        .lease(ms(600_000))
        .connect()
        .await
        .unwrap();
    let guard = client.mutex(NAME).lock().await.unwrap();
    stage.proxy.blackhole();
    soon(client.shutdown()).await;
    assert!(soon(guard.unlock()).await.is_err());
}

#[test]
fn a_program_that_just_returns_leaves_its_locks_free_and_its_thread_ended() {
    thread_local!(static WITNESS: std::cell::RefCell<Option<std::sync::mpsc::Sender<()>>> = const { std::cell::RefCell::new(None) });
    let server = Server::start();
    let (witness, thread_ended) = std::sync::mpsc::channel();
    runtime().block_on(async {
        // The condition runs on the watchdog's thread, whose locals go only when it ends.
        let witness = std::sync::Mutex::new(Some(witness));
        let plant = move || {
            if let Some(witness) = witness.lock().unwrap().take() {
                witness.send(()).unwrap();
                WITNESS.set(Some(witness));
            }
            true
        };
        let _guard = connect(server.url())
            .await
            .mutex(NAME)
            .renew_while(plant)
            .lock()
            .await
            .unwrap();
        thread_ended.recv().unwrap();
    });
    assert_eq!(lock_keys(server.keys("*")), [""; 0]);
    assert_eq!(
        thread_ended.try_recv(),
        Err(std::sync::mpsc::TryRecvError::Disconnected)
    );
}

#[test]
fn a_client_outlives_the_runtime_that_made_it() {
    let server = Server::start();
    let client = runtime()
        .block_on(Client::builder(server.url()).lease(ms(600_000)).connect())
        .unwrap();
    for _ in 0..2 {
        let guard = runtime().block_on(client.mutex(NAME).try_lock()).unwrap();
        drop(guard);
        wait_until("a guard dropped outside any runtime releases", || {
            !server.call::<bool>(("EXISTS", NAME))
        });
    }
}

#[tokio::test]
async fn every_future_can_be_spawned() {
    let server = Server::start();
    let url = server.url();
    let task = tokio::spawn(async move {
        let client = Client::builder(url).connect().await?;
        let lock = client.rwlock(NAME).write().owned_by(&lockdog::Owner::new());
        let guard = lock.lock_timeout(LEASE).await?.downgrade().await?;
        lock.inspect().await?;
        lock.revoke(&guard.holder()).await?;
        guard.at_risk().await;
        lock.force_unlock().await?;
        client.heartbeats("beats").await?;
        client.mutex(NAME).run(async |_| ()).await?;
        client.shutdown().await;
        Ok::<_, Error>(())
    });
    soon(task).await.unwrap().unwrap();
}
