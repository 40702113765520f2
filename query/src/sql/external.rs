//! The syntax of CREATE EXTERNAL TABLE, which the parser knows only in another dialect.

use datafusion::sql::sqlparser::ast::helpers::stmt_create_table::CreateTableBuilder;
use datafusion::sql::sqlparser::ast::{
    CreateTable, CreateTableOptions, Expr, Ident, SqlOption, Statement, Value,
};
use datafusion::sql::sqlparser::keywords::Keyword::*;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use withy_model::{FileSet, Result};

/// `NAME [=] VALUE`, or a name alone for one that is on.
fn option(parser: &mut Parser<'_>) -> Result<SqlOption, ParserError> {
    let key = parser.parse_identifier()?;
    let has_sign = parser.consume_token(&Token::Eq);
    let value = match parser.peek_token().token {
        Token::Comma | Token::RParen if !has_sign => Value::Boolean(true),
        _ => parser.parse_value()?.value,
    };
    let value = Expr::value(value);
    Ok(SqlOption::KeyValue { key, value })
}

/// `None`, with nothing read, for any other statement. The format becomes the first of the options.
pub(super) fn parse(parser: &mut Parser<'_>) -> Result<Option<Statement>, ParserError> {
    let replaces = parser.parse_keywords(&[CREATE, OR, REPLACE, EXTERNAL]);
    if !replaces && !parser.parse_keywords(&[CREATE, EXTERNAL]) {
        return Ok(None);
    }
    parser.expect_keyword_is(TABLE)?;
    let if_not_exists = !replaces && parser.parse_keywords(&[IF, NOT, EXISTS]);
    let name = parser.parse_object_name(false)?;
    let (columns, constraints) = parser.parse_columns()?;
    parser.expect_keywords(&[STORED, AS])?;
    let format: Ident = parser.parse_identifier()?;
    let mut options = vec![SqlOption::Ident(format)];
    parser.expect_keyword_is(LOCATION)?;
    let location = parser.parse_literal_string()?;
    if parser.parse_one_of_keywords(&[OPTIONS, WITH]).is_some() {
        parser.expect_token(&Token::LParen)?;
        options.extend(parser.parse_comma_separated(option)?);
        parser.expect_token(&Token::RParen)?;
    }
    while parser.consume_token(&Token::SemiColon) {}
    parser.expect_token(&Token::EOF)?;
    let create = CreateTableBuilder::new(name)
        .external(true)
        .or_replace(replaces)
        .if_not_exists(if_not_exists)
        .columns(columns)
        .constraints(constraints)
        .location(Some(location))
        .table_options(CreateTableOptions::Options(options));
    Ok(Some(Statement::CreateTable(create.build())))
}

/// What a statement from [`parse`] says of its files. `None` for any other CREATE TABLE.
pub(super) fn files_of(create: &CreateTable) -> Option<Result<FileSet>> {
    let CreateTableOptions::Options(options) = &create.table_options else {
        return None;
    };
    let [SqlOption::Ident(format), options @ ..] = &options[..] else {
        return None;
    };
    let location = create.location.clone().filter(|_| create.external)?;
    let option = |it: &SqlOption| match it {
        SqlOption::KeyValue {
            key,
            value: Expr::Value(value),
        } => {
            let text = value.value.clone().into_string();
            Some((
                key.value.to_lowercase(),
                text.unwrap_or_else(|| value.to_string()),
            ))
        }
        _ => None,
    };
    Some(format.value.parse().map(|format| FileSet {
        location,
        format,
        options: options.iter().filter_map(option).collect(),
        pinned: Vec::new(),
    }))
}
