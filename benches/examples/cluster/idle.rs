//! What a node costs while nobody uses it. Each figure is the highest among the nodes.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::{Figures, Process, Result};

/// The wait before measuring, so that start-up work is not counted.
const QUIET: Duration = Duration::from_secs(2);

pub async fn measure(
    nodes: &[&Process],
    duration: Duration,
    subject: &str,
    figures: &mut Figures,
) -> Result<()> {
    sleep(QUIET).await;
    let began = Instant::now();
    let before = nodes
        .iter()
        .map(|node| node.cpu_time())
        .collect::<Result<Vec<_>>>()?;
    sleep(duration).await;
    let mut busy = Duration::ZERO;
    let mut resident_bytes = 0u64;
    for (node, before) in nodes.iter().zip(before) {
        busy = busy.max(node.cpu_time()? - before);
        resident_bytes = resident_bytes.max(node.resident_bytes()?);
    }
    figures.add(
        "idle node, resident MB",
        subject,
        resident_bytes as f64 / 1e6,
    );
    figures.add(
        "idle node, % of a core",
        subject,
        100.0 * busy.div_duration_f64(began.elapsed()),
    );
    Ok(())
}
