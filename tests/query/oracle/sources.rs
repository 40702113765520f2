//! Random FROM clauses: tables, subqueries and the joins between them.

use super::expressions::{Generator, Scope, Term};
use super::kinds::{Kind, ORDERED};
use super::spelling::{Spelling, sql};

/// A FROM clause, or a part of one.
pub struct Source {
    pub sql: Spelling,
    pub terms: Vec<Term>,
    /// The `id` of each table, if it has only tables. Together they tell its rows apart.
    pub ids: Option<Vec<Spelling>>,
}

/// The columns `c0`, `c1` and so on of a subquery.
fn numbered(alias: &str, kinds: &[Kind]) -> Vec<Term> {
    let term = |(place, &kind)| Term {
        sql: format!("{alias}.c{place}").into(),
        kind,
        is_stored: false,
        is_column: true,
    };
    kinds.iter().enumerate().map(term).collect()
}

impl Generator<'_> {
    pub fn kinds(&mut self) -> Vec<Kind> {
        self.part("kinds", |this| {
            (0..=this.dice.below(3))
                .map(|_| this.dice.one_of(&ORDERED))
                .collect()
        })
    }

    pub fn table(&mut self) -> Source {
        let table = &self.tables[self.dice.below(self.tables.len())];
        let alias = self.alias();
        let mut terms = Vec::new();
        for column in &table.columns {
            let sql = format!("{alias}.{}", column.name).into();
            terms.push(Term {
                sql,
                kind: column.kind,
                is_stored: true,
                is_column: true,
            });
        }
        terms.extend(table.computed.iter().map(|expression| Term {
            sql: expression.replace('@', &format!("{alias}.")).into(),
            kind: Kind::Text,
            is_stored: false,
            is_column: false,
        }));
        Source {
            sql: format!("{} {alias}", table.name).into(),
            ids: Some(vec![terms[0].sql.clone()]),
            terms,
        }
    }

    /// `beside` is what a lateral subquery could name.
    fn source(&mut self, scope: &Scope, beside: &[Term]) -> Source {
        self.part("source", |this| {
            let (rows, kinds) = match this.dice.below(20) {
                10..14 if !this.common_tables.is_empty() => {
                    let (name, kinds) = this.dice.one_of(&this.common_tables);
                    (opaque(name.into()), kinds)
                }
                14..19 if scope.nesting > 0 => {
                    let is_lateral = !beside.is_empty() && this.dice.chance(50);
                    let terms = if is_lateral {
                        beside.to_vec()
                    } else {
                        Vec::new()
                    };
                    let kinds = this.kinds();
                    let rows = this.rows(
                        &kinds,
                        &Scope {
                            terms,
                            ..scope.clone()
                        }
                        .inner(),
                    );
                    (
                        sql!(
                            "{}{}",
                            if is_lateral { "lateral " } else { "" },
                            opaque(rows.bracketed())
                        ),
                        kinds,
                    )
                }
                9 if beside.iter().any(|it| it.kind == Kind::Doc) => return this.expansion(beside),
                19 => return this.listed_rows(),
                _ => return this.table(),
            };
            let alias = this.alias();
            Source {
                sql: sql!("{} {}", rows, alias.as_str()),
                terms: numbered(&alias, &kinds),
                ids: None,
            }
        })
    }

    /// The items or the fields of a document that lies `beside` it.
    fn expansion(&mut self, beside: &[Term]) -> Source {
        let (function, shape, kinds): (_, _, &[Kind]) = self.dice.one_of(&[
            ("jsonb_array_elements", "array", &[Kind::Doc][..]),
            ("jsonb_array_elements_text", "array", &[Kind::Text]),
            ("jsonb_each", "object", &[Kind::Text, Kind::Doc]),
            ("jsonb_each_text", "object", &[Kind::Text, Kind::Text]),
            ("jsonb_object_keys", "object", &[Kind::Text]),
        ]);
        let document = &beside.iter().find(|it| it.kind == Kind::Doc).unwrap().sql;
        let argument = sql!(
            "case when jsonb_typeof({}) = '{}' then {} end",
            document,
            shape,
            document
        );
        let alias = self.alias();
        let names = ["c0", "c1"][..kinds.len()].join(", ");
        Source {
            sql: sql!("{}({}) {}({})", function, argument, alias.as_str(), names),
            terms: numbered(&alias, kinds),
            ids: None,
        }
    }

    fn listed_rows(&mut self) -> Source {
        let alias = self.alias();
        if self.dice.chance(20) {
            let sql = format!(
                "generate_series(1::bigint, {}) {alias}(c0)",
                self.dice.below(5)
            )
            .into();
            return Source {
                sql,
                terms: numbered(&alias, &[Kind::Small]),
                ids: None,
            };
        }
        let kinds = self.kinds();
        let mut rows = Vec::new();
        for _ in 0..=self.dice.below(4) {
            let cells: Vec<Spelling> = kinds.iter().map(|&kind| self.literal(kind)).collect();
            rows.push(Spelling::joined(&cells, ", ").bracketed());
        }
        let names: Vec<String> = (0..kinds.len()).map(|place| format!("c{place}")).collect();
        let sql = sql!(
            "(values {}) {}({})",
            Spelling::joined(&rows, ", "),
            alias.as_str(),
            names.join(", ")
        );
        Source {
            sql,
            terms: numbered(&alias, &kinds),
            ids: None,
        }
    }

    pub fn sources(&mut self, scope: &Scope) -> Source {
        self.part("source", |this| {
            let joins = this.dice.one_of(if scope.outer.is_empty() {
                &[0, 0, 0, 1, 1, 2]
            } else {
                &[0, 0, 0, 0, 0, 1]
            });
            let first = this.source(scope, &[]);
            (0..joins).fold(first, |left, _| {
                this.part("join", |this| this.join(left, scope))
            })
        })
    }

    fn join(&mut self, left: Source, scope: &Scope) -> Source {
        let kind = self.dice.one_of(&[
            "inner", "inner", "inner", "left", "left", "left", "right", "full", "cross",
        ]);
        let right = self.source(
            scope,
            if matches!(kind, "right" | "full") {
                &[]
            } else {
                &left.terms
            },
        );
        let terms = [left.terms.clone(), right.terms.clone()].concat();
        let both = Scope {
            terms: terms.clone(),
            ..scope.clone()
        };
        let is_of_two_tables = [&left, &right]
            .iter()
            .all(|side| side.ids.as_ref().is_some_and(|ids| ids.len() == 1));
        let condition = match self.dice.below(10) {
            _ if kind == "cross" => Spelling::default(),
            9 if is_of_two_tables => format!(
                " using ({})",
                self.dice.one_of(&["id", "small1", "small1, id"])
            )
            .into(),
            8 if kind != "full" => sql!(" on {}", self.condition(&both, 1)),
            _ => {
                // PostgreSQL can make a full join only on equal values.
                let operator = if kind == "full" || !self.dice.chance(20) {
                    Some("=")
                } else {
                    None
                };
                let other = Scope {
                    terms: left.terms.clone(),
                    ..Scope::default()
                };
                let mut parts = vec![self.comparison(&right.terms, &other, operator)];
                if self.dice.chance(35) {
                    parts
                        .push(self.condition(&if kind == "full" { both.plain() } else { both }, 1));
                }
                sql!(" on {}", Spelling::joined(&parts, " and "))
            }
        };
        let ids = left
            .ids
            .zip(right.ids)
            .map(|(one, other)| [one, other].concat());
        Source {
            sql: sql!("{} {} join {}{}", left.sql, kind, right.sql, condition),
            terms,
            ids,
        }
    }
}

/// Keeps PostgreSQL 15 from merging a subquery into its query. It would then take two columns that
/// have one origin for the same key of a grouping set, wherever they stand within an expression.
fn opaque(rows: Spelling) -> Spelling {
    rows.within("(select * from ", " opaque offset 0)")
}
