//! Changing a table's shape, and following the job that some changes take.

use std::time::Duration;

use tokio::time::sleep;
use withy_model::{Alteration, Error, Reason, Result, Table, levels};
use withy_proto::v1::catalog_client::CatalogClient;
use withy_proto::v1::control_table_job_request::Action;
use withy_proto::{encode_all, v1};

use crate::admin::status::require_level;
use crate::connection::{Connection, method, new_request_id};
use crate::retry::is_transient;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Changes to one table, for [`Client::alter_table`](crate::Client::alter_table). They are made together
/// or not at all.
#[derive(Clone, Debug, PartialEq)]
pub struct Alter {
    table: String,
    alterations: Vec<Alteration>,
    rate_rows: Option<u32>,
    dry_run: bool,
}

impl Alter {
    pub fn new(
        table: impl Into<String>,
        alterations: impl IntoIterator<Item = Alteration>,
    ) -> Self {
        Self {
            table: table.into(),
            alterations: alterations.into_iter().collect(),
            rate_rows: None,
            dry_run: false,
        }
    }

    /// Has a job take at most so many rows in a second, not 50,000. 0 means no limit.
    pub fn rate(mut self, rate_rows: u32) -> Self {
        self.rate_rows = Some(rate_rows);
        self
    }

    /// Checks the changes and the room on the disks, and makes none.
    pub fn dry_run(mut self) -> Self {
        self.dry_run = true;
        self
    }
}

/// What became of an [`Alter`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct AlterOutcome {
    /// The definition now. With a job, that is still the old one.
    pub table: Table,
    pub job: Option<TableJob>,
}

/// A change to a table that has to read or copy its rows.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TableJob {
    /// 0 after a dry run.
    pub id: u32,
    pub table: String,
    /// What it changes, for people.
    pub description: String,
    /// `planned` after a dry run. Otherwise `running`, `paused`, `done`, `failed` or `cancelled`. After the last two the table is as it was.
    pub state: String,
    /// Until it has ended: `copying` or `checking`, `indexing`, or `catching up`.
    pub step: String,
    /// The rows that the step has taken.
    pub rows_done: u64,
    /// The rows that the table had at the start.
    pub rows_total: u64,
    /// The size of what it copies, for one replica. 0 if it only reads the rows.
    pub copy_bytes: u64,
    /// The most rows a second; 0 means no limit.
    pub rate_rows: u32,
    pub failure: Option<Error>,
}

/// What [`Client::control_table_job`](crate::Client::control_table_job) does.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum JobControl {
    Pause,
    /// Goes on, at a new rate if there is one. It may also set the rate of a job that runs.
    Resume(Option<u32>),
    Cancel,
}

fn job_from(job: v1::TableJob) -> TableJob {
    TableJob {
        id: job.id,
        table: job.table,
        description: job.description,
        state: job.state,
        step: job.step,
        rows_done: job.rows_done,
        rows_total: job.rows_total,
        copy_bytes: job.copy_bytes,
        rate_rows: job.rate_rows,
        failure: job.failure.map(Error::from),
    }
}

pub(crate) async fn alter(connection: &Connection, alter: Alter) -> Result<AlterOutcome> {
    require_level(connection, levels::ALTER_TABLE).await?;
    let request = v1::AlterTableRequest {
        table: alter.table,
        alterations: encode_all(alter.alterations),
        rate_rows: alter.rate_rows,
        dry_run: alter.dry_run,
        request_id: new_request_id(),
    };
    let reply = connection
        .write(request, method!(CatalogClient::alter_table))
        .await?;
    Ok(AlterOutcome {
        table: reply.table.unwrap_or_default().try_into()?,
        job: reply.job.map(job_from),
    })
}

/// The job with this `id`, or with 0 the latest on `table`.
pub(crate) async fn job(connection: &Connection, table: &str, id: u32) -> Result<TableJob> {
    require_level(connection, levels::ALTER_TABLE).await?;
    let request = v1::GetTableJobRequest {
        table: table.to_owned(),
        id,
    };
    let reply = connection.read(request, method!(CatalogClient::get_table_job));
    reply.await.map(job_from)
}

/// Polls until the job is done. A transient error does not end the wait.
pub(crate) async fn watch(
    connection: &Connection,
    id: u32,
    mut progress: impl FnMut(&TableJob),
) -> Result<TableJob> {
    loop {
        match job(connection, "", id).await {
            Ok(TableJob {
                failure: Some(failure),
                ..
            }) => return Err(failure),
            Ok(job) if job.state == "cancelled" => {
                let message = format!(
                    "the job was cancelled, and table {} stays as it was",
                    job.table
                );
                return Err(Error::new(Reason::Refused, message));
            }
            Ok(job) if job.state == "done" => {
                connection.routes().request_refresh();
                return Ok(job);
            }
            Ok(job) => progress(&job),
            Err(error) if is_transient(error.reason) => {}
            Err(error) => return Err(error),
        }
        sleep(POLL_INTERVAL).await;
    }
}

pub(crate) async fn control(
    connection: &Connection,
    table: &str,
    control: JobControl,
) -> Result<()> {
    require_level(connection, levels::ALTER_TABLE).await?;
    let (action, rate_rows) = match control {
        JobControl::Pause => (Action::Pause, None),
        JobControl::Resume(rate_rows) => (Action::Resume, rate_rows),
        JobControl::Cancel => (Action::Cancel, None),
    };
    let request = v1::ControlTableJobRequest {
        table: table.to_owned(),
        action: action.into(),
        rate_rows,
        request_id: new_request_id(),
    };
    let reply = connection.write(request, method!(CatalogClient::control_table_job));
    reply.await.map(drop)
}
