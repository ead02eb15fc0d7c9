//! Training: one run beside a plain read of the same memory, or several ways side by side.

mod bandwidth;
pub mod compare;
mod generate;
mod report;
mod shape;

pub use generate::Generated;
pub use report::Report;
pub use shape::{Density, NamedShape, Shape};

/// Why the benchmark could not be set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is no shape within the limits.
    #[error(
        "give ROWSxFEATURES, such as 4096x32768, with 1 to {} rows and 1 to {} features, or \
         one of gisette, real-sim, rcv1 and avazu",
        wiresum_data::MAX_ROWS,
        wiresum_data::MAX_FEATURES
    )]
    Shape,
    /// The text is no density.
    #[error("give the share of values that are not zero, above 0 and at most 1")]
    Density,
    /// This rank's part of the data does not fit in memory.
    #[error(
        "this worker's part of the data needs {bytes} bytes, which is more than there is; give a smaller --shape or --density"
    )]
    TooLarge {
        /// What it would take.
        bytes: u64,
    },
}
