//! Changes to the meta group's state.
//!
//! A change is the difference between two states. It works like a compare-and-swap: it is applied
//! only to the version that it was worked out from.

use std::collections::BTreeMap;

use bytes::Bytes;
use withy_proto::store::{ClusterState, MetaChange};

/// How many requests are remembered, so that a retried one is not carried out twice.
const RECENT_REQUESTS: usize = 256;

/// The cluster's protocol level. A state of format 1 stores none, and is at the first.
pub fn level(state: &ClusterState) -> u32 {
    state
        .settings
        .as_ref()
        .map_or(0, |settings| settings.level)
        .max(withy_model::levels::FIRST)
}

/// The change that turns `old` into `new`.
pub fn diff(old: &ClusterState, new: &ClusterState, request_id: Bytes) -> MetaChange {
    fn changed<K: Ord + Clone, V: PartialEq + Clone>(
        old: &BTreeMap<K, V>,
        new: &BTreeMap<K, V>,
    ) -> BTreeMap<K, V> {
        new.iter()
            .filter(|(key, value)| old.get(key) != Some(value))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }
    fn removed<K: Ord + Clone, V>(old: &BTreeMap<K, V>, new: &BTreeMap<K, V>) -> Vec<K> {
        old.keys()
            .filter(|key| !new.contains_key(key))
            .cloned()
            .collect()
    }
    MetaChange {
        base_version: old.version,
        request_id,
        put: Some(ClusterState {
            settings: new.settings.clone(),
            nodes: changed(&old.nodes, &new.nodes),
            groups: changed(&old.groups, &new.groups),
            tables: changed(&old.tables, &new.tables),
            catalog_changes: changed(&old.catalog_changes, &new.catalog_changes),
            job: new.job.as_ref().filter(|_| new.job != old.job).cloned(),
            plans: changed(&old.plans, &new.plans),
            builds: changed(&old.builds, &new.builds),
            tokens: changed(&old.tokens, &new.tokens),
            reshapes: changed(&old.reshapes, &new.reshapes),
            trims: changed(&old.trims, &new.trims),
            views: changed(&old.views, &new.views),
            functions: changed(&old.functions, &new.functions),
            // `apply` sets these. Naming every field keeps a new one from being lost here.
            version: 0,
            recent_requests: Vec::new(),
        }),
        removed_nodes: removed(&old.nodes, &new.nodes),
        removed_groups: removed(&old.groups, &new.groups),
        removed_tables: removed(&old.tables, &new.tables),
        removed_catalog_changes: removed(&old.catalog_changes, &new.catalog_changes),
        removed_plans: removed(&old.plans, &new.plans),
        removed_builds: removed(&old.builds, &new.builds),
        removed_tokens: removed(&old.tokens, &new.tokens),
        removed_reshapes: removed(&old.reshapes, &new.reshapes),
        removed_trims: removed(&old.trims, &new.trims),
        removed_views: removed(&old.views, &new.views),
        removed_functions: removed(&old.functions, &new.functions),
    }
}

/// Applies a change. The caller has checked that `state` is at the change's base version.
pub(crate) fn apply(state: &mut ClusterState, change: MetaChange) {
    fn patch<K: Ord, V>(map: &mut BTreeMap<K, V>, put: BTreeMap<K, V>, removed: Vec<K>) {
        map.extend(put);
        for key in &removed {
            map.remove(key);
        }
    }
    let put = change.put.unwrap_or_default();
    state.version += 1;
    state.settings = put.settings;
    patch(&mut state.nodes, put.nodes, change.removed_nodes);
    patch(&mut state.groups, put.groups, change.removed_groups);
    patch(&mut state.tables, put.tables, change.removed_tables);
    patch(
        &mut state.catalog_changes,
        put.catalog_changes,
        change.removed_catalog_changes,
    );
    patch(&mut state.plans, put.plans, change.removed_plans);
    patch(&mut state.builds, put.builds, change.removed_builds);
    patch(&mut state.tokens, put.tokens, change.removed_tokens);
    patch(&mut state.reshapes, put.reshapes, change.removed_reshapes);
    patch(&mut state.trims, put.trims, change.removed_trims);
    patch(&mut state.views, put.views, change.removed_views);
    patch(
        &mut state.functions,
        put.functions,
        change.removed_functions,
    );
    state.job = put.job.or(state.job.take());
    if !change.request_id.is_empty() {
        // The id is copied, so that the state does not keep the whole log entry alive.
        let requests = &mut state.recent_requests;
        requests.push(Bytes::copy_from_slice(&change.request_id));
        let excess = requests.len().saturating_sub(RECENT_REQUESTS);
        requests.drain(..excess);
    }
}
