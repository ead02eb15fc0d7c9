//! The seam at which the `wiresum` binary gives a [`Group`](crate::Group) a protocol that this
//! library does not link. It is not part of the stable interface.

use std::time::Duration;

use wiresum_protocol::client::{CallId, Stats};
use wiresum_protocol::encoding::Call;

/// One rank's calls, carried in some other way than by an [`Endpoint`](crate::Endpoint).
pub trait Line: Send {
    /// The same on all ranks, and new with each run of a job.
    fn session(&self) -> u64;

    fn engine(&self) -> &str;

    fn stats(&self) -> Stats;

    fn start(&mut self, call: Call, data: &[u8]) -> CallId;

    /// Returns false if the call is still under way after `limit`.
    fn wait(&mut self, id: CallId, out: &mut [u8], limit: Option<Duration>)
    -> Result<bool, String>;

    fn is_settled(&self, id: CallId) -> bool;

    fn progress(&mut self);
}

/// Why a [`Line`] does not open.
#[derive(Debug)]
pub enum Refusal {
    Usage(String),
    Setup(String),
}
