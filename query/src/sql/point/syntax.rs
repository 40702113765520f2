//! Recognizing the syntax of a point statement in its tokens:
//!
//! ```text
//! SELECT {* | column [[AS] name]}, .. FROM table [[AS] name]
//!   [WHERE condition [AND ..]] [ORDER BY column [ASC | DESC], ..] [LIMIT value] [OFFSET value]
//!   [FOR UPDATE]
//! INSERT INTO table [(column, ..)] VALUES ({value | DEFAULT}, ..) [RETURNING ..]
//! UPDATE table SET column = [column {+ | -}] value, .. WHERE .. [RETURNING ..]
//! DELETE FROM table WHERE .. [RETURNING ..]
//! ```
//!
//! A condition compares a column with a literal or a parameter, or tests it for NULL. Or it says that a function of
//! a column, or a part of its JSON, equals one. All names are given in lower case.

use std::collections::HashMap;

use datafusion::sql::sqlparser::keywords::{
    Keyword, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_IDENTIFIER, RESERVED_FOR_TABLE_ALIAS,
};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use withy_model::{Comparison, Decimal, ID_COLUMN, Value};

use crate::plan::SCHEMA;
use crate::sql::dialect::Grammar;
use crate::sql::tokens::spell;

/// Words that may mean something else where a name could stand, beside the parser's own lists.
const NO_NAMES: [&str; 22] = [
    "all",
    "and",
    "any",
    "array",
    "as",
    "case",
    "current_catalog",
    "current_date",
    "current_time",
    "current_timestamp",
    "current_user",
    "distinct",
    "false",
    "isnull",
    "localtime",
    "localtimestamp",
    "not",
    "notnull",
    "null",
    "session_user",
    "top",
    "true",
];
/// Deeper parentheses are left to the parser, which has the limit for them.
const MOST_DEPTH: usize = 16;

/// What a statement does with its rows.
#[derive(Debug, Default, PartialEq)]
pub(super) enum Verb {
    #[default]
    Read,
    Lock,
    /// A value of `None` is DEFAULT.
    Insert {
        columns: Vec<String>,
        values: Vec<Option<Source>>,
    },
    Update(Vec<Assignment>),
    Delete,
}

#[derive(Debug, PartialEq)]
pub(super) struct Assignment {
    pub column: String,
    /// 1 or -1 if the value is added to the column or taken from it, and 0 if it replaces it.
    pub sign: i8,
    pub value: Source,
}

/// What a column is given.
#[derive(Debug, PartialEq)]
pub(super) enum Source {
    Operand(Operand),
    /// `now()` or `current_timestamp`.
    Now,
}

/// The rows that a statement is about, and what it gives of them.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Select {
    pub verb: Verb,
    pub items: Vec<Item>,
    pub table: String,
    pub conditions: Vec<Condition>,
    pub order: Vec<SortKey>,
    pub limit: Option<Operand>,
    pub offset: Option<Operand>,
    /// How many it takes.
    pub parameters: usize,
    /// How it spells the names that it quotes.
    pub spellings: HashMap<String, String>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Item {
    All,
    Column { name: String, alias: Option<String> },
}

#[derive(Debug, PartialEq)]
pub(super) struct Condition {
    /// A column's name, or with `is_computed` the text of an expression.
    pub column: String,
    pub is_computed: bool,
    pub comparison: Comparison,
    /// `None` in a test for NULL.
    pub operand: Option<Operand>,
}

#[derive(Debug, PartialEq)]
pub(super) struct SortKey {
    pub column: String,
    pub is_descending: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Operand {
    Literal(Value),
    /// By its index, from 0.
    Parameter(usize),
}

impl Operand {
    pub fn value(&self, parameters: &[Value]) -> Value {
        match self {
            Self::Literal(value) => value.clone(),
            Self::Parameter(index) => parameters[*index].clone(),
        }
    }
}

struct Cursor {
    /// Last first.
    tokens: Vec<Token>,
    /// The names that stand before those of columns.
    qualifiers: Vec<String>,
    spellings: HashMap<String, String>,
    marks: usize,
    highest_number: usize,
}

impl Select {
    pub fn parse(text: &str) -> Option<Self> {
        let start = text.trim_start().get(..6)?;
        let is_comment = start.starts_with("--") || start.starts_with("/*");
        let is_verb = |verb: &str| start.eq_ignore_ascii_case(verb);
        (is_comment
            || ["select", "insert", "update", "delete"]
                .into_iter()
                .any(is_verb))
        .then_some(())?;
        let mut tokens = Tokenizer::new(&Grammar, text).tokenize().ok()?;
        tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
        tokens.reverse();
        let mut cursor = Cursor {
            tokens,
            qualifiers: Vec::new(),
            spellings: HashMap::new(),
            marks: 0,
            highest_number: 0,
        };
        cursor.statement()
    }
}

impl Cursor {
    fn take(&mut self, token: &Token) -> bool {
        self.tokens.pop_if(|next| next == token).is_some()
    }

    fn take_keyword(&mut self, keyword: Keyword) -> bool {
        let is_it = |next: &mut Token| matches!(next, Token::Word(it) if it.keyword == keyword);
        self.tokens.pop_if(is_it).is_some()
    }

    fn expect(&mut self, keyword: Keyword) -> Option<()> {
        self.take_keyword(keyword).then_some(())
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take(&Token::Comma) {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn statement(&mut self) -> Option<Select> {
        let Token::Word(verb) = self.tokens.pop()? else {
            return None;
        };
        let mut select = Select::default();
        let mut alias = None;
        match verb.keyword {
            Keyword::SELECT => alias = self.select(&mut select)?,
            Keyword::INSERT => self.insert(&mut select)?,
            Keyword::UPDATE => {
                select.table = self.table()?;
                self.expect(Keyword::SET)?;
                select.verb = Verb::Update(self.list(Self::assignment)?);
                self.filter(&mut select)?;
            }
            Keyword::DELETE => {
                self.expect(Keyword::FROM)?;
                select.table = self.table()?;
                select.verb = Verb::Delete;
                self.filter(&mut select)?;
            }
            _ => return None,
        }
        if verb.keyword != Keyword::SELECT && self.take_keyword(Keyword::RETURNING) {
            select.items = self.list(Self::item)?;
        }
        self.take(&Token::SemiColon);
        let visible_name = alias.as_ref().unwrap_or(&select.table);
        let is_whole = self.tokens.is_empty()
            && self.qualifiers.iter().all(|it| it == visible_name)
            && (self.marks == 0 || self.highest_number == 0);
        select.parameters = self.marks + self.highest_number;
        select.spellings = std::mem::take(&mut self.spellings);
        is_whole.then_some(select)
    }

    /// Returns the table's alias.
    fn select(&mut self, select: &mut Select) -> Option<Option<String>> {
        select.items = self.list(Self::item)?;
        self.expect(Keyword::FROM)?;
        select.table = self.table()?;
        let alias = self.alias()?;
        self.filter(select)?;
        if self.take_keyword(Keyword::ORDER) {
            self.expect(Keyword::BY)?;
            select.order = self.list(Self::sort_key)?;
        }
        select.limit = self.count(Keyword::LIMIT)?;
        select.offset = self.count(Keyword::OFFSET)?;
        if self.take_keyword(Keyword::FOR) {
            self.expect(Keyword::UPDATE)?;
            select.verb = Verb::Lock;
        }
        Some(alias)
    }

    fn insert(&mut self, select: &mut Select) -> Option<()> {
        self.expect(Keyword::INTO)?;
        select.table = self.table()?;
        let mut columns = Vec::new();
        if self.take(&Token::LParen) {
            columns = self.list(Self::name)?;
            self.take(&Token::RParen).then_some(())?;
        }
        self.expect(Keyword::VALUES)?;
        self.take(&Token::LParen).then_some(())?;
        let values = self.list(|it| {
            if it.take_keyword(Keyword::DEFAULT) {
                Some(None)
            } else {
                it.source().map(Some)
            }
        })?;
        select.verb = Verb::Insert { columns, values };
        self.take(&Token::RParen).then_some(())
    }

    fn assignment(&mut self) -> Option<Assignment> {
        let column = self.name()?;
        self.take(&Token::Eq).then_some(())?;
        let mut sign = 0;
        if let [
            ..,
            Token::Plus | Token::Minus | Token::Period,
            Token::Word(_),
        ] = self.tokens[..]
        {
            (self.column()? == column).then_some(())?;
            sign = match self.tokens.pop()? {
                Token::Plus => 1,
                Token::Minus => -1,
                _ => return None,
            };
        }
        Some(Assignment {
            column,
            sign,
            value: self.source()?,
        })
    }

    fn source(&mut self) -> Option<Source> {
        if let [.., Token::RParen, Token::LParen, Token::Word(name)] = &self.tokens[..]
            && name.quote_style.is_none()
            && name.value.eq_ignore_ascii_case("now")
        {
            self.tokens.truncate(self.tokens.len() - 3);
            Some(Source::Now)
        } else if self.take_keyword(Keyword::CURRENT_TIMESTAMP) {
            Some(Source::Now)
        } else {
            self.operand().map(Source::Operand)
        }
    }

    fn table(&mut self) -> Option<String> {
        let name = self.name()?;
        if name == SCHEMA && self.take(&Token::Period) {
            self.name()
        } else {
            Some(name)
        }
    }

    fn filter(&mut self, select: &mut Select) -> Option<()> {
        if self.take_keyword(Keyword::WHERE) {
            self.conditions(&mut select.conditions, 0)?;
        }
        Some(())
    }

    /// It takes nothing unless the next token is a name.
    fn name(&mut self) -> Option<String> {
        let Some(Token::Word(word)) = self.tokens.last() else {
            return None;
        };
        let lower = word.value.to_lowercase();
        let reserved = [
            RESERVED_FOR_COLUMN_ALIAS,
            RESERVED_FOR_IDENTIFIER,
            RESERVED_FOR_TABLE_ALIAS,
        ];
        match word.quote_style {
            // Naming it changes what `*` stands for.
            _ if lower == ID_COLUMN => return None,
            Some('"') if !lower.is_empty() => {
                self.spellings.insert(lower.clone(), word.value.clone());
            }
            Some(_) => return None,
            None if NO_NAMES.contains(&&*lower) || word.keyword == Keyword::USER => return None,
            None if reserved.iter().any(|list| list.contains(&word.keyword)) => return None,
            None => {}
        }
        self.tokens.pop();
        Some(lower)
    }

    fn alias(&mut self) -> Option<Option<String>> {
        if self.take_keyword(Keyword::AS) {
            return self.name().map(Some);
        }
        // Without AS, a keyword may be an operator or a clause.
        let is_plain = matches!(self.tokens.last(), Some(Token::Word(it))
            if it.keyword == Keyword::NoKeyword);
        Some(is_plain.then(|| self.name()).flatten())
    }

    /// Takes the `t.` before a column, if there is one.
    fn qualifier(&mut self) -> Option<()> {
        if let [.., Token::Period, Token::Word(_)] = self.tokens[..] {
            let qualifier = self.name()?;
            self.qualifiers.push(qualifier);
            self.tokens.pop();
        }
        Some(())
    }

    fn column(&mut self) -> Option<String> {
        self.qualifier()?;
        self.name()
    }

    fn item(&mut self) -> Option<Item> {
        self.qualifier()?;
        if self.take(&Token::Mul) {
            return Some(Item::All);
        }
        Some(Item::Column {
            name: self.name()?,
            alias: self.alias()?,
        })
    }

    fn conditions(&mut self, all: &mut Vec<Condition>, depth: usize) -> Option<()> {
        loop {
            if depth < MOST_DEPTH && self.take(&Token::LParen) {
                self.conditions(all, depth + 1)?;
                self.take(&Token::RParen).then_some(())?;
            } else {
                self.condition(all)?;
            }
            if !self.take_keyword(Keyword::AND) {
                return (all.len() <= MOST_DEPTH).then_some(());
            }
        }
    }

    fn condition(&mut self, all: &mut Vec<Condition>) -> Option<()> {
        let (column, is_computed) = self.subject()?;
        let mut add = |comparison, operand| {
            all.push(Condition {
                column: column.clone(),
                is_computed,
                comparison,
                operand,
            });
        };
        if self.take_keyword(Keyword::BETWEEN) {
            add(Comparison::GreaterOrEqual, Some(self.operand()?));
            self.expect(Keyword::AND)?;
            add(Comparison::LessOrEqual, Some(self.operand()?));
        } else if self.take_keyword(Keyword::IS) {
            let is_negated = self.take_keyword(Keyword::NOT);
            self.expect(Keyword::NULL)?;
            add(
                [Comparison::IsNull, Comparison::IsNotNull][usize::from(is_negated)],
                None,
            );
        } else {
            let comparison = match self.tokens.pop()? {
                Token::Eq => Comparison::Equal,
                Token::Neq => Comparison::NotEqual,
                Token::Lt => Comparison::Less,
                Token::LtEq => Comparison::LessOrEqual,
                Token::Gt => Comparison::Greater,
                Token::GtEq => Comparison::GreaterOrEqual,
                _ => return None,
            };
            add(comparison, Some(self.operand()?));
        }
        Some(())
    }

    /// Takes `column`, `column -> 'a' ->> 'b'`, or a function of either. Returns whether it is more than a column.
    fn subject(&mut self) -> Option<(String, bool)> {
        let mut tokens = Vec::new();
        if let [.., Token::LParen, Token::Word(_)] = self.tokens[..] {
            tokens.extend([self.tokens.pop()?, self.tokens.pop()?]);
        }
        let is_call = !tokens.is_empty();
        let column = self.column()?;
        tokens.push(Token::make_word(&column, Some('"')));
        while let [
            ..,
            Token::SingleQuotedString(_),
            Token::Arrow | Token::LongArrow | Token::HashLongArrow,
        ] = self.tokens[..]
        {
            tokens.extend([self.tokens.pop()?, self.tokens.pop()?]);
        }
        if is_call {
            tokens.push(self.tokens.pop_if(|it| *it == Token::RParen)?);
        }
        Some(if tokens.len() == 1 {
            (column, false)
        } else {
            (spell(&tokens), true)
        })
    }

    fn operand(&mut self) -> Option<Operand> {
        let sign = if self.take(&Token::Minus) { "-" } else { "" };
        let value = match self.tokens.pop()? {
            Token::Number(digits, false) if digits.contains('.') => {
                Value::Decimal(Decimal::parse(&format!("{sign}{digits}"))?)
            }
            Token::Number(digits, false) => Value::Int(format!("{sign}{digits}").parse().ok()?),
            _ if !sign.is_empty() => return None,
            Token::SingleQuotedString(text) => Value::Text(text),
            Token::Word(word) if word.keyword == Keyword::NULL => Value::Null,
            Token::Word(word) if word.keyword == Keyword::TRUE => Value::Bool(true),
            Token::Word(word) if word.keyword == Keyword::FALSE => Value::Bool(false),
            Token::Placeholder(name) if name == "?" => {
                self.marks += 1;
                return Some(Operand::Parameter(self.marks - 1));
            }
            Token::Placeholder(name) => {
                let number = usize::from(name.strip_prefix('$')?.parse::<u16>().ok()?);
                self.highest_number = self.highest_number.max(number);
                return Some(Operand::Parameter(number.checked_sub(1)?));
            }
            _ => return None,
        };
        Some(Operand::Literal(value))
    }

    fn sort_key(&mut self) -> Option<SortKey> {
        let column = self.column()?;
        let is_descending = !self.take_keyword(Keyword::ASC) && self.take_keyword(Keyword::DESC);
        Some(SortKey {
            column,
            is_descending,
        })
    }

    /// The value of a LIMIT or an OFFSET, if that comes next.
    fn count(&mut self, keyword: Keyword) -> Option<Option<Operand>> {
        if self.take_keyword(keyword) {
            self.operand().map(Some)
        } else {
            Some(None)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_as_a_mapper_writes_it_is_recognized() {
        let text = r#"SELECT "t"."Id", t.name AS n FROM public."t"
            WHERE ("t"."Id" BETWEEN $2 AND -5 AND name IS NOT NULL) ORDER BY name DESC LIMIT $1;"#;
        let select = Select::parse(text).unwrap();
        assert_eq!((&*select.table, select.parameters), ("t", 2));
        assert_eq!(select.spellings["id"], "Id");
        let operands: Vec<_> = select.conditions.iter().map(|it| &it.operand).collect();
        let bound = Some(Operand::Literal(Value::Int(-5)));
        assert_eq!(operands, [&Some(Operand::Parameter(1)), &bound, &None]);
        assert!(select.order[0].is_descending);
    }

    #[test]
    fn a_write_may_take_the_time() {
        let select = Select::parse("insert into t values (NOW(), CURRENT_TIMESTAMP)").unwrap();
        let Verb::Insert { values, .. } = select.verb else {
            panic!()
        };
        assert_eq!(values, [Some(Source::Now), Some(Source::Now)]);
    }

    #[test]
    fn anything_more_is_declined() {
        for text in [
            "select distinct k from t where k = 1",
            "select all k from t where k = 1",
            "select k isnull from t where k = 1",
            "select current_date from t where k = 1",
            "select _id from t where k = 1",
            "select * exclude v from t where k = 1",
            "select u.k from t where k = 1",
            "select t.k from t u where k = 1",
            "select k from t, u where k = 1",
            "select k from t natural join u where k = 1",
            "select k from t where k = 1 or k = 2",
            "select k from t where k = 1 + 1",
            "select k from t where k = 1e3",
            "select k from t where k = - $1",
            "select k from t where k = 'a' 'b'",
            "select k from t where k = $1 and v = ?",
            "select k from t where k = $0",
            "select k from t where k = 1 for update nowait",
            "update t set v = w + 1 where k = 1",
            "update t set v = v + 1 * 2 where k = 1",
            "update t set v = 1 from u where k = 1",
            "update t set v = now() + 1 where k = 1",
            "insert into t values (current_timestamp(0))",
            "delete t where k = 1",
            "insert into t values (1), (2)",
            "insert into t values (1) on conflict do nothing",
            "select k from t where k = 1; select 1",
            "select k from t order by k nulls first limit 1",
            "select k from t order by 1 limit 1",
        ] {
            assert_eq!(Select::parse(text), None, "{text}");
        }
    }
}
