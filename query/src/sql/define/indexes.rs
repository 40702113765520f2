//! CREATE INDEX and DROP INDEX, and the indexes behind UNIQUE.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CreateIndex, Expr, Ident, IndexColumn, IndexType, ObjectName,
};
use withy_model::{Error, IndexKind, IndexSpec, Reason, RequestId, Result, Table, TableId, limits};

use super::constraints::{column_names, spelled};
use super::tables::table_name;
use crate::plan::Scope;
use crate::sql::clauses::refuse;
use crate::sql::names::strip_parens;

/// An index of the kind that costs writes the least: local, unless it could then not be unique.
pub(super) fn spec_of(table: &Table, columns: &[String], is_unique: bool) -> Result<IndexSpec> {
    let term: Vec<_> = columns
        .iter()
        .filter_map(|it| table.position(it).ok())
        .collect();
    let partition_columns = &table.key()[..table.partition_columns()];
    let is_local = !is_unique || partition_columns.iter().all(|it| term.contains(it));
    let kind = if is_local {
        IndexKind::Local
    } else {
        IndexKind::GlobalHash
    };
    let mut spec = IndexSpec::new("new", table.name(), columns, kind);
    spec.unique = is_unique;
    // Binding it checks it, and spells its names as the table does.
    let bound = table
        .clone()
        .restore(vec![(TableId::default(), spec)], None)?;
    Ok(bound.indexes()[0].spec().clone())
}

/// A column's name, or the text of an expression.
fn item_of(item: &IndexColumn) -> Result<String> {
    let mut plain = item.clone();
    plain.column.expr = Expr::Identifier(Ident::new(spelled(strip_parens(&item.column.expr))));
    if let name @ Expr::Identifier(_) = strip_parens(&item.column.expr) {
        plain.column.expr = name.clone();
    }
    Ok(column_names(&[plain])?.remove(0))
}

/// What stands for a column or an expression in an index's default name.
fn name_part(item: &str) -> &str {
    let is_word =
        |text: &str| !text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || it == '_');
    match item.split_once('(') {
        Some((function, _)) if is_word(function) && item.ends_with(')') => function,
        _ if item.contains(['(', '>', '|', '+', '*', '/', ':']) => "expr",
        _ => item,
    }
}

/// PostgreSQL's name for an index, such as `t_a_idx`, with a number at its end if that `is_taken`.
pub(super) fn default_name(
    spec: &IndexSpec,
    suffix: &str,
    is_taken: impl Fn(&str) -> bool,
) -> String {
    let mut stem = format!(
        "{}_{}",
        spec.table,
        Vec::from_iter(spec.columns.iter().map(|it| name_part(it))).join("_")
    );
    while stem.len() + "_idx999".len() > limits::NAME_BYTES {
        stem.pop();
    }
    let mut name = format!("{stem}_{suffix}");
    let mut number = 0;
    while is_taken(&name) {
        number += 1;
        name = format!("{stem}_{suffix}{number}");
    }
    name
}

/// The index of this name, in any letter case.
pub(super) fn find<'a>(scope: &'a Scope, name: &str) -> Option<&'a IndexSpec> {
    let lower = name.to_lowercase();
    let indexes = scope.snapshot.tables().flat_map(|table| table.indexes());
    indexes
        .map(|index| index.spec())
        .find(|it| it.name.to_lowercase() == lower)
}

/// The kind that USING or WITH asks for.
fn chosen_kind(using: &Option<IndexType>, with: &[Expr]) -> Result<Option<IndexKind>> {
    let unknown = || {
        Error::invalid(
            "an index takes USING btree or hash, or else WITH (kind = 'local', 'global-hash' or 'global-range')",
        )
    };
    match (using, with) {
        (None | Some(IndexType::BTree), []) => Ok(None),
        (Some(IndexType::Hash), []) => Ok(Some(IndexKind::GlobalHash)),
        (
            None | Some(IndexType::BTree),
            [
                Expr::BinaryOp {
                    left,
                    op: BinaryOperator::Eq,
                    right,
                },
            ],
        ) if left.to_string().eq_ignore_ascii_case("kind") => {
            match right.to_string().to_lowercase().trim_matches('\'') {
                "local" => Ok(Some(IndexKind::Local)),
                "global" | "global-hash" => Ok(Some(IndexKind::GlobalHash)),
                "global-range" => Ok(Some(IndexKind::GlobalRange)),
                _ => Err(unknown()),
            }
        }
        _ => Err(unknown()),
    }
}

pub(super) async fn create(
    scope: &Scope,
    create: &CreateIndex,
    id: Option<RequestId>,
) -> Result<()> {
    // Every index is built while its table takes writes, which is what CONCURRENTLY asks for.
    let CreateIndex {
        name,
        table_name: table,
        using,
        columns,
        unique,
        concurrently: _,
        if_not_exists,
        include,
        nulls_distinct,
        with,
        predicate,
        index_options,
        alter_options,
    } = create;
    refuse(&[
        (
            *nulls_distinct == Some(false),
            "NULLS NOT DISTINCT is not supported",
        ),
        (
            !index_options.is_empty() || !alter_options.is_empty(),
            "an index takes no options after its columns but INCLUDE and WITH",
        ),
    ])?;
    let table = scope.table(&table_name(table)?)?;
    let items = columns.iter().map(item_of).collect::<Result<Vec<_>>>()?;
    let mut spec = spec_of(&table, &items, *unique)?;
    spec.condition = predicate.as_ref().map(spelled);
    spec.kind = chosen_kind(using, with)?.unwrap_or(spec.kind);
    for column in include {
        let position = table.position(&column.value)?;
        spec.include.push(table.columns()[position].name.clone());
    }
    let name = name.as_ref().map(table_name).transpose()?;
    match build(scope, spec, name, "idx", id).await {
        Err(error) if *if_not_exists && error.reason == Reason::AlreadyExists => Ok(()),
        result => result,
    }
}

/// Returns once the index is ready. With no `name` it gets the default one with `suffix`.
pub(super) async fn build(
    scope: &Scope,
    mut spec: IndexSpec,
    name: Option<String>,
    suffix: &str,
    id: Option<RequestId>,
) -> Result<()> {
    // An index just like it keeps its name, so a statement that is sent again makes no second one.
    let is_taken = |name: &str| {
        find(scope, name).is_some_and(|other| {
            let mut namesake = spec.clone();
            namesake.name = name.to_owned();
            *other != namesake
        })
    };
    spec.name = name.unwrap_or_else(|| default_name(&spec, suffix, is_taken));
    scope
        .context
        .node
        .definitions()
        .create_index(spec, id)
        .await
}

pub(super) async fn drop(
    scope: &Scope,
    names: &[ObjectName],
    if_exists: bool,
    id: Option<RequestId>,
) -> Result<()> {
    let [name] = names else {
        return Err(Error::invalid("DROP INDEX takes one index"));
    };
    let name = table_name(name)?;
    let name = find(scope, &name).map_or(&name, |index| &index.name);
    match scope.context.node.definitions().drop_index(name, id).await {
        Err(error) if if_exists && error.reason == Reason::IndexNotFound => Ok(()),
        result => result,
    }
}
