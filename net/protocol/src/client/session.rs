//! One job's data path: it sends the calls' packets through a sliding window, and takes their sums.

use std::time::Duration;

use super::format::{Reply, Stall, Verdict, WireFormat};
use super::rtt::{Nanos, nanos};
use super::window::{Transmission, Window};
use super::{CallQueue, Failure, LeaveReason, Membership, Outbox};
use crate::wire::control::Fault;
use crate::wire::swap_words;
use crate::{JobKey, JobParams, Time};

pub struct Session<F> {
    pub calls: CallQueue,
    format: F,
    job: JobKey,
    params: JobParams,
    timeout: Duration,
    window: Window,
    /// Sums that came before an earlier one, by their index in the window.
    reordered: Vec<Vec<u8>>,
    fault: Option<Fault>,
}

impl<F: WireFormat> Session<F> {
    pub fn new(membership: &Membership) -> Session<F> {
        Session::with_format(F::new(membership), membership)
    }

    pub(crate) fn with_format(format: F, membership: &Membership) -> Session<F> {
        let params = membership.params;
        Session {
            calls: CallQueue::new(membership),
            format,
            job: membership.job,
            params,
            timeout: membership.timeout,
            window: Window::new(params.window, membership.rtt),
            reordered: (0..params.window.next_power_of_two())
                .map(|_| Vec::with_capacity(params.payload.into()))
                .collect(),
            fault: None,
        }
    }

    pub(super) fn job(&self) -> JobKey {
        self.job
    }

    /// How many of this rank's packets, or of their sums, were lost since the last call, and the
    /// job's parameters with as much of the window as has been used. Waiting for another rank
    /// counts as no loss, and a stall of several packets as any number.
    #[inline]
    pub(super) fn take_losses(&mut self) -> Option<(u32, JobParams)> {
        let (losses, window) = (self.window.take_losses(), self.window.most_open());
        (losses > 0).then_some((
            losses,
            JobParams {
                window,
                ..self.params
            },
        ))
    }

    /// When [`Session::poll`] next has something to do, if no packet comes first.
    pub fn deadline(&self) -> Option<Time> {
        let deadline = self.window.deadline().filter(|_| !self.calls.has_failed());
        deadline.map(Time::from_nanos)
    }

    /// Sends what is due. Hand over every datagram that has arrived first.
    pub fn poll<O: Outbox>(&mut self, now: Time, out: &mut O) {
        if self.calls.has_failed() {
            return;
        }
        let (now, end) = (nanos(now), self.calls.number_packets(&mut self.format));
        if let Some(failure) = self.diagnose(now) {
            return self.note_failure(failure);
        }
        while let Some(transmission) = self.window.transmit(now, end, !O::IS_SHARED) {
            let (seq, counter) = match transmission {
                Transmission::First(seq) => (seq, &mut self.calls.stats.packets),
                Transmission::Again(seq) => (seq, &mut self.calls.stats.retransmits),
            };
            *counter += 1;
            if let Some(active) = self.calls.call_of(seq) {
                let packet = active.packet(seq);
                let fill = |numbers: &mut [u8]| active.exchange.encode(packet.offset(), numbers);
                self.format.send(&packet, out, fill);
            }
        }
    }

    /// Takes any datagram from the switch, and returns whether it was of this job.
    #[inline]
    pub fn handle(&mut self, now: Time, datagram: &[u8]) -> bool {
        let Some(reply) = self.format.parse(self.window.base(), datagram) else {
            return false;
        };
        if !self.calls.has_failed() {
            self.handle_reply(nanos(now), reply);
        }
        true
    }

    #[inline]
    fn handle_reply(&mut self, now: Nanos, reply: Reply<F::Header>) {
        let (seq, trigger, header, payload) = match reply {
            Reply::Sum {
                seq,
                trigger,
                header,
                payload,
                ..
            } if self.window.awaits(seq) => (seq, trigger, header, payload),
            Reply::Sum {
                seq,
                may_answer_repeat: true,
                ..
            } => return self.window.note_needless_repeat(now, seq),
            Reply::Sum { .. } => return,
            Reply::Missing => return self.window.note_reply(),
            Reply::Mismatch(at) => return self.note_fault(Fault::Mismatch { at }),
        };
        let packet = self.calls.call_of(seq).map(|active| active.packet(seq));
        match packet.map(|packet| self.format.verify(&packet, &header, payload)) {
            Some(Verdict::Accept) => self.window.note_sum(now, seq, trigger),
            Some(Verdict::Mismatch) => return self.note_fault(Fault::Mismatch { at: seq }),
            Some(Verdict::Ignore) | None => return,
        }
        if !F::IS_BIG_ENDIAN && self.window.consume(now).is_some() {
            self.calls.deliver(seq, payload);
        } else {
            let kept = &mut self.reordered[self.window.index(seq)];
            kept.clear();
            kept.extend_from_slice(payload);
            if F::IS_BIG_ENDIAN {
                swap_words(kept);
            }
        }
        while let Some(seq) = self.window.consume(now) {
            self.calls
                .deliver(seq, &self.reordered[self.window.index(seq)]);
        }
    }

    /// Takes the switch's word that the job stops. Calls before that point still finish.
    pub fn note_fault(&mut self, fault: Fault) {
        if self
            .fault
            .is_none_or(|known| fault.starts_at() < known.starts_at())
        {
            self.fault = Some(fault);
        }
    }

    /// Takes the lease's word that the switch is lost.
    pub(super) fn note_failure(&mut self, failure: Failure) {
        self.calls.failure.get_or_insert(failure);
    }

    pub(super) fn leave_reason(&self) -> LeaveReason {
        LeaveReason {
            at: self.window.base(),
            mismatch: matches!(self.calls.failure, Some(Failure::Mismatch { .. })),
        }
    }

    #[inline]
    fn diagnose(&self, now: Nanos) -> Option<Failure> {
        let (oldest, base, ranks) = (self.calls.oldest()?, self.window.base(), self.params.ranks);
        match self.fault.filter(|fault| fault.starts_at() <= base) {
            Some(Fault::Silent { rank, for_ms }) => Some(Failure::RankSilent {
                rank,
                ranks,
                silence: Duration::from_millis(for_ms),
            }),
            Some(Fault::Left { rank, .. }) => Some(Failure::RankLeft { rank, ranks }),
            Some(Fault::Mismatch { .. }) => {
                Some(F::mismatch(self.calls.rank, oldest.id, oldest.call))
            }
            None => {
                let (repeats, since) = self.window.unanswered()?;
                let stall = Stall {
                    repeats,
                    silence: Duration::from_nanos(now.saturating_sub(since)),
                    packet: oldest.packet(base),
                    call: oldest.call,
                };
                F::timeout(stall, self.timeout)
            }
        }
    }
}
