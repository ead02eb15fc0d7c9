//! Secure aggregation after Bonawitz et al. (CCS 2017), as state machines that do no I/O.
//!
//! Each client adds a self mask, and a pairwise mask for each other client. The pairwise ones
//! cancel in the sum. The secrets behind both kinds are split among all clients, who later
//! reveal, for any one client, the shares of one kind only.

mod cohort;
mod keys;
mod masker;
mod masks;
mod shares;
#[cfg(test)]
mod tests;
mod unmask;

pub(crate) use cohort::Cohort;
pub(crate) use keys::{Keyring, SignedKey};
pub(crate) use masker::Masker;
pub(crate) use shares::{AbortReason, EncryptedShare, Share, ShareBundle, Tag};
pub(crate) use unmask::unmask;
