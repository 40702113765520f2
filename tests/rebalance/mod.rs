//! Where data lies and how it moves: placement, splits, rebalance plans and jobs, and requests that
//! race a move.

mod growth;
mod hot_spots;
mod interruptions;
mod jobs;
mod moving_scans;
mod placement;
mod plans;
mod ranges;
mod relief;
mod space;
mod splits;
mod stale_routes;
mod targets;
