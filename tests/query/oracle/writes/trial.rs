//! One pair of tables in both databases, and a session of each that gets the same statements.

use withy_client::{Client, Error, Reason, Session, Value};

use super::outcome::Outcome;
use super::steps::{State, Verb};
use super::tables::Table;
use crate::query::answer::lines_of;
use crate::query::oracle::postgres;

pub struct Trial {
    client: Client,
    withy: Session,
    postgres: postgres::Session,
    pub tables: [Table; 2],
    /// That of PostgreSQL's session.
    pub state: State,
}

pub struct Difference {
    /// The same for two differences that are likely to have one cause.
    pub gist: String,
    pub details: String,
}

impl Trial {
    /// Its tables exist after [`reset`](Self::reset).
    pub fn new(client: Client, postgres: postgres::Session, tables: [Table; 2]) -> Self {
        Self {
            withy: client.session(),
            client,
            postgres,
            tables,
            state: State::Idle,
        }
    }

    pub async fn remove_tables(&mut self) {
        Outcome::in_withy(&mut self.withy, "rollback").await;
        self.postgres.execute("rollback").await;
        self.state = State::Idle;
        for table in &self.tables {
            let statement = format!("drop table if exists {}", table.name);
            self.postgres.execute(&statement).await;
            lines_of(&self.client, statement).await;
        }
    }

    /// Makes the tables anew, with their first rows.
    pub async fn reset(&mut self) {
        self.remove_tables().await;
        for table in &self.tables {
            for statement in table.postgres_script() {
                self.postgres.execute(&statement).await;
            }
            for statement in table.withy_script() {
                lines_of(&self.client, statement).await;
            }
            if let Some(id) = table.split_point() {
                let handle = self.client.fetch_table(&table.name).await.unwrap();
                handle.split(vec![Value::Int(id)]).await.unwrap();
            }
        }
    }

    /// Runs a statement in both databases. Returns the label of what came of it.
    async fn compare(&mut self, statement: &str) -> Result<&'static str, Difference> {
        let verb = Verb::of(statement);
        let mut theirs = Outcome::in_postgres(&mut self.postgres, statement).await;
        if verb == Verb::Commit && self.state == State::Failed {
            // Both roll back, and only withy calls that an error.
            theirs = Outcome::Failed(Error::new(Reason::TransactionFailed, "ROLLBACK"));
        }
        self.state = self.state.after(verb, theirs.has_failed());
        let ours = Outcome::in_withy(&mut self.withy, statement).await;
        let is_open = self.withy.in_transaction();
        if ours.matches(&theirs) && is_open == (self.state != State::Idle) {
            return Ok(theirs.label());
        }
        Err(Difference {
            gist: format!("{}, not {}", ours.label(), theirs.label()),
            details: format!(
                "at: {statement}\nPostgreSQL: {theirs:?}, {:?}\nwithy: {ours:?}, open: {is_open}",
                self.state
            ),
        })
    }

    /// As [`compare`](Self::compare), and compares the tables too if it ends a transaction. Within
    /// one they are not read, since a read changes how later writes are made.
    pub async fn play(&mut self, statement: &str) -> Result<&'static str, Difference> {
        let verb = Verb::of(statement);
        if !self.state.takes(verb) {
            return Ok("out of place");
        }
        let label = self.compare(statement).await?;
        if self.state == State::Idle && verb != Verb::Select {
            for name in self.table_names() {
                if verb != Verb::Write || statement.contains(&name) {
                    self.compare(&format!("select * from {name}")).await?;
                }
            }
        }
        Ok(label)
    }

    /// Commits what is open, and checks the tables and their indexes.
    pub async fn finish(&mut self) -> Result<(), Difference> {
        self.play("commit").await?;
        for name in self.table_names() {
            self.compare(&format!("select * from {name}")).await?;
            let verification = self.client.verify(Some(&name), false).await.unwrap();
            if !verification.clean {
                return Err(Difference {
                    gist: "verify".to_owned(),
                    details: format!("{verification:?}"),
                });
            }
        }
        Ok(())
    }

    fn table_names(&self) -> Vec<String> {
        self.tables.iter().map(|it| it.name.clone()).collect()
    }
}
