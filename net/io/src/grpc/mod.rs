//! SwitchML's gRPC: `tonic` makes the calls, and `h2` carries them, in plain text.
//!
//! `tonic`'s own transport is left out. It has no bound on the number of connections, and would
//! add `hyper` and `tower` to the program that runs with privileges.

mod body;
pub mod client;
mod codec;
pub mod messages;

pub use body::{MAX_HEADERS, read_body, send_body};
pub use codec::Protobuf;
