//! The figures as the tables of docs/performance.md, each with the image by which `charts.py` finds
//! it. A row that was not measured is left out, and so is a table with no rows.

use crate::cluster::table::Target;
use crate::cluster::{Figures, rounded};
use crate::mass_expiry::{self, Trigger};
use crate::puts::{self, Variant};
use crate::system::Subject;
use crate::{catch_up, delay, fan_out, locks};

pub fn print(figures: &Figures) {
    print_delays(figures);
    print_rates(figures);
    print_puts(figures);
    print_catch_up(figures);
    print_mass_expiry(figures);
}

/// Adds a row with a figure of `subject` against the same of etcd.
fn against_etcd(
    table: &mut Comparison<'_>,
    label: &str,
    name: &str,
    subject: Subject,
    target: Option<Target>,
) {
    let etcd = Subject::Etcd.name();
    table.add(label, (name, subject.name()), (name, etcd), target);
}

fn print_delays(figures: &Figures) {
    let mut table = Comparison::new(figures);
    for (label, name) in [("Median", delay::MEDIAN), ("p99", delay::P99)] {
        let target = Some(Target::AtMost(1.5));
        against_etcd(&mut table, label, name, Subject::Withy, target);
    }
    for (label, name) in [
        ("Watched at a follower: median", delay::FOLLOWER_MEDIAN),
        ("Watched at a follower: p99", delay::FOLLOWER_P99),
    ] {
        against_etcd(&mut table, label, name, Subject::Withy, None);
    }
    for (label, name) in [
        ("With `--groups 6`: median", delay::MEDIAN),
        ("With `--groups 6`: p99", delay::P99),
    ] {
        against_etcd(&mut table, label, name, Subject::SixGroups, None);
    }
    table.print(
        "From a put's start to its event, at 1,000 puts a second, ms | withy | etcd",
        "![From a put to its event, over etcd's time](charts/watch-delay.svg)",
    );
}

fn print_rates(figures: &Figures) {
    let mut table = Comparison::new(figures);
    let label = "Events delivered to 1,000 watchers of one prefix";
    let target = Some(Target::AtLeast(2.0));
    against_etcd(&mut table, label, fan_out::RATE, Subject::Withy, target);
    let label = "Hand-overs of one lock among 16 contenders";
    let target = Some(Target::AtLeast(1.0));
    against_etcd(&mut table, label, locks::RATE, Subject::Withy, target);
    let label = "With `--groups 6`: those hand-overs";
    against_etcd(&mut table, label, locks::RATE, Subject::SixGroups, None);
    table.print(
        "A second | withy | etcd",
        "![Events and hand-overs a second, over etcd's](charts/live-rates.svg)",
    );
}

fn print_puts(figures: &Figures) {
    let mut table = Comparison::new(figures);
    let plain = (puts::RATE, Variant::Plain.name());
    for (label, variant) in [
        ("With a watcher, against plain puts", Variant::Watched),
        ("With a history and no watcher", Variant::History),
        ("With a time to live of an hour", Variant::LongTtl),
        (
            "With one of 250 ms, while rows are swept",
            Variant::ShortTtl,
        ),
    ] {
        let measured = (puts::RATE, variant.name());
        table.add(label, measured, plain, Some(Target::AtLeast(0.7)));
    }
    let label = "Plain puts, against the earlier binary";
    let before = (puts::RATE, Variant::Before.name());
    table.add(label, plain, before, Some(Target::AtLeast(0.97)));
    let label = "The watcher's lag when the puts end, ms";
    table.add_alone(label, (puts::WATCHER_LAG, Variant::Watched.name()));
    let label = "Rows stored when those of 250 ms end, in seconds of puts";
    table.add_alone(label, (puts::UNSWEPT, Variant::ShortTtl.name()));
    table.print(
        "64 clients, puts a second | Measured | Against",
        "![Puts with watches and expiry, over those without](charts/live-puts.svg)",
    );
}

fn print_catch_up(figures: &Figures) {
    let mut table = Comparison::new(figures);
    for (label, subject, target) in [
        ("One group", Subject::Withy, Some(Target::AtLeast(5.0))),
        ("With `--groups 6`", Subject::SixGroups, None),
    ] {
        let read = (catch_up::READ, subject.name());
        let written = (catch_up::WRITTEN, subject.name());
        table.add(label, read, written, target);
    }
    table.print(
        "A history, changes a second | Read by one watcher | Written by 64 clients",
        "![Catching up on a history, over writing it](charts/catch-up.svg)",
    );
}

fn print_mass_expiry(figures: &Figures) {
    use mass_expiry::{
        COUNTED, DELETED, DISK_AFTER, DISK_BEFORE, GETS_BEFORE, GETS_DURING, PUTS_BEFORE,
        PUTS_DURING,
    };
    let mut table = Comparison::new(figures);
    for (case, trigger) in [("Unread", Trigger::Sweeper), ("Counted", Trigger::Count)] {
        let subject = trigger.name();
        for (label, measured, before) in [
            ("p99 of puts to another table, ms", PUTS_DURING, PUTS_BEFORE),
            ("p99 of its gets, ms", GETS_DURING, GETS_BEFORE),
            (
                "disk use 3 s after the last delete, MB",
                DISK_AFTER,
                DISK_BEFORE,
            ),
        ] {
            let label = format!("{case}: {label}");
            table.add(&label, (measured, subject), (before, subject), None);
        }
        let label = format!("{case}: until every row is deleted, s");
        table.add_alone(&label, (DELETED, subject));
        let label = format!("{case}: a count begun at that instant, s");
        table.add_alone(&label, (COUNTED, subject));
    }
    table.print(
        "Rows that expire at one instant | Measured | Before",
        "![During and after a mass expiry, over before](charts/mass-expiry.svg)",
    );
}

/// A figure's name, and its subject's.
type Cell<'a> = (&'a str, &'a str);

/// A table whose rows each have a median, the one that it is compared with, and their ratio.
struct Comparison<'a> {
    figures: &'a Figures,
    rows: Vec<String>,
}

impl<'a> Comparison<'a> {
    fn new(figures: &'a Figures) -> Self {
        Self {
            figures,
            rows: Vec::new(),
        }
    }

    fn median(&self, (name, subject): Cell<'_>) -> Option<f64> {
        self.figures.median_of(name, subject)
    }

    fn add(&mut self, label: &str, measured: Cell<'_>, base: Cell<'_>, target: Option<Target>) {
        let Some((measured, base)) = self.median(measured).zip(self.median(base)) else {
            return;
        };
        let ratio = measured / base;
        let (goal, is_met) = match target {
            Some(Target::AtLeast(bound)) => (format!(" ≥ {bound}"), ratio >= bound),
            Some(Target::AtMost(bound)) => (format!(" ≤ {bound}"), ratio <= bound),
            None => (String::new(), true),
        };
        let bold = if is_met { "" } else { "**" };
        self.rows.push(format!(
            "| {label} | {} | {} | {bold}{}{bold} |{goal} |",
            with_commas(measured),
            with_commas(base),
            rounded(ratio)
        ));
    }

    fn add_alone(&mut self, label: &str, measured: Cell<'_>) {
        if let Some(measured) = self.median(measured) {
            let row = format!("| {label} | {} | | | |", with_commas(measured));
            self.rows.push(row);
        }
    }

    /// `headings` are those of the first three columns.
    fn print(&self, headings: &str, image: &str) {
        if self.rows.is_empty() {
            return;
        }
        println!("\n| {headings} | Ratio | Target |");
        println!("|---|--:|--:|--:|--:|");
        println!("{}\n\n{image}", self.rows.join("\n"));
    }
}

fn with_commas(number: f64) -> String {
    let mut text = rounded(number);
    let mut place = text.find('.').unwrap_or(text.len());
    while place > 3 {
        place -= 3;
        text.insert(place, ',');
    }
    text
}
