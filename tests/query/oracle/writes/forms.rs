//! The values that statements write, and the conditions that choose their rows.
//!
//! In a form, `#` is a digit, `@` qualifies a column of the row at hand, `$` is an integer from
//! some other place, and `~` is the first of the hundred ids that belong to the statement. In a
//! subquery, `?` is a table.

/// The one way in which a statement may fail. With two, PostgreSQL's error would depend on the
/// order in which it meets rows and constraints.
#[derive(Clone, Copy, PartialEq)]
pub enum Hazard {
    Harmless,
    Unique,
    Check,
    /// NOT NULL or the length of a `varchar`, which have one reason in withy.
    Unfit,
    Overflow,
}

use Hazard::*;

pub const HAZARDS: [Hazard; 8] = [
    Harmless, Harmless, Unique, Unique, Check, Check, Unfit, Overflow,
];

/// The columns that are in no key and no UNIQUE.
pub const PLAIN_COLUMNS: [&str; 6] = ["a", "n", "w", "r", "v", "p"];

/// A column, what its values may break, and those values with `;` between them.
///
/// No constant here fails by its size: PostgreSQL would refuse it even if no row were written.
///
/// Each form for `id`, `g` and `u` gives the same when it is applied twice. So two rows that collide
/// midway, which only PostgreSQL refuses, also collide at the end.
const VALUES: [(&str, Hazard, &str); 14] = [
    (
        "a",
        Harmless,
        "#;@a + #;@a - #;@a + 1;null;default;-#;'#';#.5;-#.5;@a + 0.5;@a * 1.5;@p;$;@a + $;\
         coalesce(@a, 0) + @id % 10;cast(@a as double precision) / 2;length(@w);\
         case when @n > 1 then @g else @r end",
    ),
    ("n", Harmless, "1;2;3;null;default;2.5;@id % 3 + 1"),
    ("n", Check, "@n + 1;@n + #;@n - #;#;-#;#.5;@n * 2;@a;$"),
    ("w", Harmless, "'a';'ab'"),
    ("w", Check, "'b';'';'abcd';null;default;@w || 'b';@v;@a"),
    ("r", Harmless, "#;@r + #;@r - 1;default;coalesce($, 0)"),
    ("r", Unfit, "null;@a;@n;nullif(@r, 0);$"),
    (
        "v",
        Harmless,
        "'x';'';'abcd';'éééé';null;default;#;left(@v || 'y', 4)",
    ),
    ("v", Unfit, "@v || 'é';@v || @v;@v || 'long';@w;@a * 2000"),
    (
        "p",
        Harmless,
        "#;#.25;#.005;-#.995;9999.99;'#.125';null;@p * 0.5;@p / 3;(@a % 50) * 1.115;\
         cast(@a % 50 as double precision) / 8",
    ),
    (
        "p",
        Overflow,
        "@p + 1;@p - #.25;@p + 0.005;@p * 1.1;@p * 1000;@a * 2500",
    ),
    ("id", Unique, "#;default;@id % 100 + ~;@id % 10"),
    ("g", Unique, "0;1;2;default;@g % 2"),
    ("u", Unique, "#;null;@u % 100 + ~;@u % 4;nullif(@u, #)"),
];

/// More values, for a statement that writes at most one row.
const SINGLE_ROW_VALUES: [(&str, Hazard, &str); 3] = [
    ("id", Unique, "@id + 1;@id + #"),
    ("g", Unique, "@g + 1"),
    ("u", Unique, "@u + 1;@u - #;@a"),
];

/// Constants that do not fit, for a row of VALUES.
const OVERSIZED_VALUES: [(&str, Hazard, &str); 2] = [
    ("v", Unfit, "'abcde';'ééééé';12345"),
    ("p", Overflow, "10000;9999.995;-1234#.5;9999.994"),
];

pub const CONDITIONS: &str = "@id = #;@id < #;@id > #;@id in (#, #, #);@id between # and 9;@g = 1;\
    @u = #;@u is null;@a = #;@a > #;@a is null;@n < #;@n <> 1;@v = 'v';@v like 'a%';@p > #.5;\
    @w is not null;@a % 2 = 0;@a < $;@id > 100";

/// What may stand beside the key in a statement that takes the shortcut.
pub const SIMPLE_CONDITIONS: &str = "n < #;a >= #;a <> #;p > 0;v = 'v';w is null;u is not null";

pub const SUBQUERY_CONDITIONS: &str = "@id in (select q.a from ? q);\
    @a not in (select q.u from ? q where q.id < #);\
    exists (select 1 from ? q where q.a = @id);\
    not exists (select 1 from ? q where q.id = @id and q.a > #);\
    @a >= (select max(q.a) from ? q where q.g = @g)";

pub const SUBQUERY_INTEGERS: &str = "(select count(*) from ? q);\
    (select max(q.a) from ? q where q.id < #);\
    (select min(q.n) from ? q where q.id = @id);\
    (select count(*) from ? q where q.a < @a)";

/// Where a value stands.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// In the SET of a statement that may write several rows.
    Rows,
    /// In the SET of a statement that writes at most one.
    SingleRow,
    /// In a row of VALUES, where no row is at hand.
    Values,
    /// In the select list of an INSERT.
    Query,
}

/// The forms for `column` that may break just `hazard`.
pub fn values_of(column: &str, hazard: Hazard, place: Place) -> Vec<&'static str> {
    let more: &[(&str, Hazard, &'static str)] = match place {
        Place::SingleRow => &SINGLE_ROW_VALUES,
        Place::Values => &OVERSIZED_VALUES,
        Place::Rows | Place::Query => &[],
    };
    let mut forms = Vec::new();
    for &(name, breaks, list) in VALUES.iter().chain(more) {
        if name == column && breaks == hazard {
            forms.extend(list.split(';'));
        }
    }
    forms.retain(|form| match place {
        Place::Values => !form.contains(['@', '$']),
        Place::Query => *form != "default",
        Place::Rows | Place::SingleRow => true,
    });
    forms
}

impl Hazard {
    /// The columns that can bring it about.
    pub fn columns(self) -> &'static [&'static str] {
        match self {
            Harmless => &["a", "a", "r", "p"],
            Unique => &["id", "id", "u", "u", "g"],
            Check => &["n", "n", "w"],
            Unfit => &["r", "v"],
            Overflow => &["p"],
        }
    }
}
