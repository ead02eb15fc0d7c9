//! mpitofino's beacon and control service, on a thread of their own.

pub mod beacon;
mod connection;
mod service;

pub use service::ControlService;
