//! Block-scaled float sums: one word an element whatever the number of ranks, at a bounded error.
//!
//! 1. Ranks find each block's largest exponent.
//! 2. They scale each block by it, round to integers, and sum those.
//! 3. Blocks with a NaN or an infinity on any rank are summed again, exactly.
//!
//! With N ranks, let M be the largest magnitude in a block on any rank, or 2⁻¹⁰²² if that is more.
//! Each rank rounds by at most M / ⌊(2³¹ − 1) / N⌋, so each sum is within
//!
//! ```text
//! N · M / ⌊(2³¹ − 1) / N⌋  ≈  N² · M / 2³¹
//! ```
//!
//! of the true one, before it is rounded to the element type. That is 3 · 10⁻⁸ M for 8 ranks and
//! 2 · 10⁻⁶ M for 64. A sum that close to overflow may become infinite, and −0 becomes +0.

use super::scale::{NOT_FINITE, Scale, dequantise, largest_exponent, quantise};
use super::transfer::{Layout, Participant, Transfer, pieces};
use super::{Duty, Op, Reduction, Type};

/// Elements that share an exponent.
pub const BLOCK_LEN: usize = 256;
/// A block's bytes on the wire.
const BLOCK_WORDS_LEN: usize = 4 * BLOCK_LEN;
/// So many blocks are copied and then searched, while they are in the nearest cache.
const STRIDE: usize = 8;

pub(crate) struct BlockSum {
    element: Type,
    who: Participant,
    /// The rank's input, replaced packet by packet with the result.
    values: Vec<u8>,
    /// Each block's largest `f64` exponent field on any rank.
    exponents: Vec<u16>,
    stage: Stage,
}

enum Stage {
    Exponents(Transfer),
    /// These are scaled as they are sent, and scaled back as they come.
    Mantissas,
    Exact(Transfer),
}

impl BlockSum {
    /// `values` only lends its memory.
    pub fn start(element: Type, who: Participant, data: &[u8], mut values: Vec<u8>) -> BlockSum {
        let size = BLOCK_LEN * element.width();
        let mut own = Vec::with_capacity(2 * data.len().div_ceil(size));
        values.reserve(data.len());
        for blocks in data.chunks(STRIDE * size) {
            values.extend_from_slice(blocks);
            let largest = |block| largest_exponent(element, block).to_le_bytes();
            own.extend(blocks.chunks(size).flat_map(largest));
        }
        BlockSum {
            element,
            who,
            values,
            exponents: Vec::new(),
            stage: Stage::Exponents(allreduce(Op::Max, Type::U16, who, own)),
        }
    }

    /// The bytes of the current stage on the wire.
    pub fn len(&self) -> usize {
        match &self.stage {
            Stage::Exponents(transfer) | Stage::Exact(transfer) => transfer.len(),
            Stage::Mantissas => self.values.len() / self.element.width() * 4,
        }
    }

    pub fn alignment(&self) -> usize {
        match &self.stage {
            Stage::Exponents(transfer) | Stage::Exact(transfer) => transfer.alignment(),
            Stage::Mantissas => 4,
        }
    }

    pub fn duty(&self, offset: usize, len: usize) -> Duty {
        match &self.stage {
            Stage::Exponents(transfer) | Stage::Exact(transfer) => transfer.duty(offset, len),
            Stage::Mantissas => Duty::full(Reduction::WORD_SUM),
        }
    }

    pub fn encode(&self, offset: usize, out: &mut [u8]) {
        if let Stage::Exponents(transfer) | Stage::Exact(transfer) = &self.stage {
            return transfer.encode(offset, out);
        }
        for piece in pieces(offset, out.len(), BLOCK_WORDS_LEN) {
            let values = &self.values[self.byte_offset(offset + piece.in_packet.start)..];
            match self.scale(piece.lane) {
                Some(scale) => quantise(scale, values, &mut out[piece.in_packet]),
                None => out[piece.in_packet].fill(0),
            }
        }
    }

    pub fn decode(&mut self, offset: usize, sum: &[u8]) {
        if let Stage::Exponents(transfer) | Stage::Exact(transfer) = &mut self.stage {
            return transfer.decode(offset, sum);
        }
        for piece in pieces(offset, sum.len(), BLOCK_WORDS_LEN) {
            if let Some(scale) = self.scale(piece.lane) {
                let start = self.byte_offset(offset + piece.in_packet.start);
                dequantise(scale, &sum[piece.in_packet], &mut self.values[start..]);
            }
        }
    }

    /// Starts the next stage, or returns false after the last.
    pub fn advance(&mut self) -> bool {
        match std::mem::replace(&mut self.stage, Stage::Mantissas) {
            Stage::Exponents(transfer) => {
                let (output, _) = transfer.into_output();
                let fields = output.bytes().as_chunks().0.iter();
                self.exponents = fields.map(|&field| u16::from_le_bytes(field)).collect();
                true
            }
            Stage::Mantissas => {
                let mut wild = Vec::new();
                self.wild_blocks()
                    .for_each(|block| wild.extend_from_slice(block));
                let any = !wild.is_empty();
                let exact = allreduce(Op::Sum, self.element, self.who, wild);
                self.stage = Stage::Exact(exact);
                any
            }
            Stage::Exact(transfer) => {
                let (output, _) = transfer.into_output();
                let sums = output.bytes().chunks(self.block_bytes());
                self.wild_blocks()
                    .zip(sums)
                    .for_each(|(block, sum)| block.copy_from_slice(sum));
                false
            }
        }
    }

    pub fn into_result(self) -> Vec<u8> {
        self.values
    }

    fn block_bytes(&self) -> usize {
        BLOCK_LEN * self.element.width()
    }

    /// Where the element lies whose word is at `offset` in the stream.
    fn byte_offset(&self, offset: usize) -> usize {
        offset / 4 * self.element.width()
    }

    /// A wild block has none. It sends zeros, and keeps its input for the last stage.
    fn scale(&self, block: usize) -> Option<Scale> {
        let exponent = self.exponents[block];
        (exponent != NOT_FINITE).then(|| Scale::new(self.element, exponent, self.who.ranks))
    }

    fn wild_blocks(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let size = self.block_bytes();
        let blocks = self.values.chunks_mut(size).zip(&self.exponents);
        blocks.filter_map(|(block, &exponent)| (exponent == NOT_FINITE).then_some(block))
    }
}

fn allreduce(op: Op, element: Type, who: Participant, input: Vec<u8>) -> Transfer {
    let (layout, len) = (Layout::for_reduction(op, element, who), input.len());
    Transfer::new(layout, len, 0..len, input, Vec::new())
}
