//! Transfers between two random accounts as SQL transactions, against one-request transactions.
//!
//! An SQL transfer that loses to another is run again at once, and counts when it commits. Accounts
//! open at 0. In the end they must add up to 0, and each must hold what its transfers left.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use withy_client::{Client, Reason, Row, Scan, Sql, Txn, Update, Value};

use crate::clients::{self, Run};
use crate::cluster::table::{Table, Target};
use crate::cluster::{Result, Withy};
use crate::{Args, WARM_UP, median, tables};

const TABLE: &str = "accounts";
const COLUMN: &str = "balance";
const LOCK: &str = "select id, balance from accounts where id in ($1, $2) for update";
const DEBIT: &str = "update accounts set balance = balance - $1 where id = $2";
const CREDIT: &str = "update accounts set balance = balance + $1 where id = $2";

const MANY_ACCOUNTS: i64 = 100_000;
const FEW_ACCOUNTS: i64 = 10;
/// A transfer that still loses after so long has failed. It is the client's default timeout.
const RETRY_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Way {
    OneRequest,
    Updates,
    ForUpdate,
}

const WAYS: [Way; 3] = [Way::OneRequest, Way::Updates, Way::ForUpdate];

#[derive(Clone, Copy)]
struct Transfer {
    from: i64,
    to: i64,
    amount: i64,
}

struct Bank {
    client: Client,
    /// What each account should hold, by the transfers that were acknowledged.
    expected: Vec<AtomicI64>,
    retries: AtomicU64,
}

/// All the runs of one way.
struct Measured {
    way: Way,
    runs: Vec<Run>,
    retries: u64,
}

pub async fn measure_spread(withy: &Withy, args: &Args, table: &mut Table) -> Result<()> {
    let all = measure(withy, MANY_ACCOUNTS, args).await?;
    for measured in &all {
        let name = format!("transfers among {MANY_ACCOUNTS} accounts");
        let target = (measured.way == Way::Updates).then_some(Target::AtLeast(0.5));
        measured.report_rate(&name, &all[0], target, table);
    }
    for measured in all {
        for run in measured.runs {
            run.checked(measured.way.name())?;
        }
    }
    Ok(())
}

pub async fn measure_contended(withy: &Withy, args: &Args, table: &mut Table) -> Result<()> {
    let all = measure(withy, FEW_ACCOUNTS, args).await?;
    for measured in &all {
        let name = format!("transfers among {FEW_ACCOUNTS} accounts");
        measured.report_rate(&name, &all[0], None, table);
        measured.report_fairness(table);
    }
    Ok(())
}

/// The results are in the order of [`WAYS`].
async fn measure(withy: &Withy, accounts: i64, args: &Args) -> Result<[Measured; 3]> {
    let client = withy.client().await?;
    let rows = tables::create(&client, TABLE, COLUMN, accounts).await?;
    let bank = Arc::new(Bank {
        client,
        expected: (0..accounts).map(|_| AtomicI64::new(0)).collect(),
        retries: AtomicU64::new(0),
    });
    let mut failures = 0;
    for way in WAYS {
        failures += run(&bank, way, WARM_UP).await?.failures;
    }
    let mut all = WAYS.map(|way| Measured {
        way,
        runs: Vec::new(),
        retries: 0,
    });
    for round in 0..args.runs as usize {
        for turn in (round..round + WAYS.len()).map(|turn| turn % WAYS.len()) {
            let measured = &mut all[turn];
            bank.retries.store(0, Relaxed);
            let run = run(&bank, measured.way, args.duration).await?;
            let name = measured.way.name();
            eprintln!("  run {}: {name}: {:.0}", round + 1, run.per_second());
            failures += run.failures;
            measured.retries += bank.retries.load(Relaxed);
            measured.runs.push(run);
        }
    }
    let stored: Vec<Row> = rows.scan(Scan::default()).try_collect().await?;
    bank.check(&stored, failures)?;
    Ok(all)
}

async fn run(bank: &Arc<Bank>, way: Way, duration: Duration) -> Result<Run> {
    let shared = bank.clone();
    let run = clients::run(duration, move || shared.clone().transfer(way)).await?;
    if let Some(error) = &run.error {
        eprintln!("  {}: {} failed; one: {error}", way.name(), run.failures);
    }
    tables::wait_for_intents(&bank.client).await?;
    Ok(run)
}

impl Way {
    fn name(self) -> &'static str {
        match self {
            Self::OneRequest => "one request",
            Self::Updates => "BEGIN, two UPDATEs, COMMIT",
            Self::ForUpdate => "BEGIN, SELECT FOR UPDATE, two UPDATEs, COMMIT",
        }
    }
}

impl Bank {
    async fn transfer(self: Arc<Self>, way: Way) -> withy_client::Result<()> {
        let accounts = self.expected.len() as i64;
        let from = rand::random_range(0..accounts);
        let transfer = Transfer {
            from,
            to: (from + rand::random_range(1..accounts)) % accounts,
            amount: rand::random_range(1..=100),
        };
        match way {
            Way::OneRequest => self.in_one_request(transfer).await?,
            Way::Updates | Way::ForUpdate => self.by_sql(transfer, way).await?,
        }
        self.expected[transfer.from as usize].fetch_sub(transfer.amount, Relaxed);
        self.expected[transfer.to as usize].fetch_add(transfer.amount, Relaxed);
        Ok(())
    }

    async fn in_one_request(&self, transfer: Transfer) -> withy_client::Result<()> {
        let Transfer { from, to, amount } = transfer;
        let add = |amount: i64| Update::default().plus(COLUMN, amount);
        let txn = Txn::default()
            .update(TABLE, vec![Value::Int(from)], add(-amount))
            .update(TABLE, vec![Value::Int(to)], add(amount));
        self.client.txn(txn).await.map(drop)
    }

    async fn by_sql(&self, transfer: Transfer, way: Way) -> withy_client::Result<()> {
        let end = Instant::now() + RETRY_TIME;
        loop {
            match self.attempt(transfer, way).await {
                Err(error)
                    if error.reason == Reason::SerializationFailure && Instant::now() < end =>
                {
                    self.retries.fetch_add(1, Relaxed);
                }
                outcome => return outcome,
            }
        }
    }

    async fn attempt(&self, transfer: Transfer, way: Way) -> withy_client::Result<()> {
        let Transfer { from, to, amount } = transfer;
        let mut tx = self.client.transaction().await?;
        if way == Way::ForUpdate {
            tx.sql(Sql::new(LOCK).bind(from).bind(to)).await?;
        }
        for (statement, id) in [(DEBIT, from), (CREDIT, to)] {
            let sql = Sql::new(statement).bind(amount).bind(id);
            tables::check_one_written(tx.execute(sql).await?)?;
        }
        tx.commit().await?;
        Ok(())
    }

    /// A transfer that failed may have been applied, so after `failures` only the total is known.
    fn check(&self, stored: &[Row], failures: u64) -> Result<()> {
        let mut total = 0;
        for row in stored {
            let &[Value::Int(id), Value::Int(balance)] = row.values() else {
                return Err(format!("{row:?} is no account").into());
            };
            let expected = self.expected[id as usize].load(Relaxed);
            if failures == 0 && balance != expected {
                return Err(format!("account {id} holds {balance}, and not {expected}").into());
            }
            total += balance;
        }
        if total != 0 || stored.len() != self.expected.len() {
            return Err(format!("{} accounts add up to {total}", stored.len()).into());
        }
        Ok(())
    }
}

impl Measured {
    fn rate(&self) -> f64 {
        median(self.runs.iter().map(Run::per_second).collect())
    }

    fn report_rate(&self, name: &str, base: &Self, target: Option<Target>, table: &mut Table) {
        let way = self.way.name();
        table.add(&format!("{name}, a second: {way}"), self.rate());
        if self.way == base.way {
            return;
        }
        let ratio = self.rate() / base.rate();
        report("the same over one request", ratio, target, table);
        let finished: u64 = self.runs.iter().map(Run::total).sum();
        let retries = self.retries as f64 / finished as f64;
        table.add("retries for each transfer", retries);
    }

    /// These figures are the worst of all runs, and not medians.
    fn report_fairness(&self, table: &mut Table) {
        let target = |target| (self.way == Way::Updates).then_some(target);
        let finished = || self.runs.iter().flat_map(|run| &run.finished).copied();
        let least = finished().min().unwrap_or(0) as f64;
        let most = finished().max().unwrap_or(0) as f64;
        let slowest = self.runs.iter().map(|run| run.slowest).max();
        let slowest_ms = slowest.unwrap_or_default().as_secs_f64() * 1e3;
        let failures = self.runs.iter().map(|run| run.failures).sum::<u64>() as f64;

        let name = "the least that a client finished in a run";
        report(name, least, target(Target::AtLeast(1.0)), table);
        table.add("the most", most);
        table.add("the slowest transfer, ms", slowest_ms);
        let name = "transfers that failed";
        report(name, failures, target(Target::AtMost(0.0)), table);
    }
}

fn report(name: &str, figure: f64, target: Option<Target>, table: &mut Table) {
    match target {
        Some(target) => table.judge(name, figure, target),
        None => table.add(name, figure),
    }
}
