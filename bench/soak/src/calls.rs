//! A seeded stream of calls, each of whose results a rank can work out alone.
//!
//! Every element differs by job, call, place and rank, so a contribution that is missing, doubled,
//! stale or misplaced changes the result.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use fastrand::Rng;
use wiresum_collective::{Element, Group, Op, Pending};

/// In elements: more packets than a window holds, on a narrow path.
const LONG: usize = 16 << 10;
/// It fits a packet on any path.
const SHORT: usize = 64;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error("{0}")]
    Wrong(String),
    #[error(transparent)]
    Failed(#[from] wiresum_collective::Error),
    /// The rank could not do its own part, which says nothing of the job.
    #[error(transparent)]
    Own(#[from] crate::Error),
}

/// Waits for a call that is under way, and checks its result.
type Check = Box<dyn FnOnce(&mut Group) -> Result<(), CallError>>;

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
        let (own, all) = (weight(rank), (0..ranks).map(weight).sum::<u64>());
        let word = move |weight: u64, place| noise(salt, place).wrapping_mul(weight);
        let float = move |rank, place| (noise(salt ^ weight(rank), place) as i16) as f32;
        let floats = move |place| (0..ranks).map(move |rank| float(rank, place));
        // The other encodings cost more for an element, and the switch sees no difference.
        let few = len / 8;
        Ok(match self.0.u8(..32) {
            0 => {
                let input = vector(few, |place| word(own, place));
                let is_right = move |place, found| found == word(all, place);
                check(group.start_allreduce(&input, Op::Sum)?, input, is_right)
            }
            1 => {
                let input = vector(few, |place| float(rank, place));
                let is_right = move |place, found| Some(found) == floats(place).reduce(f32::max);
                check(group.start_allreduce(&input, Op::Max)?, input, is_right)
            }
            2 => {
                let input = vector(few, |place| float(rank, place));
                // The inputs are whole numbers, and the encoding's error is far below 1.
                let is_right = move |place, found: f32| found.round() == floats(place).sum::<f32>();
                check(group.start_block_sum(&input)?, input, is_right)
            }
            _ => {
                let input = vector(len, |place| word(own, place) as u32);
                let is_right = move |place, found| found == word(all, place) as u32;
                check(group.start_allreduce(&input, Op::Sum)?, input, is_right)
            }
        })
    }
}

/// Odd, and no few of them add up to another.
fn weight(rank: usize) -> u64 {
    9_u64.pow(rank as u32)
}

#[inline]
fn noise(salt: u64, place: usize) -> u64 {
    let mixed = (salt ^ place as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 32)) | 1
}

fn vector<T>(len: usize, element: impl Fn(usize) -> T) -> Vec<T> {
    (0..len).map(element).collect()
}

fn check<T: Element + Copy + Debug + 'static>(
    pending: Pending<T>,
    mut buffer: Vec<T>,
    is_right: impl Fn(usize, T) -> bool + 'static,
) -> Check {
    Box::new(move |group| {
        group.wait(pending, &mut buffer)?;
        let mut results = buffer.iter().enumerate();
        match results.find(|&(place, &found)| !is_right(place, found)) {
            None => Ok(()),
            Some((place, found)) => Err(CallError::Wrong(format!(
                "{found:?} for element {place} of {}, of type {}",
                buffer.len(),
                std::any::type_name::<T>()
            ))),
        }
    })
}
