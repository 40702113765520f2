//! The job that changes a table's shape.

use bytesize::ByteSize;
use serde_json::{Value as Json, json};
use withy_client::TableJob;

use crate::output::counted;

pub fn fields(job: &TableJob) -> Json {
    json!({
        "table": job.table,
        "change": job.description,
        "state": job.state,
        "step": job.step,
        "rows_done": job.rows_done,
        "rows_total": job.rows_total,
        "copy_bytes": job.copy_bytes,
        "rate": job.rate_rows,
        "failure": job.failure.as_ref().map(|it| &it.message),
    })
}

/// What a job takes. It completes "the job will".
pub fn work(job: &TableJob) -> String {
    let rows = counted(job.rows_total, "row");
    let pace = match job.rate_rows {
        0 => String::new(),
        rate => format!(", at most {rate} a second"),
    };
    let size = ByteSize(job.copy_bytes);
    format!(
        "copy {rows} of table {} ({size} on each replica){pace}",
        job.table
    )
}

pub fn sentence(job: &TableJob) -> String {
    let TableJob {
        table,
        description,
        state,
        step,
        rows_done,
        rows_total,
        ..
    } = job;
    let detail = match &job.failure {
        Some(failure) => format!(": {failure}"),
        None if step.is_empty() => String::new(),
        None => format!(", {step}, {rows_done} of {rows_total} rows"),
    };
    format!("job on table {table} ({description}): {state}{detail}")
}
