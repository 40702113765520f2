//! One set of tables in both databases, the queries that are put to them, and the shrinking of one
//! that goes wrong.

use std::collections::HashSet;

use tokio::time::timeout;
use withy_client::{Client, Error, QueryStats, Sql, Strategy};

use super::compare::{Answer, Verdict, judge};
use super::dice::{Choices, Dice};
use super::postgres::Session;
use super::queries::{Query, generate};
use super::tables::Table;
use crate::harness::PATIENCE;

/// How many smaller queries are tried at most.
const SHRINKING_STEPS: usize = 300;

pub struct Trial {
    withy: Client,
    postgres: Session,
    pub tables: Vec<Table>,
}

/// A query, and what came of it.
pub struct Outcome {
    pub query: Query,
    choices: Choices,
    pub strategy: Strategy,
    pub verdict: Verdict,
    pub details: String,
    pub stats: QueryStats,
    pub has_rows: bool,
}

impl Outcome {
    /// The same for two outcomes that are likely to have one cause.
    pub fn gist(&self) -> (Verdict, String) {
        let is_error = matches!(
            self.verdict,
            Verdict::Refused | Verdict::BadError | Verdict::Unanswered
        );
        let words = self
            .details
            .split([' ', '('])
            .filter(|word| word.chars().all(char::is_alphabetic));
        (
            self.verdict,
            words
                .take(if is_error { 7 } else { 0 })
                .collect::<Vec<_>>()
                .join(" "),
        )
    }
}

impl Trial {
    /// The names of its tables start with `prefix`.
    pub async fn new(withy: Client, mut postgres: Session, prefix: &str, dice: &mut Dice) -> Self {
        // An index is used only for a small share of a table's rows, so one table is larger.
        let sizes = [
            3 + dice.below(6),
            5 + dice.below(8),
            dice.one_of(&[0, 1, 2, 6]),
            30,
        ];
        let mut tables = Vec::new();
        for (letter, size) in ('a'..).zip(sizes) {
            let table = Table::random(dice, format!("{prefix}{letter}"), size);
            table.load(&withy, &mut postgres).await;
            tables.push(table);
        }
        Self {
            withy,
            postgres,
            tables,
        }
    }

    pub async fn end(mut self) {
        for table in &self.tables {
            table.remove(&self.withy, &mut self.postgres).await;
        }
    }

    /// Writes a row of a table again as it is, which takes its partition out of the cache.
    pub async fn rewrite(&self, place: usize) {
        let table = self.withy.table(&self.tables[place].name).await.unwrap();
        if !table.definition().is_round_robin() {
            let rows = futures::TryStreamExt::try_collect::<Vec<_>>(table.scan(Default::default()))
                .await
                .unwrap();
            crate::harness::put_all(&table, rows).await;
        }
    }

    async fn answer(
        &self,
        query: &Query,
        strategy: Strategy,
        stats: &mut QueryStats,
    ) -> Result<Answer, Error> {
        let whole = async {
            let mut result = self
                .withy
                .sql(Sql::new(&query.sql.withy).strategy(strategy))
                .await?;
            let mut rows = Vec::new();
            while let Some(row) = result.next().await? {
                rows.push(row.into_values());
            }
            stats.clone_from(result.stats().unwrap());
            Ok(Answer {
                columns: result.columns().to_vec(),
                rows,
            })
        };
        timeout(PATIENCE, whole)
            .await
            .unwrap_or_else(|_| Err(Error::internal("the query does not end")))
    }

    pub async fn ask(&mut self, dice: Dice, mut strategy: Strategy) -> Outcome {
        let (query, dice) = generate(dice, &self.tables);
        let theirs = self.postgres.query(&query.sql.postgres).await;
        let mut stats = QueryStats::default();
        let mut ours = self.answer(&query, strategy, &mut stats).await;
        // Not every strategy can make every join.
        if strategy != Strategy::Auto
            && ours
                .as_ref()
                .is_err_and(|error| error.message.starts_with("the join cannot use"))
        {
            strategy = Strategy::Auto;
            ours = self.answer(&query, strategy, &mut stats).await;
        }
        let (verdict, details) = judge(&query, &ours, &theirs);
        let has_rows = theirs.is_ok_and(|answer| !answer.rows.is_empty());
        Outcome {
            query,
            choices: dice.into_choices(),
            strategy,
            verdict,
            details,
            stats,
            has_rows,
        }
    }

    async fn shrink_query(&mut self, mut best: Outcome) -> Outcome {
        let mut tried = HashSet::new();
        'smaller: while tried.len() < SHRINKING_STEPS {
            for choices in best.choices.simpler() {
                let text = generate(Dice::replaying(choices.clone()), &self.tables)
                    .0
                    .sql
                    .withy;
                if text.len() >= best.query.sql.withy.len()
                    || tried.len() == SHRINKING_STEPS
                    || !tried.insert(text)
                {
                    continue;
                }
                let outcome = self.ask(Dice::replaying(choices), best.strategy).await;
                if outcome.gist() == best.gist() {
                    best = outcome;
                    continue 'smaller;
                }
            }
            break;
        }
        best
    }

    /// Leaves out ever shorter runs of one table's rows, as long as the query still goes wrong.
    async fn shrink_table(&mut self, place: usize, mut best: Outcome) -> Outcome {
        let mut table = self.tables[place].clone();
        let mut run = table.rows.len();
        while run > 0 {
            let mut start = 0;
            while start < table.rows.len() {
                let mut smaller = table.clone();
                smaller.rows.drain(start..table.rows.len().min(start + run));
                smaller.load(&self.withy, &mut self.postgres).await;
                let outcome = self
                    .ask(Dice::replaying(best.choices.clone()), best.strategy)
                    .await;
                if outcome.gist() == best.gist() {
                    (table, best) = (smaller, outcome);
                } else {
                    start += run;
                }
            }
            run /= 2;
        }
        table.load(&self.withy, &mut self.postgres).await;
        self.tables[place] = table;
        best
    }

    /// A small case that goes wrong as `outcome` did, as a script. The tables are the same
    /// afterwards.
    pub async fn shrink(&mut self, outcome: Outcome, shrinks_rows: bool) -> String {
        let mut best = self.shrink_query(outcome).await;
        let whole = self.tables.clone();
        let text = best.query.sql.withy.clone();
        let used: Vec<usize> = (0..whole.len())
            .filter(|&it| shrinks_rows && text.contains(&whole[it].name))
            .collect();
        let mut script = String::new();
        for &place in &used {
            best = self.shrink_table(place, best).await;
            script += &format!("{}\n", self.tables[place].script());
        }
        for place in used {
            whole[place].load(&self.withy, &mut self.postgres).await;
        }
        self.tables = whole;
        format!("{script}{text}; -- {:?}\n{}", best.strategy, best.details)
    }
}
