//! Any collective on any type, with a result that a rank can work out alone. The conformance tests
//! make these calls too.
//!
//! Elements differ by salt, place and rank, so a contribution that is missing, doubled, stale or
//! misplaced changes the result.

use fastrand::Rng;
use wiresum_collective::{Group, Op, Pending, bf16, f16};
use wiresum_protocol::encoding::{Call, Collective, Type};

use crate::oracle::Number;

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("{0}")]
    Wrong(String),
    #[error(transparent)]
    Failed(#[from] wiresum_collective::Error),
    /// The rank could not do its own part, which says nothing of the job.
    #[error(transparent)]
    Own(#[from] crate::Error),
}

/// Waits for a call that is under way, and checks its result.
pub type Check = Box<dyn FnOnce(&mut Group) -> Result<(), CallError>>;

/// Any call that moves elements exactly, with a result of at most about `len` of them.
pub fn draw_call(rng: &mut Rng, len: usize, ranks: usize) -> Call {
    loop {
        let (op, root) = (Op::ALL[rng.usize(..Op::ALL.len())], rng.usize(..ranks));
        let element = Type::ALL[rng.usize(..Type::ALL.len())];
        let call = exact_calls(op, element, root, len, ranks)[rng.usize(..5)];
        if call.check(ranks).is_ok() {
            return call;
        }
    }
}

/// An AllReduce, a reduce, a reduce-scatter, a broadcast and an allgather. Their whole vectors
/// have `len` elements, or the most below that which the ranks can share.
pub fn exact_calls(op: Op, element: Type, root: usize, len: usize, ranks: usize) -> [Call; 5] {
    let calls = [
        (Collective::AllReduce(op), len),
        (Collective::Reduce { op, root }, len),
        (Collective::ReduceScatter(op), len - len % ranks),
        (Collective::Broadcast { root }, len),
        (Collective::AllGather, len / ranks),
    ];
    calls.map(|(collective, len)| Call {
        collective,
        element,
        len,
    })
}

/// Starts one of [`exact_calls`]. All ranks give the same `salt`.
pub fn start_checked(group: &mut Group, call: Call, salt: u64) -> Result<Check, CallError> {
    let start = match call.element {
        Type::I8 => start::<i8>,
        Type::U8 => start::<u8>,
        Type::I16 => start::<i16>,
        Type::U16 => start::<u16>,
        Type::I32 => start::<i32>,
        Type::U32 => start::<u32>,
        Type::I64 => start::<i64>,
        Type::U64 => start::<u64>,
        Type::F16 => start::<f16>,
        Type::BF16 => start::<bf16>,
        Type::F32 => start::<f32>,
        Type::F64 => start::<f64>,
    };
    start(group, call, salt)
}

fn start<T: Number>(group: &mut Group, call: Call, salt: u64) -> Result<Check, CallError> {
    let (rank, ranks, len) = (group.rank(), group.world_size(), call.len);
    let value = move |rank: usize, place: usize| {
        let shared = noise(salt, place);
        T::sample(shared, noise(shared, rank))
    };
    let input = Vec::from_iter((0..len).map(|place| value(rank, place)));
    let (pending, places) = match call.collective {
        Collective::AllReduce(op) => (group.start_allreduce(&input, op)?, 0..len),
        Collective::Reduce { op, root } => {
            let end = if rank == root { len } else { 0 };
            (group.start_reduce(&input, op, root)?, 0..end)
        }
        Collective::ReduceScatter(op) => {
            let part = rank * len / ranks..(rank + 1) * len / ranks;
            (group.start_reduce_scatter(&input, op)?, part)
        }
        Collective::Broadcast { root } => (group.start_broadcast(&input, root)?, 0..len),
        Collective::AllGather => (group.start_allgather(&input)?, 0..ranks * len),
        Collective::BlockSum | Collective::Barrier => unimplemented!("{call} is not exact"),
    };
    let (first, mut values) = (places.start, Vec::with_capacity(ranks));
    let is_right = move |place: usize, found: T| {
        let expected = match (call.collective, call.collective.op()) {
            (_, Some(op)) => {
                values.clear();
                values.extend((0..ranks).map(|rank| value(rank, first + place)));
                T::reduce(op, &values)
            }
            (Collective::Broadcast { root }, _) => value(root, place),
            _ => value(place / len, place % len),
        };
        found.bits() == expected.bits()
    };
    let buffer = vec![T::sample(0, 0); places.len()];
    Ok(check(call, pending, buffer, is_right))
}

#[inline]
pub(crate) fn noise(salt: u64, place: usize) -> u64 {
    let mix = |bits: u64| (bits ^ bits >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = mix(mix(salt ^ place as u64));
    mixed ^ mixed >> 32
}

pub(crate) fn check<T: Number>(
    call: Call,
    pending: Pending<T>,
    mut buffer: Vec<T>,
    mut is_right: impl FnMut(usize, T) -> bool + 'static,
) -> Check {
    Box::new(move |group| {
        group.wait(pending, &mut buffer)?;
        let mut results = buffer.iter().enumerate();
        match results.find(|&(place, &found)| !is_right(place, found)) {
            None => Ok(()),
            Some((place, found)) => Err(CallError::Wrong(format!(
                "{found:?} ({:#x}) for element {place} of {call}",
                found.bits()
            ))),
        }
    })
}
