//! Puts and gets of 200-byte values.

use std::time::Duration;

use withy_benches::{Plan, Store, Workload};

use crate::cluster::{Figures, Result, load};

pub const KEYS: u64 = 20_000;

/// Measures both workloads with each number of clients in `client_counts`.
pub async fn measure(
    store: &impl Store,
    client_counts: &[usize],
    duration: Duration,
    subject: &str,
    figures: &mut Figures,
) -> Result<()> {
    let base = Plan {
        keys: KEYS,
        duration,
        ..Plan::new(Workload::Get)
    };
    if !client_counts.is_empty() {
        withy_benches::load(store, &base, drop).await?;
    }
    for &clients in client_counts {
        for workload in [Workload::Put, Workload::Get] {
            let plan = Plan {
                workload,
                clients,
                ..base
            };
            let report = load::checked(store, &plan).await?;
            let noun = if clients == 1 { "client" } else { "clients" };
            let name = format!("{workload}, {clients} {noun}");
            figures.add(
                &format!("{name}, per second"),
                subject,
                report.all.per_second,
            );
            figures.add(&format!("{name}, p50 ms"), subject, report.all.p50_ms);
            figures.add(&format!("{name}, p99 ms"), subject, report.all.p99_ms);
        }
    }
    Ok(())
}
