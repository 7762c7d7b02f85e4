//! The demo's holders. Each is a process of its own that uses the library as a service would.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::Outcome;
use crate::{Client, Error};

pub(super) const FROZEN_KEY: &str = "lock:invoice:1001";
pub(super) const HUNG_KEY: &str = "lock:import:7";

/// How a billing worker's lines to the demo begin.
pub(super) const HOLDING: &str = "holding ";
pub(super) const LOST: &str = "lost ";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Role {
    /// Healthy: holds a lock for each connected device, for a few leases.
    Gateway,
    /// Contended: several tasks take turns on one lock.
    Orders,
    /// Works under a fixed lease, and finishes in time.
    Reports,
    /// Hung: takes a lock and never finishes.
    Importer,
    /// Holds one lock until it loses it. Two of these compete, and the winner gets frozen.
    Billing,
}

impl Role {
    pub fn name(self) -> String {
        clap::ValueEnum::to_possible_value(&self)
            .expect("no role is skipped")
            .get_name()
            .to_owned()
    }

    /// Ends the process when standard input closes, so that no holder outlives the demo.
    pub async fn play(self, url: &str, lease: Duration) -> Outcome {
        std::thread::spawn(|| {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            std::process::exit(0);
        });
        let client = Client::builder(url)
            .service(self.name())
            .lease(lease)
            .connect()
            .await?;
        let tasks = match self {
            Self::Gateway => 3,
            Self::Orders => 4,
            Self::Reports | Self::Importer | Self::Billing => 1,
        };
        try_join_all((0..tasks).map(|_| self.work(&client, lease))).await?;
        Ok(())
    }

    /// Does one job after another. Only an error that retrying cannot cure ends it.
    async fn work(self, client: &Client, lease: Duration) -> Result<(), Error> {
        loop {
            match self.job(client, lease).await {
                Ok(()) => {}
                Err(error @ (Error::Refused(_) | Error::Invalid(_))) => return Err(error),
                Err(_) => sleep(Duration::from_secs(1)).await,
            }
        }
    }

    async fn job(self, client: &Client, lease: Duration) -> Result<(), Error> {
        let between =
            |least: f64, most: f64| lease.mul_f64(least + fastrand::f64() * (most - least));
        let id = fastrand::u32(1000..10_000);
        let (lock, work) = match self {
            Self::Gateway => (
                client.mutex(format!("lock:device:{id}")),
                between(4.0, 12.0),
            ),
            Self::Orders => (client.mutex("lock:inventory:42"), between(0.05, 0.25)),
            Self::Reports => (
                client
                    .mutex(format!("lock:report:{id}"))
                    .fixed_lease(lease * 2),
                between(0.5, 1.2),
            ),
            Self::Importer => (client.mutex(HUNG_KEY), Duration::MAX),
            Self::Billing => return bill(client).await,
        };
        lock.run(|_| sleep(work)).await
    }
}

async fn bill(client: &Client) -> Result<(), Error> {
    let guard = client.mutex(FROZEN_KEY).lock().await?;
    println!("{HOLDING}{}", guard.fencing_token());
    println!("{LOST}{}", guard.lost().await);
    Ok(())
}
