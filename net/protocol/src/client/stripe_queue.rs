//! One channel's stripes of a rank's calls, as one sequence of packets.

use std::collections::VecDeque;
use std::ops::Range;

use super::format::{Packet, Segmentation, WireFormat};
use crate::encoding::{Call, Exchange, Finished};
use crate::{CallHash, CallId, Seq};

/// On cache lines of its own, as each may have its own thread.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct StripeQueue {
    /// Oldest first. The first `numbered` of them have packet numbers.
    active: VecDeque<ActiveStripe>,
    numbered: usize,
    /// The first packet number that no stripe has.
    end: Seq,
    finished: VecDeque<(CallId, Finished)>,
    /// Whether the switch is to time its packets.
    pub is_timed: bool,
    /// Sent for the first time, and again.
    pub packets: u64,
    pub retransmits: u64,
}

pub(super) struct ActiveStripe {
    pub id: CallId,
    pub call: Call,
    pub exchange: Exchange,
    hash: CallHash,
    /// Those of the exchange's current stream.
    packets: Range<Seq>,
    segmentation: Segmentation,
    stream_len: usize,
}

impl ActiveStripe {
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

impl StripeQueue {
    #[inline]
    pub fn push(&mut self, id: CallId, call: Call, hash: CallHash, exchange: Exchange) {
        self.active.push_back(ActiveStripe {
            id,
            call,
            exchange,
            hash,
            packets: Seq(0)..Seq(0),
            segmentation: Segmentation::default(),
            stream_len: 0,
        });
    }

    #[inline]
    pub fn take(&mut self, id: CallId) -> Option<Finished> {
        let index = self
            .finished
            .binary_search_by_key(&id, |(id, _)| *id)
            .ok()?;
        self.finished.remove(index).map(|(_, finished)| finished)
    }

    /// Drops the unfinished stripes, and with them any loans.
    pub fn abandon(&mut self) {
        self.active.clear();
        self.numbered = 0;
    }

    /// Gives packet numbers to the stripes whose turn has come, and returns the first unused one.
    #[inline]
    pub fn number_packets(&mut self, format: &mut impl WireFormat) -> Seq {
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

    /// The stripe that has `seq`, a packet in the window.
    #[inline]
    pub fn stripe_of(&self, seq: Seq) -> Option<&ActiveStripe> {
        let has_it = |active: &&ActiveStripe| active.packets.contains(&seq);
        let oldest = self.oldest().filter(has_it);
        oldest.or_else(|| self.active.range(..self.numbered).find(has_it))
    }

    #[inline]
    pub fn oldest(&self) -> Option<&ActiveStripe> {
        self.active.front()
    }

    /// Gives the next sum in order to the oldest stripe. That of a bare header is empty.
    #[inline(always)]
    pub fn deliver(&mut self, seq: Seq, sum: &[u8]) {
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
            self.finished.push_back((done.id, done.exchange.finish()));
        }
    }
}
