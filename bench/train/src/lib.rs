//! Training: one run beside a plain read of the same memory, or several ways side by side.

mod bandwidth;
pub mod compare;
mod dataset;
mod error;
mod generate;
mod report;
mod shape;

pub use dataset::DatasetInfo;
pub use error::Error;
pub use generate::Generated;
pub use report::Report;
pub use shape::{Density, NamedShape, Shape};
