//! Inferring the types that a prepared statement declares for its parameters.
//!
//! A statement runs with values of any type, but JDBC can send only the declared one. So each
//! parameter gets the type of its context: a cast, a column of an INSERT, another operand or a
//! function. With no such context it is text.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};
use datafusion::sql::sqlparser::ast::{self, SelectItem, SetExpr, TableObject, visit_expressions};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use withy_model::{Decimal, ID_COLUMN, Result, Type, Value, limits};
use withy_node::handle::TableRights;

use crate::context::QueryContext;
use crate::plan::{Scope, Strategy, mentions_expiry};
use crate::sql;
use crate::types::{UTC, arrow_type, type_of};

#[derive(Clone, Copy, Default)]
struct Parameter {
    /// The first type that was found for it. For a list, the type of the items.
    ty: Option<Type>,
    is_list: bool,
}

pub(super) struct Parameters(Vec<Parameter>);

/// The name of the placeholder, such as `$1`, if this piece of syntax is one.
fn written_name(expr: &ast::Expr) -> Option<&str> {
    match expr {
        ast::Expr::Value(ast::ValueWithSpan {
            value: ast::Value::Placeholder(name),
            ..
        }) => Some(name.as_str()),
        ast::Expr::Nested(inner) => written_name(inner),
        _ => None,
    }
}

/// The name of the placeholder, if this expression of a plan is one.
fn planned_name(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Placeholder(placeholder) => Some(placeholder.id.as_str()),
        Expr::Negative(inner) => planned_name(inner),
        _ => None,
    }
}

fn last_part(name: &ast::ObjectName) -> Option<&str> {
    Some(name.0.last()?.as_ident()?.value.as_str())
}

fn known_type(field: &Field) -> Option<Type> {
    (!field.data_type().is_null()).then(|| type_of(field))
}

fn field_in(expr: &Expr, schema: &DFSchema) -> Option<FieldRef> {
    expr.to_field(schema).ok().map(|(_, field)| field)
}

fn type_in(expr: &Expr, schema: &DFSchema) -> Option<Type> {
    let field = field_in(expr, schema)?;
    known_type(&field)
}

impl Parameters {
    /// `text` must have passed [`sql::count_parameters`], which bounds its size and depth, and gave
    /// `count`.
    pub async fn infer(
        context: Arc<QueryContext>,
        text: String,
        count: usize,
        rights: TableRights,
    ) -> Result<Self> {
        let mut parameters = Self(vec![Parameter::default(); count]);
        if count == 0 {
            return Ok(parameters);
        }
        let mut spellings = HashMap::new();
        // Whatever is wrong with the statement is reported when it runs.
        let Some(mut statement) = parameters.parse(&text, &mut spellings) else {
            return Ok(parameters);
        };
        let scope = Scope {
            spellings: Arc::new(spellings),
            names_expiry: mentions_expiry(&text),
            ..Scope::new(&context, Strategy::Auto, &rights).await?
        };
        parameters.read_casts(&statement, &context.state);
        if let ast::Statement::Explain {
            statement: explained,
            ..
        } = statement
        {
            statement = *explained;
        }
        let mut queries = Vec::from_iter(sql::with_assignments_as_query(statement.clone()));
        match statement {
            ast::Statement::Query(query) => queries.push(query),
            ast::Statement::Insert(insert) => {
                parameters.read_insert(&insert, &scope);
                queries.extend(insert.source);
            }
            _ => {}
        }
        for query in queries {
            if parameters.0.iter().any(|parameter| parameter.ty.is_none())
                && let Ok(plan) = sql::outline(&scope, query).await
            {
                parameters.read_plan(&plan).ok();
            }
        }
        Ok(parameters)
    }

    /// For each parameter, its type or that of its items, and whether it is a list.
    pub fn types(&self) -> impl Iterator<Item = (Type, bool)> {
        self.0
            .iter()
            .map(|it| (it.ty.unwrap_or(Type::Text), it.is_list))
    }

    pub fn schema(&self) -> Schema {
        let field = |(index, parameter): (usize, &Parameter)| {
            let item = match parameter.ty.unwrap_or(Type::Text) {
                // Some releases of the JDBC driver send milliseconds, whatever the unit.
                Type::Timestamp => DataType::Timestamp(TimeUnit::Millisecond, Some(UTC.into())),
                Type::Decimal { scale, .. } => arrow_type(Type::Decimal {
                    precision: limits::DECIMAL_DIGITS,
                    scale,
                }),
                other => arrow_type(other),
            };
            let data_type = if parameter.is_list {
                DataType::new_list(item, true)
            } else {
                item
            };
            Field::new(format!("${}", index + 1), data_type, true)
        };
        Schema::new(self.0.iter().enumerate().map(field).collect::<Vec<_>>())
    }

    /// A value of each declared type.
    pub fn examples(&self) -> Vec<Value> {
        let example = |parameter: &Parameter| match parameter.ty.unwrap_or(Type::Text) {
            _ if parameter.is_list => Value::Json("[]".to_owned()),
            Type::Bool => Value::Bool(true),
            Type::Int => Value::Int(1),
            Type::Float => Value::Float(1.0),
            Type::Decimal { scale, .. } => Value::Decimal(Decimal { units: 1, scale }),
            Type::Text | Type::Json => Value::Text("1".to_owned()),
            Type::Uuid => Value::Uuid(Default::default()),
            Type::Bytes => Value::Bytes(vec![1]),
            Type::Date => Value::Date(0),
            Type::Timestamp => Value::Timestamp(0),
        };
        self.0.iter().map(example).collect()
    }

    fn named(&mut self, name: &str) -> Option<&mut Parameter> {
        let number: usize = name.strip_prefix('$')?.parse().ok()?;
        self.0.get_mut(number.checked_sub(1)?)
    }

    /// Gives the parameter `name` this type, unless it has one already.
    fn note(&mut self, name: Option<&str>, ty: Option<Type>) {
        if let Some(name) = name
            && let Some(parameter) = self.named(name)
        {
            parameter.ty = parameter.ty.or(ty);
        }
    }

    /// Parses the statement with its placeholders. It numbers each `?`, and turns `= any($1)` into
    /// `= ($1)`, which gives the type of the list's items.
    fn parse(
        &mut self,
        text: &str,
        spellings: &mut HashMap<String, String>,
    ) -> Option<ast::Statement> {
        let mut tokens: Vec<Token> = Vec::new();
        let mut marks = 0;
        let mut written = Tokenizer::new(&GenericDialect, text)
            .tokenize_with_location()
            .ok()?;
        written.retain(|it| !matches!(it.token, Token::Whitespace(_)));
        let mut written = sql::find_json_operators(written);
        sql::name_conflict_targets(&mut written);
        for mut token in written.into_iter().map(|it| it.token) {
            match &mut token {
                Token::Word(word) => {
                    word.value = word.value.to_lowercase();
                    if word.value == ID_COLUMN {
                        spellings.insert(ID_COLUMN.to_owned(), ID_COLUMN.to_owned());
                    }
                }
                Token::Placeholder(name) => {
                    if name.as_str() == "?" {
                        marks += 1;
                        *name = format!("${marks}");
                    }
                    match tokens.as_slice() {
                        [.., Token::AtArrow | Token::ArrowAt] => {
                            self.note(Some(name.as_str()), Some(Type::Json))
                        }
                        [.., Token::Word(word)]
                            if matches!(word.keyword, Keyword::LIMIT | Keyword::OFFSET) =>
                        {
                            self.note(Some(name.as_str()), Some(Type::Int));
                        }
                        [.., Token::Word(word), Token::LParen]
                            if matches!(
                                word.keyword,
                                Keyword::ANY | Keyword::SOME | Keyword::ALL
                            ) =>
                        {
                            self.named(name.as_str())?.is_list = true;
                            tokens.remove(tokens.len() - 2);
                        }
                        _ => {}
                    }
                }
                _ => {}
            }
            tokens.push(token);
        }
        let mut parser = Parser::new(&GenericDialect)
            .with_recursion_limit(4 * limits::SQL_DEPTH)
            .with_tokens(tokens);
        parser.parse_statement().ok()
    }

    /// Takes types from casts. That works even in a statement that cannot be planned without its
    /// values.
    fn read_casts(&mut self, statement: &ast::Statement, state: &SessionState) {
        let no_columns = DFSchema::empty();
        let _ = visit_expressions(statement, |expr: &ast::Expr| {
            if let ast::Expr::Cast { expr: operand, .. } = expr
                && let Some(name) = written_name(operand)
            {
                let cast = ast::ExprWithAlias {
                    expr: expr.clone(),
                    alias: None,
                };
                let planned = state
                    .create_logical_expr_from_sql_expr(cast, &no_columns)
                    .ok();
                self.note(
                    Some(name),
                    planned.and_then(|cast| type_in(&cast, &no_columns)),
                );
            }
            ControlFlow::<()>::Continue(())
        });
    }

    fn read_insert(&mut self, insert: &ast::Insert, scope: &Scope) {
        let TableObject::TableName(name) = &insert.table else {
            return;
        };
        let Some(table) = last_part(name).and_then(|name| scope.find(name)) else {
            return;
        };
        let Some(source) = &insert.source else { return };
        let type_at = |place: usize| match insert.columns.get(place) {
            Some(name) => table
                .position(last_part(name)?)
                .ok()
                .map(|position| table.columns()[position].ty),
            None => table.spec().columns.get(place).map(|column| column.ty),
        };
        match &*source.body {
            SetExpr::Values(values) => {
                for (place, cell) in values.rows.iter().flat_map(|row| row.iter().enumerate()) {
                    self.note(written_name(cell), type_at(place));
                }
            }
            SetExpr::Select(select) => {
                for (place, item) in select.projection.iter().enumerate() {
                    // After a wildcard, it is not known which column an item goes to.
                    let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) =
                        item
                    else {
                        break;
                    };
                    self.note(written_name(expr), type_at(place));
                }
            }
            _ => {}
        }
    }

    fn read_plan(&mut self, plan: &LogicalPlan) -> datafusion::error::Result<TreeNodeRecursion> {
        plan.apply_with_subqueries(|operator| {
            let schema = merge_schema(&operator.inputs());
            if let LogicalPlan::Filter(filter) = operator {
                self.note(planned_name(&filter.predicate), Some(Type::Bool));
            }
            operator.apply_expressions(|expr| {
                expr.apply(|part| {
                    self.read_expr(part, &schema);
                    Ok(TreeNodeRecursion::Continue)
                })
            })
        })
    }

    fn read_expr(&mut self, expr: &Expr, schema: &DFSchema) {
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                self.read_operand(left, *op, right, schema);
                self.read_operand(right, *op, left, schema);
            }
            Expr::Not(operand) => self.note(planned_name(operand), Some(Type::Bool)),
            Expr::Between(test) => self.read_alike(&[&*test.expr, &*test.low, &*test.high], schema),
            Expr::InList(test) => {
                let operands: Vec<&Expr> = std::iter::once(&*test.expr).chain(&test.list).collect();
                self.read_alike(&operands, schema);
            }
            Expr::InSubquery(test) => {
                let first = test.subquery.subquery.schema().fields().first();
                self.note(
                    planned_name(&test.expr),
                    first.and_then(|field| known_type(field)),
                );
            }
            Expr::Case(case) => {
                let mut results: Vec<&Expr> = case.else_expr.as_deref().into_iter().collect();
                for (when, then) in &case.when_then_expr {
                    match case.expr.as_deref() {
                        Some(operand) => self.read_alike(&[operand, &**when], schema),
                        None => self.note(planned_name(when), Some(Type::Bool)),
                    }
                    results.push(&**then);
                }
                self.read_alike(&results, schema);
            }
            Expr::ScalarFunction(call)
                if matches!(
                    call.name(),
                    "coalesce" | "nvl" | "ifnull" | "nullif" | "greatest" | "least"
                ) =>
            {
                self.read_alike(&Vec::from_iter(&call.args), schema);
            }
            Expr::ScalarFunction(call) => self.read_call(call, schema),
            _ => {}
        }
    }

    fn read_operand(&mut self, operand: &Expr, op: Operator, other: &Expr, schema: &DFSchema) {
        let Some(name) = planned_name(operand) else {
            return;
        };
        let ty = match (op, type_in(other, schema)) {
            (Operator::And | Operator::Or, _) => Some(Type::Bool),
            (Operator::Plus, Some(Type::Date)) => Some(Type::Int),
            // What is added to a timestamp is an interval, which is sent as text.
            (Operator::Plus, Some(Type::Timestamp)) => None,
            (Operator::StringConcat, ty) => ty.filter(|ty| *ty == Type::Bytes),
            (_, ty) => ty,
        };
        self.note(Some(name), ty);
    }

    /// Gives the parameters among `operands` the type of the others.
    fn read_alike(&mut self, operands: &[&Expr], schema: &DFSchema) {
        let mut others = operands
            .iter()
            .filter(|operand| planned_name(operand).is_none());
        let ty = others.find_map(|operand| type_in(operand, schema));
        for operand in operands {
            self.note(planned_name(operand), ty);
        }
    }

    fn read_call(&mut self, call: &ScalarFunction, schema: &DFSchema) {
        if call
            .args
            .iter()
            .all(|argument| planned_name(argument).is_none())
        {
            return;
        }
        let given: Option<Vec<FieldRef>> = call
            .args
            .iter()
            .map(|argument| field_in(argument, schema))
            .collect();
        let taken = given
            .and_then(|fields| fields_with_udf(&fields, &*call.func).ok())
            .unwrap_or_default();
        for (argument, field) in call.args.iter().zip(&taken) {
            self.note(planned_name(argument), known_type(field));
        }
    }
}
