//! Random calls of window functions, each with only one right answer.

use super::expressions::{Generator, Scope, Term};
use super::forms::{FORMS, Form};
use super::kinds::{Kind, ORDERED};
use super::spelling::{Spelling, sql};

impl Generator<'_> {
    /// `identity` are expressions that tell the rows apart, if there are such.
    pub fn window_call(
        &mut self,
        scope: &Scope,
        identity: Option<&[Spelling]>,
        is_exact: bool,
    ) -> Term {
        self.part("window", |this| {
            let scope = &scope.plain();
            let mut partition = Spelling::default();
            if this.dice.chance(50) {
                let kind = this.dice.one_of(&ORDERED);
                partition = sql!("partition by {} ", this.expression(kind, scope, 1));
            }
            let kind = this.dice.one_of(&ORDERED);
            let mut keys = vec![sql!(
                "{}{}",
                this.expression(kind, scope, 1),
                this.direction()
            )];
            let identity = identity.filter(|_| this.dice.chance(65));
            keys.extend(identity.into_iter().flatten().cloned());
            let frame = this.frame(kind, identity.is_some());
            let is_ordered = identity.is_some() || !frame.is_empty() || this.dice.chance(70);
            let order = if is_ordered {
                sql!("order by {}", Spelling::joined(&keys, ", "))
            } else {
                "".into()
            };
            let over = sql!(" over ({}{}{})", partition, order, frame);
            let fits = |form: &Form| form.is_approximate != is_exact;
            let (sql, kind) = if is_exact && this.dice.chance(50) {
                let form = this.form(&FORMS.windows, |form| {
                    fits(form) && (identity.is_some() || form.is_marked)
                });
                (this.filled(form, scope, 1, &over), form.result)
            } else {
                this.aggregate(scope, &over, fits)
            };
            Term {
                sql,
                kind,
                is_stored: false,
                is_column: false,
            }
        })
    }

    /// `kind` is that of the first sort key. It is the only one unless the order `is_total`.
    fn frame(&mut self, kind: Kind, is_total: bool) -> String {
        if !self.dice.chance(60) {
            return String::new();
        }
        let unit = self.dice.one_of(if is_total {
            &["rows", "rows", "groups"]
        } else {
            &["range", "range", "groups"]
        });
        let offsets: &[&str] = match kind {
            _ if unit != "range" => &["1", "2", "0", "5"],
            Kind::Int | Kind::Small => &["1", "2", "0", "100"],
            Kind::Float | Kind::Tame | Kind::Decimal => &["1", "0.5", "0", "100"],
            Kind::Date | Kind::Timestamp => &[
                "interval '1 day'",
                "interval '8 hours'",
                "interval '1 month'",
            ],
            _ => &[],
        };
        // A frame cannot end with an earlier kind of bound than it starts with.
        let start = self.dice.below(4);
        let end = start.max(1) + self.dice.below(5 - start.max(1));
        // withy refuses a RANGE that may end before it starts.
        let offsets = if unit == "range" && start == end && !offsets.is_empty() {
            &offsets[..1]
        } else {
            offsets
        };
        let mut bound = |place: usize| match place {
            0 => "unbounded preceding".to_owned(),
            1 if !offsets.is_empty() => format!("{} preceding", self.dice.one_of(offsets)),
            3 if !offsets.is_empty() => format!("{} following", self.dice.one_of(offsets)),
            4 => "unbounded following".to_owned(),
            _ => "current row".to_owned(),
        };
        format!(" {unit} between {} and {}", bound(start), bound(end))
    }
}
