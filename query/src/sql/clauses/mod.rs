//! Refusing, each by name, the clauses that the parser accepts and DataFusion would ignore.
//!
//! The parser knows many dialects, and DataFusion plans the fields that it knows and passes over
//! the rest. So the patterns here name every field and have no `..`: a release of the parser that
//! adds one does not compile until somebody has decided about it. A field bound to `_` is carried
//! out, is refused by DataFusion, or is only spelling. `define` does the same for CREATE
//! TABLE and CREATE INDEX.

mod phrases;
mod writes;

use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Cte, DataType, DuplicateTreatment, Expr, Function, FunctionArgumentList,
    FunctionArguments, GroupByExpr, Join, LockType, NamedWindowDefinition, NamedWindowExpr,
    ObjectType, PipeOperator, Query, Select, SelectFlavor, SelectItem, SetExpr, Statement,
    TableAlias, TableFactor, TableFunctionArgs, Visit, Visitor, WildcardAdditionalOptions,
    WindowSpec, WindowType, With,
};
use withy_model::{Error, Result};

pub(super) use self::phrases::check_phrases;
use super::functions::is_internal;

const MOST_GROUPING_SETS: usize = 4_096;

/// `state` tells which functions are scalar.
pub(super) fn check(syntax: &impl Visit, state: &SessionState) -> Result<()> {
    syntax
        .visit(&mut Checker(state))
        .break_value()
        .map_or(Ok(()), Err)
}

/// As [`check`], for a WITH that is part of no query.
pub(super) fn check_common_tables(with: &With, state: &SessionState) -> Result<()> {
    check_with(with)?;
    check(with, state)
}

/// Fails with the message of the first clause that the statement has. Each entry is whether it has
/// the clause, and the message.
pub(super) fn refuse(clauses: &[(bool, &str)]) -> Result<()> {
    clauses
        .iter()
        .find(|(is_there, _)| *is_there)
        .map_or(Ok(()), |(_, message)| Err(Error::invalid(*message)))
}

struct Checker<'a>(&'a SessionState);

impl Visitor for Checker<'_> {
    type Break = Error;

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<Error> {
        check_statement(statement).map_or_else(Break, Continue)
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        check_query(query).map_or_else(Break, Continue)
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        check_select(select).map_or_else(Break, Continue)
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Error> {
        check_table(table).map_or_else(Break, Continue)
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        match expr {
            Expr::Function(call) => check_call(call, self.0).map_or_else(Break, Continue),
            Expr::BinaryOp {
                op: BinaryOperator::BitwiseXor,
                ..
            } => Break(Error::invalid("^ is not supported; write power(a, b)")),
            Expr::Cast {
                data_type: DataType::Char(_) | DataType::Character(_),
                ..
            } => Break(Error::invalid(
                "char(n) is not supported; cast to varchar(n), and pad with rpad",
            )),
            Expr::Collate { .. } => Break(Error::invalid(
                "COLLATE is not supported; text sorts by its UTF-8 bytes",
            )),
            _ => Continue(()),
        }
    }
}

fn check_statement(statement: &Statement) -> Result<()> {
    match statement {
        Statement::Insert(insert) => writes::check_insert(insert),
        Statement::Update(update) => writes::check_update(update),
        Statement::Delete(delete) => writes::check_delete(delete),
        Statement::Truncate(truncate) => writes::check_truncate(truncate),
        // A drop that would take a view with it is refused, so CASCADE and RESTRICT both hold.
        Statement::Drop {
            object_type: ObjectType::Table | ObjectType::Index | ObjectType::View,
            if_exists: _,
            names: _,
            cascade: _,
            restrict: _,
            purge,
            temporary,
            table,
        } => refuse(&[
            (
                *temporary,
                "DROP TEMPORARY TABLE is not supported; no table is temporary",
            ),
            (
                *purge,
                "PURGE is not supported; a dropped table's rows are removed in the background",
            ),
            (table.is_some(), "DROP takes no ON"),
        ]),
        Statement::Explain {
            describe_alias: _,
            analyze: _,
            verbose,
            query_plan: _,
            estimate,
            statement: _,
            format,
            options,
        } => refuse(&[
            (
                *verbose,
                "EXPLAIN VERBOSE is not supported; use EXPLAIN or EXPLAIN ANALYZE",
            ),
            (
                *estimate,
                "EXPLAIN ESTIMATE is not supported; use EXPLAIN or EXPLAIN ANALYZE",
            ),
            (format.is_some(), "EXPLAIN takes no FORMAT"),
            (
                options.is_some(),
                "EXPLAIN takes no options in brackets; use EXPLAIN or EXPLAIN ANALYZE",
            ),
        ]),
        Statement::ExplainTable {
            describe_alias: _,
            hive_format,
            has_table_keyword: _,
            table_name: _,
        } => refuse(&[(
            hive_format.is_some(),
            "DESCRIBE takes neither EXTENDED nor FORMATTED",
        )]),
        _ => Ok(()),
    }
}

fn check_query(query: &Query) -> Result<()> {
    let Query {
        with,
        body,
        order_by: _,
        limit_clause: _,
        fetch,
        locks,
        for_clause,
        settings,
        format_clause,
        pipe_operators,
    } = query;
    refuse(&[
        (fetch.is_some(), "FETCH is not supported; use LIMIT"),
        (
            locks.iter().any(|lock| lock.lock_type == LockType::Share),
            "FOR SHARE is not supported; a transaction is serializable without it, or use FOR UPDATE",
        ),
        (
            matches!(
                **body,
                SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_)
            ),
            "a query in WITH or in brackets cannot write; use several statements in a transaction",
        ),
        (
            for_clause.is_some(),
            "FOR XML, FOR JSON and FOR BROWSE are not supported",
        ),
        (settings.is_some(), "SETTINGS is not supported"),
        (
            format_clause.is_some(),
            "FORMAT is not supported; the client chooses the form of a result",
        ),
    ])?;
    with.iter().try_for_each(check_with)?;
    pipe_operators.iter().try_for_each(check_pipe)
}

fn check_with(
    With {
        with_token: _,
        recursive,
        cte_tables,
    }: &With,
) -> Result<()> {
    for Cte {
        alias,
        query,
        from,
        materialized,
        closing_paren_token: _,
    } in cte_tables
    {
        // Of a recursive union, DataFusion plans the two sides and nothing around them.
        let is_recursive = *recursive && matches!(*query.body, SetExpr::SetOperation { .. });
        let has_more = query.with.is_some()
            || query.order_by.is_some()
            || query.limit_clause.is_some()
            || !query.pipe_operators.is_empty();
        refuse(&[
            (
                from.is_some(),
                "a common table takes no FROM after its query",
            ),
            (materialized.is_some(), "MATERIALIZED is not supported"),
            (
                is_recursive && has_more,
                "a union in WITH RECURSIVE takes no WITH, ORDER BY, LIMIT or pipe of its own",
            ),
        ])?;
        check_alias(alias)?;
    }
    Ok(())
}

fn check_pipe(operator: &PipeOperator) -> Result<()> {
    match operator {
        PipeOperator::Select { exprs } | PipeOperator::Extend { exprs } => {
            exprs.iter().try_for_each(check_item)
        }
        PipeOperator::Join(join) => check_join(join),
        PipeOperator::Aggregate {
            full_table_exprs,
            group_by_expr,
        } => {
            let mut orders = full_table_exprs
                .iter()
                .chain(group_by_expr)
                .map(|it| &it.order_by);
            let sorts = orders.any(|order| order.asc.is_some() || order.nulls_first.is_some());
            refuse(&[(
                sorts,
                "AGGREGATE takes no ASC, DESC or NULLS; add |> ORDER BY",
            )])
        }
        _ => Ok(()),
    }
}

fn check_select(select: &Select) -> Result<()> {
    let Select {
        select_token: _,
        optimizer_hints: _,
        distinct: _,
        select_modifiers,
        top: _,
        top_before_distinct: _,
        projection,
        exclude,
        into,
        from,
        lateral_views: _,
        prewhere,
        selection: _,
        connect_by,
        group_by,
        cluster_by: _,
        distribute_by,
        sort_by: _,
        having: _,
        named_window,
        qualify: _,
        window_before_qualify: _,
        value_table_mode,
        flavor,
    } = select;
    let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = group_by;
    refuse(&[
        (
            select_modifiers.is_some(),
            "SELECT takes no modifier but ALL and DISTINCT",
        ),
        (
            matches!(flavor, SelectFlavor::FromFirstNoSelect),
            "FROM needs a SELECT; write SELECT * FROM",
        ),
        (exclude.is_some(), "EXCLUDE goes right after a *"),
        (
            into.is_some(),
            "SELECT INTO is not supported; use CREATE TABLE .. AS",
        ),
        (prewhere.is_some(), "PREWHERE is not supported; use WHERE"),
        (
            !connect_by.is_empty(),
            "CONNECT BY and START WITH are not supported; use WITH RECURSIVE",
        ),
        (
            !modifiers.is_empty(),
            "WITH ROLLUP, WITH CUBE, WITH TOTALS and trailing GROUPING SETS are not supported; \
             write GROUP BY ROLLUP (a, b), CUBE (a, b) or GROUPING SETS (..)",
        ),
        (!distribute_by.is_empty(), "DISTRIBUTE BY is not supported"),
        (
            value_table_mode.is_some(),
            "SELECT AS STRUCT and SELECT AS VALUE are not supported",
        ),
    ])?;
    if let GroupByExpr::Expressions(terms, _) = group_by
        && terms.iter().map(count_sets).fold(1, usize::saturating_mul) > MOST_GROUPING_SETS
    {
        return Err(Error::limit(format!(
            "GROUP BY is over the limit of {MOST_GROUPING_SETS} grouping sets"
        )));
    }
    projection.iter().try_for_each(check_item)?;
    from.iter()
        .flat_map(|table| &table.joins)
        .try_for_each(check_join)?;
    named_window
        .iter()
        .try_for_each(|NamedWindowDefinition(_, window)| match window {
            NamedWindowExpr::WindowSpec(window) => check_window(window),
            NamedWindowExpr::NamedWindow(_) => Ok(()),
        })
}

/// How many grouping sets one term of GROUP BY stands for.
fn count_sets(term: &Expr) -> usize {
    match term {
        Expr::Cube(keys) => 2_usize.saturating_pow(keys.len() as u32),
        Expr::Rollup(keys) => keys.len() + 1,
        Expr::GroupingSets(sets) => sets.len(),
        _ => 1,
    }
}

fn check_item(item: &SelectItem) -> Result<()> {
    let (SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options)) = item else {
        return Ok(());
    };
    let WildcardAdditionalOptions {
        wildcard_token: _,
        opt_ilike,
        opt_exclude: _,
        opt_except: _,
        opt_replace: _,
        opt_rename: _,
        opt_alias: _,
    } = options;
    refuse(&[(
        opt_ilike.is_some(),
        "* ILIKE is not supported; name the columns",
    )])
}

fn check_join(
    Join {
        relation: _,
        global,
        join_operator: _,
    }: &Join,
) -> Result<()> {
    refuse(&[(
        *global,
        "GLOBAL JOIN is not supported; --strategy chooses how rows meet",
    )])
}

fn check_table(table: &TableFactor) -> Result<()> {
    const NO_SAMPLE: &str = "TABLESAMPLE is not supported; use WHERE random() < 0.01";
    const NO_ORDINALITY: &str = "WITH ORDINALITY is not supported; use row_number()";
    let alias = match table {
        TableFactor::Table {
            name: _,
            alias,
            args,
            with_hints,
            version,
            with_ordinality,
            partitions,
            json_path,
            sample,
            index_hints,
        } => {
            let has_settings = args
                .as_ref()
                .is_some_and(|TableFunctionArgs { args: _, settings }| settings.is_some());
            refuse(&[
                (has_settings, "SETTINGS is not supported"),
                (
                    !with_hints.is_empty(),
                    "hints on a table, such as WITH (NOLOCK), are not supported",
                ),
                (
                    !index_hints.is_empty(),
                    "USE INDEX, FORCE INDEX and IGNORE INDEX are not supported",
                ),
                (
                    version.is_some(),
                    "AS OF is not supported; a query reads the present rows",
                ),
                (*with_ordinality, NO_ORDINALITY),
                (
                    !partitions.is_empty(),
                    "PARTITION after a table is not supported; use WHERE",
                ),
                (
                    json_path.is_some(),
                    "a path after a table's name is not supported",
                ),
                (sample.is_some(), NO_SAMPLE),
            ])?;
            alias
        }
        TableFactor::Derived {
            lateral: _,
            subquery: _,
            alias,
            sample,
        } => {
            refuse(&[(sample.is_some(), NO_SAMPLE)])?;
            alias
        }
        TableFactor::Function {
            lateral: _,
            name: _,
            args: _,
            with_ordinality,
            alias,
        } => {
            refuse(&[(*with_ordinality, NO_ORDINALITY)])?;
            alias
        }
        TableFactor::NestedJoin {
            table_with_joins,
            alias,
        } => {
            table_with_joins.joins.iter().try_for_each(check_join)?;
            alias
        }
        TableFactor::UNNEST {
            alias,
            array_exprs: _,
            with_offset: _,
            with_offset_alias: _,
            with_ordinality: _,
        } => alias,
        // DataFusion refuses the other kinds.
        _ => return Ok(()),
    };
    alias.iter().try_for_each(check_alias)
}

fn check_alias(
    TableAlias {
        explicit: _,
        name: _,
        columns,
        at,
    }: &TableAlias,
) -> Result<()> {
    refuse(&[
        (
            columns.iter().any(|column| column.data_type.is_some()),
            "the columns of an alias take no types; use CAST",
        ),
        (at.is_some(), "an alias takes no AT"),
    ])
}

fn check_call(call: &Function, state: &SessionState) -> Result<()> {
    let Function {
        name,
        uses_odbc_syntax: _,
        parameters,
        args,
        filter,
        null_treatment,
        over,
        within_group,
    } = call;
    refuse(&[
        (
            !matches!(parameters, FunctionArguments::None),
            "a function takes one list of arguments",
        ),
        (
            matches!(args, FunctionArguments::Subquery(_)),
            "a query as a function's argument needs brackets of its own",
        ),
    ])?;
    if let Some(WindowType::WindowSpec(window)) = over {
        check_window(window)?;
    }
    let has_inner_clause = match args {
        FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment,
            args: _,
            clauses,
        }) => {
            matches!(duplicate_treatment, Some(DuplicateTreatment::Distinct)) || !clauses.is_empty()
        }
        FunctionArguments::None | FunctionArguments::Subquery(_) => false,
    };
    let has_clause = has_inner_clause
        || filter.is_some()
        || null_treatment.is_some()
        || over.is_some()
        || !within_group.is_empty();
    let word = name
        .0
        .last()
        .and_then(|part| part.as_ident())
        .map(|it| it.value.to_lowercase())
        .unwrap_or_default();
    if is_internal(&word) {
        return Err(Error::invalid(format!("there is no function {name}")));
    }
    let is_scalar = state.scalar_functions().contains_key(&word);
    if is_scalar && has_clause {
        return Err(Error::invalid(format!(
            "{name} is a scalar function, so it takes no DISTINCT, ORDER BY, FILTER, OVER, WITHIN \
             GROUP or IGNORE NULLS"
        )));
    }
    Ok(())
}

fn check_window(
    WindowSpec {
        window_name,
        partition_by: _,
        order_by: _,
        window_frame: _,
    }: &WindowSpec,
) -> Result<()> {
    refuse(&[(
        window_name.is_some(),
        "a window cannot build on another; write OVER name, or the whole window",
    )])
}
