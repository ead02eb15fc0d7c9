//! The numbers that ranks pass to their calls.

use fastrand::Rng;
use half::{bf16, f16};
use wiresum_protocol::Rank;
use wiresum_protocol::encoding::{BLOCK_LEN, Call, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InputKind {
    /// Integers of any size; finite floats whose scale varies along the vector.
    Ordinary,
    /// Many zeros and limits of the type; for floats also NaNs, infinities and subnormals.
    Extreme,
    Zeros,
}

/// The source of one run's numbers. No two runs, calls or ranks share them, so a sum that takes
/// in a packet from another one is wrong.
#[derive(Clone, Copy)]
pub(crate) struct Inputs {
    pub seed: u64,
}

impl Inputs {
    /// What `rank` passes to the call with this index.
    pub fn of(self, rank: Rank, index: usize, call: Call, values: InputKind) -> Vec<u8> {
        let call_seed = Rng::with_seed(self.seed ^ index as u64).u64(..);
        let mut rng = Rng::with_seed(call_seed ^ u64::from(rank.0));
        let width = call.element.width();
        // Each element is written as 8 bytes, of which the next overwrites those to spare.
        let mut bytes = vec![0; call.len * width + 8];
        let mut scale = 1.0;
        for at in 0..call.len {
            if at % BLOCK_LEN == 0 {
                scale = 2f64.powi(rng.i32(-12..12));
            }
            let bits = match values {
                InputKind::Zeros => 0,
                InputKind::Extreme if rng.bool() => extreme(call.element, &mut rng),
                _ => ordinary(call.element, scale, &mut rng),
            };
            bytes[at * width..][..8].copy_from_slice(&bits.to_le_bytes());
        }
        bytes.truncate(call.len * width);
        bytes
    }
}

fn ordinary(element: Type, scale: f64, rng: &mut Rng) -> u64 {
    let mut float = || (rng.f64() - 0.5) * scale;
    match element {
        Type::F16 => f16::from_f32(float() as f32).to_bits().into(),
        Type::BF16 => bf16::from_f32(float() as f32).to_bits().into(),
        Type::F32 => (float() as f32).to_bits().into(),
        Type::F64 => float().to_bits(),
        _ => rng.u64(..),
    }
}

fn extreme(element: Type, rng: &mut Rng) -> u64 {
    let sign = 1 << (8 * element.width() - 1);
    let infinity = match element {
        Type::F16 => f16::INFINITY.to_bits().into(),
        Type::BF16 => bf16::INFINITY.to_bits().into(),
        Type::F32 => f32::INFINITY.to_bits().into(),
        Type::F64 => f64::INFINITY.to_bits(),
        _ => sign - 1,
    };
    // For floats: zero, a subnormal, the largest number, infinity, and two kinds of NaN.
    let magnitudes = [0, 1, infinity - 1, infinity, infinity + 1, sign - 1];
    magnitudes[rng.usize(..magnitudes.len())] | if rng.bool() { sign } else { 0 }
}
