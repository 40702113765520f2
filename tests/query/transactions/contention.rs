//! Many clients at once on a few rows: all finish, and each write counts once.

use std::cell::Cell;
use std::collections::HashSet;

use futures::future::join_all;
use tokio::time::timeout;
use withy_client::{Client, Reason, Result, Sql};

use super::stream::SessionStream;
use crate::harness::{Cluster, PATIENCE, Setup, in_one_group_and_several};
use crate::query::answer::{Answer, lines_of};

in_one_group_and_several!(clients_that_contend_all_finish);

const WORKERS: usize = 6;

async fn clients_that_contend_all_finish(setup: impl Fn(usize) -> Setup) {
    let cluster = setup(3).start().await;
    let client = cluster.client().await;
    Box::pin(check_increments(&cluster, &client)).await;
    Box::pin(check_single_statements(&cluster, &client)).await;
    Box::pin(check_job_queue(&cluster, &client)).await;
    Box::pin(check_deadlock(&cluster, &client)).await;
    Box::pin(check_reader_under_transfers(&cluster, &client)).await;
    Box::pin(check_serial_ids(&cluster, &client)).await;
    cluster.intents_resolved().await;
    cluster.verified().await;
}

/// Runs `work` for each worker at once, with its number and a session. The nodes take turns.
async fn on_workers<T>(cluster: &Cluster, work: impl AsyncFn(usize, SessionStream) -> T) -> Vec<T> {
    let mut sessions = Vec::new();
    for node in cluster.nodes.iter().cycle().take(WORKERS) {
        sessions.push(SessionStream::open(node).await);
    }
    let numbered = sessions.into_iter().enumerate();
    join_all(numbered.map(|(worker, session)| work(worker, session))).await
}

/// Makes a table of the ids from 1 to `rows`, each with an `n` of 0.
async fn create_numbers(client: &Client, name: &str, rows: usize) {
    let create = format!("create table {name} (id int primary key, n int)");
    lines_of(client, create).await;
    let fill = format!("insert into {name} select i, 0 from generate_series(1, {rows}) i");
    lines_of(client, fill).await;
}

/// Nothing retries these transactions, so one conflict would fail the test.
async fn check_increments(cluster: &Cluster, client: &Client) {
    create_numbers(client, "counters", 2).await;
    on_workers(cluster, async |worker, mut session| {
        for _ in 0..10 {
            session.run("begin").await;
            for id in [1 + worker % 2, 2 - worker % 2] {
                let add = format!("update counters set n = n + 1 where id = {id}");
                assert_eq!(session.run(&add).await, ["1"]);
            }
            session.run("commit").await;
        }
    })
    .await;
    let totals = lines_of(client, "select n from counters").await;
    assert_eq!(totals, vec![(10 * WORKERS).to_string(); 2]);
}

/// A statement outside a transaction is retried by its node.
async fn check_single_statements(cluster: &Cluster, client: &Client) {
    const ROUNDS: usize = 8;
    create_numbers(client, "claims", 0).await;
    create_numbers(client, "tallies", 0).await;
    let answers = on_workers(cluster, async |worker, mut session| {
        let mut claimed = 0;
        for round in 0..ROUNDS {
            let id = round * WORKERS + worker;
            let claim = format!(
                "insert into claims select {id}, {round} \
                 where not exists (select 1 from claims where n = {round})"
            );
            claimed += usize::from(session.run(&claim).await == ["1"]);
            let upsert = format!(
                "insert into tallies values ({round}, 1) \
                 on conflict (id) do update set n = tallies.n + 1"
            );
            assert_eq!(session.run(&upsert).await, ["1"]);
        }
        claimed
    })
    .await;
    assert_eq!(answers.into_iter().sum::<usize>(), ROUNDS);
    let claims = lines_of(client, "select count(*) from claims group by n").await;
    assert_eq!(claims, ["1"; ROUNDS]);
    let tallies = lines_of(client, "select n from tallies").await;
    assert_eq!(tallies, vec![WORKERS.to_string(); ROUNDS]);
}

/// No worker meets a conflict, and each job is done once.
async fn check_job_queue(cluster: &Cluster, client: &Client) {
    const JOBS: usize = 40;
    const NEXT: &str = "select id from jobs where n = 0 order by id limit 1 for update skip locked";
    create_numbers(client, "jobs", JOBS).await;
    lines_of(client, "create table results (job int, worker int)").await;
    let finish = "update jobs set n = n + 1 where id";
    on_workers(cluster, async |worker, mut session| {
        loop {
            session.run("begin").await;
            let taken = if worker % 2 == 0 {
                let taken = session.run(NEXT).await;
                for job in &taken {
                    session.run(&format!("{finish} = {job}")).await;
                }
                taken
            } else {
                let take = format!("{finish} = ({NEXT}) returning id");
                session.run(&take).await
            };
            let Some(job) = taken.first() else {
                session.run("rollback").await;
                break;
            };
            let record = format!("insert into results values ({job}, {worker})");
            session.run(&record).await;
            session.run("commit").await;
        }
    })
    .await;
    let jobs = lines_of(client, "select n, count(*) from jobs group by n").await;
    assert_eq!(jobs, [format!("1|{JOBS}")]);
    let results = "select count(*), count(distinct job), count(distinct worker) > 1 from results";
    let results = lines_of(client, results).await;
    assert_eq!(results, [format!("{JOBS}|{JOBS}|true")]);
}

/// Each session holds one row of a ring, and asks for the next.
async fn check_deadlock(cluster: &Cluster, client: &Client) {
    create_numbers(client, "ring", 3).await;
    for size in [2, 3] {
        let lock = |place: usize| {
            let id = 1 + place % size;
            format!("select id from ring where id = {id} for update")
        };
        let mut sessions = Vec::new();
        for (place, node) in cluster.nodes.iter().take(size).enumerate() {
            let mut session = SessionStream::open(node).await;
            session.run("begin").await;
            session.run(&lock(place)).await;
            sessions.push(session);
        }
        for (place, session) in sessions.iter().enumerate() {
            session.send(&lock(place + 1));
            // The loser's is a rollback.
            session.send("commit");
        }
        // Well before the end of an idle transaction would break the ring.
        let answers = join_all(sessions.iter_mut().map(SessionStream::answer));
        let answers = timeout(PATIENCE / 3, answers).await;
        let answers = answers.expect("the deadlock is broken");
        let errors = answers.iter().filter_map(|it| it.as_ref().err());
        let reasons: Vec<Reason> = errors.map(|error| error.reason).collect();
        assert_eq!(reasons, [Reason::SerializationFailure], "{answers:?}");
    }
}

/// Reads both accounts before it writes them, so it conflicts, and the client runs it again.
async fn transfer(client: &Client, from: i64, to: i64) -> Result<()> {
    client
        .transact(async |tx| {
            for (id, change) in [(from, -7), (to, 7)] {
                let read = Sql::new("select n from accounts where id = $1").bind(id);
                let lines = Answer::read(tx.sql(read).await?).await?.lines;
                let balance: i64 = lines[0].parse().unwrap();
                let write = Sql::new("update accounts set n = $1 where id = $2");
                assert_eq!(tx.execute(write.bind(balance + change).bind(id)).await?, 1);
            }
            Ok(())
        })
        .await
}

/// A transaction that only reads sees one state throughout, and always commits.
async fn check_reader_under_transfers(cluster: &Cluster, client: &Client) {
    const ACCOUNTS: i64 = 4;
    const TRANSFERS: usize = 8;
    create_numbers(client, "accounts", ACCOUNTS as usize).await;
    let is_done = Cell::new(false);
    let write = async {
        let pay = |from: i64| async move {
            for _ in 0..TRANSFERS {
                transfer(client, from, from + 1).await.unwrap();
            }
        };
        join_all((1..ACCOUNTS).map(pay)).await;
        is_done.set(true);
    };
    let read = async {
        let mut session = SessionStream::open(&cluster.nodes[1]).await;
        for begin in ["begin read only", "begin"].into_iter().cycle() {
            session.run(begin).await;
            let mut rows = Vec::new();
            for id in 1..=ACCOUNTS {
                let one = format!("select * from accounts where id = {id}");
                rows.extend(session.run(&one).await);
            }
            assert_eq!(session.run("select * from accounts").await, rows);
            assert_eq!(session.run("select sum(n) from accounts").await, ["0"]);
            session.run("commit").await;
            if is_done.get() {
                break;
            }
        }
    };
    tokio::join!(write, read);
    let balances = lines_of(client, "select * from accounts").await;
    assert_eq!(balances, ["1|-56", "2|0", "3|0", "4|56"]);
}

/// The id is no key, so nothing but its generator keeps it unique.
async fn check_serial_ids(cluster: &Cluster, client: &Client) {
    lines_of(client, "create table tickets (id bigserial, n int)").await;
    let one = "insert into tickets (n) values (0) returning id";
    let many = "insert into tickets (n) select i from generate_series(1, 700) i returning id";
    let drawn = on_workers(cluster, async |_, mut session| {
        let mut ids = Vec::new();
        for statement in [one, many, "begin", one, "rollback", one, many, one] {
            ids.extend(session.run(statement).await);
        }
        ids
    })
    .await;
    let distinct: HashSet<String> = drawn.into_iter().flatten().collect();
    assert_eq!(distinct.len(), WORKERS * 1_404);
    let stored = "select count(*), count(distinct id), min(id) > 0 from tickets";
    let kept = WORKERS * 1_403;
    let stored = lines_of(client, stored).await;
    assert_eq!(stored, [format!("{kept}|{kept}|true")]);
}
