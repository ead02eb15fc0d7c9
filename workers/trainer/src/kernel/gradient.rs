//! A batch's gradient as data parallelism sends it: each column times its scale, in fixed point.
//!
//! A sparse kernel steps only the rare columns that the batch used. So their gradient is followed
//! by a small counter for each column, of the ranks that used it.

use super::touched::TouchedColumns;
use super::weight_table::*;
use crate::math::power_of_two;

/// Turns values within ±2^range into words within ±2^bits, and notes the largest that it met.
#[derive(Clone, Copy)]
pub(crate) struct Quantiser {
    factor: f32,
    resolution: f32,
    limit: f32,
    /// The bits of a magnitude. As integers they are in order, with NaN above all numbers.
    largest: i32,
}

impl Quantiser {
    pub(crate) fn new(range: i32, bits: i32) -> Self {
        Self {
            factor: power_of_two(bits - range) as f32,
            resolution: power_of_two(range - bits) as f32,
            limit: power_of_two(bits.min(30)) as f32,
            largest: 0,
        }
    }

    /// Rounds towards zero. A value out of range gives some word within the limit.
    #[inline(always)]
    pub(crate) fn encode(&mut self, value: f32) -> i32 {
        self.largest = self.largest.max(value.abs().to_bits() as i32);
        let scaled = value * self.factor;
        let fitting = if scaled.abs() <= self.limit {
            scaled
        } else {
            0.0
        };
        // SAFETY: it is a number within ±2^30. A checked cast would not be vectorised.
        unsafe { fitting.to_int_unchecked() }
    }

    #[inline(always)]
    pub(crate) fn decode(&self, word: i32) -> f32 {
        word as f32 * self.resolution
    }

    /// All values so far were within ±2^this. It is 129 after an infinity or a NaN.
    pub(crate) fn exponent(&self) -> i32 {
        (self.largest >> 23) - 126
    }
}

/// The gradient that the backward passes of a batch have left in a kernel, before its step.
pub(crate) struct Gradient<'a> {
    pub(super) table: &'a mut WeightTable,
    /// For a table of records.
    pub(super) touched: Option<&'a mut TouchedColumns>,
}

/// The bits of a counter that can hold `ranks`, and how many fit a word without its sign.
fn counters(ranks: usize) -> (u32, u32) {
    let width = ranks.ilog2() + 1;
    (width, 31 / width)
}

impl Gradient<'_> {
    pub(crate) fn outputs(&self) -> usize {
        self.table.outputs
    }

    pub(crate) fn values(&self) -> usize {
        self.table.outputs * self.table.columns
    }

    /// The length of its encoding.
    pub(crate) fn words(&self, ranks: usize) -> usize {
        let counted = self.touched.as_ref().map_or(0, |_| self.table.columns);
        self.values() + counted.div_ceil(counters(ranks).1 as usize)
    }

    /// Lets `share` overwrite the columns' first origins, which each rank took from its own rows.
    pub(crate) fn share_origins<T>(&mut self, share: impl FnOnce(&mut [i32]) -> T) -> T {
        let columns = 0..self.table.columns;
        let origin = |column| self.table.get(column, ORIGIN).to_bits() as i32;
        let mut words: Vec<_> = columns.clone().map(origin).collect();
        let result = share(&mut words);
        for (column, word) in columns.zip(words) {
            *self.table.at(column, ORIGIN) = f32::from_bits(word as u32);
        }
        result
    }

    #[inline(always)]
    pub(crate) fn encode(&self, quantiser: &mut Quantiser, words: &mut [i32], ranks: usize) {
        let (table, mut local) = (&*self.table, *quantiser);
        let (columns, outputs) = (table.columns, table.outputs);
        if let Some(touched) = &self.touched {
            words.fill(0);
            let (words, counts) = words.split_at_mut(self.values());
            let common = table.centred.iter().map(|centred| &centred.column);
            for &column in common.chain(touched.columns()) {
                let (column, scale) = (column as usize, table.get(column as usize, SCALE));
                for (output, word) in words[column * outputs..][..outputs].iter_mut().enumerate() {
                    *word = local.encode(table.get(column, field(output, BATCH_GRADIENT)) * scale);
                }
            }
            let (width, per_word) = counters(ranks);
            for &column in touched.columns() {
                counts[(column / per_word) as usize] |= 1 << (column % per_word * width);
            }
        } else {
            let plane = |field: usize| &table.values()[field * table.field_stride..][..columns];
            for output in 0..outputs {
                let values = plane(field(output, BATCH_GRADIENT))
                    .iter()
                    .zip(plane(SCALE));
                for (word, (value, scale)) in words[output * columns..].iter_mut().zip(values) {
                    *word = local.encode(value * scale);
                }
            }
        }
        *quantiser = local;
    }

    /// Has the step move the rare columns that any rank used, by the sum of all encodings.
    pub(crate) fn note_used(&mut self, words: &[i32], ranks: usize) {
        let counts = &words[self.values()..self.words(ranks)];
        let Some(touched) = &mut self.touched else {
            return;
        };
        let (width, per_word) = counters(ranks);
        for (index, &word) in (0..).zip(counts) {
            let mut word = word as u32;
            while word != 0 {
                let place = word.trailing_zeros() / width;
                word &= !(((1 << width) - 1) << (place * width));
                touched.add(self.table, index * per_word + place);
            }
        }
    }

    /// Overwrites the gradient with the sum of all encodings. It follows `note_used`.
    #[inline(always)]
    pub(crate) fn decode(&mut self, quantiser: &Quantiser, words: &[i32]) {
        let quantiser = *quantiser;
        self.for_each(
            #[inline(always)]
            |index, value, scale| *value = quantiser.decode(words[index]) / scale,
        );
    }

    /// Visits each value that the step will use, with its place in the encoding and its scale.
    #[inline(always)]
    pub(crate) fn for_each(&mut self, mut visit: impl FnMut(usize, &mut f32, f32)) {
        let table = &mut *self.table;
        let (columns, outputs, plane) = (table.columns, table.outputs, table.field_stride);
        let Some(touched) = &self.touched else {
            for output in 0..outputs {
                let start = field(output, BATCH_GRADIENT) * plane;
                let (head, values) = table.values_mut().split_at_mut(start);
                let (values, scales) = (&mut values[..columns], &head[SCALE * plane..][..columns]);
                for column in 0..columns {
                    visit(
                        output * columns + column,
                        &mut values[column],
                        scales[column],
                    );
                }
            }
            return;
        };
        let common = table.centred.len();
        for index in 0..common + touched.columns().len() {
            let column = match index.checked_sub(common) {
                None => table.centred[index].column,
                Some(index) => touched.columns()[index],
            } as usize;
            let scale = table.get(column, SCALE);
            for output in 0..outputs {
                let value = table.at(column, field(output, BATCH_GRADIENT));
                visit(column * outputs + output, value, scale);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_gives_a_word_beyond_the_limit() {
        for value in [
            256.0,
            -256.0,
            256.1,
            1e30,
            f32::MIN,
            f32::INFINITY,
            f32::NAN,
        ] {
            let mut quantiser = Quantiser::new(8, 20);
            assert!(quantiser.encode(value).abs() <= 1 << 20);
            assert!(quantiser.exponent() > 8, "{value} went unnoticed");
        }
    }

    #[test]
    fn a_value_in_range_comes_back() {
        let mut quantiser = Quantiser::new(8, 29);
        let word = quantiser.encode(-255.9);
        assert_eq!((quantiser.decode(word), quantiser.exponent()), (-255.9, 8));
    }
}
