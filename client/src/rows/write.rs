//! The parts of a write that users build: conditions (compare-and-set), updates, and the writes of
//! a batch.

use std::collections::BTreeMap;
use std::time::Duration;

use withy_model::{Error, Filter, Result, Row, Value, check_ttl};
use withy_proto::v1::update_request::Expiry;
use withy_proto::{encode_all, encode_duration, v1};

/// What must hold of the stored row for a write to go ahead. The default always holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition {
    exists: Option<bool>,
    version: Option<u64>,
    filters: Vec<Filter>,
}

impl Condition {
    /// There is no row with the key.
    pub fn absent() -> Self {
        Self {
            exists: Some(false),
            ..Self::default()
        }
    }

    /// There is a row with the key.
    pub fn exists() -> Self {
        Self {
            exists: Some(true),
            ..Self::default()
        }
    }

    /// The row exists at this version.
    pub fn version(version: u64) -> Self {
        Self {
            version: Some(version),
            ..Self::default()
        }
    }

    /// The row exists and passes every filter.
    pub fn matches(filters: Vec<Filter>) -> Self {
        Self {
            filters,
            ..Self::exists()
        }
    }

    /// The row must also exist and pass this filter.
    pub fn and(mut self, filter: Filter) -> Self {
        self.filters.push(filter);
        self
    }

    /// `None` for the condition that always holds.
    pub(crate) fn into_message(self) -> Option<v1::Condition> {
        let is_set = self != Self::default();
        is_set.then(|| v1::Condition {
            exists: self.exists,
            version: self.version,
            filters: encode_all(self.filters),
        })
    }
}

/// Changes to columns of one row, applied together. The row keeps its expiry unless told.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Update {
    set: Vec<(String, Value)>,
    add: Vec<(String, Value)>,
    expiry: ExpiryChange,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum ExpiryChange {
    #[default]
    Keep,
    After(Duration),
    Never,
}

impl Update {
    /// Sets a column; [`Value::Null`] unsets it.
    pub fn set(mut self, column: impl Into<String>, value: impl Into<Value>) -> Self {
        self.set.push((column.into(), value.into()));
        self
    }

    /// Adds to a number column. NULL counts as 0, and a sum that does not fit is refused.
    pub fn plus(mut self, column: impl Into<String>, delta: impl Into<Value>) -> Self {
        self.add.push((column.into(), delta.into()));
        self
    }

    /// Makes the row expire after `ttl`, which is from 1 ms to 100 years. No column need change.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.expiry = ExpiryChange::After(ttl);
        self
    }

    /// Makes the row last for ever. No column need change.
    pub fn no_ttl(mut self) -> Self {
        self.expiry = ExpiryChange::Never;
        self
    }

    pub(crate) fn sets_expiry(&self) -> bool {
        self.expiry != ExpiryChange::Keep
    }

    pub(crate) fn into_message(
        self,
        key: Vec<Value>,
        condition: Condition,
    ) -> Result<v1::UpdateRequest> {
        let expiry = match self.expiry {
            ExpiryChange::Keep => None,
            ExpiryChange::After(ttl) => Some(Expiry::Ttl(encode_duration(check_ttl(ttl)?))),
            ExpiryChange::Never => Some(Expiry::NoTtl(true)),
        };
        Ok(v1::UpdateRequest {
            expiry,
            key_values: encode_all(key),
            set: by_name(self.set)?,
            add: by_name(self.add)?,
            condition: condition.into_message(),
            ..Default::default()
        })
    }
}

fn by_name(changes: Vec<(String, Value)>) -> Result<BTreeMap<String, v1::Value>> {
    let mut map = BTreeMap::new();
    for (name, value) in changes {
        if map.insert(name.clone(), value.into()).is_some() {
            return Err(Error::invalid(format!("column {name} is named twice")));
        }
    }
    Ok(map)
}

/// One write of a batch.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Write {
    /// Replaces the whole row.
    Put(Row, Condition),
    /// Replaces the whole row with one that expires after this long.
    PutExpiring(Row, Duration, Condition),
    /// Changes the row with this key.
    Update(Vec<Value>, Update, Condition),
    /// Deletes the row with this key.
    Delete(Vec<Value>, Condition),
}

impl Write {
    pub(crate) fn sets_expiry(&self) -> bool {
        match self {
            Self::PutExpiring(..) => true,
            Self::Update(_, update, _) => update.sets_expiry(),
            Self::Put(..) | Self::Delete(..) => false,
        }
    }
}

pub(crate) fn put_message(
    row: v1::Row,
    ttl: Option<Duration>,
    condition: Condition,
) -> Result<v1::PutRequest> {
    Ok(v1::PutRequest {
        row: Some(row),
        ttl: ttl.map(check_ttl).transpose()?.map(encode_duration),
        condition: condition.into_message(),
        ..Default::default()
    })
}

pub(crate) fn delete_message(key: Vec<Value>, condition: Condition) -> v1::DeleteRequest {
    v1::DeleteRequest {
        key_values: encode_all(key),
        condition: condition.into_message(),
        ..Default::default()
    }
}
