//! The SQL dialect: the parser's generic one, with PostgreSQL's operator precedence.
//!
//! The generic one binds `||` as tightly as `*` and a prefix `~` more tightly than `+`, and takes
//! all that follows IS DISTINCT FROM for its operand.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword::{ALL, ANY, DISTINCT, FROM, IN, IS, NOT, SOME};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

#[derive(Debug)]
pub(super) struct Grammar;

/// Parses an IN, ANY or ALL whose brackets start with another bracket, and fails on anything else.
/// The parser itself guesses wrongly whether such brackets hold a query or a list.
fn test_of_bracketed(parser: &mut Parser<'_>, left: &Expr) -> Result<Expr, ParserError> {
    let open = |parser: &mut Parser<'_>| {
        let is_double =
            parser.consume_token(&Token::LParen) && parser.peek_token_ref().token == Token::LParen;
        if is_double {
            Ok(Box::new(left.clone()))
        } else {
            Err(ParserError::ParserError(String::new()))
        }
    };
    let query = |parser: &mut Parser<'_>| {
        parser
            .parse_query()
            .and_then(|it| parser.expect_token(&Token::RParen).map(|_| it))
    };
    let negated = parser.parse_keyword(NOT);
    if parser.parse_keyword(IN) {
        let expr = open(parser)?;
        if let Some(subquery) = parser.maybe_parse(query)? {
            return Ok(Expr::InSubquery {
                expr,
                subquery,
                negated,
            });
        }
        let list = parser.parse_comma_separated(Parser::parse_expr)?;
        return parser.expect_token(&Token::RParen).map(|_| Expr::InList {
            expr,
            list,
            negated,
        });
    }
    let compare_op = match parser.next_token().token {
        Token::Eq if !negated => BinaryOperator::Eq,
        Token::Neq if !negated => BinaryOperator::NotEq,
        Token::Lt if !negated => BinaryOperator::Lt,
        Token::LtEq if !negated => BinaryOperator::LtEq,
        Token::Gt if !negated => BinaryOperator::Gt,
        Token::GtEq if !negated => BinaryOperator::GtEq,
        _ => return Err(ParserError::ParserError(String::new())),
    };
    let quantifier = parser.expect_one_of_keywords(&[ALL, ANY, SOME])?;
    let left = open(parser)?;
    let right = Box::new(Expr::Subquery(query(parser)?));
    Ok(match quantifier {
        ALL => Expr::AllOp {
            left,
            compare_op,
            right,
        },
        _ => Expr::AnyOp {
            left,
            compare_op,
            right,
            is_some: quantifier == SOME,
        },
    })
}

/// Implements each of these flags of a dialect as the generic one does.
macro_rules! as_generic {
    ($($feature:ident)*) => {
        $(fn $feature(&self) -> bool {
            GenericDialect.$feature()
        })*
    };
}

impl Dialect for Grammar {
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        GenericDialect.is_delimited_identifier_start(character)
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        PostgreSqlDialect {}.is_identifier_part(character)
    }

    fn supports_alter_column_type_using(&self) -> bool {
        true
    }

    fn prec_value(&self, class: Precedence) -> u8 {
        PostgreSqlDialect {}.prec_value(class)
    }

    fn get_next_precedence(&self, parser: &Parser<'_>) -> Option<Result<u8, ParserError>> {
        use Token::*;
        match parser.peek_token_ref().token {
            Tilde
            | TildeAsterisk
            | ExclamationMarkTilde
            | ExclamationMarkTildeAsterisk
            | DoubleTilde
            | DoubleTildeAsterisk
            | ExclamationMarkDoubleTilde
            | ExclamationMarkDoubleTildeAsterisk => Some(Ok(self.prec_value(Precedence::PgOther))),
            _ => PostgreSqlDialect {}.get_next_precedence(parser),
        }
    }

    fn parse_prefix(&self, parser: &mut Parser<'_>) -> Option<Result<Expr, ParserError>> {
        parser.consume_token(&Token::Tilde).then(|| {
            let operand = parser.parse_subexpr(self.prec_value(Precedence::PgOther))?;
            Ok(Expr::UnaryOp {
                op: UnaryOperator::BitwiseNot,
                expr: Box::new(operand),
            })
        })
    }

    fn parse_infix(
        &self,
        parser: &mut Parser<'_>,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        if let Some(test) = parser
            .maybe_parse(|parser| test_of_bracketed(parser, left))
            .transpose()
        {
            return Some(test);
        }
        let make: fn(Box<Expr>, Box<Expr>) -> Expr = if parser.parse_keywords(&[IS, DISTINCT, FROM])
        {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
            Expr::IsNotDistinctFrom
        } else if parser.consume_token(&Token::Sharp) {
            |left, right| Expr::BinaryOp {
                left,
                op: BinaryOperator::PGBitwiseXor,
                right,
            }
        } else {
            return None;
        };
        Some(
            parser
                .parse_subexpr(precedence)
                .map(|right| make(Box::new(left.clone()), Box::new(right))),
        )
    }

    fn supports_insert_table_alias(&self) -> bool {
        true
    }

    as_generic! {
        supports_unicode_string_literal supports_partition_by_after_order_by supports_group_by_expr
        supports_group_by_with_modifier supports_left_associative_joins_without_parens
        supports_connect_by supports_pipe_operator supports_window_function_null_treatment_arg
        supports_dictionary_syntax supports_window_clause_named_window_reference
        supports_select_wildcard_except support_map_literal_syntax allow_extract_custom
        allow_extract_single_quotes supports_extract_comma_syntax
        supports_parens_around_table_factor supports_values_as_table_factor
        supports_create_index_with_clause supports_explain_with_utility_options supports_limit_comma
        supports_from_first_select supports_projection_trailing_commas
        supports_asc_desc_in_column_definition supports_try_convert supports_bitwise_shift_operators
        supports_named_fn_args_with_assignment_operator supports_struct_literal
        supports_empty_projections supports_nested_comments supports_string_escape_constant
        supports_array_typedef_with_brackets supports_filter_during_aggregation
        supports_select_wildcard_exclude supports_data_type_signed_suffix supports_interval_options
        supports_quote_delimited_string supports_select_wildcard_replace
        supports_select_wildcard_ilike supports_select_wildcard_rename supports_prewhere
        supports_with_fill supports_limit_by supports_interpolate supports_settings
        supports_select_format supports_constraint_keyword_without_name supports_key_column_option
        supports_comma_separated_trim supports_cte_without_as
        supports_select_item_multi_column_alias
    }
}
