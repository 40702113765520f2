//! A small lexer that splits SQL into statements, at the semicolons outside quotes, quoted names,
//! dollar quotes and comments.
//!
//! A statement starts at its first word, so the comments and space before it are left out, and none
//! is empty.

/// An incremental splitter, for SQL that arrives in whole lines.
#[derive(Default)]
pub struct Statements {
    /// The text so far of the statement that has not ended.
    text: String,
    /// How much of `text` is known to be whole tokens.
    scanned: usize,
}

impl Statements {
    /// Adds one line or more, and returns the statements that end there.
    pub fn push(&mut self, lines: &str) -> Vec<String> {
        self.text.push_str(lines);
        self.text.push('\n');
        let mut ended = Vec::new();
        let mut start = 0;
        while let Some(length) = token_length(&self.text[self.scanned..]) {
            let from = self.scanned;
            let to = self.scanned + length;
            let token = &self.text[from..to];
            if token == ";" {
                if from > start {
                    ended.push(self.text[start..from].trim_end().to_owned());
                }
                start = to;
            } else if from == start
                && (token.trim().is_empty() || token.starts_with("--") || token.starts_with("/*"))
            {
                start = to;
            }
            self.scanned = to;
        }
        self.text.drain(..start);
        self.scanned -= start;
        ended
    }

    /// What follows the last semicolon. It is empty unless a statement has begun or a comment is
    /// open.
    pub fn unfinished(&self) -> &str {
        self.text.trim_end()
    }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The length in bytes of the first token, or `None` if there is none or it is not closed.
///
/// A doubled quote reads as two quoted tokens side by side, which comes to the same.
fn token_length(text: &str) -> Option<usize> {
    let first = text.chars().next()?;
    let rest = &text[first.len_utf8()..];
    match first {
        '\'' | '"' | '`' => rest.find(first).map(|end| end + 2),
        'e' | 'E' if rest.starts_with('\'') => escaped_length(text.as_bytes()),
        '-' if rest.starts_with('-') => text.find('\n'),
        '/' if rest.starts_with('*') => comment_length(text.as_bytes()),
        // A dollar quote such as `$tag$ .. $tag$`, or else a parameter such as `$1`.
        '$' => {
            let tag = rest.find(|c: char| !is_word(c))?;
            if !rest[tag..].starts_with('$') {
                return Some(1 + tag);
            }
            let (quote, body) = text.split_at(tag + 2);
            body.find(quote).map(|end| end + 2 * quote.len())
        }
        _ if is_word(first) => text.find(|c: char| !is_word(c) && c != '$'),
        _ => Some(first.len_utf8()),
    }
}

/// The length of an escape string, `E'...'`, in which a backslash escapes a quote.
fn escaped_length(text: &[u8]) -> Option<usize> {
    let mut at = 2;
    loop {
        at += match text.get(at..)? {
            [b'\\', ..] | [b'\'', b'\'', ..] => 2,
            [b'\'', ..] => return Some(at + 1),
            _ => 1,
        };
    }
}

/// The length of a block comment, `/* ... */`, which may nest.
fn comment_length(text: &[u8]) -> Option<usize> {
    let mut at = 2;
    let mut depth = 1usize;
    while depth > 0 {
        match text.get(at..)? {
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
    Some(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_semicolon_ends_a_statement() {
        for statement in [
            "select 'a;''b;', \"c;\"\"d\", `e;`, 'é\\'",
            "select E'a\\';''\\';', date'2024-01-31'",
            "select $$a;$$, $x$ $$; $x$, $1, a$b$",
            "select 1 -- it's; so\n+ 2",
            "select /* a; /* b; */ it's; */ 'c\n;\nd'",
        ] {
            let script = format!("-- first;\n;; /* a\n; */ {statement} ; select 2; -- last");
            let mut statements = Statements::default();
            let by_line: Vec<String> = script
                .lines()
                .flat_map(|line| statements.push(line))
                .collect();
            assert_eq!(by_line, [statement, "select 2"]);
            assert_eq!(statements.unfinished(), "");
            assert_eq!(statements.push(&script), by_line);
        }
    }

    #[test]
    fn what_has_no_end_is_kept() {
        for rest in [
            "select 2",
            "select 'a;",
            "select $a$;",
            "select e'\\';",
            "/* a;",
        ] {
            let mut statements = Statements::default();
            assert_eq!(statements.push(&format!("select 1; {rest}")), ["select 1"]);
            assert_eq!(statements.unfinished(), rest);
        }
    }
}
