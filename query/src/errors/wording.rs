//! Rewording DataFusion's messages in SQL's terms.
//!
//! The originals name Arrow's types, and some print parts of a plan as Rust values. Only the text
//! changes here: a pattern that stops matching never changes an error's reason.

use std::sync::LazyLock;

use regex::Regex;

/// Regular expressions and their replacements, applied in this order.
const REWORDINGS: &[(&str, &str)] = &[
    // Whole messages.
    (
        r"^table '(?:withy\.public\.)?(.*)' not found$",
        "there is no table $1",
    ),
    (
        r"(?s).*No function matches the given name and argument types:? '(\w+\(.*?\))'.*",
        "there is no function $1; check its arguments, or cast them",
    ),
    (
        r"(?s)^Invalid function '(generate_series|range)'\..*",
        "$1 gives rows, so it stands in FROM",
    ),
    (
        concat!(
            r"(?s)^Invalid function '(row_number|rank|dense_rank|percent_rank|cume_dist|ntile",
            r"|lag|lead)'\..*"
        ),
        "$1 needs an OVER",
    ),
    (
        r"(?s)^Invalid function '(.*?)'\..*",
        "there is no function $1",
    ),
    (
        concat!(
            r"(?s).*(?:Cannot coerce arithmetic expression",
            r"|for (?:comparison|logical boolean|bitwise|string concat) operation",
            r"|for temporal operation) (.*?)(?: to valid types|$|: ).*"
        ),
        "there is no operator for $1; cast one side",
    ),
    (
        r"(?s).*Failed to coerce then \((.*)\) and else \((.*)\) to common.*",
        "the results of a CASE have no one type ($1, $2); cast them",
    ),
    (
        concat!(
            r"(?s).*Incompatible inputs for Union: .* type (.*), ",
            r"but got incompatible type (.*) on column.*"
        ),
        "a column of a union is both $1 and $2; cast one",
    ),
    (
        r"(?s)^Column in (\w+(?: BY)?) must be in GROUP BY.*?column (\S+) must appear.*",
        "$2 in $1 must be in GROUP BY, or inside an aggregate",
    ),
    (
        concat!(
            r"(?s)^Physical plan does not support logical expression ",
            r"(AggregateFunction|WindowFunction).*"
        ),
        "an aggregate or a window function cannot stand there; put it in a subquery",
    ),
    (
        concat!(
            r"(?s)^Physical plan does not support logical expression ",
            r"(?:ScalarSubquery|Exists|InSubquery|SetComparison).*"
        ),
        "a subquery cannot stand there; use INSERT .. SELECT, or a join",
    ),
    (
        r"(?s)^Unsupported (?:ast node|ast node in sqltorel): (\w+).*",
        "this form of expression ($1)",
    ),
    (
        r"^Aggregate functions are not allowed in the WHERE clause.*",
        "an aggregate cannot stand in WHERE, or in a row that is compared with a subquery; use \
         HAVING, or name it in a WITH",
    ),
    (
        r"(?s).*(?:nested_expressions|array_has does not|GetFieldAccess not).*",
        "arrays can be built only for = ANY and <> ALL, as array[1, 2] or a parameter",
    ),
    (
        r"(?s)^Unsupported Value .*",
        "this kind of literal; write its characters in plain quotes",
    ),
    (
        r"(?s)^\[return_type\] (\w+) not supported for .*",
        "$1 does not take that argument",
    ),
    (
        r"^invalid digit found in string$",
        "a number in ORDER BY or GROUP BY is a position, and must be whole",
    ),
    (
        r"(?s).*Schema contains duplicate qualified field name (\S+).*",
        "$1 is there twice; give each table an alias of its own",
    ),
    (
        r"(?s).*(?:duplicate unqualified field name|require unique expression names).*",
        "two expressions of the query cannot be told apart; name one of them in a subquery",
    ),
    (
        r"(?s)^Source table contains (\d+) columns but only (\d+) names.*",
        "an alias gives $2 names for $1 columns",
    ),
    (
        r"(?s)^Cannot create filter with non-boolean predicate '(.*)' returning (.*)",
        "a condition must be a bool, and $1 is $2; compare it with something",
    ),
    (
        r"(?s).*'.*' is nested inside '.*",
        "an aggregate or a window function cannot stand inside another; put it in a subquery",
    ),
    (
        r"^Unary operator '([+-])' only supports.*",
        "a prefix $1 takes a number or an interval; cast its operand",
    ),
    (
        r"^Unary operator 'NOT' requires a boolean expression, got (.*)",
        "NOT takes a bool, and its operand is $1; compare it with something",
    ),
    (
        r"^UNNEST with ordinality.*",
        "WITH ORDINALITY; use row_number() OVER ()",
    ),
    // The names under which DataFusion's operators ask for memory.
    (
        r"(?s)^\w*Aggregate\w*\[\d+\].* needs ",
        "an aggregate needs ",
    ),
    (r"^(?:TopK|\w*Sort\w*)\[\d+\] needs ", "a sort needs "),
    (r"^(?:Cast|Compute|Parser|Invalid argument) error: ", ""),
    // Values, and then the dump of any other structure.
    (r#"\bUtf8(?:View)?\("(.*?)"\)"#, "'$1'"),
    (r"\b(?:U?Int\d+|Float\d+|Boolean|Utf8)\(([^()]*)\)", "$1"),
    (r"(?s)[ :]*\b\w+(?:\(\w+)* \{ \w+: .*", ""),
    (r"\bSome\(([^()]*)\)", "$1"),
    // Types.
    (r"\bU?Int(?:8|16|32|64)\b", "int"),
    (r"\bFloat(?:16|32|64)\b", "float"),
    (r"\bDecimal(?:32|64|128|256)\b", "decimal"),
    (r"\b(?:Large)?Utf8(?:View)?\b", "text"),
    (r"\b(?:Large)?Binary(?:View)?\b", "bytes"),
    (r"\bBoolean\b", "bool"),
    (r"\bDate(?:32|64)\b", "date"),
    (r"\bTimestamp\([^()]*\)", "timestamp"),
    (r"\bTime(?:32|64)\([^()]*\)", "time"),
    (r"\b(?:Interval|Duration)\([^()]*\)", "interval"),
    (r"\bDataFusion\b", "withy"),
];

pub(super) fn plain(message: &str) -> String {
    static PATTERNS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
        REWORDINGS
            .iter()
            .map(|(pattern, words)| (Regex::new(pattern).expect("the pattern is valid"), *words))
            .collect()
    });
    let mut text = message.to_owned();
    for (pattern, words) in PATTERNS.iter() {
        text = pattern.replace_all(&text, *words).into_owned();
    }
    text.trim().to_owned()
}
