//! Choices that follow from the seed. Keys and masks never come from here.

use rand::SeedableRng;
use rand_chacha::ChaCha12Rng;
use zerocopy::IntoBytes;

use crate::bytes::digest;

pub(crate) fn seeded(purpose: &str, numbers: &[u64]) -> ChaCha12Rng {
    ChaCha12Rng::from_seed(digest(purpose, &[numbers.as_bytes()]).0)
}
