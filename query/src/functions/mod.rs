//! Users' functions: WebAssembly modules from the catalog, run by an interpreter, and their form in SQL.

mod program;
mod set;
mod udf;

pub(crate) use self::program::Program;
pub(crate) use self::set::{FunctionSet, FunctionSets};
