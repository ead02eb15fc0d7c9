//! All that the trainer asks of the network: start a sum, and wait for it.

use wiresum_collective::{Group, Op, Pending};

use crate::Error;

/// The most values, of all ranks together, that an exact sum gathers at a time.
const MAX_LANES: usize = 1 << 18;
/// The most words that [`sum_in_pieces`] sends at a time.
pub(crate) const PIECE: usize = 1 << 16;

/// Adds vectors of 32-bit words over the ranks of a job, wrapping on overflow.
///
/// Every rank starts the same sums in the same order, and waits for them in that order.
/// Many may be in flight.
pub trait Exchange {
    /// Stands for a sum in flight.
    type Ticket;

    /// This rank, from 0.
    fn rank(&self) -> usize;

    /// The number of ranks.
    fn world_size(&self) -> usize;

    /// Sends this rank's share of a sum, without waiting for the others.
    fn start_sum(&mut self, words: &[i32]) -> Result<Self::Ticket, Error>;

    /// Waits for a sum and writes it to `sum`, which is as long as the words that were sent.
    fn wait_sum(&mut self, ticket: Self::Ticket, sum: &mut [i32]) -> Result<(), Error>;
}

impl Exchange for Group {
    type Ticket = Pending<i32>;

    fn rank(&self) -> usize {
        Group::rank(self)
    }

    fn world_size(&self) -> usize {
        Group::world_size(self)
    }

    fn start_sum(&mut self, words: &[i32]) -> Result<Pending<i32>, Error> {
        self.start_allreduce(words, Op::Sum)
            .map_err(|error| Error::Exchange(error.into()))
    }

    fn wait_sum(&mut self, ticket: Pending<i32>, sum: &mut [i32]) -> Result<(), Error> {
        self.wait(ticket, sum)
            .map_err(|error| Error::Exchange(error.into()))
    }
}

/// The exchange of a job with one rank, which needs no switch.
#[derive(Debug, Default)]
pub struct Solo {
    spare: Vec<Vec<i32>>,
}

impl Solo {
    /// An exchange with nothing in flight.
    pub fn new() -> Self {
        Self::default()
    }
}

/// A sum in flight on a [`Solo`].
#[derive(Debug)]
pub struct SoloTicket(Vec<i32>);

impl Exchange for Solo {
    type Ticket = SoloTicket;

    fn rank(&self) -> usize {
        0
    }

    fn world_size(&self) -> usize {
        1
    }

    fn start_sum(&mut self, words: &[i32]) -> Result<SoloTicket, Error> {
        let mut buffer = self.spare.pop().unwrap_or_default();
        buffer.clear();
        buffer.extend_from_slice(words);
        Ok(SoloTicket(buffer))
    }

    fn wait_sum(&mut self, ticket: SoloTicket, sum: &mut [i32]) -> Result<(), Error> {
        sum.copy_from_slice(&ticket.0);
        self.spare.push(ticket.0);
        Ok(())
    }
}

/// Replaces each word by its sum over the ranks.
pub(crate) fn sum(exchange: &mut impl Exchange, words: &mut [i32]) -> Result<(), Error> {
    let ticket = exchange.start_sum(words)?;
    exchange.wait_sum(ticket, words)
}

/// The same for any length, in little memory. Pieces that are zero on all ranks do not travel.
pub(crate) fn sum_in_pieces(exchange: &mut impl Exchange, words: &mut [i32]) -> Result<(), Error> {
    for piece in words.chunks_mut(PIECE) {
        let mut senders = [i32::from(piece.iter().any(|&word| word != 0))];
        sum(exchange, &mut senders)?;
        if senders != [0] {
            sum(exchange, piece)?;
        }
    }
    Ok(())
}

/// Replaces the words by those of rank `root`.
pub(crate) fn broadcast(
    exchange: &mut impl Exchange,
    root: usize,
    words: &mut [i32],
) -> Result<(), Error> {
    if exchange.rank() != root {
        words.fill(0);
    }
    sum_in_pieces(exchange, words)
}

/// Every rank's words, in rank order. Each rank fills its own lanes of a sum.
pub(crate) fn gather(exchange: &mut impl Exchange, mine: &[u64]) -> Result<Vec<u64>, Error> {
    let mut lanes = vec![[0_i32; 2]; mine.len() * exchange.world_size()];
    for (lane, &word) in lanes[mine.len() * exchange.rank()..].iter_mut().zip(mine) {
        *lane = [word as i32, (word >> 32) as i32];
    }
    sum(exchange, lanes.as_flattened_mut())?;
    let word = |&[low, high]: &[i32; 2]| u64::from(low as u32) | u64::from(high as u32) << 32;
    Ok(lanes.iter().map(word).collect())
}

/// Replaces each value by its sum over the ranks, taken in rank order so that all get the same.
pub(crate) fn sum_exactly(exchange: &mut impl Exchange, values: &mut [f64]) -> Result<(), Error> {
    for piece in values.chunks_mut((MAX_LANES / exchange.world_size()).max(1)) {
        let bits: Vec<_> = piece.iter().map(|value| value.to_bits()).collect();
        let all = gather(exchange, &bits)?;
        for (index, value) in piece.iter_mut().enumerate() {
            *value = all[index..]
                .iter()
                .step_by(bits.len())
                .map(|&bits| f64::from_bits(bits))
                .sum();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first of 4,096 ranks, whose peers send zeros.
    struct Crowd(Solo);

    impl Exchange for Crowd {
        type Ticket = SoloTicket;

        fn rank(&self) -> usize {
            0
        }

        fn world_size(&self) -> usize {
            4096
        }

        fn start_sum(&mut self, words: &[i32]) -> Result<SoloTicket, Error> {
            assert!(size_of_val(words) <= 4 << 20, "{} words", words.len());
            self.0.start_sum(words)
        }

        fn wait_sum(&mut self, ticket: SoloTicket, sum: &mut [i32]) -> Result<(), Error> {
            self.0.wait_sum(ticket, sum)
        }
    }

    #[test]
    fn an_exact_sum_over_many_ranks_takes_little_memory() {
        let values: Vec<f64> = (0..1000).map(f64::from).collect();
        let mut sums = values.clone();
        sum_exactly(&mut Crowd(Solo::new()), &mut sums).unwrap();
        assert_eq!(sums, values);
    }
}
