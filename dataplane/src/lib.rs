//! The switch: an engine that adds, and the control plane that admits jobs to it.

mod config;
pub mod doctor;
mod engine;
mod error;
pub mod http;
mod loss;
mod metrics;
mod poller;
mod running;
pub mod status;
mod switch;
mod switchml;

pub use config::Config;
pub use error::Error;
pub use metrics::Metrics;
pub use running::{RunningSwitch, SWITCH_THREAD};
pub use switch::{Handle, Switch};
pub use switchml::{Rendezvous, SessionInfo};
pub use wiresum_netio::{allowed_cpus, key_file_or_variable, make_key, pin_to_cpu};
pub use wiresum_protocol::switch::Counters;
pub use wiresum_protocol::{Carrier, Combination, Engine, Protocol};
