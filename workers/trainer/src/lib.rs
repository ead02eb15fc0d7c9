//! Training of generalised linear models whose features are split over the ranks of a job.

mod archive;
mod batching;
mod checkpoint;
mod collectives;
mod device;
mod error;
mod family;
mod input;
mod kernel;
mod linalg;
pub mod local_sgd;
mod loss;
mod math;
mod memory;
pub mod model;
mod outcome;
mod parallel;
mod settings;
mod solver;
mod train;

pub use collectives::{Collective, Communicator, GroupWaiter, LocalCommunicator, LocalTicket};

pub use error::Error;
pub use family::{Family, Targets};
pub use input::Input;
pub use outcome::{Coefficients, Epoch, NonConvergence, Outcome};

pub use settings::{Device, Parallel, Settings, SolverKind};
pub use train::train;
