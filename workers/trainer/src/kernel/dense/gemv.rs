//! The inner loops of the dense kernel, on four rows at a time so that each weight is loaded once
//! for all four.
//!
//! Rows come in random order, which the CPU cannot foresee, so the first pass over them prefetches.
//! The distance was chosen by measurement; prefetching in the backward pass too was slower.

use wiresum_data::{DenseMatrix, LANES as LINE};

use crate::kernel::simd::{Vector, prefetch};

pub(crate) const TILE: usize = 4;
/// How far ahead of the forward pass each of the four rows is fetched, in values.
const LEAD: usize = 384;

/// Four rows of one length, which is a number of whole cache lines.
#[derive(Clone, Copy)]
pub(super) struct Tile<'a> {
    rows: [&'a [f32]; TILE],
    /// Rows to prefetch. They are never read.
    ahead: [*const f32; TILE],
}

/// The planes that a forward pass reads, each at least as long as a row.
#[derive(Clone, Copy)]
pub(super) struct Planes<'a> {
    pub origins: &'a [f32],
    pub scales: &'a [f32],
    pub live: &'a [f32],
    pub snapshot: &'a [f32],
}

impl<'a> Tile<'a> {
    /// Up to four rows: a short tile repeats its last. `later` are the rows to be read next.
    #[inline(always)]
    pub(super) fn new(matrix: &'a DenseMatrix, rows: &[u32], later: &[u32]) -> Self {
        let (values, width) = (matrix.values(), matrix.stride());
        // Narrow rows need a lead of several tiles.
        let skip = if width < LEAD {
            (LEAD / width.max(LINE) - 1) * TILE
        } else {
            0
        };
        let mut tile = Self {
            rows: [&[]; TILE],
            ahead: [values.as_ptr(); TILE],
        };
        for index in 0..TILE {
            tile.rows[index] = &values[rows[index.min(rows.len() - 1)] as usize * width..][..width];
            if let Some(&row) = later.get(skip + index) {
                tile.ahead[index] = values.as_ptr().wrapping_add(row as usize * width);
            }
        }
        tile
    }

    /// One row, four times over.
    #[inline(always)]
    pub(super) fn repeat(row: &'a [f32]) -> Self {
        assert!(row.len().is_multiple_of(LINE));
        Self {
            rows: [row; TILE],
            ahead: [row.as_ptr(); TILE],
        }
    }

    /// Calls `visit` with the start of each line, and keeps the prefetches ahead of it.
    #[inline(always)]
    fn stream(&self, fetch: bool, mut visit: impl FnMut(usize)) {
        let width = self.rows[0].len();
        let turn = width.saturating_sub(LEAD);
        let mut own = self.ahead;
        let mut next = self.ahead;
        for index in 0..TILE {
            own[index] = self.rows[index].as_ptr().wrapping_add(LEAD);
            next[index] = self.ahead[index].wrapping_sub(turn);
        }
        for (lines, targets) in [(0..turn / LINE, own), (turn / LINE..width / LINE, next)] {
            for line in lines {
                let start = line.wrapping_mul(LINE);
                if fetch {
                    for target in targets {
                        prefetch(target.wrapping_add(start));
                    }
                }
                visit(start);
            }
        }
    }

    /// Each row's live score, snapshot score and (if `NORM`) norm. Scores are of the rows less
    /// the origins only if `CENTRE`. `fetch` is for the first pass over the rows.
    #[inline(always)]
    pub(super) fn forward<V: Vector, const CENTRE: bool, const NORM: bool>(
        &self,
        planes: Planes<'_>,
        fetch: bool,
    ) -> [[f32; 3]; TILE] {
        let width = self.rows[0].len();
        let (origins, scales) = (
            planes.origins[..width].as_ptr(),
            planes.scales[..width].as_ptr(),
        );
        let (lives, snapshots) = (
            planes.live[..width].as_ptr(),
            planes.snapshot[..width].as_ptr(),
        );
        let mut sums = [[V::splat(0.0); 3]; TILE];
        self.stream(
            fetch,
            #[inline(always)]
            |start| {
                for part in 0..LINE / V::LANES {
                    let column = start | (part * V::LANES);
                    // SAFETY: rows and planes are equally long, and made of whole lines.
                    unsafe {
                        let (live, snapshot) =
                            (V::load(lives.add(column)), V::load(snapshots.add(column)));
                        for (row, sums) in self.rows.iter().zip(&mut sums) {
                            let raw = V::load(row.as_ptr().add(column));
                            let centred = raw.sub(V::load(origins.add(column)));
                            let value = if CENTRE { centred } else { raw };
                            sums[0] = value.mul_add(live, sums[0]);
                            sums[1] = value.mul_add(snapshot, sums[1]);
                            if NORM {
                                let scaled = centred.mul(V::load(scales.add(column)));
                                sums[2] = scaled.mul_add(scaled, sums[2]);
                            }
                        }
                    }
                }
            },
        );
        let mut totals = [[0.0; 3]; TILE];
        for (total, sums) in totals.iter_mut().zip(sums) {
            *total = [
                sums[0].sum(),
                sums[1].sum(),
                if NORM { sums[2].sum() } else { 0.0 },
            ];
        }
        totals
    }

    /// Adds each row, less the origins if `CENTRE`, times its change to `gradients`.
    /// The rows are in the cache by now, so memory has time to deliver one row `ahead`.
    #[inline(always)]
    pub(super) fn backward<V: Vector, const CENTRE: bool>(
        &self,
        origins: &[f32],
        changes: [f32; TILE],
        gradients: &mut [f32],
        ahead: &[f32],
    ) {
        let width = self.rows[0].len();
        let (origins, gradients) = (origins[..width].as_ptr(), gradients[..width].as_mut_ptr());
        for line in 0..width / LINE {
            let start = line.wrapping_mul(LINE);
            prefetch(ahead.as_ptr().wrapping_add(start));
            for part in 0..LINE / V::LANES {
                let column = start | (part * V::LANES);
                // SAFETY: rows and planes are equally long, and made of whole lines.
                unsafe {
                    let mut gradient = V::load(gradients.add(column));
                    for (row, change) in self.rows.iter().zip(changes) {
                        let raw = V::load(row.as_ptr().add(column));
                        let value = if CENTRE {
                            raw.sub(V::load(origins.add(column)))
                        } else {
                            raw
                        };
                        gradient = value.mul_add(V::splat(change), gradient);
                    }
                    gradient.store(gradients.add(column));
                }
            }
        }
    }

    /// Adds the rows' weighted distances from the origins to `first`, and their squares to
    /// `second`. In `f64`, because at first nothing is known of the columns' sizes.
    #[inline(always)]
    pub(super) fn add_moments(
        &self,
        weights: [f64; TILE],
        origins: &[f32],
        first: &mut [f64],
        second: &mut [f64],
    ) {
        self.stream(
            true,
            #[inline(always)]
            |start| {
                let (mut sums, mut squares) = (*line(first, start), *line(second, start));
                let origins = line(origins, start);
                for (row, weight) in self.rows.iter().zip(weights) {
                    let values = line(row, start);
                    for lane in 0..LINE {
                        let distance = f64::from(values[lane]) - f64::from(origins[lane]);
                        sums[lane] += weight * distance;
                        squares[lane] += weight * distance * distance;
                    }
                }
                first[start..][..LINE].copy_from_slice(&sums);
                second[start..][..LINE].copy_from_slice(&squares);
            },
        );
    }
}

#[inline(always)]
fn line<T>(values: &[T], start: usize) -> &[T; LINE] {
    &values[start..].as_chunks().0[0]
}
