//! Training of generalised linear models whose features are split over the ranks of a job.

mod agreement;
mod cholesky;
mod device;
mod error;
mod exchange;
mod family;
mod fixed_point;
mod input;
mod kernel;
pub mod local;
mod loss;
mod memory;
pub mod model;
mod outcome;
mod parallel;
mod pipeline;
mod plan;
mod settings;
mod slices;
mod solver;
mod train;
mod visitor;
mod waiting;
mod wide_sum;

pub use device::Device;
pub use error::Error;
pub use exchange::{Exchange, Solo, SoloTicket};
pub use family::{Family, Targets};
pub use input::Input;
pub use outcome::{Coefficients, Epoch, Outcome, Shortfall};
pub use parallel::Parallel;
pub use settings::{Settings, SolverKind};
pub use train::train;
