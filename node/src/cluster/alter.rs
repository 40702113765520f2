//! ALTER TABLE, as a pure edit of the cluster's state: the table's next definition, or the start of
//! the job that leads to it.

use bytes::Bytes;
use withy_model::{Alteration, Altered, Occasion, Result, Table, levels};
use withy_proto::store::{ClusterState, Reshape, Trim};
use withy_store::cluster_state;

use super::{ClusterReport, catalog, indexes, reshapes, views};

pub(crate) struct AlterRequest {
    pub table: String,
    pub alterations: Vec<Alteration>,
    /// For a job: the most rows a second, where 0 means no limit.
    pub rate_rows: u32,
}

/// Returns the id of the job, if it has begun one. That needs `report`, with the tables' sizes.
pub(crate) fn alter(
    state: &mut ClusterState,
    request: &AlterRequest,
    request_id: Bytes,
    report: Option<&ClusterReport>,
    now_micros: i64,
) -> Result<Option<u32>> {
    let table = catalog::table_to_change(state, &request.table)?;
    table.check_published()?;
    reshapes::check_idle(state, &table)?;
    // A replica of level 1 would not store the number.
    let is_numbered = cluster_state::level(state) >= levels::ALTER_TABLE.level;
    let occasion = Occasion {
        catalog_number: if is_numbered {
            catalog::last_number(state) + 1
        } else {
            0
        },
        now_micros,
    };
    let (target, copies) = match withy_model::alter(&table, &request.alterations, occasion)? {
        Altered::Now(next) => return redefine(state, &table, &next).map(|()| None),
        Altered::AfterCheck(target) => (target, false),
        Altered::AfterCopy(target) => (target, true),
    };
    indexes::check_ready(state, &table)?;
    for (old, new) in table.spec().columns.iter().zip(&target.spec().columns) {
        if old.ty != new.ty {
            views::check_unused(state, table.name(), &old.name)?;
        }
    }
    let descriptions: Vec<_> = request
        .alterations
        .iter()
        .map(ToString::to_string)
        .collect();
    let mut job = Reshape {
        table: table.id().0,
        origin: table.origin().0,
        target: Some((&target).into()),
        description: descriptions.join(", "),
        rate_rows: request.rate_rows,
        request_id,
        ..Reshape::default()
    };
    if let Some(report) = report {
        let size = report.size_of(&table);
        job.rows_total = size.rows;
        if copies {
            job.copy_bytes = size.bytes;
            reshapes::check_room(report, &target, size.bytes)?;
        }
    }
    reshapes::begin(state, job, copies).map(Some)
}

/// Defines the next version of a table, and has all that names the table or its columns follow.
fn redefine(state: &mut ClusterState, old: &Table, new: &Table) -> Result<()> {
    if new.name().to_lowercase() != old.name().to_lowercase() {
        catalog::check_name_is_free(state, new.name())?;
    }
    catalog::check_not_locks(new)?;
    let mut renamed = Vec::new();
    let mut drops_column = false;
    for position in old.declared() {
        let name = old.columns()[position].name.as_str();
        let column = &new.columns()[position];
        if column.is_dropped {
            views::check_unused(state, old.name(), name)?;
            drops_column = true;
        } else if column.name != name {
            renamed.push((name, column.name.as_str()));
        }
    }
    views::follow_columns(state, old.name(), &renamed);
    views::follow_table(state, old.name(), new.name());
    catalog::define(state, new, Vec::new());
    if drops_column {
        let trim = Trim {
            catalog_number: catalog::last_number(state),
            ..Trim::default()
        };
        state.trims.insert(new.id().0, trim);
    }
    Ok(())
}
