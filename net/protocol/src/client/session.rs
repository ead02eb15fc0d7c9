//! A rank's calls, from their start to their results.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::window::{Cause, Transmission, Window};
use super::{Failure, Farewell, Membership, Outbox};
use crate::encoding::{Buffers, Call, Exchange};
use crate::wire::PAYLOAD_UNIT;
use crate::wire::control::Fault;
use crate::wire::data::{HEADER_LEN, Header, Kind};
use crate::{CallHash, JobKey, Rank, Seq, Shape, Time};

/// The data path counts as broken only after this many timeouts in a row, however long they took.
const MIN_UNANSWERED: u32 = 16;

/// A call's number in its session, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId(pub(crate) u64);

/// What a rank has done in its job so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Collective calls started.
    pub calls: u64,
    /// Data packets sent for the first time.
    pub packets: u64,
    /// Data packets sent again, after a loss or while another rank was late.
    pub retransmits: u64,
}

pub struct Session {
    job: JobKey,
    rank: Rank,
    place: Rank,
    shape: Shape,
    timeout: Duration,
    window: Window,
    /// Sums that came before an earlier one, by their place in the window.
    early: Vec<Vec<u8>>,
    /// Unfinished calls, oldest first. The first `numbered` of them have packet numbers.
    active: VecDeque<Active>,
    numbered: usize,
    /// The first packet number that no call has.
    end: Seq,
    history: CallHash,
    finished: VecDeque<(CallId, Vec<u8>)>,
    buffers: Buffers,
    fault: Option<Fault>,
    failure: Option<Failure>,
    stats: Stats,
}

struct Active {
    id: CallId,
    call: Call,
    hash: CallHash,
    exchange: Exchange,
    packets: Range<Seq>,
}

impl Active {
    /// The bytes of the stream that packet `seq` carries.
    fn span(&self, seq: Seq, shape: Shape) -> Range<usize> {
        let payload = usize::from(shape.payload);
        let start = (seq.0 - self.packets.start.0) as usize * payload;
        start..self.exchange.stream_len().min(start + payload)
    }
}

impl Session {
    pub fn new(membership: &Membership) -> Session {
        let shape = membership.shape;
        Session {
            job: membership.job,
            rank: membership.rank,
            place: membership.place,
            shape,
            timeout: membership.timeout,
            window: Window::new(shape.window, membership.round_trip),
            early: (0..shape.window)
                .map(|_| Vec::with_capacity(shape.payload.into()))
                .collect(),
            active: VecDeque::new(),
            numbered: 0,
            end: Seq(0),
            history: CallHash::default(),
            finished: VecDeque::new(),
            buffers: Buffers::default(),
            fault: None,
            failure: None,
            stats: Stats::default(),
        }
    }

    pub fn job(&self) -> JobKey {
        self.job
    }

    /// The job's shape, with as much of the window as the calls so far have used.
    pub fn used_shape(&self) -> Shape {
        let window = self.window.most_open();
        Shape {
            window,
            ..self.shape
        }
    }

    /// How many of this rank's packets, or of their sums, were lost since the last call. Waiting
    /// for another rank counts as none, and a stall of several packets as any number.
    #[inline]
    pub fn take_losses(&mut self) -> u32 {
        self.window.take_losses()
    }

    pub fn stats(&self) -> Stats {
        self.stats
    }

    /// Adds `value` to the call hash, so the next call is a mismatch unless all ranks add the same.
    pub fn assert_same(&mut self, value: u64) {
        self.history = self.history.with(value);
    }

    /// Queues a call that has passed [`Call::check`]. `data` holds its elements.
    pub fn start(&mut self, call: Call, data: &[u8]) -> CallId {
        debug_assert_eq!(data.len(), call.len * call.element.width());
        self.stats.calls += 1;
        self.history = call.hash_after(self.history);
        let id = CallId(self.stats.calls);
        let exchange = Exchange::new(
            call,
            self.rank,
            self.shape.ranks.into(),
            data,
            &mut self.buffers,
        );
        let packets = Seq(0)..Seq(0);
        self.active.push_back(Active {
            id,
            call,
            hash: self.history,
            exchange,
            packets,
        });
        self.number_packets();
        id
    }

    /// Gives packet numbers to the calls whose turn has come. An empty call takes one packet.
    fn number_packets(&mut self) {
        while self.numbered < self.active.len() {
            if self.numbered > 0 && self.active[self.numbered - 1].exchange.is_open_ended() {
                return;
            }
            let active = &mut self.active[self.numbered];
            let count = active
                .exchange
                .stream_len()
                .div_ceil(self.shape.payload.into())
                .max(1);
            active.packets = self.end..self.end + count as u64;
            self.end = active.packets.end;
            self.numbered += 1;
        }
    }

    /// The call that owns `seq`, a packet in the window.
    fn owner(&self, seq: Seq) -> Option<&Active> {
        self.active
            .range(..self.numbered)
            .find(|active| active.packets.contains(&seq))
    }

    /// When [`Session::poll`] next has something to do, if no packet comes first.
    pub fn deadline(&self) -> Option<Time> {
        self.window.deadline().filter(|_| self.failure.is_none())
    }

    /// Sends what is due. Hand over every datagram that has arrived first.
    pub fn poll(&mut self, now: Time, out: &mut impl Outbox) {
        if self.failure.is_some() {
            return;
        }
        if let Some(failure) = self.diagnose(now) {
            return self.note_failure(failure);
        }
        while let Some(transmission) = self.window.transmit(now, self.end) {
            let (seq, counter) = match transmission {
                Transmission::First(seq) => (seq, &mut self.stats.packets),
                Transmission::Again(seq) => (seq, &mut self.stats.retransmits),
            };
            *counter += 1;
            self.send(seq, out);
        }
    }

    fn send(&self, seq: Seq, out: &mut impl Outbox) {
        let Some(active) = self.owner(seq) else {
            return;
        };
        let span = active.span(seq, self.shape);
        let header = Header {
            kind: Kind::Contribution,
            job: self.job,
            rank: self.place,
            seq,
            detail: active.hash.0,
        };
        out.send_with(
            HEADER_LEN + span.len().next_multiple_of(PAYLOAD_UNIT),
            |datagram| {
                let (head, payload) = datagram.split_at_mut(HEADER_LEN);
                let (numbers, padding) = payload.split_at_mut(span.len());
                head.copy_from_slice(&header.to_bytes());
                active.exchange.encode(span.start, numbers);
                padding.fill(0);
            },
        );
    }

    /// Takes a data-plane packet; those of other jobs are ignored.
    pub fn handle(&mut self, now: Time, header: Header, payload: &[u8]) {
        if header.job != self.job || self.failure.is_some() {
            return;
        }
        let cause = match header.kind {
            Kind::Sum if header.rank == self.place => Cause::OurPacket,
            Kind::Sum => Cause::OtherRank,
            Kind::SumAgain if self.window.awaits(header.seq) => Cause::OurRepeat,
            Kind::SumAgain => return self.window.note_needless_repeat(now, header.seq),
            Kind::Missing => return self.window.note_reply(),
            Kind::Mismatch => return self.note_fault(Fault::Mismatch { at: header.seq }),
            Kind::Contribution | Kind::Probe | Kind::Echo => return,
        };
        let seq = header.seq;
        let fits = |active: &Active| {
            let len = active
                .span(seq, self.shape)
                .len()
                .next_multiple_of(PAYLOAD_UNIT);
            (active.hash.0, len) == (header.detail, payload.len())
        };
        if !self.window.awaits(seq) || !self.owner(seq).is_some_and(fits) {
            return;
        }
        self.window.note_sum(now, seq, cause);
        if self.window.consume(now).is_none() {
            let kept = &mut self.early[self.window.index(seq)];
            kept.clear();
            return kept.extend_from_slice(payload);
        }
        self.deliver(seq, payload);
        while let Some(seq) = self.window.consume(now) {
            let index = self.window.index(seq);
            let kept = std::mem::take(&mut self.early[index]);
            self.deliver(seq, &kept);
            self.early[index] = kept;
        }
    }

    /// Gives the next sum in order to the oldest call.
    fn deliver(&mut self, seq: Seq, payload: &[u8]) {
        let Some(active) = self.active.front_mut() else {
            return;
        };
        let span = active.span(seq, self.shape);
        active.exchange.decode(span.start, &payload[..span.len()]);
        if seq + 1 < active.packets.end {
            return;
        }
        self.numbered -= 1;
        if !active.exchange.advance()
            && let Some(done) = self.active.pop_front()
        {
            self.finished
                .push_back((done.id, done.exchange.into_result(&mut self.buffers)));
        }
        self.number_packets();
    }

    /// Copies the result of `id` to `out`, which has its size, if the call has finished.
    pub fn take(&mut self, id: CallId, out: &mut [u8]) -> Result<bool, Failure> {
        let place = self.finished.binary_search_by_key(&id, |(id, _)| *id).ok();
        let Some((_, result)) = place.and_then(|place| self.finished.remove(place)) else {
            return self.failure.clone().map_or(Ok(false), Err);
        };
        out.copy_from_slice(&result);
        self.buffers.give(result);
        Ok(true)
    }

    /// Whether [`Session::take`] has a result or an error for `id`.
    pub fn is_settled(&self, id: CallId) -> bool {
        self.failure.is_some() || self.active.front().is_none_or(|oldest| id < oldest.id)
    }

    /// Why no further call can finish, once that is so. The rank should then leave.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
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
    pub fn note_failure(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
    }

    pub fn farewell(&self) -> Farewell {
        Farewell {
            at: self.window.base(),
            mismatch: matches!(self.failure, Some(Failure::Mismatch { .. })),
        }
    }

    fn diagnose(&self, now: Time) -> Option<Failure> {
        let oldest = self.active.front()?;
        let ranks = self.shape.ranks;
        match self
            .fault
            .filter(|fault| fault.starts_at() <= self.window.base())
        {
            Some(Fault::Silent { rank, for_ms }) => Some(Failure::RankSilent {
                rank,
                ranks,
                silence: Duration::from_millis(for_ms),
            }),
            Some(Fault::Left { rank, .. }) => Some(Failure::RankLeft { rank, ranks }),
            Some(Fault::Other) => Some(Failure::Ended),
            Some(Fault::Mismatch { .. }) => Some(Failure::Mismatch {
                rank: self.rank,
                number: oldest.id.0,
                call: oldest.call,
            }),
            None => {
                // The lease gets a head start, as a dead switch is the likelier cause.
                let (count, since) = self.window.unanswered()?;
                let silence = now.saturating_sub(since);
                let patience = self.timeout.saturating_add(self.timeout / 4);
                let broken = count >= MIN_UNANSWERED && silence >= patience;
                broken.then(|| Failure::DataUnanswered {
                    silence,
                    repeats: count,
                    payload: oldest.span(self.window.base(), self.shape).len() as u16,
                })
            }
        }
    }
}
