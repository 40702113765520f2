//! List-append transactions in EDN, as Jepsen's Elle reads them: a line for each call, and one for its end.

use std::collections::HashMap;

use super::cycles::{Access, Transaction};
use crate::chaos::history::{Event, Outcome, event};

/// A process whose outcome was unknown is still at work for Elle, so it goes on under a number that is this much higher.
const REBIRTH: usize = 1_000;

fn spell(access: &Access, is_known: bool) -> String {
    match access {
        Access::Append(key, element) => format!("[:append {key} {element}]"),
        Access::Read(key, Some(list)) if is_known => format!("[:r {key} {}]", format!("{list:?}").replace(',', "")),
        Access::Read(key, _) => format!("[:r {key} nil]"),
    }
}

/// `events` are in the order of their ends.
pub fn history(events: &[Event<Transaction>]) -> String {
    let (mut lines, mut rebirths) = (Vec::new(), HashMap::<usize, usize>::new());
    for event in events {
        let rebirths = rebirths.entry(event.process).or_default();
        let process = event.process + *rebirths * REBIRTH;
        *rebirths += usize::from(event.verdict() == Outcome::Unknown);
        let end = match event.verdict() {
            Outcome::Ok => "ok",
            Outcome::Fail => "fail",
            Outcome::Unknown => "info",
        };
        for (micros, kind) in [(event.start, "invoke"), (event.end, end)] {
            let value: Vec<_> = event.op.accesses.iter().map(|access| spell(access, kind == "ok")).collect();
            lines.push((micros, format!(":type :{kind}, :f :txn, :process {process}, :value [{}]", value.join(" "))));
        }
    }
    lines.sort_by_key(|(micros, _)| *micros);
    let numbered = lines.iter().enumerate();
    numbered.map(|(index, (micros, rest))| format!("{{:index {index}, :time {}, {rest}}}\n", micros * 1_000)).collect()
}

#[test]
fn a_process_is_not_used_again_after_an_unknown_outcome() {
    let txn =
        Transaction { accesses: vec![Access::Read(1, Some(vec![2, 3])), Access::Append(1, 4)], is_refused: false };
    let expected = "\
{:index 0, :time 1000, :type :invoke, :f :txn, :process 0, :value [[:r 1 nil] [:append 1 4]]}
{:index 1, :time 2000, :type :info, :f :txn, :process 0, :value [[:r 1 nil] [:append 1 4]]}
{:index 2, :time 3000, :type :invoke, :f :txn, :process 1000, :value [[:r 1 nil] [:append 1 4]]}
{:index 3, :time 4000, :type :ok, :f :txn, :process 1000, :value [[:r 1 [2 3]] [:append 1 4]]}
";
    assert_eq!(history(&[event(1, 2, Outcome::Unknown, txn.clone()), event(3, 4, Outcome::Ok, txn)]), expected);
}
