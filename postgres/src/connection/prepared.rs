//! A connection's prepared statements and portals.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use withy_model::{excerpt, limits};
use withy_query::sessions::Datum;

use super::execute::Rows;
use crate::failure::{Failure, LIMIT_EXCEEDED, Outcome};
use crate::statement::Statement;
use crate::types::{Field, Format, Ty};

const STATEMENTS: usize = 10_000;
const PORTALS: usize = 100;
/// The texts of the statements, and apart from those the parameters of the portals, have at most this.
const KEPT_BYTES: usize = limits::REQUEST_BYTES;

pub(super) struct PreparedStatement {
    pub statement: Statement,
    pub types: Vec<Ty>,
    /// The result that the client expects, once it has been told of one.
    pub expected: Mutex<Option<Expected>>,
}

#[derive(Clone)]
pub(super) struct Expected {
    pub fields: Vec<Field>,
    /// The last version of the catalog with which that was so.
    pub catalog_version: u64,
}

pub(super) enum Progress {
    /// With its parameters.
    Bound(Vec<Datum>),
    Sending(Rows),
    Done,
}

pub(super) struct Portal {
    pub prepared: Arc<PreparedStatement>,
    pub formats: Vec<Format>,
    pub progress: Progress,
    /// The size of its name and its parameters.
    pub bytes: usize,
}

/// The unnamed ones have the empty name, and each replaces the last.
#[derive(Default)]
pub(super) struct Prepared {
    statements: HashMap<String, Arc<PreparedStatement>>,
    statement_bytes: usize,
    portals: HashMap<String, Portal>,
}

fn no_statement(name: &str) -> Failure {
    Failure::new(
        "26000",
        format!("there is no prepared statement {}", excerpt(name)),
    )
}

fn too_many(what: &str, most: usize) -> Failure {
    Failure::new(
        LIMIT_EXCEEDED,
        format!("a connection keeps at most {most} {what}, with 16 MiB in all; close some"),
    )
}

impl Prepared {
    pub fn add_statement(&mut self, name: String, prepared: PreparedStatement) -> Outcome<()> {
        if self.statements.contains_key(&name) {
            return Err(Failure::new(
                "42P05",
                format!("there is already a prepared statement {}", excerpt(&name)),
            ));
        }
        let bytes = self.statement_bytes + name.len() + prepared.bytes();
        if self.statements.len() >= STATEMENTS || bytes > KEPT_BYTES {
            return Err(too_many("prepared statements", STATEMENTS));
        }
        self.statement_bytes = bytes;
        self.statements.insert(name, Arc::new(prepared));
        Ok(())
    }

    pub fn statement(&self, name: &str) -> Outcome<Arc<PreparedStatement>> {
        self.statements
            .get(name)
            .cloned()
            .ok_or_else(|| no_statement(name))
    }

    /// Returns whether there was one.
    pub fn close_statement(&mut self, name: &str) -> bool {
        let closed = self.statements.remove(name);
        self.statement_bytes -= closed.as_ref().map_or(0, |it| name.len() + it.bytes());
        closed.is_some()
    }

    /// With no name, all.
    pub fn deallocate(&mut self, name: Option<&str>) -> Outcome<()> {
        let Some(name) = name else {
            (self.statements, self.statement_bytes) = Default::default();
            return Ok(());
        };
        self.close_statement(name)
            .then_some(())
            .ok_or_else(|| no_statement(name))
    }

    pub fn add_portal(&mut self, name: String, portal: Portal) -> Outcome<()> {
        if self.portals.contains_key(&name) {
            return Err(Failure::new(
                "42P03",
                format!("there is already a portal {}", excerpt(&name)),
            ));
        }
        if self.portals.len() >= PORTALS
            || self.portals.values().map(|it| it.bytes).sum::<usize>() + portal.bytes > KEPT_BYTES
        {
            return Err(too_many("portals", PORTALS));
        }
        self.portals.insert(name, portal);
        Ok(())
    }

    /// Whoever takes one adds it again, unless it has failed.
    pub fn take_portal(&mut self, name: &str) -> Outcome<Portal> {
        let missing = || Failure::new("34000", format!("there is no portal {}", excerpt(name)));
        self.portals.remove(name).ok_or_else(missing)
    }

    pub fn close_portals(&mut self) {
        self.portals.clear();
    }
}

impl PreparedStatement {
    fn bytes(&self) -> usize {
        self.statement.text.len() + size_of_val(&self.types[..])
    }
}
