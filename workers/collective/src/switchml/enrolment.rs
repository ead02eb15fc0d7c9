//! What SwitchML's controller has told a rank, and what the rank makes of it.

use std::net::Ipv4Addr;
use std::time::Duration;

use wiresum_netio::status;
use wiresum_protocol::client::{Failure, Membership};
use wiresum_protocol::switchml::packet::{HEADER_LEN, MAX_PAYLOAD};
use wiresum_protocol::switchml::{MAX_WINDOW, job_name};
use wiresum_protocol::wire::frame::IP_UDP_LEN;
use wiresum_protocol::{Rank, RankList};

use crate::driver::{Cause, PortLimits};
use crate::{Config, Error};

/// What results call the engine of a switch that is not ours.
const FOREIGN_ENGINE: &str = "external";
/// How long our own switch gets to say what a job that has timed out was waiting for.
const STATUS_TIMEOUT: Duration = Duration::from_millis(300);

pub(crate) struct Enrolment {
    pub session: u64,
    /// Where the controller takes the switch to be.
    pub switch: Ipv4Addr,
    /// Only our own controller tells these three.
    pub engine: Option<String>,
    pub queue_bytes: Option<usize>,
    pub queue_frames: Option<usize>,
}

impl Enrolment {
    /// How many packets of `len` bytes each of `ranks` may have in flight through the switch.
    fn window(&self, ranks: usize, len: usize) -> usize {
        let by_bytes = self.queue_bytes.map(|bytes| bytes / len);
        let frames = by_bytes.into_iter().chain(self.queue_frames).min();
        frames.map_or(usize::MAX, |frames| frames / ranks)
    }

    /// The largest window and payload that the switch and the port can take.
    pub fn offer(&self, ranks: usize, port: PortLimits) -> (usize, usize) {
        let window = self
            .window(ranks, HEADER_LEN + MAX_PAYLOAD)
            .min(port.capacity);
        let payload = port.mtu.saturating_sub(IP_UDP_LEN + HEADER_LEN);
        (window.min(MAX_WINDOW.into()), payload.min(MAX_PAYLOAD))
    }

    pub fn complete(&self, membership: &mut Membership) {
        membership.engine = self.engine.as_deref().unwrap_or(FOREIGN_ENGINE).to_owned();
        if usize::from(membership.params.payload) < MAX_PAYLOAD && membership.rank == Rank(0) {
            tracing::info!(
                "packets carry 256 bytes: those of 1,024 get no answer, as on a Tofino without \
                 --enable-folded-pipe, or with more than 16 ranks"
            );
        }
    }

    pub fn join_error(&self, cause: Cause, config: &Config) -> Error {
        let Cause::Job(failure) = &cause else {
            return config.error(cause);
        };
        let (why, at) = (self.explain(failure, config), self.switch);
        Error::setup(
            format!("{why}; the controller has the switch at {at}"),
            &config.switch,
        )
    }

    /// A timeout alone says little in SwitchML, so our own switch is asked.
    pub fn explain(&self, failure: &Failure, config: &Config) -> String {
        let Failure::NoSum { .. } = failure else {
            return failure.to_string();
        };
        let unknown = "a rank or the switch is gone, a rank is slower than --timeout or made \
                       another call, or a new job took the switch; SwitchML does not say which";
        // The question goes through the kernel, which may have no way to a DPDK port's link.
        let cause = config
            .eal_args
            .is_empty()
            .then(|| self.ask_switch(&config.switch));
        let cause = cause.flatten();
        format!("{failure}: {}", cause.as_deref().unwrap_or(unknown))
    }

    /// Only ours may be asked: a Tofino would take the question for a packet to add.
    fn ask_switch(&self, switch: &str) -> Option<String> {
        self.engine.as_ref()?;
        let Ok(status) = status::Client::new(switch, None, STATUS_TIMEOUT)
            .ok()?
            .read()
        else {
            return Some("the switch does not answer".to_owned());
        };
        let name = job_name(self.session);
        let Some(job) = status.jobs.iter().find(|job| job.identity.name == name) else {
            return Some("the switch has restarted, or a new job has taken it".to_owned());
        };
        let awaited = job.members.iter().filter(|member| member.awaited);
        let ranks: RankList = awaited.map(|member| member.rank).collect();
        (!ranks.is_empty()).then(|| {
            format!("the switch waits for {ranks}, which may be gone, slower than --timeout, or in another call")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_windows_fit_the_switchs_queue_in_bytes_and_in_frames() {
        let window = |queue_bytes, queue_frames| {
            let enrolment = Enrolment {
                session: 0,
                switch: Ipv4Addr::UNSPECIFIED,
                engine: None,
                queue_bytes,
                queue_frames,
            };
            enrolment.window(8, 1000)
        };
        assert_eq!(window(None, None), usize::MAX);
        assert_eq!(window(Some(512_000), Some(usize::MAX)), 64);
        assert_eq!(window(Some(512_000), Some(255)), 31);
    }
}
