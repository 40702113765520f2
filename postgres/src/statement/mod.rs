//! From a statement's text to who runs it. Most go to withy's SQL as they are. Those about the
//! connection, the catalog or COPY stay in this crate.

mod copy;
mod definitions;
mod parameters;
mod words;

use withy_model::excerpt;
use withy_query::sessions::is_catalog_name;

pub(crate) use self::copy::Copy;
pub(crate) use self::definitions::Definition;
use self::words::{Edits, Word, plain_words, span_of, words_of};
use crate::catalog;
use crate::failure::{Failure, LIMIT_EXCEEDED, Outcome, POSITION, SYNTAX_ERROR};
use crate::types::Ty;

/// The text of one message, which may hold many statements.
const SCRIPT_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verb {
    Select,
    Insert,
    Update,
    Delete,
    Truncate,
    Explain,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Control {
    Begin,
    Commit,
    Rollback,
    Savepoint,
    Release,
    RollbackTo,
    SetTransaction,
}

pub(crate) enum Command {
    Empty,
    Sql(Verb),
    Catalog,
    Control(Control),
    Define(Definition),
    Copy(Copy),
    /// With no value, to its default. With no name, all settings.
    Set {
        name: Option<String>,
        value: Option<String>,
        is_local: bool,
    },
    /// With no name, all settings.
    Show(Option<String>),
    /// With no name, all statements.
    Deallocate(Option<String>),
    DiscardAll,
    /// VACUUM or ANALYZE.
    Upkeep,
    /// It ends what no connection to withy has, such as cursors.
    Nothing,
}

pub(crate) struct Statement {
    pub command: Command,
    /// As withy's SQL or the catalog takes it.
    pub text: String,
    /// The start of its command tag.
    pub tag: String,
    /// `None` where neither the client nor a cast says.
    pub parameters: Vec<Option<Ty>>,
    /// How many of them the text has.
    pub used_parameters: usize,
    /// The characters of its message before it.
    offset: usize,
}

impl Verb {
    pub fn writes(self) -> bool {
        !matches!(self, Self::Select | Self::Explain)
    }

    pub fn tag(self, rows: u64) -> String {
        match self {
            Self::Select => format!("SELECT {rows}"),
            Self::Insert => format!("INSERT 0 {rows}"),
            Self::Update => format!("UPDATE {rows}"),
            Self::Delete => format!("DELETE {rows}"),
            Self::Truncate => "TRUNCATE TABLE".to_owned(),
            Self::Explain => "EXPLAIN".to_owned(),
        }
    }
}

/// The statements of a message. There is at least one, which may be empty.
pub(crate) fn parse(text: &str, declared: &[Option<Ty>]) -> Outcome<Vec<Statement>> {
    if text.len() > SCRIPT_BYTES {
        return Err(Failure::new(
            LIMIT_EXCEEDED,
            "the statements of one message are over the limit of 1 MiB",
        ));
    }
    let words = words_of(text).map_err(|failure| locate(failure, text, 0))?;
    let mut parts: Vec<_> = words
        .split(|it| it.plain == ";")
        .filter(|it| !it.is_empty())
        .collect();
    if parts.is_empty() {
        parts.push(&[]);
    }
    let (mut counted, mut offset) = (0, 0);
    let statement = |words: &[Word]| {
        let start = span_of(words).start;
        offset += text[counted..start].chars().count();
        counted = start;
        Statement::new(text, words, declared, offset)
    };
    parts.into_iter().map(statement).collect()
}

/// Gives a failure the position of what it names in `text`, which starts after `offset` characters.
fn locate(failure: Failure, text: &str, offset: usize) -> Failure {
    let by_location = failure.location().map(|(line, column)| {
        let lines = text.split_inclusive('\n').take(line.saturating_sub(1));
        lines.map(|it| it.chars().count()).sum::<usize>() + column
    });
    let by_name = || {
        let name = failure.missing_name()?.to_lowercase();
        let first = name.split('.').next()?;
        let word = words_of(text)
            .ok()?
            .into_iter()
            .find(|it| it.value.to_lowercase() == first)?;
        Some(text[..word.span.start].chars().count() + 1)
    };
    let at_end = || {
        (failure.sqlstate == SYNTAX_ERROR && failure.message.ends_with("EOF"))
            .then(|| text.chars().count() + 1)
    };
    match by_location.or_else(by_name).or_else(at_end) {
        Some(position) => failure.with(POSITION, offset + position),
        None => failure,
    }
}

fn verb_of(words: &[Word]) -> Verb {
    let outermost = words.iter().filter(|it| it.depth == 0);
    let verb = outermost
        .map(|it| it.plain.as_str())
        .find_map(|word| match word {
            "select" | "values" => Some(Verb::Select),
            "insert" => Some(Verb::Insert),
            "update" => Some(Verb::Update),
            "delete" => Some(Verb::Delete),
            "truncate" => Some(Verb::Truncate),
            "explain" => Some(Verb::Explain),
            _ => None,
        });
    verb.unwrap_or(Verb::Select)
}

/// `words` follow SET.
fn setting_of(words: &[Word]) -> Outcome<Command> {
    let plain = plain_words(words);
    let scope = usize::from(matches!(plain[..], ["local" | "session", _, ..]));
    let (name, skipped) = match plain[scope..] {
        ["time", "zone", ..] => ("timezone", 2),
        ["names", ..] => ("client_encoding", 1),
        ["schema", ..] => ("search_path", 1),
        [_, "=" | "to", _, ..] => (words[scope].value.as_str(), 2),
        _ => {
            return Err(Failure::unsupported(format_args!(
                "SET {}",
                excerpt(&plain.join(" "))
            )));
        }
    };
    let value = &words[scope + skipped..];
    let is_default = matches!(plain_words(value)[..], ["default" | "local"]);
    let part = |it: &Word| {
        if it.plain == "," {
            ", ".to_owned()
        } else {
            it.value.clone()
        }
    };
    Ok(Command::Set {
        name: Some(name.to_owned()),
        value: (!is_default).then(|| value.iter().map(part).collect()),
        is_local: plain[0] == "local",
    })
}

/// The command, if its first words tell it.
fn command_of(text: &str, words: &[Word], plain: &[&str]) -> Outcome<Option<Command>> {
    let last_unless_all = || {
        words
            .last()
            .filter(|it| it.plain != "all")
            .map(|it| it.value.clone())
    };
    let show = |name: &str| Command::Show(Some(name.to_owned()));
    Ok(Some(match plain {
        [] => Command::Empty,
        ["begin" | "start", ..] => Command::Control(Control::Begin),
        ["commit" | "end", ..] => Command::Control(Control::Commit),
        ["rollback", rest @ ..] if rest.contains(&"to") => Command::Control(Control::RollbackTo),
        ["rollback" | "abort", ..] => Command::Control(Control::Rollback),
        ["savepoint", ..] => Command::Control(Control::Savepoint),
        ["release", ..] => Command::Control(Control::Release),
        ["set", "transaction", ..] | ["set", "session", "characteristics", ..] => {
            Command::Control(Control::SetTransaction)
        }
        ["set", ..] => setting_of(&words[1..])?,
        ["reset", _] => Command::Set {
            name: last_unless_all(),
            value: None,
            is_local: false,
        },
        ["show", "time", "zone"] => show("timezone"),
        ["show", "transaction", "isolation", "level"] => show("transaction_isolation"),
        ["show", name] if !matches!(*name, "tables" | "functions") => {
            Command::Show(last_unless_all())
        }
        ["deallocate", _] | ["deallocate", "prepare", _] => Command::Deallocate(last_unless_all()),
        ["discard", "all"] => Command::DiscardAll,
        ["vacuum" | "analyze" | "analyse", ..] => Command::Upkeep,
        ["close", "all"] | ["unlisten", _] | ["discard", "plans" | "temp"] => Command::Nothing,
        ["copy", ..] => Command::Copy(copy::parse(text, words)?),
        _ => return Ok(None),
    }))
}

impl Statement {
    fn new(text: &str, words: &[Word], declared: &[Option<Ty>], offset: usize) -> Outcome<Self> {
        let plain = plain_words(words);
        let own = &text[span_of(words)];
        let mut command = command_of(text, words, &plain)?;
        if command.is_none()
            && words.iter().any(|it| is_catalog_name(&it.value))
            && catalog::takes(own)
        {
            command = Some(Command::Catalog);
        }
        let mut edits = Edits::default();
        let parameters =
            parameters::types_of(words, declared, command.is_none().then_some(&mut edits))?;
        if command.is_none() {
            for place in
                (0..words.len()).filter(|&it| plain[it..].starts_with(&["pg_catalog", "."]))
            {
                edits.replace(&words[place..place + 2], "");
            }
        }
        let (command, text) = match command {
            Some(command) => (command, own.to_owned()),
            None if matches!(plain[0], "create" | "alter" | "drop") => (
                Command::Define(definitions::parse(text, words, edits)?),
                own.to_owned(),
            ),
            None => (Command::Sql(verb_of(words)), edits.apply(text, words)),
        };
        let tag = match plain[..] {
            ["start", ..] => "start transaction".to_owned(),
            ["close", ..] => "close cursor all".to_owned(),
            ["discard", what] | ["deallocate", .., what @ "all"] => format!("{} {what}", plain[0]),
            _ => plain.first().copied().unwrap_or_default().to_owned(),
        };
        let used_parameters = words
            .iter()
            .filter_map(|it| it.parameter)
            .max()
            .unwrap_or(0);
        Ok(Self {
            command,
            text,
            tag: tag.to_uppercase(),
            parameters,
            used_parameters,
            offset,
        })
    }

    /// Whether it is an INSERT, UPDATE, DELETE or TRUNCATE.
    pub fn writes(&self) -> bool {
        matches!(self.command, Command::Sql(verb) if verb.writes())
    }

    /// What it gives to withy's SQL.
    pub fn sql_text(&self) -> Option<&str> {
        match &self.command {
            Command::Sql(_) => Some(&self.text),
            Command::Copy(copy) => Some(&copy.query),
            Command::Define(definition) => Some(&definition.text),
            _ => None,
        }
    }

    pub fn locate(&self, failure: Failure) -> Failure {
        locate(failure, &self.text, self.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_semicolon_ends_a_statement() {
        let script = "select ';é' /* ; */;; -- ;\nselect $$;$$, \"a;\", E'\\';'\r\n;select nope";
        let statements = parse(script, &[]).unwrap();
        let texts = Vec::from_iter(statements.iter().map(|it| it.text.as_str()));
        assert_eq!(
            texts,
            [
                "select ';é'",
                "select $$;$$, \"a;\", E'\\';'",
                "select nope"
            ]
        );
        let located = statements[2].locate(Failure::new("42703", "there is no column nope"));
        assert_eq!(
            located.fields,
            [(POSITION, (script.chars().count() - 3).to_string())]
        );
    }

    #[test]
    fn a_type_is_respelled_only_where_a_type_stands() {
        let text = "create table t (int4 int4, type int2, c char(2) check (c <> 'int4'), primary key (c, int4)) with (fillfactor = 9, partition = 'range')";
        let Command::Define(definition) = parse(text, &[]).unwrap().remove(0).command else {
            panic!()
        };
        let words = Vec::from_iter(definition.text.split_whitespace()).join(" ");
        assert_eq!(
            words,
            "create table t (int4 bigint, type bigint, c varchar(2) check (c <> 'int4'), primary key (c, int4)) with (partition = 'range')"
        );
        assert_eq!(definition.notices.len(), 4);
    }
}
