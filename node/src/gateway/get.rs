//! Reading named keys from their groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use withy_model::{Error, GroupId, Result, Table, limits};
use withy_proto::peer::{Detour, Get, call, detour, reply};
use withy_proto::store::Pair;

use super::{Attempts, Key};
use crate::host::Host;

impl Host {
    /// Returns each key with its stored row, which is empty if there is none, and the definition to read them with.
    pub async fn get(
        self: &Arc<Self>,
        name: &str,
        keys: &[Key<'_>],
        attempts: &mut Attempts,
    ) -> Result<(Arc<Table>, Vec<Pair>)> {
        loop {
            let encode = |table: &Table| {
                keys.iter().map(|key| Ok(Pair { key: key.encode(table)?, ..Pair::default() })).collect()
            };
            let (table, mut rows): (_, Vec<Pair>) = self.with_table(name, attempts, encode, |_| true).await?;
            match self.fetch(&table, &mut rows, attempts).await? {
                None => return Ok((table, rows)),
                Some((group, detour)) => attempts.retry(group, detour).await?,
            }
        }
    }

    /// One attempt. Returns what stood in its way.
    async fn fetch(
        self: &Arc<Self>,
        table: &Table,
        rows: &mut [Pair],
        attempts: &mut Attempts,
    ) -> Result<Option<(GroupId, Detour)>> {
        let (view, mut parts) = (self.view(), BTreeMap::<GroupId, Vec<usize>>::new());
        for (place, row) in rows.iter().enumerate() {
            let Some(route) = view.lookup.route(table, &row.key) else {
                return Ok(Some((GroupId::META, detour::Kind::OtherDefinition.into())));
            };
            parts.entry(route.group).or_default().push(place);
        }
        parts.keys().filter(|group| !group.is_everywhere()).try_for_each(|&group| self.redirect(group, attempts))?;
        let asking = parts.iter().map(|(&group, places)| {
            let keys = places.iter().map(|&place| rows[place].key.clone()).collect();
            let get = Get { table: table.id().0, table_version: table.version(), keys };
            self.ask_reader(group, call::Kind::Get(get), attempts.deadline)
        });
        for (reply, (&group, places)) in join_all(asking).await.into_iter().zip(&parts) {
            match reply {
                Ok(reply::Kind::Found(found)) if found.rows.len() == places.len() => {
                    places.iter().zip(found.rows).for_each(|(&place, row)| rows[place].value = row);
                }
                Ok(_) => return Err(Error::internal("a leader's reply does not match its request")),
                Err(detour) => return Ok(Some((group, detour))),
            }
        }
        if rows.iter().map(|row| row.value.len()).sum::<usize>() > limits::REQUEST_BYTES {
            return Err(Error::limit("the rows are over the limit of 16 MiB for one batch get"));
        }
        Ok(None)
    }
}
