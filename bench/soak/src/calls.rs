//! A seeded stream of checked calls.

use std::ops::RangeInclusive;

use fastrand::Rng;
use wiresum_collective::{Group, Op};
use wiresum_protocol::encoding::{Call, Collective, Type};

use crate::checked::{CallError, Check, check, draw_call, noise, start_checked};

/// In elements: more packets than a window holds, on a narrow path.
const LONG: usize = 16 << 10;
/// It fits a packet on any path.
const SHORT: usize = 64;

/// All ranks of a job draw the same calls.
pub(crate) struct CallGenerator(Rng);

impl CallGenerator {
    pub fn new(seed: u64) -> CallGenerator {
        CallGenerator(Rng::with_seed(seed))
    }

    /// Starts some calls, and checks them in any order. None is left under way.
    pub fn make_batch(&mut self, group: &mut Group) -> Result<(), CallError> {
        let (count, longest) = match self.0.u8(..8) {
            0..5 => (self.0.usize(1..=16), LONG),
            5 => (self.0.usize(1..=256), SHORT),
            _ => (1, SHORT),
        };
        self.make(group, count, 0..=longest)
    }

    /// Batches as large as any, which fill the buffers and rings that are filled only once.
    pub fn warm_up(&mut self, group: &mut Group) -> Result<(), CallError> {
        self.make(group, 256, SHORT..=SHORT)?;
        (0..6).try_for_each(|_| self.make(group, 16, LONG..=LONG))
    }

    fn make(
        &mut self,
        group: &mut Group,
        count: usize,
        lens: RangeInclusive<usize>,
    ) -> Result<(), CallError> {
        let started = (0..count).map(|_| self.start(group, lens.clone()));
        let mut checks = started.collect::<Result<Vec<_>, _>>()?;
        self.0.shuffle(&mut checks);
        checks.into_iter().try_for_each(|check| check(group))
    }

    fn start(
        &mut self,
        group: &mut Group,
        lens: RangeInclusive<usize>,
    ) -> Result<Check, CallError> {
        let (salt, len) = (self.0.u64(..), self.0.usize(lens));
        let (rank, ranks) = (group.rank(), group.world_size());
        let call = |collective, element, len| Call {
            collective,
            element,
            len,
        };
        // Other results cost a rank far more to work out than sums of words.
        let few = len / 8;
        match self.0.u8(..32) {
            0 => {
                let float = move |rank, place| (noise(salt ^ weight(rank), place) as i16) as f32;
                let sum = move |place| (0..ranks).map(|rank| float(rank, place)).sum::<f32>();
                // The inputs are whole numbers, and the encoding's error is far below 1.
                let is_right = move |place, found: f32| found.round() == sum(place);
                let input = Vec::from_iter((0..few).map(|place| float(rank, place)));
                let call = call(Collective::BlockSum, Type::F32, few);
                Ok(check(call, group.start_block_sum(&input)?, input, is_right))
            }
            1..16 => start_checked(group, draw_call(&mut self.0, few, ranks), salt),
            _ => {
                let (own, all) = (weight(rank), (0..ranks).map(weight).sum::<u64>());
                let word =
                    move |weight: u64, place| (noise(salt, place) | 1).wrapping_mul(weight) as u32;
                let is_right = move |place, found| found == word(all, place);
                let input = Vec::from_iter((0..len).map(|place| word(own, place)));
                let call = call(Collective::AllReduce(Op::Sum), Type::U32, len);
                Ok(check(
                    call,
                    group.start_allreduce(&input, Op::Sum)?,
                    input,
                    is_right,
                ))
            }
        }
    }
}

/// Odd, and no few of them add up to another.
fn weight(rank: usize) -> u64 {
    9_u64.pow(rank as u32)
}
