//! From a table and the changes that a user asks for, to its next definition.
//!
//! A change that leaves every stored row valid gives the table's next version. Any other gives a
//! *target*, for which a job must first check the rows, or copy them.

use std::fmt;

use super::{
    Check, Column, ColumnDefault, DroppedColumn, Index, IndexKind, IndexSpec, Lineage,
    Partitioning, Table, TableSpec, quote_name,
};
use crate::expression::rename_column;
use crate::{Error, Reason, Result, TableId, Value};

/// One change to a table.
#[derive(Clone, Debug, PartialEq)]
pub enum Alteration {
    Rename(String),
    AddColumn(Column),
    DropColumn(String),
    RenameColumn {
        column: String,
        name: String,
    },
    SetDefault {
        column: String,
        default: Option<ColumnDefault>,
    },
    DropNotNull(String),
    DropCheck(String),
    SetNotNull(String),
    AddCheck(Check),
    /// Gives the column with this one's name its type and its `max_chars`.
    SetType(Column),
    SetKey(Vec<String>),
    SetPartitioning(Partitioning),
}

/// What some alterations take.
#[derive(Clone, Debug, PartialEq)]
pub enum Altered {
    /// The table's next version.
    Now(Table),
    /// The same, once every row is known to suit it.
    AfterCheck(Table),
    /// A new table for the rows to be copied into. Its id and those of its indexes are yet to be given.
    AfterCopy(Table),
}

/// The catalog change that alterations are part of.
#[derive(Clone, Copy, Debug, Default)]
pub struct Occasion {
    pub catalog_number: u64,
    pub now_micros: i64,
}

impl Alteration {
    /// Whether stored rows may not suit it.
    fn needs_job(&self) -> bool {
        use Alteration::*;
        matches!(
            self,
            SetNotNull(_) | AddCheck(_) | SetType(_) | SetKey(_) | SetPartitioning(_)
        )
    }

    /// Whether it changes which columns there are, or what something is called.
    fn changes_names(&self) -> bool {
        use Alteration::*;
        matches!(
            self,
            Rename(_) | AddColumn(_) | DropColumn(_) | RenameColumn { .. }
        )
    }
}

impl fmt::Display for Alteration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rename(name) => write!(f, "rename to {name}"),
            Self::AddColumn(column) => write!(f, "add {column}"),
            Self::DropColumn(column) => write!(f, "drop {column}"),
            Self::RenameColumn { column, name } => write!(f, "rename {column} to {name}"),
            Self::SetDefault { column, .. } => write!(f, "default of {column}"),
            Self::DropNotNull(column) => write!(f, "{column} may be null"),
            Self::DropCheck(name) => write!(f, "drop check {name}"),
            Self::SetNotNull(column) => write!(f, "{column} not null"),
            Self::AddCheck(check) => write!(f, "check {}", check.expression),
            Self::SetType(column) => write!(f, "{} of type {}", column.name, column.type_name()),
            Self::SetKey(names) => {
                let names: Vec<_> = names.iter().map(|name| quote_name(name)).collect();
                write!(f, "key ({})", names.join(", "))
            }
            Self::SetPartitioning(partitioning) => write!(f, "partition {partitioning}"),
        }
    }
}

/// Makes all of `alterations`, or none.
pub fn alter(table: &Table, alterations: &[Alteration], occasion: Occasion) -> Result<Altered> {
    if alterations.is_empty() {
        return Err(Error::invalid("there is nothing to change"));
    }
    if !alterations.iter().any(Alteration::needs_job) {
        let mut next = table.clone();
        for alteration in alterations {
            next = match alteration {
                Alteration::AddColumn(column) => next.with_numbered_column(
                    column.clone(),
                    occasion.now_micros,
                    occasion.catalog_number,
                )?,
                _ => {
                    let mut draft = Draft::of(&next);
                    draft.apply(alteration, occasion)?;
                    draft.finish()?
                }
            };
        }
        return Ok(Altered::Now(next));
    }
    if let Some(other) = alterations.iter().find(|it| it.changes_names()) {
        return Err(Error::invalid(format!(
            "`{other}` cannot go with a change that reads the rows; make the two one after the other"
        )));
    }
    let mut draft = Draft::of(table);
    for alteration in alterations {
        draft.apply(alteration, occasion)?;
    }
    draft.finish_job()
}

/// A definition that is being edited.
struct Draft<'a> {
    old: &'a Table,
    spec: TableSpec,
    indexes: Vec<(TableId, IndexSpec)>,
    /// As they were asked for.
    key: Option<Vec<String>>,
    partitioning: Option<Partitioning>,
}

fn refused(message: String) -> Error {
    Error::new(Reason::Refused, message)
}

impl<'a> Draft<'a> {
    fn of(old: &'a Table) -> Self {
        let indexes = old.indexes().iter();
        Self {
            old,
            spec: old.spec().clone(),
            indexes: indexes.map(|it| (it.id(), it.spec().clone())).collect(),
            key: None,
            partitioning: None,
        }
    }

    /// The place of a column among those of the spec.
    fn place(&self, name: &str) -> Result<usize> {
        let position = self.old.position(name)?;
        let place = self.old.declared().position(|it| it == position);
        place.ok_or_else(|| Error::invalid(format!("the hidden column {name} cannot be changed")))
    }

    fn column(&mut self, name: &str) -> Result<&mut Column> {
        let place = self.place(name)?;
        Ok(&mut self.spec.columns[place])
    }

    fn apply(&mut self, alteration: &Alteration, occasion: Occasion) -> Result<()> {
        if alteration.changes_names() {
            self.spec.lineage.changed_at = occasion.catalog_number;
        }
        match alteration {
            Alteration::Rename(name) => {
                let former = std::mem::replace(&mut self.spec.name, name.clone());
                self.spec.lineage.former_name = Some(former);
            }
            Alteration::AddColumn(_) => return Err(Error::internal("a draft adds no column")),
            Alteration::DropColumn(name) => self.drop_column(name)?,
            Alteration::RenameColumn { column, name } => self.rename_column(column, name)?,
            Alteration::SetDefault { column, default } => {
                let column = self.column(column)?;
                let draws_ids = [ColumnDefault::Serial, ColumnDefault::Identity].map(Some);
                if draws_ids.contains(default) && !column.is_serial() {
                    let why = "only a new table's column can be a serial or identity column";
                    return Err(column.blame(Error::invalid(why)));
                }
                column.default.clone_from(default);
            }
            Alteration::DropNotNull(name) => {
                let is_key = self.old.key().contains(&self.old.position(name)?);
                let column = self.column(name)?;
                if is_key || column.is_serial() {
                    let why = "a column of the key, and a serial one, is never null";
                    return Err(column.blame(refused(why.to_owned())));
                }
                column.not_null = false;
            }
            Alteration::DropCheck(name) => {
                let checks = &mut self.spec.checks;
                let lower = name.to_lowercase();
                let place = checks.iter().position(|it| it.name.to_lowercase() == lower);
                let missing = || format!("table {} has no check {name}", self.old.name());
                checks.remove(place.ok_or_else(|| Error::invalid(missing()))?);
            }
            Alteration::SetNotNull(name) => self.column(name)?.not_null = true,
            Alteration::AddCheck(check) => self.spec.checks.push(check.clone()),
            Alteration::SetType(wanted) => retype(self.column(&wanted.name)?, wanted)?,
            Alteration::SetKey(names) => {
                let places: Result<Vec<_>> = names.iter().map(|it| self.place(it)).collect();
                let names = places?.into_iter().map(|it| &self.spec.columns[it].name);
                self.key = Some(names.cloned().collect());
            }
            Alteration::SetPartitioning(wanted) => self.partitioning = Some(wanted.clone()),
        }
        Ok(())
    }

    fn drop_column(&mut self, name: &str) -> Result<()> {
        let old = self.old;
        let place = self.place(name)?;
        let position = old.position(name)?;
        let has_it =
            |it: &&Index| it.inputs().contains(&position) || it.copied().contains(&position);
        let needed = |by: String, cure: &str| {
            let table = old.name();
            Err(refused(format!(
                "{by} needs the column {name} of table {table}; {cure} first"
            )))
        };
        if old.key().contains(&position) {
            return needed("the key".to_owned(), "give the table another key");
        }
        if let Some(index) = old.indexes().iter().find(has_it) {
            return needed(format!("index {}", index.spec().name), "drop the index");
        }
        if let Some(check) = old.check_on(position) {
            return needed(format!("check {check}"), "drop the check");
        }
        let column = self.spec.columns.remove(place);
        if let Some(expiry) = &mut self.spec.expiry_column {
            expiry.position -= usize::from(place < expiry.position);
        }
        self.spec.lineage.note_former_column(column.name, None);
        let dropped = &mut self.spec.lineage.dropped;
        dropped.push(DroppedColumn {
            position,
            ty: column.ty,
            added_version: column.added.map(|it| it.version),
        });
        dropped.sort_by_key(|it| it.position);
        Ok(())
    }

    fn rename_column(&mut self, column: &str, name: &str) -> Result<()> {
        let position = self.old.position(column)?;
        if self.old.position(name).is_ok_and(|other| other != position) {
            let message = format!("there is already a column {name}");
            return Err(Error::new(Reason::AlreadyExists, message));
        }
        let old = std::mem::replace(&mut self.column(column)?.name, name.to_owned());
        let mut lists = vec![&mut self.spec.key];
        if let Partitioning::Hash(names) = &mut self.spec.partitioning {
            lists.push(names);
        }
        for (_, index) in &mut self.indexes {
            index.rename_column(self.old, &old, name)?;
        }
        for listed in lists.into_iter().flatten().filter(|it| **it == old) {
            name.clone_into(listed);
        }
        for check in &mut self.spec.checks {
            check.expression = rename_column(&check.expression, &old, name)?;
        }
        self.spec
            .lineage
            .note_former_column(old, Some(name.to_owned()));
        Ok(())
    }

    fn finish(self) -> Result<Table> {
        let next = Table::new(self.old.id(), self.old.version() + 1, self.spec)?
            .restore(self.indexes, None)?;
        next.check_terms_kept(self.old).map(|()| next)
    }

    /// Sets the key and the partitioning. Whichever was not asked for stays, as far as it can.
    fn lay_out(&mut self) {
        let old = self.old.spec();
        let key = match (self.key.take(), &self.partitioning) {
            (Some(key), _) => key,
            (None, Some(Partitioning::RoundRobin)) => Vec::new(),
            (None, _) => old.key.clone(),
        };
        let first_type = |spec: &TableSpec, key: &[String]| {
            let first = spec.columns.iter().find(|it| Some(&it.name) == key.first());
            first.map(|it| (it.name.clone(), it.ty))
        };
        let keeps_points = first_type(old, &old.key) == first_type(&self.spec, &key);
        self.spec.partitioning = match (self.partitioning.take(), &old.partitioning) {
            (Some(wanted), _) => wanted,
            _ if key.is_empty() => Partitioning::RoundRobin,
            (_, Partitioning::Hash(names)) if !key.starts_with(names) => {
                Partitioning::Hash(Vec::new())
            }
            (_, Partitioning::RoundRobin) => Partitioning::Hash(Vec::new()),
            (_, Partitioning::Range(_)) if !keeps_points => Partitioning::Range(Vec::new()),
            (_, kept) => kept.clone(),
        };
        self.spec.key = key;
    }

    fn finish_job(mut self) -> Result<Altered> {
        let old = self.old;
        self.lay_out();
        let mut spec = self.spec.clone();
        spec.lineage = Lineage {
            origin: Some(old.origin()),
            key_version: spec.lineage.key_version + u32::from(spec.key != old.spec().key),
            dropped: Vec::new(),
            ..spec.lineage
        };
        for column in &mut spec.columns {
            column.added = None;
        }
        if spec.expiry_column.is_some() {
            spec = spec.expiring();
        }
        let copy = Table::new(TableId::default(), 1, spec)?;
        let types = |table: &Table| Vec::from_iter(table.spec().columns.iter().map(|it| it.ty));
        let is_stored_alike = copy.spec().key == old.spec().key
            && copy.partitioning() == old.partitioning()
            && types(&copy) == types(old);
        if is_stored_alike {
            let next = self.finish()?;
            return Ok(if asks_more(&next, old) {
                Altered::AfterCheck(next)
            } else {
                Altered::Now(next)
            });
        }
        // A local index is unique only within a partition, which may no longer follow from its columns.
        let deciding = &copy.spec().key[..copy.spec().key.len().min(copy.partition_columns())];
        for (_, index) in self.indexes.iter_mut().filter(|it| it.1.unique) {
            let decides = deciding.iter().all(|it| index.columns.contains(it));
            if index.kind == IndexKind::Local && (!decides || copy.is_round_robin()) {
                index.kind = IndexKind::GlobalRange;
            }
        }
        Ok(Altered::AfterCopy(copy.restore(self.indexes, None)?))
    }
}

/// Whether a row of `old` may not suit `next`, which stores it alike.
fn asks_more(next: &Table, old: &Table) -> bool {
    let is_stricter = |(new, old): (&Column, &Column)| {
        let most_chars = |column: &Column| column.max_chars.unwrap_or(u32::MAX);
        (new.not_null && !old.not_null) || most_chars(new) < most_chars(old)
    };
    let is_new = |check: &Check| !old.spec().checks.contains(check);
    next.columns().iter().zip(old.columns()).any(is_stricter)
        || next.spec().checks.iter().any(is_new)
}

fn retype(column: &mut Column, wanted: &Column) -> Result<()> {
    if !column.ty.casts_to(wanted.ty) {
        let why = format!("{} cannot be cast to {}", column.ty, wanted.ty);
        return Err(column.blame(Error::invalid(why)));
    }
    column.ty = wanted.ty;
    column.max_chars = wanted.max_chars;
    if let Some(ColumnDefault::Constant(value)) = &mut column.default {
        let cast = std::mem::take::<Value>(value).cast(wanted.ty);
        *value = cast.map_err(|error| wanted.blame(error.context("its default")))?;
    }
    Ok(())
}
