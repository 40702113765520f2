//! What `scan` and `find` share: their flags, and printing the rows or their number.

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Map, Value as Json, json};
use withy_client::{Client, IndexClient, Page, Scan, Stats, TableClient, ViewClient};
use withy_model::{Error, Table, parse_names};

use super::replicas::Replicas;
use super::retention::names_expiry;
use super::selection::Selection;
use crate::exit::Failure;
use crate::output::{Output, progress};
use crate::reports::rows::displayed_values;

type Pages = BoxStream<'static, Result<Page, Error>>;

/// What is left to say on stderr once the rows are printed.
#[derive(Default)]
pub struct Ending {
    /// Of a lookup in an index.
    pub stats: Option<Stats>,
    cursor: Option<String>,
}

impl Ending {
    /// Prints one JSON object with the cursor and `more`, if there is either.
    pub fn print(self, mut more: Map<String, Json>) {
        more.extend(self.cursor.map(|it| ("cursor".to_owned(), it.into())));
        if !more.is_empty() {
            progress::notice(Json::Object(more));
        }
    }
}

#[derive(clap::Args)]
pub struct Listing {
    #[command(flatten)]
    selection: Selection,

    /// The columns to show, in this order [default: all but _id and _expires]
    #[arg(long, value_name = "A,B")]
    columns: Option<String>,

    /// Go from the highest key down; --from and --to keep their meaning
    #[arg(long)]
    reverse: bool,

    /// Take rows in any order, which makes a scan of a hash table faster
    #[arg(long, conflicts_with = "reverse")]
    unordered: bool,

    /// Go on from the cursor that the same command with --limit printed
    #[arg(long, value_name = "CURSOR", allow_hyphen_values = true, conflicts_with_all = ["snapshot", "count"])]
    after: Option<String>,

    /// Stop after this many rows. If more are left, stderr ends with a cursor for --after
    #[arg(long, value_name = "N")]
    limit: Option<u64>,

    /// The most rows to fetch at a time [default: 2000]
    #[arg(long, value_name = "N")]
    page_size: Option<u32>,

    /// Print only how many rows match
    #[arg(long, conflicts_with = "columns")]
    count: bool,

    /// Read the rows as they all were at one instant, whatever is written meanwhile
    #[arg(long, conflicts_with = "max_staleness")]
    snapshot: bool,

    #[command(flatten)]
    pub replicas: Replicas,
}

/// Where the rows come from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Table(&'a TableClient),
    Index(&'a IndexClient),
    View(&'a ViewClient),
}

impl Listing {
    pub fn names_expiry(&self) -> bool {
        self.selection.names_expiry() || self.columns.as_deref().is_some_and(names_expiry)
    }

    /// Prints the matching rows, or their number.
    pub async fn print(
        self,
        client: &Client,
        source: Source<'_>,
        output: Output,
    ) -> Result<Ending, Failure> {
        let table = source.table();
        if (self.replicas.max_staleness.is_some() || self.after.is_some())
            && matches!(source, Source::View(_))
        {
            return Err(Failure::usage(format!(
                "{} is read by a query, which takes no --max-staleness and no --after",
                table.name()
            )));
        }
        let mut scan = self.selection.into_scan(table)?;
        scan.columns = column_names(table, self.columns.as_deref())?;
        scan.reverse = self.reverse;
        scan.unordered = self.unordered;
        scan.limit = self.limit;
        scan.after = self.after;
        scan.page_size = self.page_size;
        // A view is always read as of one instant.
        let snapshot = if self.snapshot && !matches!(source, Source::View(_)) {
            Some(client.snapshot(&[table.name()]).await?)
        } else {
            None
        };
        if let Some(snapshot) = &snapshot {
            scan = scan.at(snapshot);
        }
        let mut outcome = if self.count {
            print_count(source, scan, output).await
        } else {
            print_rows(source, scan, output).await
        };
        if let Some(snapshot) = snapshot {
            // A snapshot that cannot be closed ends with its lease, and what was printed stays
            // valid.
            snapshot.close().await.ok();
            outcome = outcome.map(|ending| Ending {
                cursor: None,
                ..ending
            });
        }
        outcome
    }
}

impl<'a> Source<'a> {
    fn table(self) -> &'a Table {
        match self {
            Self::Table(table) => table.definition(),
            Self::Index(index) => index.table(),
            Self::View(view) => view.shape(),
        }
    }

    fn pages(self, scan: Scan) -> (Pages, Option<Stats>) {
        match self {
            Self::Table(table) => (table.pages(scan), None),
            Self::View(view) => {
                let page = |row| {
                    let mut page = Page::default();
                    page.rows.push(row);
                    page
                };
                (view.scan(scan).map_ok(page).boxed(), None)
            }
            Self::Index(index) => {
                let (found, stats) = index.pages(scan);
                (found, Some(stats))
            }
        }
    }
}

async fn print_count(source: Source<'_>, scan: Scan, output: Output) -> Result<Ending, Failure> {
    let (count, stats) = match source {
        Source::Table(table) => (table.count(scan).await?, None),
        Source::View(view) => (view.count(scan).await?, None),
        Source::Index(index) => {
            let (count, stats) = index.count_with_stats(scan).await?;
            (count, Some(stats))
        }
    };
    output.report(&json!({"count": count}), count)?;
    Ok(Ending {
        stats,
        cursor: None,
    })
}

async fn print_rows(source: Source<'_>, scan: Scan, output: Output) -> Result<Ending, Failure> {
    let names = scan.columns.clone();
    let (mut found, stats) = source.pages(scan);
    // The first page is fetched before the header is printed, so a scan that is refused prints
    // nothing. The rows before a later error are printed.
    let mut next = found.next().await.transpose()?.map(Ok::<_, Error>);
    let mut rows = output.rows(&names)?;
    let mut cursor = None;
    while let Some(Ok(page)) = next {
        for row in page.rows {
            rows.push(&displayed_values(source.table(), output, row))?;
        }
        cursor = page.cursor;
        next = found.next().await;
    }
    rows.finish()?;
    match next {
        Some(Err(error)) => Err(error.into()),
        _ => Ok(Ending { stats, cursor }),
    }
}

/// The columns that were `asked` for, or else all. They are always named in the scan, so that one
/// added during the scan does not change the shape of its rows.
fn column_names(table: &Table, asked: Option<&str>) -> Result<Vec<String>, Error> {
    let Some(asked) = asked else {
        let columns = &table.spec().columns;
        return Ok(columns.iter().map(|it| it.name.clone()).collect());
    };
    let positions = table.positions(parse_names(asked)?.iter().map(String::as_str))?;
    Ok(positions
        .into_iter()
        .map(|position| table.columns()[position].name.clone())
        .collect())
}
