//! The store without a network. Every test that touches rows runs on both engines.

mod blocks;
mod damage;
mod engines;
mod format;
mod intents;
mod levels;
mod logs;
mod migration;
mod one_phase;
mod pins;
mod rig;
mod snapshots;
mod span_versions;
mod splits;
mod suite;
mod writes;

use crate::EngineKind;

const ENGINES: [EngineKind; 2] = [EngineKind::Fjall, EngineKind::Sled];
