//! Data in which each value is a hash of its row and column, so a rank makes only its own columns
//! and all numbers of ranks see the same data.
//!
//! Each row has a hidden factor that decides its target, and every feature is noise plus a faint
//! trace of that factor. The features of a row together give it away about as well as a real set's.

use std::ops::Range;

use wiresum_data::{
    Bits, DenseMatrix, ExtentSink, LANES, Label, Matrix, PackedMatrix, RowShare, RowSink, Shard,
    SparseMatrix,
};
use wiresum_trainer::{Family, Input, Parallel, Targets};

use crate::{Density, Error, Shape};

const SOFTMAX_CLASSES: usize = 10;
/// The length of the trace in a row, where a value's noise is at most 1.
const SIGNAL: f32 = 1.5;

/// One rank's part of a generated data set.
#[derive(Debug)]
pub struct Generated {
    pub(crate) shard: Shard,
    parallel: Parallel,
    targets: Targets,
    fingerprint: u64,
}

impl Generated {
    /// Makes a rank's equal share of the columns, or for data parallelism of the rows. The targets
    /// are those of all rows. Softmax gets 10 classes.
    pub fn new(
        shape: Shape,
        density: Density,
        bits: Bits,
        family: Family,
        parallel: Parallel,
        (rank, ranks): (usize, usize),
    ) -> Result<Generated, Error> {
        let edge = |rank| shape.features * rank / ranks;
        let (share, columns) = match parallel {
            Parallel::Data => (RowShare::new(rank, ranks), 0..shape.features),
            _ => (RowShare::ALL, edge(rank)..edge(rank + 1)),
        };
        let per_row = density.per_row(shape);
        let generator = Generator {
            shape,
            share,
            family,
            per_row,
            trace: SIGNAL / (per_row as f32).sqrt(),
        };
        let shard = match (density.0 < 1.0, bits) {
            (false, Bits::FULL) => Shard::new(columns.start, generator.dense(&columns)?),
            (false, _) => generator.packed(&columns, bits)?,
            (true, Bits::FULL) => Shard::new(columns.start, generator.sparse(&columns)?),
            (true, _) => {
                let mut shard = Shard::new(columns.start, generator.sparse(&columns)?);
                let extents = generator.extents(&columns)?;
                extents.round_nonzeros(bits, share, &mut shard);
                shard
            }
        };
        Ok(Generated {
            shard,
            parallel,
            targets: generator.targets(),
            fingerprint: hash(Stream::Value, shape.features, per_row),
        })
    }

    /// What the trainer takes.
    pub fn input(&self) -> Input<'_> {
        let mut input = Input::new(&self.shard, &self.targets);
        input.parallel = self.parallel;
        input.fingerprint = self.fingerprint;
        input
    }

    /// The labels of the classes: their numbers, from 0.
    pub fn classes(&self) -> Vec<Label> {
        (0..self.targets.classes())
            .map(|class| Label::new(class.to_string()))
            .collect()
    }
}

/// Independent sequences of random numbers.
#[derive(Clone, Copy)]
enum Stream {
    Value = 1,
    Place,
    Factor,
    Loading,
}

fn hash(stream: Stream, major: usize, minor: usize) -> u64 {
    // Columns take 27 bits, which leaves room for the stream.
    let key = (major as u64) << 32 | (stream as u64) << 28 | minor as u64;
    let mixed = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
    (mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

/// Uniform between −1 and 1.
fn uniform(stream: Stream, major: usize, minor: usize) -> f32 {
    (hash(stream, major, minor) >> 32) as i32 as f32 / (1_u32 << 31) as f32
}

struct Generator {
    shape: Shape,
    share: RowShare,
    family: Family,
    /// A row is cut into this many equal strata, and has a non-zero in each.
    per_row: usize,
    trace: f32,
}

impl Generator {
    /// Which pattern of loadings a row shows, and how strongly.
    fn factor(&self, row: usize) -> (usize, f32) {
        let draw = uniform(Stream::Factor, row, 0);
        match self.family {
            Family::Softmax => (
                (hash(Stream::Factor, row, 0) >> 32) as usize % SOFTMAX_CLASSES,
                1.5,
            ),
            family if family.is_classifier() => (0, draw.signum()),
            _ => (0, 2.0 * draw),
        }
    }

    fn value(&self, row: usize, column: usize, (pattern, strength): (usize, f32)) -> f32 {
        uniform(Stream::Value, row, column)
            + strength * self.trace * uniform(Stream::Loading, pattern, column)
    }

    fn targets(&self) -> Targets {
        let factors = (0..self.shape.rows).map(|row| self.factor(row));
        match self.family {
            Family::Softmax => Targets::Classes {
                of_row: factors.map(|(class, _)| class as u32).collect(),
                count: SOFTMAX_CLASSES,
            },
            family if family.is_classifier() => Targets::Classes {
                of_row: factors.map(|(_, sign)| u32::from(sign > 0.0)).collect(),
                count: 2,
            },
            Family::Poisson => {
                let count = |(_, level): (_, f32)| f64::from(level + 2.0).powi(2).floor();
                Targets::Values(factors.map(count).collect())
            }
            _ => Targets::Values(factors.map(|(_, level)| level.into()).collect()),
        }
    }

    fn dense(&self, columns: &Range<usize>) -> Result<Matrix, Error> {
        let bytes = self.claim(4 * columns.len().next_multiple_of(LANES))?;
        let rows = self.share.rows(self.shape.rows);
        let mut matrix =
            DenseMatrix::zeros(rows.len(), columns.len()).map_err(|_| Error::TooLarge { bytes })?;
        for (local, row) in rows.enumerate() {
            let factor = self.factor(row);
            for (cell, column) in matrix.row_mut(local).iter_mut().zip(columns.clone()) {
                *cell = self.value(row, column, factor);
            }
        }
        Ok(matrix.into())
    }

    fn sparse(&self, columns: &Range<usize>) -> Result<Matrix, Error> {
        let (rows, longest) = (self.share.rows(self.shape.rows), self.strata(columns).len());
        let bytes = self.claim(8 + 8 * longest)?;
        let mut matrix =
            SparseMatrix::with_capacity(rows.len(), columns.len(), rows.len() * longest)
                .map_err(|_| Error::TooLarge { bytes })?;
        rows.for_each(|row| matrix.push_row(self.entries(row, columns)));
        Ok(matrix.into())
    }

    fn packed(&self, columns: &Range<usize>, bits: Bits) -> Result<Shard, Error> {
        let bytes = self.claim(PackedMatrix::row_bytes(bits, columns.len()))?;
        let packer = self.extents(columns)?.packer(bits, self.share);
        let mut packer = packer.ok_or(Error::TooLarge { bytes })?;
        self.replay(self.share, columns, &mut packer);
        Ok(packer.finish())
    }

    fn extents(&self, columns: &Range<usize>) -> Result<ExtentSink, Error> {
        let bytes = 12 * columns.len() as u64;
        let mut extents = ExtentSink::new(columns.clone()).ok_or(Error::TooLarge { bytes })?;
        self.replay(RowShare::ALL, columns, &mut extents);
        Ok(extents)
    }

    fn replay(&self, share: RowShare, columns: &Range<usize>, sink: &mut impl RowSink) {
        for row in share.rows(self.shape.rows) {
            if self.per_row == self.shape.features {
                let factor = self.factor(row);
                for (place, column) in columns.clone().enumerate() {
                    sink.value(place, self.value(row, column, factor).into());
                }
            } else {
                let entries = self.entries(row, columns);
                entries.for_each(|(place, value)| sink.value(place as usize, value.into()));
            }
            if sink.end_row().is_break() {
                return;
            }
        }
    }

    /// The strata that reach into `columns`.
    fn strata(&self, columns: &Range<usize>) -> Range<usize> {
        let features = self.shape.features;
        columns.start * self.per_row / features..(columns.end * self.per_row).div_ceil(features)
    }

    /// A row's non-zeros among `columns`, which are counted from the first of them.
    fn entries(&self, row: usize, columns: &Range<usize>) -> impl Iterator<Item = (u32, f32)> {
        let start = |stratum: usize| stratum * self.shape.features / self.per_row;
        let factor = self.factor(row);
        let places = self.strata(columns).map(move |stratum| {
            let width = start(stratum + 1) - start(stratum);
            start(stratum) + (hash(Stream::Place, row, stratum) >> 32) as usize % width
        });
        let mine = places.filter(|column| columns.contains(column));
        let start = columns.start;
        mine.map(move |column| ((column - start) as u32, self.value(row, column, factor)))
    }

    /// The shard's bytes, if there is memory for them. The allocator alone would promise too much.
    fn claim(&self, bytes_per_row: usize) -> Result<u64, Error> {
        // The targets and the solver take about this much for each row.
        const STATE: u64 = 48;
        let bytes = self.share.count(self.shape.rows) as u64 * (bytes_per_row as u64 + STATE);
        match wiresum_bench_common::procfs::bytes("/proc/meminfo", "MemAvailable") {
            Some(available) if bytes > available => Err(Error::TooLarge { bytes }),
            _ => Ok(bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(shape: &str, density: &str, bits: Bits, ranks: usize) -> Vec<(usize, usize, u32)> {
        let mut entries = Vec::new();
        for rank in 0..ranks {
            let data = Generated::new(
                shape.parse().unwrap(),
                density.parse().unwrap(),
                bits,
                Family::Logistic,
                Parallel::Model,
                (rank, ranks),
            );
            let Shard {
                rows,
                columns,
                matrix,
                ..
            } = data.unwrap().shard;
            for row in 0..rows {
                matrix.for_each_nonzero(row, |column, value| {
                    entries.push((row, columns.start + column, value.to_bits()))
                });
            }
        }
        entries.sort_unstable();
        entries
    }

    #[test]
    fn any_number_of_ranks_makes_the_same_data() {
        for (shape, density, nonzeros) in [
            ("20x37", "1", 740),
            ("50x1000", "0.013", 650),
            ("40x7", "0.7", 200),
            ("9x5", "1e-9", 9),
        ] {
            for bits in [Bits::FULL, Bits::new(3).unwrap()] {
                let whole = entries(shape, density, bits, 1);
                assert_eq!(whole.len(), nonzeros);
                for ranks in [2, 3, 8, 64] {
                    let split = entries(shape, density, bits, ranks);
                    assert_eq!(split, whole, "{shape} on {ranks}");
                }
            }
        }
    }

    #[test]
    fn shares_of_rows_make_the_same_data_as_shares_of_columns() {
        for (shape, density, bits) in [
            ("20x37", "1", 32),
            ("20x37", "1", 2),
            ("50x100", "0.13", 32),
            ("50x100", "0.13", 2),
        ] {
            let bits = Bits::new(bits).unwrap();
            let mut dealt = Vec::new();
            for rank in 0..3 {
                let share = RowShare::new(rank, 3);
                let (shape, density) = (shape.parse().unwrap(), density.parse().unwrap());
                let data = Generated::new(
                    shape,
                    density,
                    bits,
                    Family::Logistic,
                    Parallel::Data,
                    (rank, 3),
                )
                .unwrap();
                for local in 0..data.shard.rows {
                    data.shard.matrix.for_each_nonzero(local, |column, value| {
                        dealt.push((share.row(local), column, value.to_bits()))
                    });
                }
            }
            dealt.sort_unstable();
            assert_eq!(dealt, entries(shape, density, bits, 1));
        }
    }
}
