//! The rows that are moved. They are numbered from 0, and each value is noise that follows from its
//! number.

use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use withy_benches::Store;
use withy_client::{Client, Error, Scan};

use crate::cluster::Result;

pub const KEY_BYTES: usize = 24;
pub const VALUE_BYTES: usize = 1_000;
pub const ROW_BYTES: u64 = (KEY_BYTES + VALUE_BYTES) as u64;

const BATCH_ROWS: u64 = 2_000;
const SAMPLES: u64 = 1_000;

pub fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut noise = vec![0_u8; bytes];
    SmallRng::seed_from_u64(seed).fill_bytes(&mut noise);
    noise
}

fn key(number: u64) -> String {
    format!("{number:0KEY_BYTES$}")
}

fn value(number: u64) -> Vec<u8> {
    noise(number, VALUE_BYTES)
}

pub async fn put(client: &Client, number: u64) -> withy_client::Result<()> {
    client.put(&key(number), value(number)).await.map(drop)
}

/// Fails unless the row is there and whole.
pub async fn get(client: &Client, number: u64) -> withy_client::Result<()> {
    match client.get(&key(number)).await? {
        Some(entry) if entry.value == value(number) => Ok(()),
        Some(_) => Err(Error::internal(format!(
            "row {number} has a value that was never written to it"
        ))),
        None => Err(Error::internal(format!(
            "row {number} was written but is missing"
        ))),
    }
}

pub async fn load(client: &Client, count: u64) -> Result<()> {
    eprintln!("loading {count} rows");
    let kv = client.table("kv").await?;
    for first in (0..count).step_by(BATCH_ROWS as usize) {
        let numbers = first..count.min(first + BATCH_ROWS);
        kv.write_all(numbers.map(|number| (key(number), value(number))).collect())
            .await?;
    }
    Ok(())
}

/// Counts every row, and reads a sample.
pub async fn check(client: &Client, count: u64) -> Result<()> {
    let stored = client.table("kv").await?.count(Scan::default()).await?;
    if stored != count {
        return Err(
            format!("{count} rows were written, but after the move there are {stored}").into(),
        );
    }
    for sample in 0..SAMPLES {
        get(client, sample * count / SAMPLES).await?;
    }
    Ok(())
}
