//! What kind of statement some SQL is, read from its keywords.
//!
//! The client does not parse SQL. It needs to know only whether a lost reply leaves the outcome
//! unknown, and whether a statement begins or ends a transaction.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Read,
    Write,
    Commit,
    /// Of the whole transaction.
    Rollback,
    /// BEGIN, SET TRANSACTION, or a statement about a savepoint.
    Control,
}

const ROW_WRITES: [&str; 3] = ["insert", "update", "delete"];

impl Kind {
    pub fn of(statement: &str) -> Self {
        let mut words = Words(statement);
        let first = words.next().unwrap_or_default();
        let starts_with = |keywords: &[&str]| is_among(first, keywords);
        let mut goes_on_with = |keywords: &[&str]| words.any(|word| is_among(word, keywords));
        if starts_with(&ROW_WRITES)
            || starts_with(&["create", "drop", "truncate"])
            || (starts_with(&["with"]) && goes_on_with(&ROW_WRITES))
        {
            Self::Write
        } else if starts_with(&["commit", "end"]) {
            Self::Commit
        } else if starts_with(&["rollback", "abort"]) && !goes_on_with(&["to"]) {
            Self::Rollback
        } else if starts_with(&["begin", "start", "savepoint", "release", "rollback"])
            || (starts_with(&["set"]) && goes_on_with(&["transaction"]))
        {
            Self::Control
        } else {
            Self::Read
        }
    }
}

fn is_among(word: &str, keywords: &[&str]) -> bool {
    keywords.iter().any(|it| word.eq_ignore_ascii_case(it))
}

/// The words outside quotes and comments.
struct Words<'a>(&'a str);

impl<'a> Iterator for Words<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        loop {
            let text = self.0;
            let first = text.chars().next()?;
            let rest = &text[first.len_utf8()..];
            self.0 = match first {
                // A doubled quote reads as two quoted texts side by side, which comes to the same.
                '\'' | '"' | '`' => after(rest, &text[..1]),
                'e' | 'E' if rest.starts_with('\'') => after_escape_string(&rest[1..]),
                '-' if rest.starts_with('-') => after(rest, "\n"),
                '/' if rest.starts_with('*') => after_comment(&rest[1..]),
                '$' => after_dollar(text),
                _ if is_in_word(first) => {
                    let end = text.find(|c| !is_in_word(c) && c != '$');
                    let (word, rest) = text.split_at(end.unwrap_or(text.len()));
                    self.0 = rest;
                    return Some(word);
                }
                _ => rest,
            };
        }
    }
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn after<'a>(text: &'a str, end: &str) -> &'a str {
    text.split_once(end).map_or("", |(_, rest)| rest)
}

/// Skips the rest of `E'...'`, in which a backslash escapes a quote.
fn after_escape_string(text: &str) -> &str {
    let mut at = 0;
    loop {
        at += match text.as_bytes().get(at..) {
            None | Some([]) => return "",
            Some([b'\\', ..] | [b'\'', b'\'', ..]) => 2,
            Some([b'\'', ..]) => return &text[at + 1..],
            Some(_) => 1,
        };
    }
}

/// Skips the rest of a block comment, which may nest.
fn after_comment(text: &str) -> &str {
    let mut at = 0;
    let mut depth = 1usize;
    while depth > 0 {
        match &text.as_bytes()[at..] {
            [] => return "",
            [b'/', b'*', ..] => {
                depth += 1;
                at += 2;
            }
            [b'*', b'/', ..] => {
                depth -= 1;
                at += 2;
            }
            _ => at += 1,
        }
    }
    &text[at..]
}

/// Skips a dollar quote such as `$tag$ .. $tag$`, or else a parameter such as `$1`.
fn after_dollar(text: &str) -> &str {
    let rest = text[1..].trim_start_matches(is_in_word);
    match rest.strip_prefix('$') {
        Some(body) => after(body, &text[..text.len() - body.len()]),
        None => rest,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_all(kind: Kind, statements: &[&str]) {
        for statement in statements {
            assert_eq!(Kind::of(statement), kind, "{statement}");
        }
    }

    #[test]
    fn a_write_is_known_by_its_keywords() {
        let writes = [
            "INSERT into t values (1)",
            " -- select\n drop table t",
            "/* a /* b */ é */create table t",
            "Update t set n = 1",
            "delete from t",
            "truncate t",
            "with u as (select 'it''s', $1, E'\\'') update t set n = 1",
            "with u as (select $a$ ' $a$)DELETE from t",
        ];
        assert_all(Kind::Write, &writes);
    }

    #[test]
    fn quotes_comments_and_longer_names_hold_no_keyword() {
        let reads = [
            "select 'insert'",
            "/* drop */ (select 1)",
            "-- insert",
            "/* insert",
            "",
            "select * from t for update",
            "with u as (select 'update', \"delete\", `insert`) select 1 -- update",
            "with u as (select last_update, delete2, $$ update $$) select E'\\' update \\",
            "set x = 1",
        ];
        assert_all(Kind::Read, &reads);
    }

    #[test]
    fn a_rollback_to_a_savepoint_does_not_end_the_transaction() {
        assert_all(Kind::Commit, &["commit", "END work;"]);
        assert_all(
            Kind::Rollback,
            &["rollback", "ROLLBACK work -- to", "abort"],
        );
        let controls = [
            "begin",
            "start transaction read only",
            "set transaction read only",
            "savepoint a",
            "release a",
            "rollback to a",
            "rollback work TO savepoint a",
        ];
        assert_all(Kind::Control, &controls);
    }
}
