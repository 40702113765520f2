//! Translates PostgreSQL's regular expressions for the `regex` crate.
//!
//! The two differ in escapes, in classes, in letter case and in what is special within a bracket
//! expression, so every literal character is emitted as its code point. Syntax that only the crate
//! has, such as `\p{Greek}` and named groups, is passed through.
//!
//! Both find the leftmost match. Where several start there, the crate prefers earlier alternatives
//! and PostgreSQL the longest match. That never changes whether a text matches.

use std::sync::LazyLock;

use datafusion::common::exec_err;
use datafusion::error::Result;
use regex::{Regex, RegexBuilder};

use super::case::{lower, upper};
use super::regex_escapes::{Item, escaped, from_code_point, invalid, named_class};
use super::regex_flags::Flags;

const TRANSLATION_LIMIT_BYTES: usize = 4 << 20;

/// The characters that have another case, in order. None lies above U+1FFFF.
static CASED: LazyLock<Vec<char>> = LazyLock::new(|| {
    ('A'..='\u{1ffff}')
        .filter(|&it| lower(it) != it || upper(it) != it)
        .collect()
});

pub(super) fn compile(pattern: &str, flags: Flags) -> Result<Regex> {
    let mut translator = Translator {
        rest: pattern,
        flags,
        regex: String::new(),
    };
    translator.options()?;
    translator.body()?;
    let built = RegexBuilder::new(&translator.regex)
        .dot_matches_new_line(!translator.flags.stops_at_lines)
        .multi_line(translator.flags.anchors_at_lines)
        .crlf(translator.flags.has_crlf)
        .swap_greed(translator.flags.swaps_greed)
        .build();
    match built {
        Ok(regex) => Ok(regex),
        Err(regex::Error::CompiledTooBig(_)) => invalid("it is too large"),
        // Only the last line names the cause. Those before it quote the translation, which the user
        // did not write.
        Err(error) => {
            let message = error.to_string();
            let cause = message.lines().next_back().unwrap_or_default();
            invalid(cause.trim_start_matches("error: "))
        }
    }
}

fn starts_with_three_octal_digits(text: &str) -> bool {
    text.chars().take(3).filter(|it| it.is_digit(8)).count() == 3
}

/// A single pass that consumes the pattern from `rest`, and appends its translation to `regex`.
struct Translator<'a> {
    rest: &'a str,
    flags: Flags,
    regex: String,
}

impl<'a> Translator<'a> {
    fn take(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    /// Consumes `start`, if the pattern continues with it.
    fn eat(&mut self, start: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(start) else {
            return false;
        };
        self.rest = rest;
        true
    }

    /// Consumes the pattern through `end`, and returns what came before that.
    fn until(&mut self, end: &str) -> Result<&'a str> {
        let Some((taken, rest)) = self.rest.split_once(end) else {
            return invalid(&format!("a {end} is missing"));
        };
        self.rest = rest;
        Ok(taken)
    }

    fn skip_comment(&mut self, end: char) {
        self.rest = self.rest.split_once(end).map_or("", |(_, rest)| rest);
    }

    /// Reads the embedded options that a pattern may start with, such as `(?i)`.
    fn options(&mut self) -> Result<()> {
        if self.flags.is_quoted || self.eat("***=") {
            self.flags.is_quoted = true;
            return Ok(());
        }
        self.eat("***:");
        if let Some((letters, rest)) = self
            .rest
            .strip_prefix("(?")
            .and_then(|it| it.split_once(')'))
            && !letters.is_empty()
            && letters
                .chars()
                .all(|it| it.is_ascii_alphabetic() && it != 'g' && it != 'u')
        {
            self.flags = self.flags.with(letters)?;
            self.rest = rest;
        }
        Ok(())
    }

    fn body(&mut self) -> Result<()> {
        let mut can_repeat = false;
        while let Some(next) = self.take() {
            match next {
                _ if self.flags.is_quoted => self.literal(next),
                _ if self.flags.is_expanded && next.is_whitespace() => {}
                '#' if self.flags.is_expanded => self.skip_comment('\n'),
                '(' if self.rest.starts_with("?#") => self.skip_comment(')'),
                _ => can_repeat = self.token(next, can_repeat)?,
            }
            self.check_size()?;
        }
        Ok(())
    }

    fn check_size(&self) -> Result<()> {
        if self.regex.len() > TRANSLATION_LIMIT_BYTES {
            invalid("it is too large")
        } else {
            Ok(())
        }
    }

    /// Translates the token that starts with `first`. Returns whether a quantifier may follow it.
    fn token(&mut self, first: char, can_repeat: bool) -> Result<bool> {
        let is_bound = first == '{' && self.rest.starts_with(|it: char| it.is_ascii_digit());
        if is_bound || matches!(first, '*' | '+' | '?') {
            if !can_repeat {
                return invalid(&format!("a {first} has nothing to repeat"));
            }
            self.quantifier(first)?;
            return Ok(false);
        }
        let item = match first {
            '(' => return self.group().map(|()| false),
            '|' | '^' | '$' | ')' | '.' => {
                self.regex.push(first);
                return Ok(matches!(first, ')' | '.'));
            }
            '[' if self.eat("[:<:]]") => Item::Anchor(r"\b{start}"),
            '[' if self.eat("[:>:]]") => Item::Anchor(r"\b{end}"),
            '[' => return self.bracket_expression().map(|()| true),
            '\\' => self.escape()?,
            _ => Item::Character(first),
        };
        match &item {
            Item::Character(character) => self.literal(*character),
            Item::Class(class) => self.regex.push_str(class),
            Item::Anchor(anchor) => self.regex.push_str(anchor),
        }
        Ok(!matches!(item, Item::Anchor(_)))
    }

    fn quantifier(&mut self, first: char) -> Result<()> {
        self.regex.push(first);
        if first == '{' {
            let bounds = self.until("}")?;
            self.regex.push_str(bounds);
            self.regex.push('}');
        }
        if self.eat("?") {
            self.regex.push('?');
        }
        Ok(())
    }

    fn group(&mut self) -> Result<()> {
        self.regex.push('(');
        if ["?=", "?!", "?<=", "?<!"]
            .into_iter()
            .any(|start| self.rest.starts_with(start))
        {
            return exec_err!(
                "a regular expression cannot look ahead or behind: use a group, or a second test"
            );
        }
        if self.rest.starts_with('?') {
            let Some(end) = self.rest.find([':', '>', ')']) else {
                return invalid("a ) is missing");
            };
            let (opening, rest) = self.rest.split_at(end + 1);
            self.regex.push_str(opening);
            self.rest = rest;
        }
        Ok(())
    }

    fn literal(&mut self, character: char) {
        if self.flags.ignores_case {
            self.regex.push('[');
            self.both_cases(character);
            self.regex.push(']');
        } else {
            self.code_point(character);
        }
    }

    fn both_cases(&mut self, character: char) {
        self.code_point(lower(character));
        self.code_point(upper(character));
    }

    fn code_point(&mut self, character: char) {
        self.regex
            .push_str(&format!("\\x{{{:x}}}", u32::from(character)));
    }

    /// Translates a bracket expression such as `[a-z]`, from after its opening bracket.
    fn bracket_expression(&mut self) -> Result<()> {
        self.regex.push('[');
        if self.eat("^") {
            self.regex.push_str(if self.flags.stops_at_lines {
                r"^\n"
            } else {
                "^"
            });
        }
        // The first member may be a `]`, so the test for the end comes after each member.
        loop {
            match self.member()? {
                Item::Character(first) if self.eat_dash() => self.range(first)?,
                Item::Character(character) if self.flags.ignores_case => self.both_cases(character),
                Item::Character(character) => self.code_point(character),
                Item::Class(class) => self.regex.push_str(&class),
                Item::Anchor(_) => {
                    return invalid("a list in brackets holds an escape that matches no character");
                }
            }
            self.check_size()?;
            if self.eat_dash() {
                return invalid("a range must start with one character");
            }
            if self.eat("]") {
                self.regex.push(']');
                return Ok(());
            }
        }
    }

    /// Consumes a dash that makes a range. One before the closing bracket is a literal.
    fn eat_dash(&mut self) -> bool {
        !self.rest.starts_with("-]") && self.eat("-")
    }

    fn range(&mut self, first: char) -> Result<()> {
        let Item::Character(last) = self.member()? else {
            return invalid("a range must end with one character");
        };
        self.code_point(first);
        self.regex.push('-');
        self.code_point(last);
        if self.flags.ignores_case {
            let start = CASED.partition_point(|&it| it < first);
            for &character in CASED[start..].iter().take_while(|&&it| it <= last) {
                self.both_cases(character);
            }
        }
        Ok(())
    }

    fn member(&mut self) -> Result<Item> {
        let name = match self.take() {
            None => return invalid("a [ is not closed"),
            Some('\\') => return self.escape(),
            Some('[') if self.eat(":") => {
                return named_class(self.until(":]")?, self.flags).map(Item::Class);
            }
            Some('[') if self.eat(".") => self.until(".]")?,
            Some('[') if self.eat("=") => self.until("=]")?,
            Some(character) => return Ok(Item::Character(character)),
        };
        match name.parse::<char>() {
            Ok(character) => Ok(Item::Character(character)),
            Err(_) => exec_err!(
                "a regular expression cannot name a character in [. .] or [= =]: write the \
                 character"
            ),
        }
    }

    /// Reads an escape, from after its backslash.
    fn escape(&mut self) -> Result<Item> {
        let whole = self.rest;
        let Some(letter) = self.take() else {
            return invalid("it ends with a backslash");
        };
        Ok(match letter {
            'p' | 'P' if self.eat("{") => {
                Item::Class(format!("\\{letter}{{{}}}", self.until("}")?))
            }
            'p' | 'P' => Item::Class(format!("\\{letter}{}", self.take().unwrap_or('?'))),
            'x' | 'u' | 'U' if self.eat("{") => from_code_point(self.until("}")?, 16)?,
            'x' => self.digits(16, 1, usize::MAX)?,
            'u' => self.digits(16, 4, 4)?,
            'U' => self.digits(16, 8, 8)?,
            '0'..='3' if letter == '0' || starts_with_three_octal_digits(whole) => {
                self.rest = whole;
                self.digits(8, 1, 3)?
            }
            '1'..='9' => {
                return exec_err!(
                    "a regular expression cannot refer back to a group, as \\{letter} does"
                );
            }
            'c' => match self.take() {
                Some(key) => Item::Character(char::from(u32::from(key).to_le_bytes()[0] & 31)),
                None => return invalid("it ends with \\c"),
            },
            _ => escaped(letter)?,
        })
    }

    /// Reads a code point of `min` to `max` digits.
    fn digits(&mut self, radix: u32, min: usize, max: usize) -> Result<Item> {
        let count = self
            .rest
            .chars()
            .take(max)
            .take_while(|it| it.is_digit(radix))
            .count();
        if count < min {
            return invalid("the code of a character has too few digits");
        }
        let (digits, rest) = self.rest.split_at(count);
        self.rest = rest;
        from_code_point(digits, radix)
    }
}
