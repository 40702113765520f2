//! Random expressions over the columns in sight.

use super::dice::Dice;
use super::forms::{Equivalent, FORMS, Form, Hole, Piece};
use super::kinds::{Kind, ORDERED, quoted};
use super::spelling::{Spelling, sql};
use super::tables::Table;

/// What stands for a form that PostgreSQL has no equivalent of.
pub const UNKNOWN: &str = "<unknown>";

const COMPARISONS: [&str; 9] = ["=", "=", "=", "=", "<", "<=", ">", ">=", "<>"];

/// Something that an expression can name: a column, or a group's key or total.
#[derive(Clone)]
pub struct Term {
    pub sql: Spelling,
    pub kind: Kind,
    /// Whether it is a table's column, which has passed through no grouping and no union.
    pub is_stored: bool,
    /// Whether a subquery can name it.
    pub is_column: bool,
}

#[derive(Clone, Default)]
pub struct Scope {
    pub terms: Vec<Term>,
    /// Those of the queries around this one.
    pub outer: Vec<Term>,
    /// How many levels of subqueries may still follow.
    pub nesting: usize,
}

impl Scope {
    /// What a subquery starts with.
    pub fn inner(&self) -> Self {
        let outer = self
            .outer
            .iter()
            .chain(&self.terms)
            .filter(|term| term.is_column)
            .cloned()
            .collect();
        Self {
            terms: Vec::new(),
            outer,
            nesting: self.nesting.saturating_sub(1),
        }
    }

    /// Without subqueries and outer columns.
    pub fn plain(&self) -> Self {
        Self {
            terms: self.terms.clone(),
            ..Self::default()
        }
    }
}

pub struct Generator<'a> {
    pub dice: Dice,
    pub tables: &'a [Table],
    /// The name of each common table in sight, and the kinds of its columns.
    pub common_tables: Vec<(String, Vec<Kind>)>,
    /// How many of a hundred literals are edge values.
    pub edge_percent: usize,
    /// Whether to use forms that PostgreSQL has no equivalent of.
    pub is_free: bool,
    pub aliases: usize,
}

impl Generator<'_> {
    /// Makes one part of a query, which can be shrunk by itself.
    pub fn part<T>(&mut self, label: &'static str, make: impl FnOnce(&mut Self) -> T) -> T {
        self.dice.enter(label);
        let made = make(self);
        self.dice.leave();
        made
    }

    pub fn literal(&mut self, kind: Kind) -> Spelling {
        let value = kind.value(&mut self.dice, self.edge_percent);
        kind.literal(Some(value).filter(|_| !self.dice.chance(6)))
    }

    fn term(&mut self, kind: Kind, terms: &[Term]) -> Option<Spelling> {
        let fitting: Vec<&Term> = terms.iter().filter(|term| term.kind.is_a(kind)).collect();
        (!fitting.is_empty()).then(|| self.dice.one_of(&fitting).sql.clone())
    }

    fn leaf(&mut self, kind: Kind, scope: &Scope) -> Spelling {
        let term = match self.dice.below(10) {
            0..6 => self.term(kind, &scope.terms),
            6 | 7 => self
                .term(kind, &scope.outer)
                .or_else(|| self.term(kind, &scope.terms)),
            _ => None,
        };
        term.unwrap_or_else(|| self.literal(kind))
    }

    pub fn expression(&mut self, kind: Kind, scope: &Scope, depth: usize) -> Spelling {
        self.part(kind.name(), |this| match this.dice.below(20) {
            _ if depth == 0 || kind == Kind::Json => this.leaf(kind, scope),
            0..7 => this.leaf(kind, scope),
            7 | 8 if scope.nesting > 0 => this.scalar_subquery(kind, scope),
            _ => {
                let form = this.form(&FORMS.scalars, |form| {
                    form.result.is_a(kind) && !form.is_approximate
                });
                this.filled(form, scope, depth - 1, &Spelling::default())
            }
        })
    }

    pub fn form(&mut self, forms: &'static [Form], fits: impl Fn(&Form) -> bool) -> &'static Form {
        let usable = forms
            .iter()
            .filter(|form| self.is_free || !matches!(form.postgres, Equivalent::None));
        let fitting = usable
            .filter(|form| fits(form))
            .flat_map(|form| std::iter::repeat_n(form, form.weight));
        let fitting: Vec<&Form> = fitting.collect();
        self.dice.one_of(&fitting)
    }

    /// `over` is what follows the call of an aggregate or a window function.
    pub fn filled(
        &mut self,
        form: &Form,
        scope: &Scope,
        depth: usize,
        over: &Spelling,
    ) -> Spelling {
        let fillings: Vec<Spelling> = form
            .holes
            .iter()
            .map(|hole| self.filling(hole, scope, depth))
            .collect();
        let spell = |pieces: &[Piece]| {
            let part = |piece: &Piece| match piece {
                Piece::Text(text) => text.as_str().into(),
                Piece::Filling(place) => fillings[*place].clone(),
                Piece::Over => over.clone(),
            };
            let mut parts: Vec<Spelling> = pieces.iter().map(part).collect();
            parts.extend(
                (!pieces.iter().any(|piece| matches!(piece, Piece::Over))).then(|| over.clone()),
            );
            Spelling::joined(&parts, "")
        };
        let mut whole = spell(&form.withy);
        match &form.postgres {
            Equivalent::Same => {}
            Equivalent::Other(pieces) => whole.postgres = spell(pieces).postgres,
            Equivalent::None => UNKNOWN.clone_into(&mut whole.postgres),
        }
        let whole = sql!("({})", whole);
        // This widens a narrow integer, and leaves a result of any other type to be noticed.
        if form.result.is_a(Kind::Int) {
            whole.within("(", " + 0::bigint)")
        } else {
            whole
        }
    }

    fn filling(&mut self, hole: &Hole, scope: &Scope, depth: usize) -> Spelling {
        match hole {
            // PostgreSQL's functions take their counts as 32 bits.
            Hole::Expression(Kind::Small) => self
                .expression(Kind::Small, scope, depth)
                .within("(", ")::int"),
            Hole::Expression(kind) => self.expression(*kind, scope, depth),
            Hole::Peer(kind) => {
                let peer = self.dice.one_of(&kind.peers());
                self.expression(peer, scope, depth)
            }
            Hole::Stored(kind) => {
                let terms = scope
                    .terms
                    .iter()
                    .filter(|term| term.is_stored)
                    .cloned()
                    .collect();
                self.expression(
                    *kind,
                    &Scope {
                        terms,
                        ..Scope::default()
                    },
                    0,
                )
            }
            Hole::Near(kind) => {
                let any = self.expression(*kind, scope, depth);
                sql!("nullif(nullif({}, 1048576), -1048576)", any)
            }
            Hole::Bare(_) if self.dice.chance(10) => "null".into(),
            Hole::Bare(kind) => quoted(kind.value(&mut self.dice, self.edge_percent)).into(),
            Hole::OneOf(options) => self.dice.one_of(options).into(),
        }
    }

    /// Compares one of `terms` with something of `scope`, as the conditions of real queries mostly
    /// do.
    pub fn comparison(
        &mut self,
        terms: &[Term],
        scope: &Scope,
        operator: Option<&str>,
    ) -> Spelling {
        self.part("bool", |this| {
            let mut terms: Vec<&Term> = terms
                .iter()
                .filter(|term| term.kind != Kind::Json)
                .collect();
            if terms.iter().any(|term| term.kind.is_a(Kind::Int)) && !this.dice.chance(60) {
                terms.retain(|term| term.kind.is_a(Kind::Int));
            }
            if terms.is_empty() {
                return "true".into();
            }
            let term = this.dice.one_of(&terms);
            let operator = operator.unwrap_or_else(|| this.dice.one_of(&COMPARISONS));
            let peer = this.dice.one_of(&term.kind.peers());
            let depth = usize::from(this.dice.chance(25));
            sql!(
                "{} {} {}",
                &term.sql,
                operator,
                this.expression(peer, scope, depth)
            )
            .bracketed()
        })
    }

    pub fn condition(&mut self, scope: &Scope, depth: usize) -> Spelling {
        self.part("bool", |this| match this.dice.below(20) {
            0..3 => this.comparison(&scope.terms, &Scope::default(), None),
            3..5 => this.comparison(&scope.terms, scope, None),
            5..9 if depth > 0 => {
                let link = this.dice.one_of(&["and", "or"]);
                sql!(
                    "({} {} {})",
                    this.condition(scope, depth - 1),
                    link,
                    this.condition(scope, depth - 1)
                )
            }
            9 if depth > 0 => sql!("(not {})", this.condition(scope, depth - 1)),
            10..15 if scope.nesting > 0 => this.search(scope),
            _ => {
                let form = this.form(&FORMS.scalars, |form| form.result == Kind::Bool);
                this.filled(form, scope, depth, &Spelling::default())
            }
        })
    }

    /// A test of the rows of a subquery.
    fn search(&mut self, scope: &Scope) -> Spelling {
        let not = self.dice.one_of(&["", "not "]);
        let kind = self.dice.one_of(&ORDERED);
        let peer = self.dice.one_of(&kind.peers());
        let operand = self.expression(kind, scope, 1);
        match self.dice.below(10) {
            0..4 => sql!("({}exists ({}))", not, self.rows(&[peer], &scope.inner())),
            4..7 => sql!(
                "({} {}in ({}))",
                operand,
                not,
                self.rows(&[peer], &scope.inner())
            ),
            7 | 8 => {
                let operator = self.dice.one_of(&COMPARISONS);
                let quantifier = self.dice.one_of(&["any", "all"]);
                sql!(
                    "({} {} {} ({}))",
                    operand,
                    operator,
                    quantifier,
                    self.rows(&[peer], &scope.inner())
                )
            }
            _ => {
                let second = self.expression(Kind::Int, scope, 0);
                sql!(
                    "(({}, {}) {}in ({}))",
                    operand,
                    second,
                    not,
                    self.rows(&[peer, Kind::Int], &scope.inner())
                )
            }
        }
    }

    fn scalar_subquery(&mut self, kind: Kind, scope: &Scope) -> Spelling {
        let inner = scope.inner();
        match self.dice.below(10) {
            0..6 => sql!("({})", self.total(kind, &inner)),
            6 if kind == Kind::Bool => self.search(scope),
            _ => {
                let rows = self.rows(&[kind], &inner);
                let direction = self.direction();
                sql!(
                    "(select c0 from ({}) {} order by 1{} limit 1)",
                    rows,
                    self.alias(),
                    direction
                )
            }
        }
    }

    /// The call of an aggregate. It names a column of its own query, or it would belong to an outer
    /// one.
    pub fn aggregate(
        &mut self,
        scope: &Scope,
        over: &Spelling,
        fits: impl Fn(&Form) -> bool,
    ) -> (Spelling, Kind) {
        self.part("aggregate", |this| {
            let form = this.form(&FORMS.aggregates, |form| {
                fits(form) && (over.is_empty() || !form.is_marked)
            });
            let mut suffix = over.clone();
            if this.dice.chance(15) && scope.terms.iter().all(|term| term.is_column) {
                suffix = sql!(
                    " filter (where {}){}",
                    this.condition(&scope.plain(), 0),
                    over
                );
            }
            (this.filled(form, &scope.plain(), 1, &suffix), form.result)
        })
    }

    pub fn direction(&mut self) -> &'static str {
        self.dice
            .one_of(&["", "", " desc", " nulls first", " desc nulls last"])
    }

    pub fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("x{}", self.aliases)
    }
}
