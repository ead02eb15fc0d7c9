//! Jobs' programs are verified in the background.

use std::thread::sleep;
use std::time::{Duration, Instant};

use wiresum_ebpf::SwitchProgram;
use wiresum_protocol::switch::{Dataplane, JobSpec};
use wiresum_protocol::{JobKey, JobParams};

use crate::both::{Implementations, peer};

fn job(window: u16) -> JobSpec {
    let params = JobParams {
        ranks: 1,
        channels: 1,
        window,
        payload: 64,
    };
    JobSpec::new(JobKey::default(), params, vec![peer(0)], None)
}

/// Returns whether it had to wait.
fn await_prepared(kernel: &mut SwitchProgram, job: &JobSpec) -> bool {
    let (start, mut waited) = (Instant::now(), false);
    while !kernel.prepare(job) {
        assert!(start.elapsed().as_secs() < 60, "it is never prepared");
        sleep(Duration::from_millis(1));
        waited = true;
    }
    waited
}

#[test]
fn a_prepared_program_is_dropped_when_its_job_changes_size_or_is_abandoned() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let kernel = &mut Implementations::new().kernel;
    assert!(await_prepared(kernel, &job(4)));
    kernel.tick();
    assert!(!await_prepared(kernel, &job(4)));
    assert!(await_prepared(kernel, &job(8)));
    sleep(Duration::from_millis(1100));
    kernel.tick();
    assert!(await_prepared(kernel, &job(8)));
}
