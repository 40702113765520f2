//! Tables over files. What other programs write is tested with the Python client, which has them.

mod faults;
mod flights;
mod places;
mod reading;

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use withy_client::{Client, Reason};

use super::answer::{ask, lines_of};
use crate::harness::{Cluster, Setup, assert_refused};

/// A cluster whose nodes may read the folder `allowed`, and not the one around it.
struct Lake {
    cluster: Cluster,
    client: Client,
    around: TempDir,
}

impl Lake {
    async fn start(setup: Setup) -> Self {
        let around = tempfile::tempdir().unwrap();
        let allowed = around.path().join("allowed");
        fs::create_dir(&allowed).unwrap();
        let cluster = setup
            .flag("--files", allowed.to_str().unwrap())
            .start()
            .await;
        Self {
            client: cluster.client().await,
            cluster,
            around,
        }
    }

    /// The folders above it are made.
    fn path(&self, name: &str) -> PathBuf {
        let path = self.around.path().join("allowed").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    async fn lines(&self, statement: &str) -> Vec<String> {
        lines_of(&self.client, statement).await
    }

    async fn refuses(&self, statement: &str, reason: Reason, mention: &str) {
        assert_refused(ask(&self.client, statement).await, reason, mention);
    }

    /// Writes the result of a query to a file.
    async fn export(&self, query: &str, name: &str) {
        self.lines(&format!("create view exported as {query}"))
            .await;
        let line = format!("export --table exported {}", self.path(name).display());
        self.cluster.run(&line).await.exits(0);
        self.lines("drop view exported").await;
    }

    /// The table `numbers`, over six files with a thousand rows each.
    async fn add_numbers(&self) {
        for file in 0..6 {
            let query = format!(
                "select n, n % 7 as \"Class\", case when n >= 5000 then null else 'n' || n end as name
                 from generate_series({file}000, {file}999) n"
            );
            self.export(&query, &format!("numbers/{file}.parquet"))
                .await;
        }
        self.lines("create external table numbers stored as parquet location 'numbers'")
            .await;
    }
}
