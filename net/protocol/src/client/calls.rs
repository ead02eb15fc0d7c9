//! A rank's calls, from their start to their results, as one sequence of packets.

use std::collections::VecDeque;
use std::ops::Range;

use super::format::{CallId, Packet, Segmentation, WireFormat};
use super::{Failure, Membership};
use crate::encoding::{Buffers, Call, Collective, Exchange, Op, Output, Participant, Stream, Type};
use crate::{CallHash, Rank, Seq};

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
    /// Packets that came to its port with a wrong checksum, and so counted as lost.
    pub damaged: u64,
}

/// The caller's side of a [`Session`](super::Session).
pub struct CallQueue {
    pub(super) rank: Rank,
    who: Participant,
    /// Unfinished calls, oldest first. The first `numbered` of them have packet numbers.
    active: VecDeque<ActiveCall>,
    numbered: usize,
    /// The first packet number that no call has.
    end: Seq,
    history: CallHash,
    finished: VecDeque<(CallId, Output)>,
    buffers: Buffers,
    pub(super) failure: Option<Failure>,
    pub(super) stats: Stats,
}

pub(super) struct ActiveCall {
    pub id: CallId,
    pub call: Call,
    pub exchange: Exchange,
    hash: CallHash,
    /// Those of the exchange's current stream.
    packets: Range<Seq>,
    segmentation: Segmentation,
    stream_len: usize,
}

impl ActiveCall {
    #[inline(always)]
    pub fn packet(&self, seq: Seq) -> Packet {
        let (index, payload) = (seq.0 - self.packets.start.0, self.segmentation.payload);
        let offset = index as usize * payload;
        let len = payload.min(self.stream_len - offset);
        Packet {
            seq,
            call: self.id,
            hash: self.hash,
            segmentation: self.segmentation,
            index,
            len,
            duty: self.exchange.duty(offset, len),
        }
    }
}

impl CallQueue {
    pub(super) fn new(membership: &Membership) -> CallQueue {
        CallQueue {
            rank: membership.rank,
            who: Participant {
                rank: membership.rank.index(),
                ranks: membership.params.ranks.into(),
                offload: membership.offload,
            },
            active: VecDeque::new(),
            numbered: 0,
            end: Seq(0),
            history: CallHash::default(),
            finished: VecDeque::new(),
            buffers: Buffers::default(),
            failure: None,
            stats: Stats::default(),
        }
    }

    pub fn stats(&self) -> Stats {
        self.stats
    }

    /// Adds `value` to the call hash, so the next call is a mismatch unless all ranks add the same.
    pub fn assert_same(&mut self, value: u64) {
        self.history = self.history.with(value);
    }

    /// Queues a call that has passed [`Call::check`], on a copy of its elements.
    pub fn start(&mut self, call: Call, data: &[u8]) -> CallId {
        debug_assert_eq!(data.len(), call.len * call.element.width());
        let exchange = Exchange::new(call, self.who, data, &mut self.buffers);
        self.push(call, exchange)
    }

    /// Queues a sum of `len` words, which `stream` makes and consumes packet by packet. Its result
    /// is empty.
    pub fn start_stream(&mut self, len: usize, stream: Box<dyn Stream>) -> CallId {
        let call = Call {
            collective: Collective::AllReduce(Op::Sum),
            element: Type::I32,
            len,
        };
        self.push(call, Exchange::Stream(stream, len * call.element.width()))
    }

    fn push(&mut self, call: Call, exchange: Exchange) -> CallId {
        self.stats.calls += 1;
        self.history = call.hash_after(self.history);
        let id = CallId(self.stats.calls);
        self.active.push_back(ActiveCall {
            id,
            call,
            exchange,
            hash: self.history,
            packets: Seq(0)..Seq(0),
            segmentation: Segmentation::default(),
            stream_len: 0,
        });
        id
    }

    /// Copies the result of `id` to `out`, which has its size, if the call has finished.
    pub fn take(&mut self, id: CallId, out: &mut [u8]) -> Result<bool, Failure> {
        let index = self.finished.binary_search_by_key(&id, |(id, _)| *id).ok();
        let Some((_, result)) = index.and_then(|index| self.finished.remove(index)) else {
            return self.failure.clone().map_or(Ok(false), Err);
        };
        out.copy_from_slice(result.bytes());
        self.buffers.give(result.buffer);
        Ok(true)
    }

    /// Whether no further call can finish.
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Whether [`CallQueue::take`] has a result or an error for `id`.
    pub fn is_settled(&self, id: CallId) -> bool {
        self.has_failed() || self.active.front().is_none_or(|oldest| id < oldest.id)
    }

    /// Gives packet numbers to the calls whose turn has come, and returns the first unused one.
    #[inline]
    pub(super) fn number_packets(&mut self, format: &mut impl WireFormat) -> Seq {
        while self.numbered < self.active.len() {
            if self.numbered > 0 && self.active[self.numbered - 1].exchange.is_open_ended() {
                break;
            }
            let active = &mut self.active[self.numbered];
            active.stream_len = active.exchange.stream_len();
            active.segmentation = format.segment(active.stream_len, active.exchange.alignment());
            active.packets = self.end..self.end + active.segmentation.packets(active.stream_len);
            self.end = active.packets.end;
            self.numbered += 1;
        }
        self.end
    }

    /// The call that has `seq`, a packet in the window.
    #[inline]
    pub(super) fn call_of(&self, seq: Seq) -> Option<&ActiveCall> {
        let has_it = |active: &&ActiveCall| active.packets.contains(&seq);
        let oldest = self.oldest().filter(has_it);
        oldest.or_else(|| self.active.range(..self.numbered).find(has_it))
    }

    pub(super) fn oldest(&self) -> Option<&ActiveCall> {
        self.active.front()
    }

    /// Gives the next sum in order to the oldest call. That of a bare header is empty.
    #[inline(always)]
    pub(super) fn deliver(&mut self, seq: Seq, sum: &[u8]) {
        let Some(active) = self.active.front_mut() else {
            return;
        };
        if !sum.is_empty() {
            let packet = active.packet(seq);
            active.exchange.decode(packet.offset(), &sum[..packet.len]);
        }
        if seq + 1 >= active.packets.end {
            self.finish_transfer();
        }
    }

    fn finish_transfer(&mut self) {
        self.numbered -= 1;
        if !self.active[0].exchange.advance()
            && let Some(done) = self.active.pop_front()
        {
            let result = done.exchange.into_result(&mut self.buffers);
            self.finished.push_back((done.id, result));
        }
    }
}
