//! Runs of the load generator. A run with any failed or wrong answer yields no figure.

use std::time::Duration;

use withy_benches::{Plan, Report, Store, Workload};

use super::{Figures, Result, Withy};

/// Runs `plan`, and fails if any operation did.
pub async fn checked(store: &impl Store, plan: &Plan) -> Result<Report> {
    let report = withy_benches::run(store, plan).await?;
    match &report.error {
        Some(error) => Err(format!(
            "{} operations of {} failed; one: {error}",
            report.errors, plan.workload
        )
        .into()),
        None => Ok(report),
    }
}

/// Adds the rate of puts, and what each costs the nodes.
pub async fn cost_of_puts(
    withy: &Withy,
    clients: usize,
    duration: Duration,
    subject: &str,
    figures: &mut Figures,
) -> Result<()> {
    let plan = Plan {
        clients,
        duration,
        warm_up: Duration::ZERO,
        ..Plan::new(Workload::Put)
    };
    let client = withy.client().await?;
    let warm_up = Plan {
        duration: Duration::from_secs(1),
        ..plan
    };
    checked(&client, &warm_up).await?;
    let calls_before = withy.total_of("withy_peer_calls_total").await?;
    let cpu_before = withy.cpu_times()?;
    let puts = checked(&client, &plan).await?.all;
    let spent = withy
        .cpu_times()?
        .into_iter()
        .zip(cpu_before)
        .map(|(after, before)| after - before);
    let micros: Vec<_> = spent
        .map(|time| time.as_micros() as f64 / puts.count as f64)
        .collect();
    let calls = withy.total_of("withy_peer_calls_total").await? - calls_before;
    figures.add("puts a second", subject, puts.per_second);
    figures.add(
        "calls between nodes for each put",
        subject,
        calls / puts.count as f64,
    );
    figures.add(
        "CPU for each put, all nodes, µs",
        subject,
        micros.iter().sum(),
    );
    figures.add(
        "the same, busiest node",
        subject,
        micros.iter().copied().fold(0.0, f64::max),
    );
    figures.add(
        "the same, idlest node",
        subject,
        micros.iter().copied().fold(f64::INFINITY, f64::min),
    );
    Ok(())
}
