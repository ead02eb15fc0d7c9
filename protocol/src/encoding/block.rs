//! Block-scaled float sums: one word an element whatever the number of ranks, at a bounded error.
//!
//! 1. By lanes, ranks find each block's largest exponent, which addition cannot do.
//! 2. They scale each block by it, round to integers, and sum those.
//! 3. Blocks with a NaN or an infinity on any rank are summed again, exactly, by lanes.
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

use super::element::{Op, Type};
use super::transfer::{Layout, Transfer};

/// Elements that share an exponent.
pub const BLOCK_LEN: usize = 256;
/// The exponent field of an `f64` that is NaN or infinite.
const NOT_FINITE: u16 = 0x7ff;

pub(super) struct BlockSum {
    element: Type,
    rank: usize,
    ranks: usize,
    /// The rank's input, replaced block by block with the result.
    values: Vec<u8>,
    /// Each block's largest `f64` exponent field on any rank.
    exponents: Vec<u16>,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    Exponents,
    Mantissas,
    Exact,
}

impl BlockSum {
    pub fn start(
        element: Type,
        rank: usize,
        ranks: usize,
        values: Vec<u8>,
    ) -> (BlockSum, Transfer) {
        let (exponents, stage) = (Vec::new(), Stage::Exponents);
        let sum = BlockSum {
            element,
            rank,
            ranks,
            values,
            exponents,
            stage,
        };
        let largest = |block| {
            let fields = read(element, block).map(|x| (x.to_bits() >> 52) as u16 & NOT_FINITE);
            fields.max().unwrap_or(0).to_le_bytes()
        };
        let own = sum
            .values
            .chunks(sum.block_bytes())
            .flat_map(largest)
            .collect();
        let first = sum.by_lanes(Type::U16, Op::Max, own);
        (sum, first)
    }

    /// Takes the finished `transfer` and puts the next one in its place. Returns false after the
    /// last, with the result as the transfer's output.
    pub fn advance(&mut self, transfer: &mut Transfer) -> bool {
        let summed = std::mem::take(&mut transfer.output);
        match self.stage {
            Stage::Exponents => {
                self.exponents = summed
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&e| u16::from_le_bytes(e))
                    .collect();
                self.stage = Stage::Mantissas;
                *transfer = Transfer::new(Layout::Words, self.quantise(), summed);
                return true;
            }
            Stage::Mantissas => {
                self.dequantise(&summed);
                let wild: Vec<u8> = self
                    .wild_blocks()
                    .flat_map(|block| &*block)
                    .copied()
                    .collect();
                if !wild.is_empty() {
                    self.stage = Stage::Exact;
                    *transfer = self.by_lanes(self.element, Op::Sum, wild);
                    return true;
                }
            }
            Stage::Exact => {
                let sums = summed.chunks(self.block_bytes());
                self.wild_blocks()
                    .zip(sums)
                    .for_each(|(block, sum)| block.copy_from_slice(sum));
            }
        }
        transfer.output = std::mem::take(&mut self.values);
        false
    }

    fn block_bytes(&self) -> usize {
        BLOCK_LEN * self.element.width()
    }

    fn by_lanes(&self, element: Type, op: Op, input: Vec<u8>) -> Transfer {
        let (count, own, fold) = (self.ranks, Some(self.rank), element.fold(op));
        Transfer::new(Layout::Lanes { count, own, fold }, input, Vec::new())
    }

    fn wild_blocks(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let size = self.block_bytes();
        let blocks = self.values.chunks_mut(size).zip(&self.exponents);
        blocks.filter_map(|(block, &exponent)| (exponent == NOT_FINITE).then_some(block))
    }

    /// The largest magnitude that a rank may send, so that no sum wraps.
    fn limit(&self) -> f64 {
        f64::from(i32::MAX / self.ranks as i32)
    }

    fn quantise(&self) -> Vec<u8> {
        let half_limit = self.limit() / 2.0;
        let mut words = Vec::with_capacity(self.values.len() / self.element.width() * 4);
        for (block, &exponent) in self.values.chunks(self.block_bytes()).zip(&self.exponents) {
            // |x| < 2·unit, so the product is within the limit. A wild block sends only zeros:
            // its unit is infinite, and the cast turns NaN into 0.
            let unit = unit(exponent);
            let scaled =
                read(self.element, block).map(|x| (x / unit * half_limit).round_ties_even());
            words.extend(scaled.flat_map(|x| (x as i32).to_le_bytes()));
        }
        words
    }

    fn dequantise(&mut self, words: &[u8]) {
        let (half_limit, size, element) = (self.limit() / 2.0, self.block_bytes(), self.element);
        let blocks = self
            .values
            .chunks_mut(size)
            .zip(words.chunks(4 * BLOCK_LEN));
        for ((block, words), &exponent) in blocks.zip(&self.exponents) {
            if exponent == NOT_FINITE {
                continue;
            }
            for (value, word) in block
                .chunks_exact_mut(element.width())
                .zip(words.as_chunks().0)
            {
                let sum = f64::from(i32::from_le_bytes(*word)) / half_limit * unit(exponent);
                match element {
                    Type::F32 => value.copy_from_slice(&(sum as f32).to_le_bytes()),
                    _ => value.copy_from_slice(&sum.to_le_bytes()),
                }
            }
        }
    }
}

/// The power of two with this exponent field. Subnormals count as the smallest normal number.
fn unit(exponent: u16) -> f64 {
    f64::from_bits(u64::from(exponent.max(1)) << 52)
}

fn read(element: Type, bytes: &[u8]) -> impl Iterator<Item = f64> {
    bytes
        .chunks_exact(element.width())
        .map(|bytes| match bytes.first_chunk() {
            Some(&double) => f64::from_le_bytes(double),
            None => f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]).into(),
        })
}
