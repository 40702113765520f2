//! One page of a scan of a table.

use withy_indexer::Bounds;
use withy_model::{Result, Table};
use withy_router::{bucket_of, uses_buckets};

use super::build::filters_of;
use super::page::{Page, Paging};
use super::scanner::{Order, ScanPlan};
use super::{Gateway, PageEnd, RowSink, ScanRequest};
use crate::routing::{AttemptError, RetryState, retry};

pub(crate) async fn scan(
    gateway: &Gateway,
    request: &ScanRequest,
    sink: &mut impl RowSink,
    retry: &mut RetryState,
) -> Result<PageEnd> {
    retry!(retry, attempt(gateway, request, sink, retry))
}

/// No row reaches the sink before the last call to a group has succeeded.
async fn attempt(
    gateway: &Gateway,
    request: &ScanRequest,
    sink: &mut impl RowSink,
    retry: &mut RetryState,
) -> Result<PageEnd, AttemptError> {
    let Bounds {
        equal,
        prefix,
        from,
        to,
    } = &request.bounds;
    let check = |table: &Table| {
        let keys = table.key_range(equal, prefix.clone(), from, to)?;
        let filters = filters_of(table, &request.filters)?;
        Ok(((keys, filters), Paging::new(table, table.id(), request)?))
    };
    let subject = request.subject(&request.table, !request.bounds.is_empty());
    let (table, ((keys, filters), paging)) = gateway.with_table(subject, retry, check).await?;

    let view = gateway.router.view();
    // With the partition columns among `equal`, every key of the scan lies in one hash partition.
    let bucket = bucket_of(&table, &keys.start, view.lookup.hash_partitions());
    let order = match bucket.filter(|_| equal.len() >= table.partition_columns()) {
        _ if !uses_buckets(&table) => Order::Ranges,
        Some(bucket) => Order::Bucket(bucket),
        None if request.unordered || request.count_only => Order::Any,
        None => Order::Merged,
    };
    let mut plan = ScanPlan::new(&table, keys, order, paging.snapshot);
    plan.call.columns = paging.call_columns();
    plan.call.filters = filters;
    plan.call.staleness_micros = gateway
        .staleness_micros(retry)
        .filter(|_| paging.snapshot.is_none());
    plan.call.reverse = request.reverse;
    plan.call.count_only = request.count_only;
    let mut found = plan
        .read_page(
            gateway,
            paging.start.clone(),
            paging.most_rows,
            retry.deadline,
        )
        .await?;

    let mut page = Page::new(&table, &paging, sink);
    for row in &found.rows {
        if !page.push_stored(&row.key, &row.value)? {
            found.rest = Some(plan.before(&view, &row.key));
            break;
        }
    }
    Ok(page.finish(found))
}
