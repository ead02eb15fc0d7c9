//! The operands of the two integer loops, and the scalar twins that define them.

/// The 16-bit words of a cache line.
pub(super) const WORDS: usize = 32;

/// The rows that share each load of the weights.
pub(super) const TILE: usize = 4;

pub(super) type Line = [u16; WORDS];

/// Two rows of one length, and the factor of each.
#[derive(Clone, Copy)]
pub(super) struct RowPair<'a> {
    pub rows: [&'a [Line]; 2],
    pub factors: [i16; 2],
}

#[inline(always)]
fn code<const WIDTH: usize>(word: u16, field: usize) -> i32 {
    i32::from((word >> (field * WIDTH)) as i16 & ((1 << WIDTH) - 1))
}

pub(super) fn dots<const WIDTH: usize>(
    rows: [&[Line]; TILE],
    weights: [&[i16]; 2],
    _: [*const Line; TILE],
) -> [[i32; 2]; TILE] {
    let dot = |row: &[Line], weights: &[i16]| {
        let mut sum = 0_i32;
        for (line, weights) in row.iter().zip(weights.chunks(16 / WIDTH * WORDS)) {
            for (field, weights) in weights.as_chunks::<WORDS>().0.iter().enumerate() {
                for (&word, &weight) in line.iter().zip(weights) {
                    sum = sum.wrapping_add(code::<WIDTH>(word, field) * i32::from(weight));
                }
            }
        }
        sum
    };
    rows.map(|row| weights.map(|weights| dot(row, weights)))
}

pub(super) fn sums<const WIDTH: usize>(pairs: &[RowPair<'_>], first_line: usize, out: &mut [i32]) {
    out.fill(0);
    for (row, factor) in pairs
        .iter()
        .flat_map(|pair| pair.rows.iter().zip(pair.factors))
    {
        for (line, out) in row[first_line..]
            .iter()
            .zip(out.chunks_mut(16 / WIDTH * WORDS))
        {
            for (field, out) in out.as_chunks_mut::<WORDS>().0.iter_mut().enumerate() {
                for (sum, &word) in out.iter_mut().zip(line) {
                    *sum += code::<WIDTH>(word, field) * i32::from(factor);
                }
            }
        }
    }
}
