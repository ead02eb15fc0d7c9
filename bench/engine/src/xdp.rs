//! The `xdp` engine's rate with no ports: its programs under `BPF_PROG_TEST_RUN`.

use std::time::Duration;

use wiresum_ebpf::{SwitchProgram, Verdict};
use wiresum_protocol::switch::{Dataplane, JobSpec, Peer};
use wiresum_protocol::wire::data::HEADER_LEN;
use wiresum_protocol::wire::{FIRST_CONTROL_KIND, MAGIC, VERSION};
use wiresum_protocol::{BASIC_WINDOW, JobKey, JobParams, Token};

use crate::Error;
use crate::feed::{self, Feed, SWITCH};
use crate::pattern::{PAYLOAD, Pattern, RANKS};

/// By the kernel's clock around the programs alone. It stops before a sum is copied for the ranks.
pub(crate) fn ns_per_packet(span: Duration) -> Result<f64, Error> {
    let address = SWITCH.address;
    let mut program =
        SwitchProgram::load(&[*address.ip()], address.port()).map_err(Error::setup)?;
    let mut feed = Feed::new(install(&mut program)?);
    let total = Pattern::total();
    let (mut time, mut sums, mut failure) = (Duration::ZERO, 0, None);
    while feed.elapsed() < span && failure.is_none() {
        feed.burst(|frame| match program.time_frame(frame) {
            Ok((verdict, took)) => {
                time += took;
                if let Verdict::Send(sum) = verdict {
                    sums += u64::from(feed::right_sum(&sum, &total).is_some());
                }
            }
            Err(error) => failure = Some(Error::setup(error)),
        });
    }
    let packets = feed.packets();
    match failure {
        Some(error) => Err(error),
        None if sums * RANKS as u64 == packets => Ok(time.as_nanos() as f64 / packets as f64),
        None => Err(Error::WrongResult(format!(
            "{packets} packets from memory gave {sums} right sums"
        ))),
    }
}

fn install(program: &mut SwitchProgram) -> Result<JobKey, Error> {
    let mut join = [0; HEADER_LEN];
    join[..3].copy_from_slice(&[MAGIC, VERSION, FIRST_CONTROL_KIND]);
    let mut peers = Vec::new();
    for flow in feed::flows() {
        // The program learns the way to a rank from the head of its join.
        let frame = [&flow.headers(&join)[..], &join].concat();
        program.try_frame(&frame).map_err(Error::setup)?;
        peers.push(Peer::new(flow.source.address, *SWITCH.address.ip()));
    }
    let job = JobSpec {
        key: JobKey {
            token: Token(1),
            ..JobKey::default()
        },
        params: JobParams {
            ranks: RANKS as u16,
            window: BASIC_WINDOW,
            payload: PAYLOAD as u16,
        },
        peers,
        uplink: None,
    };
    program.install(&job).map_err(Error::setup)?;
    Ok(job.key)
}
