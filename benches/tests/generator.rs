//! The load generator passes a correct store, and catches each fault that is injected into one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::yield_now;
use withy_benches::{Plan, Report, Store, Stored, Workload, load, run};
use withy_model::{Error, Reason, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    LosesWrites,
    LosesOverwrites,
    FlipsABit,
    CutsValues,
    AnswersForAnotherKey,
    SkipsARow,
    RefusesConditions,
    IsDown,
}

/// A store in memory, which may have one fault.
#[derive(Clone, Default)]
struct Memory {
    rows: Arc<Mutex<BTreeMap<String, Stored>>>,
    fault: Option<Fault>,
}

impl Store for Memory {
    async fn read(&self, key: &str) -> Result<Option<Stored>> {
        yield_now().await;
        let rows = self.rows.lock();
        let Some(mut stored) = rows.get(key).cloned() else {
            return Ok(None);
        };
        match self.fault {
            Some(Fault::FlipsABit) => stored.value[199] ^= 1,
            Some(Fault::CutsValues) => stored.value.truncate(192),
            Some(Fault::AnswersForAnotherKey) => {
                stored = rows.iter().find(|row| row.0 != key).unwrap().1.clone()
            }
            Some(Fault::IsDown) => return Err(Error::new(Reason::NoMajority, "no leader")),
            _ => {}
        }
        Ok(Some(stored))
    }

    async fn write(&self, key: &str, value: Vec<u8>) -> Result<()> {
        yield_now().await;
        let mut rows = self.rows.lock();
        let loses = if rows.contains_key(key) {
            Fault::LosesOverwrites
        } else {
            Fault::LosesWrites
        };
        if self.fault != Some(loses) {
            let version = rows.get(key).map_or(1, |stored| stored.version + 1);
            rows.insert(key.to_owned(), Stored { value, version });
        }
        Ok(())
    }

    async fn write_if(&self, key: &str, value: Vec<u8>, version: u64) -> Result<bool> {
        yield_now().await;
        let mut rows = self.rows.lock();
        let holds = rows[key].version == version && self.fault != Some(Fault::RefusesConditions);
        if holds {
            rows.insert(
                key.to_owned(),
                Stored {
                    value,
                    version: version + 1,
                },
            );
        }
        Ok(holds)
    }

    async fn read_from(&self, start: &str, rows: usize) -> Result<Vec<(String, Vec<u8>)>> {
        yield_now().await;
        let all = self.rows.lock();
        let later = all
            .range(start.to_owned()..)
            .skip(usize::from(self.fault == Some(Fault::SkipsARow)));
        Ok(later
            .take(rows)
            .map(|(key, stored)| (key.clone(), stored.value.clone()))
            .collect())
    }
}

fn plan(workload: Workload) -> Plan {
    Plan {
        clients: 32,
        keys: 1_200,
        warm_up: Duration::ZERO,
        duration: Duration::from_millis(30),
        ..Plan::new(workload)
    }
}

async fn measure(store: &Memory, plan: Plan) -> Report {
    if plan.workload.needs_rows() {
        load(store, &plan, drop).await.unwrap();
    }
    run(store, &plan).await.unwrap()
}

#[tokio::test]
async fn every_workload_passes_a_right_store() {
    for workload in Workload::ALL {
        assert_eq!(workload.name().parse::<Workload>(), Ok(workload));
        let report = measure(&Memory::default(), plan(workload)).await;
        assert_eq!(report.error, None, "{workload}");
        assert_eq!(report.errors, 0, "{workload}");
        assert!(
            report.all.count >= 32,
            "{workload}: each client has at least one operation measured"
        );
    }
}

#[tokio::test]
async fn every_fault_is_reported() {
    for (fault, workload, complaint) in [
        (Fault::LosesWrites, Workload::Put, "missing"),
        (Fault::LosesWrites, Workload::Get, "missing"),
        (Fault::LosesOverwrites, Workload::YcsbA, "lost"),
        (Fault::FlipsABit, Workload::Get, "never written"),
        (Fault::CutsValues, Workload::Get, "never written"),
        (
            Fault::AnswersForAnotherKey,
            Workload::YcsbC,
            "never written",
        ),
        (Fault::SkipsARow, Workload::Scan, "missing"),
        (Fault::RefusesConditions, Workload::YcsbF, "refused"),
        (Fault::IsDown, Workload::Get, "no leader"),
    ] {
        let store = Memory {
            fault: Some(fault),
            ..Memory::default()
        };
        let report = measure(&store, plan(workload)).await;
        assert!(report.errors > 0, "{fault:?}");
        assert!(
            report.error.unwrap().message.contains(complaint),
            "{fault:?}"
        );
    }
}

#[tokio::test]
async fn racing_read_modify_writes_each_count_once() {
    let store = Memory::default();
    let one_key = Plan {
        keys: 1,
        ..plan(Workload::YcsbF)
    };
    let report = measure(&store, one_key).await;
    let modified = report
        .operations
        .iter()
        .find(|it| it.operation == "read-modify-write")
        .unwrap()
        .count;
    let (_, stored) = store.rows.lock().pop_first().unwrap();
    assert_eq!(stored.value[..8], modified.to_le_bytes());
    assert_eq!(report.errors, 0);
    assert!(report.conflicts > 0);
}

#[tokio::test]
async fn the_seed_decides_the_keys() {
    let mut loaded = Vec::new();
    for seed in [1, 1, 2] {
        let store = Memory::default();
        let seeded = Plan {
            seed,
            ..plan(Workload::Get)
        };
        load(&store, &seeded, drop).await.unwrap();
        loaded.push(store.rows.lock().clone());
    }
    assert_eq!(loaded[0].len(), 1_200);
    assert!(loaded[0] == loaded[1] && loaded[0] != loaded[2]);
}

#[tokio::test]
async fn a_plan_out_of_bounds_is_refused() {
    let good = plan(Workload::Put);
    for bad in [
        Plan { clients: 0, ..good },
        Plan { keys: 0, ..good },
        Plan {
            value_bytes: 15,
            ..good
        },
        Plan {
            value_bytes: (4 << 20) + 1,
            ..good
        },
        Plan {
            duration: Duration::ZERO,
            ..good
        },
        Plan {
            warm_up: Duration::MAX,
            ..good
        },
    ] {
        assert_eq!(
            run(&Memory::default(), &bad).await.unwrap_err().reason,
            Reason::InvalidArgument,
            "{bad:?}"
        );
    }
}
