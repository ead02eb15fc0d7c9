//! Splitting the columns among workers so that each has about the same work.

use std::ops::Range;

/// Columns below `2 << PRECISION` are counted one by one, and the others in bins of at most
/// one part in `1 << PRECISION` of their position. That bounds the counts at 4 MB and keeps
/// them exact at the front, where data sorted by frequency has its heavy columns.
/// Converted files store the bins.
const PRECISION: u32 = 15;
const EXACT: usize = 2 << PRECISION;

fn bin_of(column: usize) -> usize {
    let shift = (column | 1).ilog2().saturating_sub(PRECISION);
    ((shift as usize) << PRECISION) + (column >> shift)
}

fn first_column_of(bin: usize) -> usize {
    let shift = (bin >> PRECISION).saturating_sub(1);
    (bin - (shift << PRECISION)) << shift
}

/// The number of non-zeros by column.
#[derive(Debug, Clone, Default)]
pub(crate) struct Histogram {
    pub(crate) bins: Vec<u64>,
}

impl Histogram {
    #[inline]
    pub(crate) fn add(&mut self, column: usize, value: f32) {
        let bin = bin_of(column);
        self.cover(bin + 1);
        self.bins[bin] += u64::from(value != 0.0);
    }

    pub(crate) fn add_run(&mut self, first: usize, values: impl ExactSizeIterator<Item = f32>) {
        let end = first + values.len();
        if end <= EXACT {
            self.cover(end);
            for (count, value) in self.bins[first..end].iter_mut().zip(values) {
                *count += u64::from(value != 0.0);
            }
        } else {
            for (column, value) in (first..).zip(values) {
                self.add(column, value);
            }
        }
    }

    #[inline]
    fn cover(&mut self, bins: usize) {
        if self.bins.len() < bins {
            self.bins.resize(bins, 0);
        }
    }

    /// The non-zeros in `columns`: exact for a range from [`split`](Self::split), and
    /// otherwise an upper bound.
    pub(crate) fn nonzeros(&self, columns: &Range<usize>) -> u64 {
        if columns.is_empty() {
            return 0;
        }
        let bins = self.bins.iter().take(bin_of(columns.end - 1) + 1);
        bins.skip(bin_of(columns.start)).sum()
    }

    /// Cuts `columns` into `parts` ranges of about equal work, and gives the `parts + 1` edges.
    ///
    /// A column costs its non-zeros, and one more for its weight. Each part takes an equal
    /// share of what is left, so one very heavy column does not starve the parts after it.
    pub(crate) fn split(&self, columns: &Range<usize>, parts: usize) -> Vec<usize> {
        let mut left = self.nonzeros(columns) + columns.len() as u64;
        let mut edges = vec![columns.start];
        let mut edge = columns.start;
        for parts_left in (2..=parts).rev() {
            let share = left / parts_left as u64;
            let mut taken = 0;
            while edge < columns.end {
                let bin = bin_of(edge);
                let next = first_column_of(bin + 1).min(columns.end);
                let work = self.bins.get(bin).unwrap_or(&0) + (next - edge) as u64;
                if taken > 0 && taken + work / 2 >= share {
                    break;
                }
                taken += work;
                edge = next;
            }
            left -= taken;
            edges.push(edge);
        }
        edges.push(columns.end);
        edges
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MAX_FEATURES;

    #[test]
    fn bins_tile_the_columns() {
        for bin in 0..bin_of(MAX_FEATURES) {
            assert_eq!(bin_of(first_column_of(bin)), bin);
            assert_eq!(bin_of(first_column_of(bin + 1) - 1), bin);
        }
        assert_eq!(bin_of(EXACT - 1), EXACT - 1);
        assert!(bin_of(MAX_FEATURES) * size_of::<u64>() < 4 << 20);
    }

    #[test]
    fn a_heavy_column_leaves_work_for_the_other_parts() {
        let mut histogram = Histogram::default();
        (0..1000).for_each(|_| histogram.add(0, 1.0));
        (0..90).for_each(|entry| histogram.add(1 + entry % 9, 1.0));
        assert_eq!(histogram.split(&(0..10), 4), [0, 1, 4, 7, 10]);
    }
}
