//! Runs the scripts in `scripts/`, in which sessions on different nodes take turns.
//!
//! A case starts at a line `== TITLE`, with a new table `t (id int primary key, n int)` that holds
//! (1, 10) and (2, 20). It may make a table `other`. Each further line is `WHO: WHAT => OUTCOME`.
//!
//! | Who | What |
//! |---|---|
//! | `a`, `b`, `c` | Statements with `; ` between them, which run until one fails. `...` takes the answer of one that waited, and `close` drops the session. |
//! | `put` | `ID N`, as a plain put into `t` |
//! | `delete` | `ID`, as a plain delete |
//! | `txn` | `ID N, ID N`, as the puts of a one-request transaction |
//!
//! The outcome is that of the last statement that ran: its sorted rows, `none`, `waits`, or a reason
//! with words of the message. ` or ` joins outcomes, and with none given it must succeed.
//! SERIALIZATION_FAILURE may come from any statement or from COMMIT, so one line holds them all, and
//! the runner then rolls back.

use std::time::Duration;

use tokio::time::timeout;
use withy_client::{Client, Condition, Error, Reason, Result, Row, Txn, Value};

use super::stream::SessionStream;
use crate::harness::{Cluster, Setup, in_one_group_and_several, key};
use crate::query::answer::lines_of;
use crate::query::case::Mismatches;

in_one_group_and_several!(each_anomaly_is_prevented, the_scripts_give_their_outcomes);

const ANOMALIES: &str = include_str!("scripts/anomalies.txt");
const SCRIPTS: [&str; 5] = [
    include_str!("scripts/queues.txt"),
    include_str!("scripts/savepoints.txt"),
    include_str!("scripts/constraints.txt"),
    include_str!("scripts/definitions.txt"),
    include_str!("scripts/refusals.txt"),
];

/// Well under the time after which an idle transaction is ended, which would hide a wrong wait.
const ANSWER_TIME: Duration = Duration::from_secs(40);
const WAITS: &str = "waits";

struct Case<'a> {
    cluster: &'a Cluster,
    client: &'a Client,
    /// Each is on a node of its own, and is opened at its first statement.
    sessions: [Option<SessionStream>; 3],
}

fn row_of(text: &str) -> Row {
    let (id, n) = text.split_once(' ').unwrap();
    let int = |text: &str| Value::Int(text.parse().unwrap());
    Row::from([("id", int(id)), ("n", int(n))])
}

fn is_as_expected(outcome: &Result<Vec<String>>, expected: &str) -> bool {
    let (first, words) = expected.split_once(' ').unwrap_or((expected, ""));
    match outcome {
        Ok(lines) if expected == "none" => lines.is_empty(),
        Ok(lines) => expected.is_empty() || lines.join(" ") == expected,
        Err(error) => {
            error.reason.name() == first
                && error.message.to_lowercase().contains(&words.to_lowercase())
        }
    }
}

async fn timely_answer(session: &mut SessionStream) -> Result<Vec<String>> {
    timeout(ANSWER_TIME, session.answer())
        .await
        .unwrap_or_else(|_| Err(Error::internal("the statement still waits")))
}

impl Case<'_> {
    async fn run_in_session(
        &mut self,
        place: usize,
        what: &str,
        should_wait: bool,
    ) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        if what == "close" {
            self.sessions[place] = None;
            return Ok(lines);
        }
        if self.sessions[place].is_none() {
            self.sessions[place] = Some(SessionStream::open(&self.cluster.nodes[place]).await);
        }
        let session = self.sessions[place].as_mut().unwrap();
        let statements: Vec<&str> = what.split("; ").collect();
        for (number, &statement) in statements.iter().enumerate() {
            if statement != "..." {
                session.send(statement);
            }
            if should_wait && number + 1 == statements.len() {
                let answer = session.prompt_answer().await;
                return answer.unwrap_or_else(|| Ok(vec![WAITS.to_owned()]));
            }
            let answer = timely_answer(session).await;
            if matches!(&answer, Err(error) if error.reason == Reason::SerializationFailure) {
                session.run("rollback").await;
            }
            lines = answer?;
        }
        Ok(lines)
    }

    async fn run_plain(&self, who: &str, what: &str) -> Result<Vec<String>> {
        let table = self.client.fetch_table("t").await?;
        let always = Condition::default();
        match who {
            "put" => {
                table.put(row_of(what), always).await?;
            }
            "delete" => {
                table.delete(key(what.parse().unwrap()), always).await?;
            }
            "txn" => {
                let rows = what.split(", ").map(row_of);
                let txn = rows.fold(Txn::default(), |txn, row| txn.put("t", row));
                assert!(self.client.txn(txn).await?.committed);
            }
            _ => panic!("nobody is named {who}"),
        }
        Ok(Vec::new())
    }

    /// Plays lines up to the first that goes wrong, and says how it did.
    async fn play(&mut self, lines: &str) -> Option<String> {
        let is_step = |line: &&str| !line.is_empty() && !line.starts_with('#');
        for line in lines.lines().filter(is_step) {
            let (action, expected) = line.split_once(" => ").unwrap_or((line, ""));
            let (who, what) = action.split_once(": ").unwrap();
            let outcome = match ["a", "b", "c"].iter().position(|name| *name == who) {
                Some(place) => self.run_in_session(place, what, expected == WAITS).await,
                None => self.run_plain(who, what).await,
            };
            if !expected
                .split(" or ")
                .any(|it| is_as_expected(&outcome, it))
            {
                return Some(format!("{line}\n   gave {outcome:?}"));
            }
        }
        None
    }
}

async fn check(cluster: &Cluster, script: &str, partition: &str, mismatches: &mut Mismatches) {
    let client = cluster.client().await;
    let create =
        format!("create table t (id int primary key, n int) with (partition = '{partition}')");
    for case in script.split("\n== ").skip(1) {
        let (title, lines) = case.split_once('\n').unwrap();
        println!("-- {title}, by {partition}");
        for statement in [
            "drop table if exists t",
            "drop table if exists other",
            create.as_str(),
            "insert into t values (1, 10), (2, 20)",
        ] {
            lines_of(&client, statement).await;
        }
        let mut case = Case {
            cluster,
            client: &client,
            sessions: [None, None, None],
        };
        if let Some(fault) = Box::pin(case.play(lines)).await {
            mismatches.add(format!("{title}, by {partition}\n   {fault}"));
        }
        let verification = client.verify(Some("t"), false).await.unwrap();
        mismatches.expect(verification.clean, format!("{title}: {verification:?}"));
    }
}

async fn each_anomaly_is_prevented(setup: impl Fn(usize) -> Setup) {
    let cluster = setup(3).start().await;
    let mut mismatches = Mismatches::default();
    for partition in ["hash", "range"] {
        check(&cluster, ANOMALIES, partition, &mut mismatches).await;
    }
    cluster.intents_resolved().await;
}

async fn the_scripts_give_their_outcomes(setup: impl Fn(usize) -> Setup) {
    let cluster = setup(3).start().await;
    let mut mismatches = Mismatches::default();
    for script in SCRIPTS {
        check(&cluster, script, "hash", &mut mismatches).await;
    }
    cluster.intents_resolved().await;
}
