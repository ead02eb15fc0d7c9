//! Random numbers that are the same on every machine and in every release.

use crate::archive::StateVisitor;
use crate::kernel::TILE;

/// The SplitMix64 generator.
pub(super) struct SplitMix64(u64);

impl SplitMix64 {
    pub(super) fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub(super) fn visit(&mut self, state: &mut StateVisitor<'_>) {
        let Self(word) = self;
        state.value(word);
    }

    fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// A generator of its own for each rank. This one advances alike on all.
    pub(super) fn branch(&mut self, rank: usize) -> Self {
        Self(Self(self.word().wrapping_add(rank as u64)).word())
    }

    /// From 0 up to, but not including, 1.
    pub(super) fn unit(&mut self) -> f64 {
        (self.word() >> 11) as f64 / (1_u64 << 53) as f64
    }

    /// Fills `order` with every row once, as shuffled runs of `run` neighbours.
    ///
    /// Four runs at a time are interleaved, so that each row of a kernel's tile reads on in
    /// memory where it left off.
    pub(super) fn order_rows(&mut self, order: &mut [u32], run: usize) {
        let (rows, first) = (order.len(), self.below(order.len()));
        order
            .iter_mut()
            .zip((first..rows).chain(0..first))
            .for_each(|(place, row)| *place = row as u32);
        let group = if run > 1 { TILE * run } else { 1 };
        let (grouped, _) = order.split_at_mut(rows - rows % group);
        let runs = grouped.len() / run;
        // The runs' first rows are shuffled at the front, then spread out from the back.
        (0..runs).for_each(|index| grouped[index] = grouped[index * run]);
        self.shuffle(&mut grouped[..runs]);
        for number in (0..if run > 1 { runs / TILE } else { 0 }).rev() {
            let heads: [u32; TILE] = std::array::from_fn(|lane| grouped[number * TILE + lane]);
            for (index, place) in grouped[number * group..][..group].iter_mut().enumerate() {
                let row = heads[index % TILE] as usize + index / TILE;
                *place = if row < rows { row } else { row - rows } as u32;
            }
        }
    }

    fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.word()) * bound as u128) >> 64) as usize
    }

    pub(super) fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_order_holds_each_row_once() {
        for (rows, run) in [(1, 1), (100, 1), (100, 2), (1000, 16), (1024, 16), (7, 8)] {
            let mut order = vec![0; rows];
            SplitMix64::new(3).order_rows(&mut order, run);
            assert!(rows < 8 || !order.is_sorted());
            order.sort_unstable();
            assert!(
                order.iter().copied().eq(0..rows as u32),
                "{rows} rows in runs of {run}"
            );
        }
    }
}
