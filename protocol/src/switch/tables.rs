//! The data plane of a user-space engine: from a datagram to its slot, and on to the replies.

use super::{Counters, Dataplane, Event, JobSpec, Limits, Peer, Replies};
use crate::slot::{Action, Contribution, Slot};
use crate::wire::data::{Header, Kind};
use crate::{CallHash, JobId, MAX_JOBS};

pub struct Tables {
    limits: Limits,
    jobs: Vec<Option<Table>>,
    counters: Counters,
}

struct Table {
    spec: JobSpec,
    slots: Vec<Slot>,
}

impl Tables {
    pub fn new(limits: Limits) -> Tables {
        Tables {
            limits,
            jobs: (0..MAX_JOBS).map(|_| None).collect(),
            counters: Counters::default(),
        }
    }

    /// Handles any datagram that is not a control message.
    #[inline]
    pub fn handle(&mut self, from: Peer, datagram: &[u8], out: &mut impl Replies) {
        let event = self.dispatch(from, datagram, out);
        self.counters[event] += 1;
    }

    fn dispatch(&mut self, from: Peer, datagram: &[u8], out: &mut impl Replies) -> Event {
        let request = Header::parse(datagram)
            .filter(|(header, _)| matches!(header.kind, Kind::Contribution | Kind::Probe));
        let Some((header, payload)) = request else {
            return Event::DroppedMalformed;
        };
        if payload.len() > usize::from(self.limits.max_payload) {
            return Event::DroppedOversized;
        }
        if header.kind == Kind::Probe {
            out.send(
                from,
                &Header {
                    kind: Kind::Echo,
                    ..header
                }
                .to_bytes(),
                payload,
            );
            return Event::Echoed;
        }
        match self.jobs.get_mut(header.job.id.index()) {
            Some(Some(table)) if table.spec.key == header.job => {
                table.contribute(from, header, payload, out)
            }
            _ => Event::DroppedWrongToken,
        }
    }
}

impl Table {
    fn contribute(
        &mut self,
        from: Peer,
        header: Header,
        payload: &[u8],
        out: &mut impl Replies,
    ) -> Event {
        let shape = self.spec.shape;
        if header.rank.0 >= shape.ranks {
            return Event::DroppedWrongRank;
        }
        if payload.len() > usize::from(shape.payload) {
            return Event::DroppedOversized;
        }
        let slot = &mut self.slots[shape.slot_of(header.seq)];
        let packet = Contribution {
            rank: header.rank,
            seq: header.seq,
            call: CallHash(header.detail),
            payload,
        };
        let reply = |kind, seq, detail| {
            Header {
                kind,
                seq,
                detail,
                ..header
            }
            .to_bytes()
        };
        match slot.apply(shape, packet) {
            Action::Wait => Event::Added,
            Action::SendToAll => {
                let head = reply(Kind::Sum, header.seq, header.detail);
                for &peer in &self.spec.peers {
                    out.send(peer, &head, slot.sum());
                }
                Event::Completed
            }
            Action::SendAgain => {
                out.send(
                    from,
                    &reply(Kind::SumAgain, header.seq, header.detail),
                    slot.sum(),
                );
                Event::SentAgain
            }
            Action::ReportMissing(ranks) => {
                out.send(from, &reply(Kind::Missing, header.seq, ranks.0), &[]);
                Event::ReportedMissing
            }
            Action::ReportMismatch(at) => {
                out.send(from, &reply(Kind::Mismatch, at, 0), &[]);
                Event::ReportedMismatch
            }
            Action::DropStale => Event::DroppedStale,
            Action::DropEarly => Event::DroppedEarly,
            Action::DropConflict => Event::DroppedConflict,
        }
    }
}

impl Dataplane for Tables {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn check_path(&self, _: Peer) -> Result<(), String> {
        Ok(())
    }

    fn install(&mut self, job: &JobSpec) -> Result<(), String> {
        let slots = (0..job.shape.slots()).map(|index| Slot::new(index, job.shape));
        self.jobs[job.key.id.index()] = Some(Table {
            spec: job.clone(),
            slots: slots.collect(),
        });
        Ok(())
    }

    fn remove(&mut self, job: JobId) {
        self.jobs[job.index()] = None;
    }

    fn counters(&self) -> Counters {
        self.counters
    }
}
