//! Shamir shares of a client's secrets, as they travel through the coordinator.

use serde::{Deserialize, Serialize};

use crate::bytes::Hex;
use crate::config::ClientId;

/// The length of a client's masking key, of its seed, and of a share of either.
pub(super) const SECRET: usize = 32;
const TAG: usize = 16;

pub(crate) type Share = Hex<SECRET>;
/// Proves to one client that another holds some set of clients.
pub(crate) type Tag = Hex<TAG>;
/// A share of the masking key and one of the seed, which only one client can read.
type Ciphertext = Hex<{ 2 * SECRET + TAG }>;

/// What a client shares at the start of a sum.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ShareBundle {
    /// Its public masking key, made for this sum.
    pub key: Hex<32>,
    /// One for each who was selected.
    pub sealed: Vec<Ciphertext>,
}

/// One client's part of another's [`ShareBundle`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct EncryptedShare {
    pub from: ClientId,
    pub key: Hex<32>,
    pub sealed: Ciphertext,
}

impl ShareBundle {
    /// For the client at `place` among those selected.
    pub(crate) fn share(&self, from: ClientId, place: usize) -> EncryptedShare {
        let (key, sealed) = (self.key, self.sealed[place]);
        EncryptedShare { from, key, sealed }
    }
}

/// Why a client takes no further part in a sum.
pub(crate) type AbortReason = String;
