//! Training of generalised linear models whose features are split over the ranks of a job.

mod error;
mod exchange;
mod family;
mod outcome;
mod settings;

pub use error::Error;
pub use exchange::{Exchange, Solo, SoloTicket};
pub use family::{Family, Targets};
pub use outcome::{Coefficients, Epoch, Outcome};
pub use settings::{Settings, Solver};
