//! One call as SwitchML packets: what each of them carries, and what becomes of its sum.

use std::ops::Range;

use super::floats;
use super::guard::Guard;
use super::packet::{Size, swap_words};
use crate::Rank;
use crate::encoding::{Buffers, Call, Collective, Exchange, Op, Type};

/// The most packets that open a float sum with exponents alone. No window is larger.
const MAX_LEAD: usize = crate::BASIC_WINDOW as usize;

pub(super) struct Transfer {
    pub size: Size,
    exchange: Exchange,
    rank: Rank,
    ranks: usize,
    /// The packets that its numbers fill.
    blocks: usize,
    /// In a float sum packet `i` has the exponent of block `i`, and the numbers of block
    /// `i − lead`. Zero in any other call.
    lead: usize,
    /// This rank's exponents of the blocks to come, and all ranks' for the blocks in flight.
    own: Vec<u8>,
    agreed: [i8; MAX_LEAD],
}

/// A sum that fails its [`Guard`].
pub(super) struct Tainted;

impl Transfer {
    /// Takes packets up to the size `largest`, and a lead up to `window`.
    pub fn new(
        mut call: Call,
        data: &[u8],
        (rank, ranks): (Rank, usize),
        (largest, window): (Size, usize),
        buffers: &mut Buffers,
    ) -> Transfer {
        let scaled = (call.collective, call.element) == (Collective::BlockSum, Type::F32);
        if call.collective == Collective::BlockSum {
            // Scaled floats travel as words. SwitchML has no way to scale `f64`, so lanes it is.
            call.collective = Collective::AllReduce(Op::Sum);
            call.element = if scaled { Type::I32 } else { call.element };
        }
        let exchange = Exchange::new(call, rank, ranks, data, buffers);
        let fits_small = exchange.stream_len() <= Size::Small.bytes();
        let size = if fits_small { Size::Small } else { largest };
        let blocks = exchange.stream_len().div_ceil(size.bytes()).max(1);
        let (mut own, mut lead) = (Vec::new(), 0);
        if scaled && !data.is_empty() {
            (own, lead) = (buffers.take(0), blocks.min(window));
            own.extend(
                data.chunks(size.bytes())
                    .map(|it| floats::exponent(it) as u8),
            );
        }
        Transfer {
            size,
            exchange,
            rank,
            ranks,
            blocks,
            lead,
            own,
            agreed: [0; MAX_LEAD],
        }
    }

    pub fn packets(&self) -> u64 {
        (self.lead + self.blocks) as u64
    }

    /// A packet of a float sum can go only after the sum of the one this many before it.
    pub fn lead(&self) -> Option<u64> {
        (self.lead > 0).then_some(self.lead as u64)
    }

    /// The bytes of the stream that packet `index` carries.
    fn span(&self, index: usize) -> Range<usize> {
        index.checked_sub(self.lead).map_or(0..0, |block| {
            let start = block * self.size.bytes();
            start..self.exchange.stream_len().min(start + self.size.bytes())
        })
    }

    fn scale(&self, index: usize) -> f64 {
        floats::scale(self.agreed[index % self.lead], self.ranks)
    }

    /// Fills the payload of packet `index`, and returns its exponents.
    #[inline]
    pub fn encode(&self, index: usize, guard: Guard, payload: &mut [u8]) -> [i8; 2] {
        let span = self.span(index);
        let (numbers, padding) = payload.split_at_mut(span.len());
        self.exchange.encode(span.start, numbers);
        if self.lead > 0 {
            floats::quantise(numbers, self.scale(index));
        }
        padding.fill(0);
        if let Some(last) = padding.last_chunk_mut() {
            *last = guard.word(self.rank).to_le_bytes();
        }
        swap_words(payload);
        let [first, second] = guard.exponents();
        [self.own.get(index).map_or(first, |&own| own as i8), second]
    }

    /// Takes the sum of packet `index`, and spoils it. Sums must come in order.
    #[inline]
    pub fn decode(
        &mut self,
        index: usize,
        guard: Guard,
        exponents: [i8; 2],
        sum: &mut [u8],
    ) -> Result<(), Tainted> {
        let span = self.span(index);
        swap_words(sum);
        let (numbers, padding) = sum.split_at_mut(span.len());
        let [first, second] = guard.exponents();
        let first_fits = match self.own.get(index) {
            Some(&own) => exponents[0] >= own as i8,
            None => exponents[0] == first,
        };
        let total = guard.total(self.ranks).to_le_bytes();
        let word_fits = padding.last_chunk().is_none_or(|last| *last == total);
        if !(first_fits && exponents[1] == second && word_fits) {
            return Err(Tainted);
        }
        if self.lead > 0 {
            floats::restore(numbers, self.scale(index));
            self.agreed[index % self.lead] = exponents[0];
        }
        self.exchange.decode(span.start, numbers);
        Ok(())
    }

    pub fn into_result(self, buffers: &mut Buffers) -> Vec<u8> {
        if self.lead > 0 {
            buffers.give(self.own);
        }
        self.exchange.into_result(buffers)
    }
}
