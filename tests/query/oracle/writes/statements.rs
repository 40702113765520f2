//! Random statements that read or write, with one right outcome whatever the order of rows.
//!
//! A statement has one [`Hazard`]. A row has at most one match in FROM or USING, and no upsert names
//! a row twice.

use super::forms::{
    CONDITIONS, HAZARDS, Hazard, PLAIN_COLUMNS, Place, SIMPLE_CONDITIONS, SUBQUERY_CONDITIONS,
    SUBQUERY_INTEGERS, values_of,
};
use super::tables::{FIRST_IDS, Table};
use crate::query::oracle::dice::Dice;

/// What the expressions of a clause may name.
#[derive(Clone, Default)]
struct Scope {
    /// The qualifier of the row at hand, with its dot. With none, there are no subqueries.
    own: String,
    /// The qualifier of a second row.
    other: Option<&'static str>,
    has_subqueries: bool,
}

struct Writer<'a> {
    dice: &'a mut Dice,
    tables: &'a [Table],
    table: &'a Table,
    hazard: Hazard,
    /// The statement's place in its round, from 1. No earlier one makes an id from 100 times that.
    number: usize,
}

pub fn statement(dice: &mut Dice, tables: &[Table], number: usize) -> String {
    // Most go to one table, so that a transaction meets its own writes.
    let table = &tables[usize::from(dice.chance(30))];
    let hazard = dice.one_of(&HAZARDS);
    let mut writer = Writer {
        dice,
        tables,
        table,
        hazard,
        number,
    };
    match writer.dice.below(100) {
        0..18 => writer.update_by_key(),
        18..38 => writer.update(),
        38..43 => writer.delete_by_key(),
        43..49 => writer.delete(),
        49..67 => writer.insert_values(),
        67..74 => writer.insert_query(),
        74..79 => table.fill_statement(),
        79 => format!("insert into {} default values", table.name),
        80 => format!("truncate {}", table.name),
        _ => writer.select(),
    }
}

impl Writer<'_> {
    fn any_table(&mut self) -> String {
        self.tables[self.dice.below(self.tables.len())].name.clone()
    }

    fn expand(&mut self, form: &str, scope: &Scope) -> String {
        self.dice.enter("form");
        let mut text = String::new();
        for letter in form.chars() {
            match letter {
                '#' => text += &self.dice.below(10).to_string(),
                '@' => text += &scope.own,
                '$' => text += &self.integer(scope),
                '~' => text += &(100 * self.number).to_string(),
                '?' => text += &self.any_table(),
                _ => text.push(letter),
            }
        }
        self.dice.leave();
        text
    }

    /// Expands one of the forms in `list`.
    fn one_of(&mut self, list: &str, scope: &Scope) -> String {
        let form = self.dice.one_of(&list.split(';').collect::<Vec<_>>());
        self.expand(form, scope)
    }

    fn integer(&mut self, scope: &Scope) -> String {
        if scope.has_subqueries && self.dice.chance(50) {
            return self.one_of(SUBQUERY_INTEGERS, scope);
        }
        let column = self.dice.one_of(&["a", "n", "r", "g"]);
        format!("{}{column}", scope.other.unwrap_or(&scope.own))
    }

    fn condition(&mut self, scope: &Scope) -> String {
        self.dice.enter("condition");
        let text = match self.dice.below(10) {
            5 | 6 if scope.has_subqueries => self.one_of(SUBQUERY_CONDITIONS, scope),
            7 => format!("({} or {})", self.condition(scope), self.condition(scope)),
            8 => format!("{} and {}", self.condition(scope), self.condition(scope)),
            9 => format!("not ({})", self.condition(scope)),
            _ => self.one_of(CONDITIONS, scope),
        };
        self.dice.leave();
        text
    }

    /// A WHERE clause, so many times in a hundred.
    fn filter(&mut self, percent: usize, scope: &Scope) -> String {
        if self.dice.chance(percent) {
            format!(" where {}", self.condition(scope))
        } else {
            String::new()
        }
    }

    /// An id that is likely to have a row: one of the first, or that of a recent INSERT.
    fn likely_id(&mut self) -> usize {
        if self.dice.chance(20) {
            100 * self.number.saturating_sub(1 + self.dice.below(3)) + 1
        } else {
            1 + self.dice.below(FIRST_IDS + 1)
        }
    }

    fn key_condition(&mut self) -> String {
        let id = self.likely_id();
        let mut text = format!("id = {id}");
        if self.table.key == Some("g, id") {
            text += &format!(" and g = {}", id % 3);
        }
        if self.dice.chance(25) {
            text += &format!(" and {}", self.one_of(SIMPLE_CONDITIONS, &Scope::default()));
        }
        text
    }

    fn value(&mut self, column: &str, place: Place, scope: &Scope) -> String {
        let mut forms = values_of(column, self.hazard, place);
        if forms.is_empty() || (place == Place::Values && self.dice.chance(50)) {
            forms = values_of(column, Hazard::Harmless, place);
        }
        let form = self.dice.one_of(&forms);
        self.expand(form, scope)
    }

    /// A few columns, of which the first can bring about the hazard.
    fn columns(&mut self) -> Vec<&'static str> {
        let mut columns = vec![self.dice.one_of(self.hazard.columns())];
        for _ in 0..self.dice.below(3) {
            let column = self.dice.one_of(&PLAIN_COLUMNS);
            if !columns.contains(&column) {
                columns.push(column);
            }
        }
        columns
    }

    fn values(&mut self, columns: &[&str], place: Place, scope: &Scope) -> Vec<String> {
        columns
            .iter()
            .map(|column| self.value(column, place, scope))
            .collect()
    }

    fn assignments(&mut self, place: Place, scope: &Scope) -> String {
        let columns = self.columns();
        let values = self.values(&columns, place, scope);
        if columns.len() > 1 && self.dice.chance(20) {
            return format!("({}) = ({})", columns.join(", "), values.join(", "));
        }
        let pairs = columns.iter().zip(values);
        let pairs: Vec<String> = pairs
            .map(|(column, value)| format!("{column} = {value}"))
            .collect();
        pairs.join(", ")
    }

    fn returning(&mut self, scope: &Scope) -> String {
        if !self.dice.chance(35) {
            return String::new();
        }
        let lists = match scope.other {
            Some(_) => "@id, @a;@id, s.id as other, s.a + @a as total;@p, @v, s.n",
            None => "@id;*;@id, @g, @u;@a + 1 as more, @p * 2 as twice;@n, @v || @w as both_words",
        };
        format!(" returning {}", self.one_of(lists, scope))
    }

    /// The table as UPDATE or DELETE names it, and the scope of its rows.
    fn target(&mut self) -> (String, Scope) {
        let name = &self.table.name;
        let (text, own) = if self.dice.chance(30) {
            (format!("{name} as x"), "x.".to_owned())
        } else {
            (name.clone(), format!("{name}."))
        };
        let scope = Scope {
            own,
            other: None,
            has_subqueries: true,
        };
        (text, scope)
    }

    /// Rows under the name `s`, with distinct ids below 100.
    fn grouped_source(&mut self) -> String {
        let columns = ["g", "a", "n", "w", "r", "v", "p"].map(|it| format!("max({it}) as {it}"));
        format!(
            "(select id % 100 as id, {} from {} group by id % 100) s",
            columns.join(", "),
            self.any_table()
        )
    }

    /// Rows under the name `s`, with distinct ids.
    fn source(&mut self) -> String {
        let table = &self.tables[self.dice.below(self.tables.len())];
        if table.key == Some("id") {
            format!("{} s", table.name)
        } else {
            self.grouped_source()
        }
    }

    /// What follows FROM or USING.
    fn joined(&mut self, scope: &Scope) -> String {
        let source = self.source();
        let on = self.one_of("s.id = @id;s.id = @a;s.id = @id + 1;s.id = #", scope);
        let filter = self.filter(40, scope).replacen(" where", " and", 1);
        format!("{source} where {on}{filter}")
    }

    fn update_by_key(&mut self) -> String {
        let scope = Scope::default();
        let place = match self.table.key {
            Some(_) => Place::SingleRow,
            None => Place::Rows,
        };
        let set = if self.dice.chance(50) {
            self.assignments(place, &scope)
        } else {
            let blind = match self.hazard {
                Hazard::Check => "n = n + 1;n = n + #;n = n - #, a = #",
                Hazard::Overflow => "p = p + 1;p = p - #.25, r = r + 1",
                _ => "a = a + 1;a = #;r = r - #, v = 'k'",
            };
            self.one_of(blind, &scope)
        };
        let name = self.table.name.clone();
        let key = self.key_condition();
        let returning = self.returning(&scope);
        format!("update {name} set {set} where {key}{returning}")
    }

    fn update(&mut self) -> String {
        let (target, mut scope) = self.target();
        let rows = if self.dice.chance(30) {
            scope.other = Some("s.");
            format!(" from {}", self.joined(&scope))
        } else {
            self.filter(85, &scope)
        };
        let set = self.assignments(Place::Rows, &scope);
        format!("update {target} set {set}{rows}{}", self.returning(&scope))
    }

    fn delete_by_key(&mut self) -> String {
        let key = self.key_condition();
        let returning = self.returning(&Scope::default());
        format!("delete from {} where {key}{returning}", self.table.name)
    }

    fn delete(&mut self) -> String {
        let (target, mut scope) = self.target();
        let rows = if self.dice.chance(30) {
            scope.other = Some("s.");
            format!(" using {}", self.joined(&scope))
        } else {
            self.filter(95, &scope)
        };
        format!("delete from {target}{rows}{}", self.returning(&scope))
    }

    /// The columns that an INSERT gives beside `id`, `g` and `u`.
    fn plain_columns(&mut self) -> Vec<&'static str> {
        let mut columns = self.columns();
        columns.retain(|column| PLAIN_COLUMNS.contains(column));
        columns
    }

    /// An ON CONFLICT clause. `target` is `None` for one that takes any conflict.
    fn on_conflict(&mut self, target: Option<&str>, is_single_row: bool) -> String {
        let Some(target) = target else {
            return " on conflict do nothing".to_owned();
        };
        if !self.dice.chance(75) {
            return format!(" on conflict ({target}) do nothing");
        }
        let scope = Scope {
            own: format!("{}.", self.table.name),
            other: Some("excluded."),
            has_subqueries: false,
        };
        // A later row could meet a key that an earlier one has changed.
        let set = if self.hazard == Hazard::Unique && !is_single_row {
            self.one_of("a = excluded.a;a = @a + $, r = excluded.r", &scope)
        } else {
            self.assignments(Place::SingleRow, &scope)
        };
        let filter = self.filter(30, &scope);
        format!(" on conflict ({target}) do update set {set}{filter}")
    }

    fn insert_values(&mut self) -> String {
        let scope = Scope::default();
        let row_count = self.dice.one_of(&[1, 1, 1, 2, 4]);
        let is_upsert = self.dice.chance(50);
        let target = self
            .dice
            .one_of(&[None, self.table.key, self.table.key, self.table.unique]);
        // A row may meet another where that is the hazard, or where ON CONFLICT takes it.
        let may_meet = |columns: Option<&str>| {
            self.hazard == Hazard::Unique || (is_upsert && (target.is_none() || target == columns))
        };
        let meets_key = may_meet(self.table.key);
        let meets_unique = may_meet(self.table.unique);
        let fresh = 100 * self.number + 1;
        let first_id = if meets_key && self.dice.chance(80) {
            self.likely_id()
        } else {
            fresh
        };
        let first_unique = if meets_unique && self.dice.chance(60) {
            self.dice.below(12)
        } else {
            fresh
        };
        // DO UPDATE refuses twins, and needs a target.
        let allows_twins = meets_key && (!is_upsert || target.is_none());
        let has_twins = allows_twins && self.dice.chance(15);

        let columns = self.plain_columns();
        let mut rows = Vec::new();
        for place in 0..row_count {
            let id = first_id + if has_twins { place / 2 } else { place };
            let unique = if self.dice.chance(25) {
                "null".to_owned()
            } else {
                (first_unique + place).to_string()
            };
            let mut row = vec![id.to_string(), (id % 3).to_string(), unique];
            row.extend(self.values(&columns, Place::Values, &scope));
            rows.push(format!("({})", row.join(", ")));
        }
        let mut text = format!("{} values {}", self.insert_head(&columns), rows.join(", "));
        if is_upsert {
            text += &self.on_conflict(target, row_count == 1);
        }
        text + &self.returning(&scope)
    }

    fn insert_head(&self, columns: &[&str]) -> String {
        let more: String = columns.iter().map(|it| format!(", {it}")).collect();
        format!("insert into {} (id, g, u{more})", self.table.name)
    }

    fn insert_query(&mut self) -> String {
        let scope = Scope {
            own: "s.".to_owned(),
            other: None,
            has_subqueries: true,
        };
        let is_upsert = self.dice.chance(50);
        let (source, id) = if is_upsert || self.hazard == Hazard::Unique {
            (self.source(), self.one_of("s.id;s.id + #", &scope))
        } else {
            (self.grouped_source(), self.expand("s.id + ~", &scope))
        };
        let columns = self.plain_columns();
        let mut items = vec![id, "s.g".to_owned(), "null".to_owned()];
        items.extend(self.values(&columns, Place::Query, &scope));
        let mut text = format!(
            "{} select {} from {source} where {}",
            self.insert_head(&columns),
            items.join(", "),
            self.one_of(
                "s.id < #;s.a > #;s.id not in (select q.id from ? q);\
                 not exists (select 1 from ? q where q.a = s.id)",
                &scope
            )
        );
        if is_upsert {
            text += &self.on_conflict(self.table.key, false);
        }
        text + &self.returning(&Scope::default())
    }

    fn select(&mut self) -> String {
        let name = self.table.name.clone();
        let scope = Scope {
            own: "x.".to_owned(),
            other: None,
            has_subqueries: true,
        };
        match self.dice.below(7) {
            0 => format!("select * from {name}"),
            1 => format!("select * from {name} where {}", self.key_condition()),
            // These have no plan if the table has the index.
            2 => {
                let forms = "select * from ! where u = #;select id, a from ! where a = # limit 900;\
                             select a from ! where a >= # order by a limit 3;\
                             select id from ! where id > # order by id limit 3";
                self.one_of(forms, &scope).replace('!', &name)
            }
            3 => format!("select * from {name} x{}", self.filter(100, &scope)),
            4 => format!(
                "select count(*), sum(x.a), min(x.p), max(x.v) from {name} x{}",
                self.filter(50, &scope)
            ),
            5 => {
                let filter = self.one_of(CONDITIONS, &Scope::default());
                format!("select id, n from {name} where {filter} for update")
            }
            _ => {
                let join = self.one_of("join ?;left join ?;full join ?", &scope);
                let on = self.one_of("x.id = y.id;x.a = y.id;x.id = y.u;x.a = y.a", &scope);
                format!("select x.id, x.a, y.id, y.n from {name} x {join} y on {on}")
            }
        }
    }
}
