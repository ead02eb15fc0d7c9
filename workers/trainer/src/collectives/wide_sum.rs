//! Sums long vectors of `f64` over the ranks, as fixed-point numbers of a few words each.
//!
//! Behind stacked switches and with SwitchML, a sum of the doubles themselves costs two words for
//! every rank, so it is left for values of wildly different sizes. One switch would add them in two
//! words, but the choice must not depend on the switch, or the weights would.

use super::world::{CHUNK_WORDS, World};
use crate::Error;
use crate::math::power_of_two;

/// The bits that are kept of the largest value, and of the smallest that is not zero.
const OF_LARGEST: i32 = 56;
const OF_SMALLEST: i32 = 28;
/// Beyond these exponents the units of the words would leave the range of a double.
const EXPONENTS: std::ops::Range<i32> = -900..900;

/// Replaces each value by its sum over the ranks. All get the same bits.
pub(crate) fn sum_wide(world: &World, values: &mut [f64]) -> Result<(), Error> {
    // As integers, magnitudes are in order, with NaN above all numbers.
    let sizes = values.iter().map(|value| value.abs().to_bits());
    let ends = sizes
        .filter(|&size| size != 0)
        .fold([u64::MAX, 0], |[least, most], size| {
            [least.min(size), most.max(size)]
        });
    let all = world.allgather(&ends)?;
    let exponent = |size: Option<&u64>| (size.unwrap_or(&0) >> 52) as i32 - 1022;
    let smallest = exponent(all.iter().step_by(2).min());
    let largest = exponent(all.iter().skip(1).step_by(2).max());

    // The words of all ranks add up without wrapping.
    let ranks = world.size;
    let per_word = 31 - ranks.next_power_of_two().ilog2() as i32;
    let bits = OF_LARGEST.max(largest - smallest + OF_SMALLEST);
    let words = (bits as usize).div_ceil(per_word as usize);
    if words >= 2 * ranks || !EXPONENTS.contains(&smallest) || !EXPONENTS.contains(&largest) {
        return world.allreduce_f64(values);
    }
    let unit = |word: usize| largest - per_word * (word as i32 + 1);
    let units: Vec<_> = (0..words)
        .map(|word| [unit(word), -unit(word)].map(power_of_two))
        .collect();
    let mut message = Vec::new();
    for piece in values.chunks_mut(CHUNK_WORDS) {
        message.clear();
        for [unit, per_unit] in &units {
            message.extend(piece.iter_mut().map(|rest| {
                let word = (*rest * per_unit) as i32;
                *rest -= f64::from(word) * unit;
                word
            }));
        }
        world.allreduce(&mut message)?;
        piece.fill(0.0);
        for (words, [unit, _]) in message.chunks(piece.len()).zip(&units).rev() {
            (piece.iter_mut().zip(words))
                .for_each(|(value, &word)| *value += f64::from(word) * unit);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Collective, Communicator, LocalCommunicator, LocalTicket};

    /// The first of some ranks that all send the same, and the most words that it sent at once.
    struct IdenticalRanks(LocalCommunicator, usize, usize);

    impl Communicator for IdenticalRanks {
        type Ticket = LocalTicket;

        fn rank(&self) -> usize {
            0
        }

        fn world_size(&self) -> usize {
            self.1
        }

        fn start_sum(&mut self, words: &[i32]) -> Result<LocalTicket, Error> {
            self.2 = self.2.max(words.len());
            let sums = words.iter().map(|word| word.wrapping_mul(self.1 as i32));
            self.0.start_sum(&Vec::from_iter(sums))
        }

        fn run(&mut self, collective: Collective<'_>) -> Result<(), Error> {
            let Collective::AllGather(mine, all) = collective else {
                panic!("the values travel as doubles");
            };
            all.copy_from_slice(&mine.repeat(self.1));
            Ok(())
        }

        fn wait_sum(&mut self, ticket: LocalTicket, sum: &mut [i32]) -> Result<(), Error> {
            self.0.wait_sum(ticket, sum)
        }
    }

    #[test]
    fn every_value_keeps_its_digits_in_a_few_words() {
        for (ranks, outlier, words) in [(4, 4.0, 2), (4, 1e20, 4), (64, 4.0, 3)] {
            let mut values: Vec<_> = (0..999).map(|at| f64::from(at - 500) / 300.0).collect();
            (values[0], values[1]) = (f64::next_down(outlier), -outlier);
            let (mut sums, mut communicator) = (
                values.clone(),
                IdenticalRanks(LocalCommunicator::new(), ranks, 0),
            );
            World::with(&mut communicator, |world| sum_wide(world, &mut sums)).unwrap();
            assert_eq!(communicator.2, words * values.len());
            for (sum, value) in sums.iter().zip(&values) {
                let error = sum / ranks as f64 - value;
                assert!(
                    error.abs() <= 1e-13 * value.abs().max(1.0),
                    "{value}: {error}"
                );
            }
        }
    }
}
