//! The steps of a job that changes a table's shape, as pure edits of the cluster's state.
//! `crate::reshape` takes them, and says why they are safe.
//!
//! While a job runs, its table is followed or frozen and takes no other change of its columns or
//! indexes. If the job copies the rows, it has one shadow table. However it ends, neither is left.

use withy_model::{Error, NodeId, Partitioning, Reason, Result, Stage, Table, TableId, TableSpec};
use withy_proto::store::reshape::Step;
use withy_proto::store::{ClusterState, Reshape};
use withy_proto::v1;

use super::{ClusterReport, RequestKey, catalog, indexes, retention, serials};

/// The jobs that stay in the state after they have ended, for whoever waits for them.
const KEPT_JOBS: usize = 64;

pub(crate) fn is_running(job: &Reshape) -> bool {
    matches!(
        job.step(),
        Step::Copying | Step::Indexing | Step::CatchingUp
    )
}

/// The id of the job that runs on a table.
fn running_on(state: &ClusterState, table: TableId) -> Option<u32> {
    let mut jobs = state.reshapes.iter();
    let found = jobs.find(|(_, job)| job.table == table.0 && is_running(job));
    found.map(|(&id, _)| id)
}

pub(super) fn check_idle(state: &ClusterState, table: &Table) -> Result<()> {
    let Some(id) = running_on(state, table.id()) else {
        return Ok(());
    };
    let name = table.name();
    let description = &state.reshapes[&id].description;
    let message = format!(
        "a job is changing table {name} ({description}); wait for it, or end it with `withy table cancel`"
    );
    Err(Error::new(Reason::Refused, message))
}

/// Refuses a copy of `bytes` that some node has no room for.
pub(super) fn check_room(report: &ClusterReport, target: &Table, bytes: u64) -> Result<()> {
    let lookup = &report.view.lookup;
    for (&node, own) in &report.nodes {
        let has_node = |it: &&withy_model::Descriptor| it.members.iter().any(|it| it.node == node);
        let buckets: usize = lookup
            .groups()
            .filter(has_node)
            .map(|it| it.buckets.len())
            .sum();
        let needed = match target.partitioning() {
            Partitioning::Replicated => bytes,
            // One range may get all rows.
            Partitioning::Range(_) => bytes * u64::from(buckets > 0),
            _ => (bytes as f64 * buckets as f64 / f64::from(lookup.hash_partitions())) as u64,
        };
        if needed > own.spare_bytes {
            return Err(no_room(report, node, needed, own.spare_bytes));
        }
    }
    Ok(())
}

fn no_room(report: &ClusterReport, node: NodeId, needed: u64, spare: u64) -> Error {
    let name = report.view.name(node);
    let [needed, spare] = [needed.div_ceil(1 << 20), spare >> 20];
    let message = format!(
        "the copy needs {needed} MiB on the disk of {name}, which has {spare} MiB to spare"
    );
    Error::new(Reason::DiskFull, message)
}

fn target(job: &Reshape) -> Result<Table> {
    job.target.clone().unwrap_or_default().try_into()
}

/// Returns the job's id.
pub(super) fn begin(state: &mut ClusterState, mut job: Reshape, copies: bool) -> Result<u32> {
    let id = catalog::new_id(state).0;
    set_stage(state, job.table, Stage::Followed)?;
    if copies {
        job.shadow = define_shadow(state, &job)?;
    }
    job.catalog_number = catalog::last_number(state);
    state.reshapes.insert(id, job);
    Ok(id)
}

/// It has no indexes yet, so that it can take blocks.
fn define_shadow(state: &mut ClusterState, job: &Reshape) -> Result<u32> {
    let id = catalog::new_id(state);
    let mut spec = target(job)?.spec().clone();
    spec.lineage.stage = Stage::Shadow;
    spec.lineage.copied_as = Some(id);
    catalog::define_new(state, &Table::new(id, 1, spec)?)?;
    Ok(id.0)
}

fn set_stage(state: &mut ClusterState, table: u32, stage: Stage) -> Result<()> {
    let table = catalog::table_with_id(state, table)?;
    if table.stage() != stage {
        catalog::define(state, &table.in_stage(stage), Vec::new());
    }
    Ok(())
}

/// Gives the shadow a new version, so that groups refuse every write that was sent to it so far.
/// With that it gets the column `_expires`, if its source has.
pub(crate) fn fence(state: &mut ClusterState, job: &mut Reshape) -> Result<()> {
    if job.shadow != 0 {
        let source = catalog::table_with_id(state, job.table)?;
        let shadow = catalog::table_with_id(state, job.shadow)?;
        let next = match source.expiry_position() {
            Some(_) => shadow.with_expiry()?,
            None => shadow.in_stage(Stage::Shadow),
        };
        catalog::define(state, &next, Vec::new());
    }
    Ok(())
}

/// Makes `driver` the job's only driver, and lets writes go on if the last one had stopped them.
pub(crate) fn take_over(state: &mut ClusterState, id: u32, driver: u64) -> Result<()> {
    let job = state
        .reshapes
        .get(&id)
        .filter(|it| is_running(it) && it.driver != driver);
    let Some(earlier) = job.map(|it| it.driver) else {
        return Ok(());
    };
    edit(state, id, earlier, |state, job| {
        job.driver = driver;
        set_stage(state, job.table, Stage::Followed)?;
        fence(state, job)
    })
}

/// Edits a job that `driver` still drives. The job then waits for the catalog changes that this makes.
pub(crate) fn edit(
    state: &mut ClusterState,
    id: u32,
    driver: u64,
    change: impl FnOnce(&mut ClusterState, &mut Reshape) -> Result<()>,
) -> Result<()> {
    let job = state
        .reshapes
        .get(&id)
        .filter(|it| is_running(it) && it.driver == driver);
    let lost = || Error::new(Reason::Refused, "the job has ended, or has another driver");
    let mut job = job.cloned().ok_or_else(lost)?;
    let number = catalog::last_number(state);
    change(state, &mut job)?;
    if catalog::last_number(state) != number {
        job.catalog_number = catalog::last_number(state);
    }
    state.reshapes.insert(id, job);
    let ended = state.reshapes.iter().filter(|(_, job)| !is_running(job));
    let oldest_last: Vec<u32> = ended.map(|(&id, _)| id).rev().collect();
    for old in oldest_last.iter().skip(KEPT_JOBS).filter(|&&old| old != id) {
        state.reshapes.remove(old);
    }
    Ok(())
}

/// Ends the copying, and has the shadow's indexes built.
pub(crate) fn add_indexes(state: &mut ClusterState, job: &mut Reshape) -> Result<()> {
    if job.step() != Step::Copying {
        return Ok(());
    }
    job.set_step(Step::Indexing);
    fence(state, job)?;
    for index in target(job)?.indexes().iter().filter(|_| job.shadow != 0) {
        let shadow = catalog::table_with_id(state, job.shadow)?;
        indexes::define(state, &shadow, index.spec().clone(), job.rate_rows)?;
    }
    for build in state
        .builds
        .values_mut()
        .filter(|it| it.table == job.shadow && job.shadow != 0)
    {
        build.paused = job.paused;
    }
    Ok(())
}

/// `None` while an index of the shadow is being built. Otherwise, whether all are ready.
pub(crate) fn indexes_outcome(state: &ClusterState, job: &Reshape) -> Option<Result<()>> {
    let Some(shadow) = state.tables.get(&job.shadow) else {
        return Some(Ok(()));
    };
    let wanted = job.target.iter().flat_map(|it| &it.indexes);
    let mut lacking = wanted.filter(|it| shadow.indexes.iter().all(|own| own.name != it.name));
    if let Some(index) = lacking.next() {
        let mut builds = state.builds.values().filter(|it| it.name == index.name);
        let failure = builds.find_map(|it| it.failure.clone());
        return Some(Err(
            failure.map_or_else(|| indexes::missing(&index.name), Error::from)
        ));
    }
    state
        .builds
        .values()
        .all(|it| it.table != job.shadow)
        .then_some(Ok(()))
}

pub(crate) fn freeze(state: &mut ClusterState, job: &mut Reshape) -> Result<()> {
    set_stage(state, job.table, Stage::Frozen)
}

/// Gives the frozen table its new shape. `floor` is a tick that none of its writes has passed.
pub(crate) fn swap(state: &mut ClusterState, job: &mut Reshape, floor: u64) -> Result<()> {
    let source = catalog::table_with_id(state, job.table)?;
    if job.shadow == 0 {
        catalog::define(state, &checked_version(&source, job)?, Vec::new());
    } else {
        replace(state, &source, job.shadow, floor)?;
    }
    conclude(job, Step::Done);
    Ok(())
}

/// For a job with no shadow: the next version of its table, whose other settings may have changed meanwhile.
pub(crate) fn checked_version(source: &Table, job: &Reshape) -> Result<Table> {
    let target = target(job)?;
    let mut spec = source.spec().clone();
    spec.columns.clone_from(&target.spec().columns);
    spec.checks.clone_from(&target.spec().checks);
    live(source, spec)
}

/// The next version of `table`, with `spec` and no part in a job.
fn live(table: &Table, mut spec: TableSpec) -> Result<Table> {
    spec.lineage.stage = Stage::Live;
    let indexes = table
        .indexes()
        .iter()
        .map(|it| (it.id(), it.spec().clone()));
    Table::new(table.id(), table.version() + 1, spec)?.restore(indexes.collect(), None)
}

/// No group publishes the shadow before all have retired its source. So once a write to the one is
/// acknowledged, nobody reads the present of the other.
fn replace(state: &mut ClusterState, source: &Table, shadow: u32, floor: u64) -> Result<()> {
    let mut shadow = catalog::table_with_id(state, shadow)?;
    if source.expiry_position().is_some() {
        shadow = shadow.with_expiry()?;
    }
    set_stage(state, source.id().0, Stage::Retired)?;
    state.trims.remove(&source.id().0);
    let number = catalog::last_number(state) + 1;
    let mut spec = shadow.spec().clone();
    spec.ttl = source.spec().ttl;
    spec.history = source.spec().history;
    spec.cached = source.spec().cached;
    spec.lineage.copied_at = number;
    spec.lineage.changed_at = number;
    catalog::define(state, &live(&shadow, spec)?, Vec::new());
    if let Some(change) = state.catalog_changes.get_mut(&number) {
        change.waits = true;
        change.floor = floor;
    }
    let counters = serials::take(state, source.id())
        .into_iter()
        .filter_map(|(position, last)| {
            let column = source.columns().get(position as usize)?;
            Some((shadow.position(&column.name).ok()? as u32, last))
        });
    serials::restore(state, shadow.id(), counters.collect());
    retention::hand_over_watches(state, source.id(), shadow.id());
    Ok(())
}

/// Of its target, an ended job keeps only the name.
fn conclude(job: &mut Reshape, step: Step) {
    job.set_step(step);
    job.paused = false;
    job.cut = None;
    job.target = job.target.take().map(|target| v1::Table {
        name: target.name,
        ..v1::Table::default()
    });
}

fn drop_shadow(state: &mut ClusterState, job: &Reshape) {
    let indexes = || job.target.iter().flat_map(|it| &it.indexes);
    let failed = |it: &withy_proto::store::Build| {
        it.failure.is_some() && indexes().any(|own| own.name == it.name)
    };
    state.builds.retain(|_, build| !failed(build));
    if job.shadow != 0 {
        catalog::remove(state, TableId(job.shadow));
    }
}

/// Drops the shadow, and begins with a new one.
pub(crate) fn restart(state: &mut ClusterState, job: &mut Reshape) -> Result<()> {
    set_stage(state, job.table, Stage::Followed)?;
    drop_shadow(state, job);
    *job = Reshape {
        shadow: define_shadow(state, job)?,
        step: Step::Copying.into(),
        rows_done: 0,
        rows_copied: 0,
        driver: 0,
        tick: None,
        next_tick: 0,
        bucket: 0,
        cut: None,
        restarts: job.restarts + 1,
        ..job.clone()
    };
    Ok(())
}

/// Leaves the table as it was. Without a `failure`, the job was cancelled.
pub(crate) fn give_up(
    state: &mut ClusterState,
    job: &mut Reshape,
    failure: Option<Error>,
) -> Result<()> {
    set_stage(state, job.table, Stage::Live)?;
    drop_shadow(state, job);
    conclude(
        job,
        if failure.is_some() {
            Step::Failed
        } else {
            Step::Cancelled
        },
    );
    job.failure = failure.map(Into::into);
    Ok(())
}

/// Cancels the job on a table, if one runs.
pub(super) fn cancel(state: &mut ClusterState, table: TableId) -> Result<()> {
    let Some(id) = running_on(state, table) else {
        return Ok(());
    };
    let driver = state.reshapes[&id].driver;
    edit(state, id, driver, |state, job| give_up(state, job, None))
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Control {
    Pause,
    Resume,
    Cancel,
}

/// Steers the job on a table, or else the builds of its indexes.
pub(crate) fn control(
    state: &mut ClusterState,
    name: &str,
    action: Option<Control>,
    rate_rows: Option<u32>,
) -> Result<()> {
    let table = catalog::any_table(state, name)?;
    let job = running_on(state, table.id()).and_then(|id| state.reshapes.get_mut(&id));
    let has_job = job.is_some();
    let is_paused = |paused| action.map_or(paused, |it| it == Control::Pause);
    let mut built = table.id().0;
    if let Some(job) = job {
        job.paused = is_paused(job.paused);
        job.rate_rows = rate_rows.unwrap_or(job.rate_rows);
        built = job.shadow;
    }
    let mut builds = Vec::new();
    for (&id, build) in &mut state.builds {
        if build.table == built && !build.dropping && build.failure.is_none() {
            build.paused = is_paused(build.paused);
            build.rate_rows = rate_rows.unwrap_or(build.rate_rows);
            builds.push(TableId(id));
        }
    }
    match action {
        _ if !has_job && builds.is_empty() => {
            let message = format!("no job is changing table {name}, or building an index of it");
            Err(Error::new(Reason::Refused, message))
        }
        Some(Control::Cancel) if has_job => cancel(state, table.id()),
        Some(Control::Cancel) => builds
            .into_iter()
            .try_for_each(|id| indexes::remove(state, id, None)),
        _ => Ok(()),
    }
}

pub(crate) fn drop_retired(state: &mut ClusterState, table: TableId) {
    catalog::remove(state, table);
}

/// For a recovery, after which no history and no checkpoint can be trusted: ends every job. The tables
/// may come from a group that is ahead of the state, and in the middle of a swap.
pub(crate) fn abandon_all(state: &mut ClusterState) {
    let tables = state.tables.values().cloned().flat_map(Table::try_from);
    let tables: Vec<_> = tables.filter(|it| it.index_of().is_none()).collect();
    let has_name = |origin| {
        tables
            .iter()
            .any(|it| it.origin() == origin && it.stage().has_name())
    };
    let is_retired = |origin| {
        tables
            .iter()
            .any(|it| it.origin() == origin && it.stage() == Stage::Retired)
    };
    for table in &tables {
        match table.stage() {
            Stage::Live | Stage::Retired => {}
            Stage::Shadow if has_name(table.origin()) || !is_retired(table.origin()) => {
                catalog::remove(state, table.id())
            }
            _ => catalog::define(state, &table.in_stage(Stage::Live), Vec::new()),
        }
    }
    for job in state.reshapes.values_mut().filter(|job| is_running(job)) {
        conclude(job, Step::Failed);
        let message = "the cluster was recovered meanwhile; see what shape the table has now";
        job.failure = Some(Error::new(Reason::Refused, message).into());
    }
}

pub(crate) fn started_by(state: &ClusterState, request: RequestKey) -> Option<v1::TableJob> {
    let mut jobs = state.reshapes.iter();
    let (&id, job) = jobs.find(|(_, job)| job.request_id == request.id_bytes())?;
    Some(describe(state, id, job))
}

/// A job as clients are shown it. It has ended only once every group knows. With the id 0 it is a dry
/// run's.
pub(crate) fn describe(state: &ClusterState, id: u32, job: &Reshape) -> v1::TableJob {
    let is_known = job.catalog_number <= catalog::number_everywhere(state);
    let (stage, step) = match job.step() {
        _ if id == 0 => ("planned", ""),
        Step::Done if is_known => ("done", ""),
        Step::Failed if is_known => ("failed", ""),
        Step::Cancelled if is_known => ("cancelled", ""),
        Step::Copying if job.shadow == 0 => ("running", "checking"),
        Step::Copying => ("running", "copying"),
        Step::Indexing => ("running", "indexing"),
        _ => ("running", "catching up"),
    };
    let builds = state
        .builds
        .values()
        .filter(|it| it.table == job.shadow && job.shadow != 0);
    let indexed = builds.map(|it| it.rows_done).min();
    v1::TableJob {
        id,
        table: job.target.iter().map(|it| it.name.as_str()).collect(),
        description: job.description.clone(),
        state: if job.paused { "paused" } else { stage }.to_owned(),
        step: step.to_owned(),
        rows_done: indexed.unwrap_or(job.rows_done),
        rows_total: job.rows_total,
        copy_bytes: job.copy_bytes,
        rate_rows: job.rate_rows,
        failure: job.failure.clone().filter(|_| is_known),
    }
}
