//! A row as programs see it: names and values.

use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::{Error, Result, Table, Value, json_fields};

/// Values by column name. Rows that share their names share one copy of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    names: Arc<[String]>,
    values: Vec<Value>,
    version: u64,
    expiry: Option<i64>,
}

impl Row {
    /// A row with one value for each name.
    pub fn new(names: Arc<[String]>, values: Vec<Value>) -> Result<Self> {
        if names.len() != values.len() {
            return Err(Error::invalid(format!(
                "a row has {} values for {} columns",
                values.len(),
                names.len()
            )));
        }
        Ok(Self {
            names,
            values,
            version: 0,
            expiry: None,
        })
    }

    /// Reads a JSON object, each field as the type of the column that it names.
    pub fn from_json(object: &str, table: &Table) -> Result<Self> {
        let read = |(name, json): (String, &str)| {
            let column = &table.columns()[table.position(&name)?];
            let value = Value::from_json(json, column.ty).map_err(|error| column.blame(error))?;
            Ok((name, value))
        };
        json_fields(object)?.into_iter().map(read).collect()
    }

    pub fn with_version(self, version: u64) -> Self {
        Self { version, ..self }
    }

    /// Rises with every write to the row's key. It is 0 in a row that was not read from a cluster.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn with_expiry(self, expiry: Option<i64>) -> Self {
        Self { expiry, ..self }
    }

    /// When the row expires, in microseconds since 1970. Scans and finds leave it out, and can ask
    /// for the column `_expires`.
    pub fn expiry(&self) -> Option<i64> {
        self.expiry
    }

    pub fn names(&self) -> &Arc<[String]> {
        &self.names
    }

    pub fn values(&self) -> &[Value] {
        &self.values
    }

    pub fn into_values(self) -> Vec<Value> {
        self.values
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.iter()
            .find_map(|(column, value)| (column == name).then_some(value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.names.iter().map(String::as_str).zip(&self.values)
    }
}

impl<N: Into<String>> FromIterator<(N, Value)> for Row {
    fn from_iter<I: IntoIterator<Item = (N, Value)>>(cells: I) -> Self {
        let (names, values): (Vec<String>, _) = cells
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .unzip();
        Self {
            names: names.into(),
            values,
            version: 0,
            expiry: None,
        }
    }
}

impl<N: Into<String>, const LEN: usize> From<[(N, Value); LEN]> for Row {
    fn from(cells: [(N, Value); LEN]) -> Self {
        cells.into_iter().collect()
    }
}

/// A row is one map from names to values, without the version.
impl Serialize for Row {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.iter())
    }
}
