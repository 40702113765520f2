//! ALTER TABLE, views and CREATE TABLE .. AS succeed and fail where they do in PostgreSQL, and leave the
//! same rows.

use super::postgres::{Postgres, Session};
use crate::harness::Setup;
use crate::query::answer::ask;
use crate::query::case::Mismatches;

/// A statement a line. After each, both run [`READS`].
const SCRIPT: &str = "
create table t (id bigint, a text, b bigint default 5, c numeric(8,3))
insert into t values (1, '10', 1, 1.255), (2, ' 20 ', null, -2.5), (3, null, 3, 3.5)
create view v as select id, a as label from t where id < 3
create view w (x, y) as select v.id, count(*) from v join t on t.id >= v.id group by v.id
alter table t add primary key (b)
alter table t add primary key (id)
insert into t (id) values (1)
alter table t alter b set not null
update t set b = 0 where b is null
alter table t alter b set not null, alter b set default 6
insert into t (id, b) values (4, null)
insert into t (id) values (4)
alter table t alter b drop not null, alter b drop default
insert into t (id) values (5)
alter table t rename a to d
alter table t add column a bigint default 8
alter table t rename b to a
alter table t drop column d
alter table t drop column if exists nothing, drop column a
alter table t alter c type numeric(8,2)
alter table t alter c type bigint
alter table t add constraint small check (c < 4)
alter table t add constraint small check (c < 5)
update t set c = 9 where id = 1
alter table t rename c to e
update t set e = 9 where id = 1
alter table t drop constraint small
update t set e = 4 where id = 1
alter table t add constraint one_e unique (e)
alter table t add constraint one_b unique (b)
update t set b = 3 where id = 1
alter table t drop constraint t_pkey, add primary key (id, e)
delete from t where e is null
alter table t drop constraint t_pkey, add primary key (id, e)
insert into t (id, e) values (1, 5)
insert into t (id, e, b) values (9, 5, 3)
create or replace view v as select id, d as label, b from t
create or replace view v as select id from t
create table u as select x, y * 2 as z, label from w join v on v.id = x
create table u as select 1 as one
alter table t rename to u
drop view v
drop view w, v
alter table t alter d type bigint using d::bigint
alter table t rename to gone
alter table if exists t rename to u
drop view if exists v
";
const READS: [&str; 5] = [
    "select * from t",
    "select * from u",
    "select * from v",
    "select * from w where x in (select id from v)",
    "select * from gone",
];

/// A type, values of it, and the types that a column of them is given.
const CASTS: [(&str, &str, &str); 8] = [
    (
        "bigint",
        "0, -7, 9007199254740993",
        "text;double precision;numeric(20,1);numeric(3,0);varchar(2)",
    ),
    (
        "numeric(12,4)",
        "0.5, 1.5, -2.5, 1234.5678",
        "bigint;text;double precision;numeric(8,2);numeric(4,2)",
    ),
    (
        "double precision",
        "0.5, 1.5, -2.5, 1e-7, 0.1, 123456789.125",
        "bigint;text;numeric(14,2)",
    ),
    ("double precision", "1e300, 'NaN'", "bigint;text"),
    (
        "text",
        "'1', ' 22', '-0'",
        "bigint;double precision;numeric(5,2);date;varchar(3)",
    ),
    (
        "text",
        "'2024-02-29', '1999-12-31'",
        "date;timestamptz;bigint",
    ),
    (
        "timestamptz",
        "'2024-02-29 23:59:59.5+00', '1969-12-31 01:00:00+00'",
        "date;text",
    ),
    ("boolean", "true, false", "text"),
];

/// The sorted rows, or `None` for an error.
async fn in_postgres(session: &mut Session, statement: &str) -> Option<Vec<String>> {
    let cells = |row: Vec<Option<String>>| {
        Vec::from_iter(row.iter().map(|it| it.as_deref().unwrap_or("NULL"))).join("|")
    };
    let mut lines = Vec::from_iter(session.run(statement).await.ok()?.0.into_iter().map(cells));
    lines.sort_unstable();
    Some(lines)
}

#[tokio::test]
#[cfg_attr(
    not(has_postgres),
    ignore = "needs WITHY_POSTGRES, to compare SQL with PostgreSQL"
)]
async fn shapes_change_as_in_postgres() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let postgres = Postgres::start().await;
    let mut session = postgres.session();
    let mut statements = Vec::new();
    for line in SCRIPT.trim().lines() {
        statements.push(line.to_owned());
        statements.extend(READS.map(str::to_owned));
    }
    for (from, values, targets) in CASTS {
        for to in targets.split(';') {
            // An explicit cast would cut text short.
            let using = if to.starts_with("varchar") {
                String::new()
            } else {
                format!("using x::{to}")
            };
            statements.extend([
                format!("create table c (x {from})"),
                format!(
                    "insert into c values (null), ({})",
                    values.replace(", ", "), (")
                ),
                format!("alter table c alter x type {to} {using}"),
                "select x::text from c".to_owned(),
                "drop table c".to_owned(),
            ]);
        }
    }
    let mut mismatches = Mismatches::default();
    let mut refused = 0;
    for statement in statements {
        let theirs = in_postgres(&mut session, &statement).await;
        let mut ours = ask(&client, statement.as_str()).await.map(|it| it.lines);
        ours.iter_mut().for_each(|lines| lines.sort_unstable());
        let is_same = if statement.starts_with("select") {
            ours.as_ref().ok() == theirs.as_ref()
        } else {
            mismatches.setting.clone_from(&statement);
            refused += usize::from(theirs.is_none());
            ours.is_ok() == theirs.is_some()
        };
        if !is_same {
            mismatches.add(format!(
                "{statement}: {ours:?}, but PostgreSQL gives {theirs:?}"
            ));
        }
    }
    assert!(
        (15..30).contains(&refused),
        "PostgreSQL refused {refused} statements"
    );
}
