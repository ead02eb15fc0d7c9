//! Secure aggregation after Bonawitz et al. (CCS 2017), as state machines that do no I/O.
//!
//! Each owner adds a mask of its own, and one that it shares with each other owner. The shared
//! ones cancel in the sum. The secrets behind both kinds are split among all owners, who later
//! reveal, for any one owner, the shares of one kind only.

mod cohort;
mod keys;
mod masker;
mod masks;
#[cfg(test)]
mod tests;
mod unmask;

use serde::{Deserialize, Serialize};

pub(crate) use cohort::mask_with_cohort;
pub(crate) use keys::{Card, Keyring};
pub(crate) use masker::Masker;
pub(crate) use unmask::unmask;

use crate::bytes::Hex;
use crate::charter::Seat;

/// The length of an owner's masking key, of its seed, and of a share of either.
const SECRET: usize = 32;
const TAG: usize = 16;

pub(crate) type Share = Hex<SECRET>;
/// Proves to one owner that another holds some set of seats.
pub(crate) type Tag = Hex<TAG>;
/// A share of the masking key and one of the seed, which only one owner can read.
type Sealed = Hex<{ 2 * SECRET + TAG }>;

/// What an owner shares at the start of a sum.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Parcels {
    /// Its public masking key, made for this sum.
    pub key: Hex<32>,
    /// One for each who was asked.
    pub sealed: Vec<Sealed>,
}

/// One owner's part of another's [`Parcels`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Parcel {
    pub from: Seat,
    key: Hex<32>,
    sealed: Sealed,
}

impl Parcels {
    /// For the owner at `place` among those asked.
    pub(crate) fn parcel(&self, from: Seat, place: usize) -> Parcel {
        Parcel {
            from,
            key: self.key,
            sealed: self.sealed[place],
        }
    }
}

/// Why an owner takes no further part in a sum.
pub(crate) type Objection = String;
