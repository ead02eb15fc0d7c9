//! One page of plots from benchmark results: ours, other programs' and published ones.

mod confidence;
mod error;
mod figures;
mod import;
mod latency;
mod page;
mod plot;
mod published;
mod results;
mod save;

pub use error::Error;
pub use results::Results;
pub use save::save;
pub use wiresum_data::Decimal;
