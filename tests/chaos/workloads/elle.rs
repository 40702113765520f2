//! Exports list-append transactions in EDN, as Jepsen's Elle reads them: one line for each
//! invocation, and one for its completion.

use std::collections::HashMap;

use super::cycles::{Access, Transaction};
use crate::chaos::history::{Event, Outcome, event};

/// Elle takes a process whose outcome was unknown to be still running. So after each such outcome,
/// the process continues under a number that is this much higher.
const PROCESS_STRIDE: usize = 1_000;

fn to_edn(access: &Access, is_known: bool) -> String {
    match access {
        Access::Append(key, element) => format!("[:append {key} {element}]"),
        Access::Read(key, Some(list)) if is_known => {
            format!("[:r {key} {}]", format!("{list:?}").replace(',', ""))
        }
        Access::Read(key, _) => format!("[:r {key} nil]"),
    }
}

/// The whole history as EDN. `events` must be in the order of their ends.
pub fn history(events: &[Event<Transaction>]) -> String {
    let mut lines = Vec::new();
    let mut unknown_outcomes = HashMap::<usize, usize>::new();
    for event in events {
        let unknown_outcomes = unknown_outcomes.entry(event.process).or_default();
        let process = event.process + *unknown_outcomes * PROCESS_STRIDE;
        *unknown_outcomes += usize::from(event.txn_outcome() == Outcome::Unknown);
        let end = match event.txn_outcome() {
            Outcome::Ok => "ok",
            Outcome::Fail => "fail",
            Outcome::Unknown => "info",
        };
        for (micros, kind) in [(event.start, "invoke"), (event.end, end)] {
            let value: Vec<_> = event
                .op
                .accesses
                .iter()
                .map(|access| to_edn(access, kind == "ok"))
                .collect();
            lines.push((
                micros,
                format!(
                    ":type :{kind}, :f :txn, :process {process}, :value [{}]",
                    value.join(" ")
                ),
            ));
        }
    }
    lines.sort_by_key(|(micros, _)| *micros);
    let numbered = lines.iter().enumerate();
    numbered
        .map(|(index, (micros, rest))| {
            format!("{{:index {index}, :time {}, {rest}}}\n", micros * 1_000)
        })
        .collect()
}

#[test]
fn a_process_is_not_used_again_after_an_unknown_outcome() {
    let txn = Transaction {
        accesses: vec![Access::Read(1, Some(vec![2, 3])), Access::Append(1, 4)],
        is_refused: false,
    };
    let expected = "\
{:index 0, :time 1000, :type :invoke, :f :txn, :process 0, :value [[:r 1 nil] [:append 1 4]]}
{:index 1, :time 2000, :type :info, :f :txn, :process 0, :value [[:r 1 nil] [:append 1 4]]}
{:index 2, :time 3000, :type :invoke, :f :txn, :process 1000, :value [[:r 1 nil] [:append 1 4]]}
{:index 3, :time 4000, :type :ok, :f :txn, :process 1000, :value [[:r 1 [2 3]] [:append 1 4]]}
";
    assert_eq!(
        history(&[
            event(1, 2, Outcome::Unknown, txn.clone()),
            event(3, 4, Outcome::Ok, txn)
        ]),
        expected
    );
}
