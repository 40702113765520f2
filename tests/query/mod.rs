//! Joins and SQL. `WITHY_UPDATE_SCRIPTS=1` rewrites the expected output of the scripts in
//! `scripts/`.

pub mod answer;
mod calls;
mod case;
mod layouts;
mod reference;

mod budget;
mod cache;
mod cache_churn;
#[cfg(target_os = "linux")]
mod cancels;
mod commands;
mod external;
mod failures;
mod flight_sql;
mod flights;
mod functions;
mod grpc;
mod joins;
mod memory;
mod moves;
mod names;
mod narrow;
mod oracle;
mod order;
mod points;
mod pushdown;
mod random;
mod readers;
mod refusals;
mod resends;
pub mod running;
mod scripts;
mod slices;
mod stalls;
mod tasks;
mod tpch;
mod transactions;
mod traps;
mod universities;
mod wasm;
mod windows;
