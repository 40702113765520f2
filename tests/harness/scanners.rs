//! Paged scans, forwards and backwards, that run over and over while a test does things to a
//! cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures::TryStreamExt;
use tokio::task::JoinSet;
use tokio::time::sleep;
use withy_client::{Row, Scan, TableClient, Value};

use super::scan_values;

/// The pause after each page, which leaves CPU time for the nodes.
const PAGE_PAUSE: Duration = Duration::from_millis(30);

/// The running scans. Dropping it stops them at once.
#[derive(Default)]
pub struct Scanners {
    stopping: Arc<AtomicBool>,
    tasks: JoinSet<()>,
}

impl Scanners {
    /// Starts a forward and a backward scanner. Each of their scans must return, once and in order,
    /// the keys of the `rows` that `table` has at this call.
    pub async fn watch(&mut self, table: &TableClient, rows: usize) {
        let mut scan = Scan::default();
        scan.columns = table
            .definition()
            .key_columns()
            .map(|column| column.name.clone())
            .collect();
        let forwards = scan_values(table, scan.clone()).await;
        assert_eq!(forwards.len(), rows);
        let backwards = forwards.iter().rev().cloned().collect();
        for (reverse, keys) in [(false, forwards), (true, backwards)] {
            scan.reverse = reverse;
            self.tasks.spawn(keep_scanning(
                table.clone(),
                scan.clone(),
                keys,
                self.stopping.clone(),
            ));
        }
    }

    /// Lets every scan reach its end.
    pub async fn finish(self) {
        self.stopping.store(true, SeqCst);
        self.tasks.join_all().await;
    }
}

async fn keep_scanning(
    table: TableClient,
    mut scan: Scan,
    keys: Vec<Vec<Value>>,
    stopping: Arc<AtomicBool>,
) {
    let page_rows = (keys.len() / 20).clamp(1, 2_000);
    scan.page_size = Some(page_rows as u32);
    let context = format!("{}, reverse: {}", table.definition().name(), scan.reverse);
    loop {
        let mut rows = table.scan(scan.clone());
        for page in keys.chunks(page_rows) {
            for key in page {
                let row = rows.try_next().await.unwrap();
                assert_eq!(
                    row.as_ref().map(Row::values),
                    Some(key.as_slice()),
                    "{context}"
                );
            }
            sleep(PAGE_PAUSE).await;
        }
        let extra = rows.try_next().await.unwrap();
        assert_eq!(extra, None, "{context}");
        if stopping.load(SeqCst) {
            return;
        }
    }
}
