//! Keys, digests and vectors as they are written down.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest as _, Sha256};
use zerocopy::{FromBytes, IntoBytes};

/// Bytes that are spelled in lower-case hexadecimal, and in no other way.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Hex<const N: usize>(pub [u8; N]);

pub(crate) type Digest = Hex<32>;

impl<const N: usize> Hex<N> {
    pub(crate) fn parse(text: impl AsRef<[u8]>) -> Option<Self> {
        let (text, mut bytes) = (text.as_ref(), [0; N]);
        hex::decode_to_slice(text, &mut bytes).ok()?;
        (!text.iter().any(u8::is_ascii_uppercase)).then_some(Hex(bytes))
    }

    /// From the operating system's generator.
    pub(crate) fn random() -> Self {
        Hex(rand::random())
    }
}

impl<const N: usize> fmt::Display for Hex<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl<const N: usize> fmt::Debug for Hex<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<const N: usize> Serialize for Hex<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, const N: usize> Deserialize<'de> for Hex<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Hex::parse(String::deserialize(deserializer)?)
            .ok_or_else(|| de::Error::custom(format!("expected {N} bytes in hexadecimal")))
    }
}

/// SHA-256 of a purpose and some parts, each after its length as a little-endian `u64`.
pub(crate) fn digest(purpose: &str, parts: &[&[u8]]) -> Digest {
    let mut hash = Sha256::new();
    for part in [purpose.as_bytes()].iter().chain(parts) {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    Hex(hash.finalize().into())
}

pub(crate) fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("our types have only text as keys")
}

// Vectors are sent, hashed and stored as they lie in memory.
const _: () = assert!(cfg!(target_endian = "little"));

/// The numbers in `bytes`, if there are `count` of them and all are finite.
pub(crate) fn decode<T>(bytes: &[u8], count: usize) -> Option<Vec<T>>
where
    T: Copy + FromBytes + IntoBytes + Into<f64>,
{
    let mut values =
        (bytes.len() == count * size_of::<T>()).then(|| vec![T::new_zeroed(); count])?;
    values.as_mut_bytes().copy_from_slice(bytes);
    all_finite(&values).then_some(values)
}

/// It does not stop early, so that it vectorises.
pub(crate) fn all_finite<T: Copy + Into<f64>>(values: &[T]) -> bool {
    (values.iter()).fold(true, |all, &value| all & value.into().is_finite())
}
