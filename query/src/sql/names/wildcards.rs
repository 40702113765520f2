//! Expands `*` and `t.*` in a select list into the columns that they stand for.

use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, SelectItem, SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};
use withy_model::{Error, Reason, Result};

use super::namespace::{Column, Namespace};
use super::syntax::{fold_case, last_part, quoted};

pub(super) fn expand(items: &mut Vec<SelectItem>, namespace: &Namespace) -> Result<()> {
    for item in std::mem::take(items) {
        match expansion(&item, namespace)? {
            Some(expanded) => items.extend(expanded),
            None => {
                check_unexpanded(&item, namespace)?;
                items.push(item);
            }
        }
    }
    Ok(())
}

/// Refuses a wildcard in which DataFusion would include a hidden `_expires`.
fn check_unexpanded(item: &SelectItem, namespace: &Namespace) -> Result<()> {
    match item {
        SelectItem::Wildcard(_) => namespace.check_no_expiry("this *"),
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
            let relation = last_part(name).and_then(|qualifier| namespace.relation(&qualifier));
            relation.map_or(Ok(()), |relation| relation.check_no_expiry("this *"))
        }
        _ => Ok(()),
    }
}

/// The items that replace `item`. `None` if it is no wildcard, or one that is left to DataFusion:
/// with unknown columns, a RENAME or an alias.
fn expansion(item: &SelectItem, namespace: &Namespace) -> Result<Option<Vec<SelectItem>>> {
    let (columns, options) = match item {
        SelectItem::Wildcard(options)
            if namespace.is_known() && !namespace.relations.is_empty() =>
        {
            (namespace.star.clone(), options)
        }
        SelectItem::Wildcard(_) if namespace.has_merged_column() => {
            return Err(Error::invalid(
                "* cannot stand for these columns and those of USING; name them",
            ));
        }
        SelectItem::QualifiedWildcard(
            SelectItemQualifiedWildcardKind::ObjectName(name),
            options,
        ) => match last_part(name).and_then(|qualifier| namespace.relation(&qualifier)) {
            Some(relation) if relation.columns.is_some() => (relation.star(), options),
            _ => return Ok(None),
        },
        _ => return Ok(None),
    };
    if options.opt_rename.is_some() || options.opt_alias.is_some() {
        return Ok(None);
    }
    apply_options(columns, options).map(Some)
}

/// The items of a wildcard, after its EXCLUDE, EXCEPT and REPLACE.
fn apply_options(
    columns: Vec<Column>,
    options: &WildcardAdditionalOptions,
) -> Result<Vec<SelectItem>> {
    let mut dropped: Vec<String> = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => last_part(name).into_iter().collect(),
        Some(ExcludeSelectItem::Multiple(names)) => names.iter().filter_map(last_part).collect(),
        None => Vec::new(),
    };
    if let Some(except) = &options.opt_except {
        dropped.extend(except.additional_elements.iter().map(fold_case));
        dropped.push(fold_case(&except.first_element));
    }
    let replaced: Vec<(String, &Expr)> = options
        .opt_replace
        .iter()
        .flat_map(|it| &it.items)
        .map(|it| (fold_case(&it.column_name), &it.expr))
        .collect();
    let mut named = dropped.iter().chain(replaced.iter().map(|(name, _)| name));
    if let Some(name) = named.find(|name| columns.iter().all(|column| column.name != **name)) {
        return Err(Error::new(
            Reason::ColumnNotFound,
            format!("* stands for no column {name}"),
        ));
    }
    let mut items = Vec::new();
    for column in columns {
        if dropped.contains(&column.name) {
            continue;
        }
        let expr = match replaced.iter().find(|(name, _)| *name == column.name) {
            Some((_, replacement)) => Expr::clone(replacement),
            None => column.expr,
        };
        let alias = quoted(&column.name);
        items.push(SelectItem::ExprWithAlias { expr, alias });
    }
    Ok(items)
}
