//! The sum of a batch's gradient over the ranks, as `i32` fixed point that never wraps.
//!
//! A message is the gradient of the scaled columns, that of the bias, the damping, and a byte for
//! each rank with the exponent of its largest value. All values share one range, which follows
//! those of the batches before. Words are clamped to ±2^bits, so no sum wraps. If the exponents
//! show that some were, all ranks widen the range alike and send again.

use super::model_parallel::Health;
use crate::Error;
use crate::archive::StateVisitor;
use crate::collectives::World;
use crate::kernel::simd::{Isa, vectorised};
use crate::kernel::{Gradient, Quantiser};
use crate::math::power_of_two;
use crate::memory::filled;

/// Ranges are exponents of two, in units where one row's gradient is about 1.
const FIRST_RANGE: i32 = 8;
const NARROWEST: i32 = -60;
const WIDEST: i32 = 100;
/// The range stays this many bits above the largest value, so that few batches are sent twice.
const HEADROOM: i32 = 3;
/// A value this many bits beyond the range would round all others away.
const OUTLIER: i32 = 6;
/// After this many batches with room to spare, the range narrows by a bit.
const NARROWING_INTERVAL: u32 = 32;

/// Stands in a rank's byte for rows whose scores were not numbers. No exponent is coded as it.
const DIVERGED: u32 = 127;
/// A rank's byte is its exponent plus this. It has seven bits, so that a word stays positive.
const EXPONENT_BIAS: i32 = 2 - NARROWEST / 2;

/// What is summed along with the weights' gradient.
pub(crate) struct Extras<'a> {
    /// The bias's gradient, one an output.
    pub bias: &'a mut [f64],
    pub bias_scale: f64,
    /// From 0 to the number of this rank's rows in the batch.
    pub damping: &'a mut f64,
    /// The rows of all ranks in the batch.
    pub rows: usize,
    pub health: Health,
}

pub(crate) struct GradientSum {
    isa: Isa,
    /// Words stay within ±2^bits.
    bits: i32,
    range: i32,
    calm: u32,
    message: Vec<i32>,
    /// Where the bias, the damping and the exponents begin.
    starts: [usize; 3],
}

impl GradientSum {
    pub(crate) fn new(isa: Isa, gradient: &Gradient<'_>, ranks: usize) -> Result<Self, Error> {
        let bias = gradient.words(ranks);
        let damping = bias + gradient.outputs();
        Ok(Self {
            isa,
            bits: (i32::MAX as usize / ranks).ilog2() as i32,
            range: FIRST_RANGE,
            calm: 0,
            message: filled(damping + 1 + ranks.div_ceil(4), 0)?,
            starts: [bias, damping, damping + 1],
        })
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&*self.message)
    }

    pub(crate) fn visit(&mut self, state: &mut StateVisitor<'_>) {
        let Self {
            range,
            calm,
            isa: _,
            bits: _,
            message: _,
            starts: _,
        } = self;
        state.value(range);
        state.value(calm);
    }

    /// Replaces this rank's gradient and extras by the sums over all ranks.
    pub(crate) fn run(
        &mut self,
        world: &World,
        mut gradient: Gradient<'_>,
        extras: Extras<'_>,
    ) -> Result<Health, Error> {
        let ranks = world.size;
        loop {
            self.encode(&gradient, &extras, world.rank, ranks);
            world.allreduce(&mut self.message)?;

            let bytes = self.message[self.starts[2]..].iter();
            let byte = bytes.flat_map(|word| word.to_le_bytes()).max().unwrap_or(0);
            let needed = exponent_of_byte(byte);
            let is_outlier = needed > self.range + OUTLIER || needed > WIDEST;
            if needed > self.range && !is_outlier {
                (self.range, self.calm) = (WIDEST.min(needed + HEADROOM), 0);
                continue;
            }
            gradient.note_used(&self.message, ranks);
            *extras.damping = f64::from(self.message[self.starts[1]]) / self.per_damping(&extras);
            if is_outlier {
                sum_as_floats(world, &mut gradient, extras.bias)?;
            } else {
                self.decode(&mut gradient, extras.bias, extras.bias_scale);
            }
            self.follow(needed);
            return Ok(match u32::from(byte) {
                DIVERGED => Health::Diverged,
                _ => Health::Finite,
            });
        }
    }

    fn quantiser(&self) -> Quantiser {
        Quantiser::new(self.range, self.bits)
    }

    fn per_damping(&self, extras: &Extras<'_>) -> f64 {
        power_of_two(self.bits) / extras.rows as f64
    }

    fn encode(&mut self, gradient: &Gradient<'_>, extras: &Extras<'_>, rank: usize, ranks: usize) {
        let (mut quantiser, damping) = (self.quantiser(), self.per_damping(extras));
        let (weights, rest) = self.message.split_at_mut(self.starts[0]);
        vectorised!(self.isa, {
            gradient.encode(&mut quantiser, weights, ranks)
        });
        let (bias, rest) = rest.split_at_mut(extras.bias.len());
        for (word, &value) in bias.iter_mut().zip(&*extras.bias) {
            *word = quantiser.encode((value * extras.bias_scale) as f32);
        }
        rest.fill(0);
        rest[0] = (extras.damping.clamp(0.0, extras.rows as f64) * damping) as i32;
        let byte = match extras.health {
            Health::Finite => byte_of_exponent(quantiser.exponent()),
            Health::Diverged => DIVERGED,
        };
        rest[1 + rank / 4] = (byte << (rank % 4 * 8)) as i32;
    }

    fn decode(&self, gradient: &mut Gradient<'_>, bias: &mut [f64], bias_scale: f64) {
        let quantiser = self.quantiser();
        vectorised!(self.isa, { gradient.decode(&quantiser, &self.message) });
        for (value, &word) in bias.iter_mut().zip(&self.message[self.starts[0]..]) {
            *value = f64::from(quantiser.decode(word)) / bias_scale;
        }
    }

    /// Moves the range by at most a bit towards what this batch needed.
    fn follow(&mut self, needed: i32) {
        if needed + HEADROOM >= self.range {
            self.range = WIDEST.min(self.range + i32::from(needed + HEADROOM > self.range));
            self.calm = 0;
            return;
        }
        self.calm = (self.calm + 1) % NARROWING_INTERVAL;
        if self.calm == 0 {
            self.range = NARROWEST.max(self.range - 1);
        }
    }
}

/// Exponents are coded in steps of two, rounded up.
fn byte_of_exponent(exponent: i32) -> u32 {
    ((exponent + 1).div_euclid(2) + EXPONENT_BIAS).max(0) as u32
}

fn exponent_of_byte(byte: u8) -> i32 {
    2 * (i32::from(byte) - EXPONENT_BIAS)
}

/// At twice the traffic or more, but for any values, NaN included.
#[cold]
fn sum_as_floats(
    world: &World,
    gradient: &mut Gradient<'_>,
    bias: &mut [f64],
) -> Result<(), Error> {
    let mut values = filled(gradient.values(), 0.0)?;
    gradient.for_each(|index, value, _| values[index] = f64::from(*value));
    world.allreduce_f64(&mut values)?;
    gradient.for_each(|index, value, _| *value = values[index] as f32);
    world.allreduce_f64(bias)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_never_understates_its_exponent_nor_reads_as_divergence() {
        for exponent in -127..=129 {
            let byte = byte_of_exponent(exponent);
            assert!(byte < DIVERGED);
            let coded = exponent_of_byte(byte as u8);
            assert!((exponent..=NARROWEST.max(exponent + 1)).contains(&coded));
        }
    }
}
