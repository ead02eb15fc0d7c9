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

use super::memory::Memory;
use super::scale::{NOT_FINITE, Scale, dequantise, largest_exponent, quantise};
use super::transfer::{Lanes, Layout, Participant, Piece, Transfer, pieces};
use super::{Buffers, Duty, Op, Reduction, Type};

/// Elements that share an exponent.
pub const BLOCK_LEN: usize = 256;
/// A block's bytes on the wire.
const BLOCK_WORDS_LEN: usize = 4 * BLOCK_LEN;
const EXPONENT_LEN: usize = size_of::<u16>();

pub(crate) struct BlockSum {
    element: Type,
    who: Participant,
    /// The rank's input, replaced packet by packet with the result.
    pub values: Memory,
    /// Each block's largest `f64` exponent field on any rank.
    exponents: Vec<[u8; EXPONENT_LEN]>,
    stage: Stage,
}

enum Stage {
    Exponents(Transfer),
    /// These are scaled as they are sent, and scaled back as they come.
    Mantissas,
    /// Of the blocks that are listed, end to end.
    Exact(Transfer, Vec<usize>),
}

impl BlockSum {
    pub fn start(element: Type, who: Participant, values: Memory) -> BlockSum {
        let blocks = values.input().len().div_ceil(BLOCK_LEN * element.width());
        BlockSum {
            element,
            who,
            values,
            exponents: vec![[0; EXPONENT_LEN]; blocks],
            stage: Stage::Exponents(allreduce(Op::Max, Type::U16, who, EXPONENT_LEN * blocks)),
        }
    }

    /// The bytes of the current stage on the wire.
    pub fn len(&self) -> usize {
        match &self.stage {
            Stage::Exponents(transfer) | Stage::Exact(transfer, _) => transfer.len(),
            Stage::Mantissas => self.values.input().len() / self.element.width() * 4,
        }
    }

    pub fn alignment(&self) -> usize {
        match &self.stage {
            Stage::Exponents(transfer) | Stage::Exact(transfer, _) => transfer.alignment(),
            Stage::Mantissas => 4,
        }
    }

    pub fn duty(&self, offset: usize, len: usize) -> Duty {
        match &self.stage {
            Stage::Exponents(transfer) | Stage::Exact(transfer, _) => transfer.duty(offset, len),
            Stage::Mantissas => Duty::full(Reduction::WORD_SUM),
        }
    }

    pub fn encode(&self, offset: usize, out: &mut [u8]) {
        let (values, size) = (self.values.input(), self.block_bytes());
        match &self.stage {
            Stage::Exponents(transfer) => transfer.encode(offset, out, |offset, out| {
                let blocks = values[offset / EXPONENT_LEN * size..].chunks(size);
                for (exponent, block) in out.as_chunks_mut().0.iter_mut().zip(blocks) {
                    *exponent = largest_exponent(self.element, block).to_le_bytes();
                }
            }),
            Stage::Mantissas => {
                for piece in blocks(offset, out.len(), BLOCK_WORDS_LEN) {
                    let values = &values[self.byte_offset(piece.start)..];
                    match self.scale(piece.start) {
                        Some(scale) => quantise(scale, values, &mut out[piece.in_packet]),
                        None => out[piece.in_packet].fill(0),
                    }
                }
            }
            Stage::Exact(transfer, wild) => transfer.encode(offset, out, |offset, out| {
                for Piece {
                    start, in_packet, ..
                } in blocks(offset, out.len(), size)
                {
                    self.values.read(
                        wild[start / size] * size + start % size,
                        &mut out[in_packet],
                    );
                }
            }),
        }
    }

    pub fn decode(&mut self, offset: usize, sum: &[u8]) {
        let size = self.block_bytes();
        match &mut self.stage {
            Stage::Exponents(transfer) => transfer.decode(offset, sum, |offset, exponents| {
                self.exponents.as_flattened_mut()[offset..][..exponents.len()]
                    .copy_from_slice(exponents);
            }),
            Stage::Mantissas => {
                for piece in blocks(offset, sum.len(), BLOCK_WORDS_LEN) {
                    if let Some(scale) = self.scale(piece.start) {
                        let start = self.byte_offset(piece.start);
                        dequantise(
                            scale,
                            &sum[piece.in_packet],
                            &mut self.values.output()[start..],
                        );
                    }
                }
            }
            Stage::Exact(transfer, wild) => transfer.decode(offset, sum, |offset, sums| {
                for Piece {
                    start, in_packet, ..
                } in blocks(offset, sums.len(), size)
                {
                    self.values
                        .write(wild[start / size] * size + start % size, &sums[in_packet]);
                }
            }),
        }
    }

    /// Starts the next stage, or returns false after the last.
    pub fn advance(&mut self) -> bool {
        self.stage = match self.stage {
            Stage::Exponents(_) => Stage::Mantissas,
            Stage::Mantissas => {
                let is_wild =
                    |&block: &usize| u16::from_le_bytes(self.exponents[block]) == NOT_FINITE;
                let wild = Vec::from_iter((0..self.exponents.len()).filter(is_wild));
                if wild.is_empty() {
                    return false;
                }
                let (size, all) = (self.block_bytes(), self.values.input().len());
                let len = wild.iter().map(|block| size.min(all - block * size)).sum();
                Stage::Exact(allreduce(Op::Sum, self.element, self.who, len), wild)
            }
            Stage::Exact(..) => return false,
        };
        true
    }

    fn block_bytes(&self) -> usize {
        BLOCK_LEN * self.element.width()
    }

    /// Where the element lies whose word is at `offset` in the stream.
    fn byte_offset(&self, offset: usize) -> usize {
        offset / 4 * self.element.width()
    }

    /// That of the word at `offset`. A wild block has none: it sends zeros, and keeps its input for
    /// the last stage.
    fn scale(&self, offset: usize) -> Option<Scale> {
        let exponent = u16::from_le_bytes(self.exponents[offset / BLOCK_WORDS_LEN]);
        (exponent != NOT_FINITE).then(|| Scale::new(self.element, exponent, self.who.ranks))
    }
}

/// Cuts `len` bytes at `offset` at the borders of blocks of `size` bytes.
fn blocks(offset: usize, len: usize, size: usize) -> impl Iterator<Item = Piece> {
    pieces(offset, len, Lanes::new(1, size, usize::MAX))
}

fn allreduce(op: Op, element: Type, who: Participant, len: usize) -> Transfer {
    let layout = Layout::for_reduction(op, element, who);
    Transfer::new(layout, len, 0..len, &mut Buffers::default())
}
