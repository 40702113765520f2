//! Random queries. Each has one right answer: whatever LIMIT or a window picks from is in a total
//! order.

use super::dice::Dice;
use super::expressions::{Generator, Scope, Term, UNKNOWN};
use super::forms::{Equivalent, FORMS};
use super::kinds::{Kind, ORDERED};
use super::spelling::{Spelling, sql};
use super::tables::Table;

#[derive(Clone, Default)]
pub struct Query {
    pub sql: Spelling,
    pub is_ordered: bool,
    /// Whether the last digits of its last column may differ.
    pub is_approximate: bool,
    /// Whether it is so plain that it must fail if it does in PostgreSQL. In others a plan may skip
    /// the row at fault.
    pub is_strict: bool,
}

/// All of a SELECT but its list.
struct Body {
    /// From FROM on.
    sql: Spelling,
    /// What the list can name.
    scope: Scope,
    /// Expressions that tell its rows apart, if there are such.
    identity: Option<Vec<Spelling>>,
    /// The columns before grouping, if the rows are groups.
    grouped: Option<Scope>,
}

pub fn generate(dice: Dice, tables: &[Table]) -> (Query, Dice) {
    let mut generator = Generator {
        dice,
        tables,
        common_tables: Vec::new(),
        edge_percent: 0,
        is_free: false,
        aliases: 0,
    };
    generator.edge_percent = generator.dice.one_of(&[0, 5, 30]);
    let scope = Scope {
        nesting: generator.dice.one_of(&[0, 1, 1, 1, 2]),
        ..Scope::default()
    };
    let query = match generator.dice.below(20) {
        _ if std::env::var_os("WITHY_PROBES").is_some() => generator.probe(),
        0..9 => {
            let kinds = generator.kinds();
            Query {
                sql: generator.rows(&kinds, &scope),
                ..Query::default()
            }
        }
        9..12 => {
            let kinds = generator.kinds();
            Query {
                sql: generator.sorted(&kinds, &scope),
                is_ordered: true,
                ..Query::default()
            }
        }
        12 | 13 => generator.approximation(&scope),
        14 => generator.three_parts(),
        15 => generator.lookup(),
        _ => generator.probe(),
    };
    (query, generator.dice)
}

impl Generator<'_> {
    /// A query whose columns `c0`, `c1` and so on have these kinds.
    pub fn rows(&mut self, kinds: &[Kind], scope: &Scope) -> Spelling {
        self.part("rows", |this| match this.dice.below(20) {
            13..16 => this.sorted(kinds, scope),
            16..18 => this.set_operation(kinds, scope),
            18 if scope.nesting > 0 => this.with_common_table(kinds, scope),
            19 => this.first_of_each(kinds, scope),
            _ => this.select(kinds, scope).0,
        })
    }

    /// Also returns what ORDER BY could name.
    fn select(&mut self, kinds: &[Kind], scope: &Scope) -> (Spelling, Scope) {
        let mut body = self.body(scope);
        let mut featured = Vec::new();
        if let Some(rows) = &body.grouped {
            featured.extend((0..=self.dice.below(2)).map(|_| self.exact_total(rows)));
            body.scope.terms.extend(featured.clone());
        }
        if self.dice.chance(20) {
            for _ in 0..=self.dice.below(2) {
                featured.push(self.window_call(&body.scope, body.identity.as_deref(), true));
            }
            body.scope.terms.extend(featured.clone());
        }
        let mut items = Vec::new();
        for (place, &kind) in kinds.iter().enumerate() {
            let fitting = featured
                .iter()
                .rposition(|term| term.kind.is_a(kind))
                .filter(|_| self.dice.chance(70));
            let depth = self.dice.below(3);
            let item = match fitting {
                Some(place) => featured.remove(place).sql,
                None => self.expression(kind, &body.scope, depth),
            };
            items.push(sql!("{} as {}", item, format!("c{place}")));
        }
        let is_distinct = self.dice.chance(12);
        let words = if is_distinct {
            "select distinct"
        } else {
            "select"
        };
        let sortable = if is_distinct {
            Scope::default()
        } else {
            body.scope
        };
        (
            sql!("{} {} {}", words, Spelling::joined(&items, ", "), body.sql),
            sortable,
        )
    }

    fn exact_total(&mut self, rows: &Scope) -> Term {
        let (sql, kind) = self.aggregate(rows, &Spelling::default(), |form| !form.is_approximate);
        Term {
            sql,
            kind,
            is_stored: false,
            is_column: false,
        }
    }

    fn filtered(&mut self, scope: &Scope) -> Body {
        let source = self.sources(scope);
        let scope = Scope {
            terms: source.terms,
            ..scope.clone()
        };
        let mut conditions = Vec::new();
        if self.dice.chance(50) {
            conditions.push(self.condition(&scope, 2));
        }
        if !scope.outer.is_empty() && self.dice.chance(70) {
            let outer = Scope {
                terms: scope.outer.clone(),
                ..Scope::default()
            };
            conditions.push(self.comparison(&scope.terms, &outer, None));
        }
        let word = if conditions.is_empty() { "" } else { " where " };
        let sql = sql!(
            "from {}{}{}",
            source.sql,
            word,
            Spelling::joined(&conditions, " and ")
        );
        Body {
            sql,
            scope,
            identity: source.ids,
            grouped: None,
        }
    }

    fn body(&mut self, scope: &Scope) -> Body {
        let body = self.filtered(scope);
        if self.dice.chance(30) {
            self.part("groups", |this| this.grouped(body))
        } else {
            body
        }
    }

    fn grouped(&mut self, rows: Body) -> Body {
        let columns: Vec<&Term> = rows
            .scope
            .terms
            .iter()
            .filter(|term| term.kind != Kind::Json)
            .collect();
        let mut keys: Vec<Term> = Vec::new();
        for _ in 0..self.dice.one_of(&[1, 1, 1, 2, 2, 3, 0]) {
            let mut key = Term {
                is_stored: false,
                ..self.dice.one_of(&columns).clone()
            };
            if self.dice.chance(25) {
                let other = self.expression(key.kind, &rows.scope.plain(), 1);
                // The column comes first, since PostgreSQL 15 does not make a constant key NULL in
                // a grouping set.
                key = Term {
                    sql: sql!("coalesce({}, {})", key.sql, other),
                    is_column: false,
                    ..key
                };
            }
            if keys.iter().all(|it| it.sql != key.sql) {
                keys.push(key);
            }
        }
        let spelled: Vec<Spelling> = keys.iter().map(|key| key.sql.clone()).collect();
        let list = Spelling::joined(&spelled, ", ");
        let has_sets = !keys.is_empty() && self.dice.chance(25);
        let clause = match self.dice.below(4) {
            _ if keys.is_empty() => Spelling::default(),
            _ if !has_sets => sql!(" group by {}", &list),
            0 => sql!(" group by rollup ({})", &list),
            1 => sql!(" group by cube ({})", &list),
            2 => sql!(
                " group by grouping sets (({}), ({}), ())",
                &list,
                &spelled[0]
            ),
            _ => sql!(" group by {}, rollup ({})", &spelled[0], &list),
        };
        if has_sets {
            // After `WHERE key = 1`, PostgreSQL 15 takes the key for a constant in DISTINCT and
            // ORDER BY, although a grouping set makes it NULL. It cannot see through this CASE,
            // which unlike a COALESCE it never takes for another of the keys.
            for key in &mut keys {
                key.sql = key
                    .sql
                    .clone()
                    .within("(case when pg_backend_pid() > 0 then ", " end)");
            }
            let sql = sql!("grouping({})", list).within("", "::bigint");
            keys.push(Term {
                sql,
                kind: Kind::Small,
                is_stored: false,
                is_column: false,
            });
        }
        let scope = Scope {
            terms: keys,
            ..rows.scope.clone()
        };
        let mut having = Spelling::default();
        if self.dice.chance(25) {
            let mut scope = scope.clone();
            scope.terms.push(self.exact_total(&rows.scope));
            having = sql!(" having {}", self.condition(&scope, 1));
        } else if clause.is_empty() {
            // The list may turn out to have no aggregate.
            having = " having count(*) >= 0".into();
        }
        let identity = Some(spelled).filter(|_| !has_sets);
        Body {
            sql: sql!("{}{}{}", rows.sql, clause, having),
            scope,
            identity,
            grouped: Some(rows.scope),
        }
    }

    /// A query of one value, as a subquery that counts or adds up.
    pub fn total(&mut self, kind: Kind, scope: &Scope) -> Spelling {
        let rows = self.filtered(scope);
        let (total, _) = self.aggregate(&rows.scope, &"".into(), |form| {
            form.result.is_a(kind) && !form.is_approximate
        });
        sql!("select {} {}", total, rows.sql)
    }

    /// Sorts by every column, after the `keys`.
    fn order(&mut self, mut keys: Vec<Spelling>, width: usize) -> Spelling {
        for place in 0..width {
            let column = if self.dice.chance(50) {
                format!("c{place}")
            } else {
                format!("{}", place + 1)
            };
            keys.push(sql!("{}{}", column, self.direction()));
        }
        sql!("order by {}", Spelling::joined(&keys, ", "))
    }

    fn sorted(&mut self, kinds: &[Kind], scope: &Scope) -> Spelling {
        let (rows, sortable) = self.select(kinds, scope);
        let mut keys = Vec::new();
        if !sortable.terms.is_empty() && self.dice.chance(35) {
            let kind = if self.dice.chance(5) {
                Kind::Interval
            } else {
                self.dice.one_of(&ORDERED)
            };
            // A bare number would be a position.
            keys.push(sql!(
                "coalesce({}){}",
                self.expression(kind, &sortable, 1),
                self.direction()
            ));
        }
        let order = self.order(keys, kinds.len());
        let limit = self.dice.one_of(&[
            "",
            " limit 1",
            " limit 2",
            " limit 5",
            " limit 0",
            " limit 9223372036854775807",
        ]);
        let offset = self
            .dice
            .one_of(&["", "", "", "", " offset 1", " offset 3"]);
        sql!("{} {}{}{}", rows, order, limit, offset)
    }

    fn first_of_each(&mut self, kinds: &[Kind], scope: &Scope) -> Spelling {
        let rows = self.select(kinds, scope).0;
        let alias = self.alias();
        sql!(
            "select distinct on (c0) * from ({}) {} {}",
            rows,
            alias,
            self.order(Vec::new(), kinds.len())
        )
    }

    fn set_operation(&mut self, kinds: &[Kind], scope: &Scope) -> Spelling {
        let operator = self.dice.one_of(&[
            "union all",
            "union",
            "intersect",
            "except",
            "intersect all",
            "except all",
        ]);
        let mut narrower = Vec::new();
        for &kind in kinds {
            narrower.push(match kind {
                Kind::Decimal if self.dice.chance(30) => Kind::Int,
                Kind::Float if self.dice.chance(30) => {
                    self.dice.one_of(&[Kind::Int, Kind::Decimal])
                }
                Kind::Timestamp if self.dice.chance(30) => Kind::Date,
                same => same,
            });
        }
        let mut sides = [self.rows(kinds, scope), self.rows(&narrower, scope)];
        if self.dice.chance(50) {
            sides.reverse();
        }
        sql!("({}) {} ({})", &sides[0], operator, &sides[1])
    }

    fn with_common_table(&mut self, kinds: &[Kind], scope: &Scope) -> Spelling {
        let name = self.alias();
        let inner = Scope {
            nesting: scope.nesting - 1,
            ..Scope::default()
        };
        let mut columns = self.kinds();
        let definition = if self.dice.chance(25) {
            columns = vec![
                Kind::Small,
                self.dice
                    .one_of(&[Kind::Int, Kind::Float, Kind::Text, Kind::Date]),
            ];
            let first = self.rows(&columns, &inner);
            let term = Term {
                sql: "c1".into(),
                kind: columns[1],
                is_stored: false,
                is_column: true,
            };
            let next = self.expression(
                columns[1],
                &Scope {
                    terms: vec![term],
                    ..Scope::default()
                },
                1,
            );
            let union = self.dice.one_of(&["union all", "union"]);
            let step = sql!(
                "select c0 + 3, {} from {} where c0 < 4",
                next,
                name.as_str()
            );
            sql!(
                "recursive {} as (select * from ({}) {} {} {})",
                name.as_str(),
                first,
                self.alias(),
                union,
                step
            )
        } else {
            sql!("{} as ({})", name.as_str(), self.rows(&columns, &inner))
        };
        self.common_tables.push((name, columns));
        let rows = self.select(kinds, scope).0;
        self.common_tables.pop();
        sql!("with {} {}", definition, rows)
    }

    /// A total or a window function whose last digits may differ.
    fn approximation(&mut self, scope: &Scope) -> Query {
        let rows = self.filtered(scope);
        let (body, value) = if self.dice.chance(40) {
            let call = self.window_call(&rows.scope, rows.identity.as_deref(), false);
            (rows, call.sql)
        } else {
            let total = self
                .aggregate(&rows.scope, &Spelling::default(), |form| {
                    form.is_approximate
                })
                .0;
            (self.grouped(rows), total)
        };
        let label = self.expression(Kind::Int, &body.scope, 0);
        Query {
            sql: sql!("select {}, {} {}", label, value, body.sql),
            is_approximate: true,
            ..Query::default()
        }
    }

    /// The rows for which a condition is true, false and NULL are all the rows. That needs no
    /// meaning from PostgreSQL.
    fn three_parts(&mut self) -> Query {
        self.is_free = true;
        let table = self.table();
        let condition = self.condition(
            &Scope {
                terms: table.terms.clone(),
                ..Scope::default()
            },
            2,
        );
        let all = sql!("select {} from {}", &table.terms[0].sql, table.sql);
        let parts = ["{} where {}", "{} where not {}", "{} where {} is null"]
            .map(|it| sql!(it, &all, &condition));
        // PostgreSQL works the condition out too if it can, so that one which must fail is not held
        // against withy.
        let checked = sql!("{} where ({})::text is distinct from ''", &all, &condition);
        let is_known = !condition.postgres.contains(UNKNOWN);
        let postgres = if is_known {
            checked.postgres
        } else {
            all.postgres
        };
        Query {
            sql: Spelling {
                postgres,
                ..Spelling::joined(&parts, " union all ")
            },
            ..Query::default()
        }
    }

    /// Conditions that a key or an index can serve.
    fn lookup(&mut self) -> Query {
        let table = self.table();
        let searched: Vec<&Term> = table
            .terms
            .iter()
            .filter(|term| term.kind != Kind::Json)
            .collect();
        let term = [self.dice.one_of(&searched).clone()];
        let parts: Vec<Spelling> = (0..=self.dice.below(3))
            .map(|_| self.comparison(&term, &Scope::default(), None))
            .collect();
        let condition = Spelling::joined(&parts, self.dice.one_of(&[" and ", " or "]));
        Query {
            sql: sql!("select * from {} where {}", table.sql, condition),
            ..Query::default()
        }
    }

    /// One form, on literals or on the columns of a table.
    fn probe(&mut self) -> Query {
        self.edge_percent = 50;
        let form = self.form(&FORMS.scalars, |form| form.weight == 1);
        let table = self.table();
        let terms = if self.dice.chance(70) {
            table.terms.clone()
        } else {
            Vec::new()
        };
        let value = self.filled(
            form,
            &Scope {
                terms,
                ..Scope::default()
            },
            0,
            &Spelling::default(),
        );
        let id = &table.terms[0].sql;
        let row = if self.dice.chance(50) {
            sql!(" where {} = 1", id)
        } else {
            Spelling::default()
        };
        Query {
            sql: sql!("select {}, {} from {}{}", id, value, table.sql, row),
            is_ordered: false,
            is_approximate: form.is_approximate,
            is_strict: matches!(form.postgres, Equivalent::Same),
        }
    }
}
