//! Membership: founding and joining a cluster, restarts, upgrades, removing nodes, and recovering
//! from their loss.

mod leaving;
mod levels;
mod recovery;
mod repair;
mod restarts;
mod startup;
