//! Reading the start of a JSON list.

use std::fmt;

use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// The first `N` items of a list, so that a long one takes no more memory.
pub(super) struct Prefix<T, const N: usize>(pub Vec<T>);

impl<T, const N: usize> Default for Prefix<T, N> {
    fn default() -> Self {
        Prefix(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>, const N: usize> Deserialize<'de> for Prefix<T, N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de, T: Deserialize<'de>, const N: usize> Visitor<'de> for Prefix<T, N> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while self.0.len() < N {
            match items.next_element()? {
                Some(item) => self.0.push(item),
                None => return Ok(self),
            }
        }
        IgnoredAny.visit_seq(items).map(|_| self)
    }
}
