//! Heartbeats: they keep a rank in its job, bring news of faults, and end with a leave message.

use std::time::Duration;

use super::{Failure, Membership, Outbox};
use crate::wire::control::{Fault, Message};
use crate::{CallId, JobKey, Rank, Time};

/// The switch counts as silent only after this many heartbeats, so that a process that was
/// suspended does not blame the switch when it wakes.
const MIN_UNANSWERED: u32 = 5;
/// A leave message is repeated this often and this many times. If all are lost, the lease runs out.
const LEAVE_REPEAT: Duration = Duration::from_millis(20);
const LEAVE_TRIES: u32 = 10;

/// What a rank tells the switch when it leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaveReason {
    /// The rank has finished every call before this one.
    pub at: CallId,
    pub mismatch: bool,
}

pub struct Lease {
    job: JobKey,
    rank: Rank,
    timeout: Duration,
    interval: Duration,
    next_send: Time,
    heard: Time,
    unanswered: u32,
    epoch: u64,
    fault: Option<Fault>,
    failure: Option<Failure>,
    leave_reason: Option<LeaveReason>,
    closed: bool,
}

impl Lease {
    pub fn new(now: Time, membership: &Membership) -> Lease {
        Lease {
            job: membership.job,
            rank: membership.rank,
            timeout: membership.timeout,
            interval: membership.heartbeat,
            next_send: now,
            heard: now,
            unanswered: 0,
            epoch: 0,
            fault: None,
            failure: None,
            leave_reason: None,
            closed: false,
        }
    }

    pub(super) fn job(&self) -> JobKey {
        self.job
    }

    /// When [`Lease::poll`] next has something to do.
    pub fn deadline(&self) -> Time {
        self.next_send
    }

    /// What the switch has reported about the job.
    pub(crate) fn fault(&self) -> Option<Fault> {
        self.fault
    }

    /// Why the switch is lost.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    /// Whether there is nothing more to send or to hear.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.leave_reason.is_some()
    }

    pub fn leave(&mut self, now: Time, leave_reason: LeaveReason) {
        if self.leave_reason.is_none() {
            self.leave_reason = Some(leave_reason);
            self.unanswered = 0;
            self.next_send = now;
        }
    }

    pub fn poll(&mut self, now: Time, out: &mut impl Outbox) {
        if self.closed || now < self.next_send {
            return;
        }
        let (job, rank, silence) = (self.job, self.rank, now.saturating_sub(self.heard));
        let (message, interval) = match self.leave_reason {
            Some(_) if self.unanswered >= LEAVE_TRIES => return self.closed = true,
            Some(LeaveReason { at, mismatch }) => (
                Message::Leave {
                    job,
                    rank,
                    at,
                    mismatch,
                },
                LEAVE_REPEAT,
            ),
            None if silence >= self.timeout && self.unanswered >= MIN_UNANSWERED => {
                return self.close(Failure::SwitchSilent(silence));
            }
            None => (
                Message::Heartbeat {
                    job,
                    rank,
                    epoch: self.epoch,
                },
                self.interval,
            ),
        };
        out.send(&message.to_bytes());
        self.unanswered += 1;
        self.next_send = now + interval;
    }

    pub fn handle(&mut self, now: Time, datagram: &[u8]) {
        if let Some(message) = Message::parse(datagram) {
            self.handle_message(now, &message);
        }
    }

    pub(crate) fn handle_message(&mut self, now: Time, message: &Message) {
        match *message {
            Message::HeartbeatAck { job, epoch, fault }
                if job == self.job && self.leave_reason.is_none() =>
            {
                self.heard = now;
                self.unanswered = 0;
                self.fault = self.fault.or(fault);
                if epoch > self.epoch {
                    self.epoch = epoch;
                    self.next_send = now;
                }
            }
            Message::NoSuchJob { job } if job == self.job => self.close(Failure::Forgotten),
            _ => {}
        }
    }

    fn close(&mut self, failure: Failure) {
        self.closed = true;
        if self.leave_reason.is_none() {
            self.failure.get_or_insert(failure);
        }
    }
}
