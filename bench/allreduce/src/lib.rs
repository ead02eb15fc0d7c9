//! The latency and throughput of AllReduce, beside other systems' on the same links and cores.

mod baseline;
mod breakdown;
mod communicator;
mod error;
mod hardware;
mod launcher;
mod locality;
mod machine;
mod measure;
mod pattern;
mod rank;
mod report;
mod schedule;
mod series;
mod settings;
pub mod share;
mod size;
mod system;
mod worker;
mod workload;

pub use baseline::check_mpi;
pub use error::Error;
pub use launcher::in_labs;
pub use rank::{as_rank, as_rank_in_lab};
pub use report::Report;
pub use schedule::Load;
pub use settings::{Baseline, ElementType, Settings, parse_warm_up};
pub use size::Size;
