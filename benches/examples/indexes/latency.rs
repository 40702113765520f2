//! The latency of one client's lookup in a covering global index, beside that of its get of a whole
//! row. The two alternate.

use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use withy_client::{Client, IndexKind, Value};

use crate::cluster::Result;
use crate::rows;

const ROWS: i64 = 10_000;
/// How many gets are timed, and how many lookups.
const REQUESTS: usize = 4_000;

/// The median latency of each kind of request.
pub struct Latency {
    pub get: Duration,
    pub lookup: Duration,
}

pub async fn measure(client: &Client) -> Result<Latency> {
    let covering = rows::index("covering", "read", IndexKind::GlobalHash).include("filling");
    let table = rows::create(client, "read", vec![covering], ROWS).await?;
    let index = client.index("covering").await?;

    eprintln!("getting and looking up");
    let mut random = SmallRng::seed_from_u64(1);
    let mut gets = Vec::new();
    let mut lookups = Vec::new();
    for _ in 0..REQUESTS {
        let number = random.random_range(0..ROWS);
        let began = Instant::now();
        let row = table.get(vec![Value::Int(number)]).await?;
        gets.push(began.elapsed());
        rows::check(number, &row.ok_or("a row that was written is missing")?)?;

        let number = random.random_range(0..ROWS);
        let began = Instant::now();
        let row = rows::only_row(index.find(rows::lookup(number))).await?;
        lookups.push(began.elapsed());
        rows::check(number, &row)?;
        if row.version() != 0 {
            return Err("a lookup that the index covers fetched its row".into());
        }
    }
    Ok(Latency {
        get: median(gets),
        lookup: median(lookups),
    })
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}
