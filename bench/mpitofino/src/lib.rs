//! A client of mpitofino's switch, or of ours with `--protocol mpitofino`.
//!
//! That format cannot recover from loss or notice duplicates, so a caller must check each result.
//! The client talks to the control service itself, and needs no node daemon.

#![forbid(unsafe_code)]

mod afxdp;
mod client;
mod control;
mod discovery;
mod error;
mod link;
mod transfer;
mod verbs;
mod window;

pub use client::Client;
pub use error::Error;
