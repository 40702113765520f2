//! Puts to the same keys for a long time. The time is cut into quarters, and each quarter's figures
//! are the medians of several shorter runs.

use std::path::Path;
use std::time::Duration;

use withy_benches::{Plan, Workload};

use crate::cluster::{Figures, Result, Withy, load};

const WINDOWS_IN_A_QUARTER: u32 = 5;

pub async fn measure(binary: &Path, duration: Duration, figures: &mut Figures) -> Result<()> {
    let withy = Withy::start(binary, 3).await?;
    let client = withy.client().await?;
    let duration = duration / (4 * WINDOWS_IN_A_QUARTER);
    let plan = Plan {
        duration,
        warm_up: Duration::ZERO,
        ..Plan::new(Workload::Put)
    };
    for quarter in ["first quarter", "second", "third", "fourth"] {
        for _ in 0..WINDOWS_IN_A_QUARTER {
            let puts = load::checked(&client, &plan).await?.all;
            figures.add("puts a second", quarter, puts.per_second);
            figures.add("their p99, ms", quarter, puts.p99_ms);
            figures.add(
                "disk use of all nodes, MB",
                quarter,
                withy.disk_bytes() as f64 / 1e6,
            );
        }
    }
    Ok(())
}
