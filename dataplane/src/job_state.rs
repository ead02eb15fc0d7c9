//! A job's state, as status and metrics name it.

use wiresum_protocol::wire::status::JobStatus;

/// Every value of [`state`].
pub const STATES: [&str; 3] = ["forming", "running", "ending"];

pub fn state(job: &JobStatus) -> &'static str {
    let [forming, running, ending] = STATES;
    match (job.fault, job.params) {
        (Some(_), _) => ending,
        (None, Some(_)) => running,
        (None, None) => forming,
    }
}
