//! Masks that span several sums.
//!
//! A total that is gathered over several rounds would show each round's part, which may be one
//! client's. So each pair of its clients shares one more mask. No share of it is ever revealed, and
//! the parts stay noise until the last is in.

use serde::{Deserialize, Serialize};

use super::keys::{Keyring, SignedKey};
use super::masks::{Mask, add_masks};
use super::shares::AbortReason;
use crate::bytes::{Digest, digest, json};
use crate::config::{ClientId, Configuration};

/// The clients whose derivatives at one point make one total, over as many sums as that takes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Cohort {
    /// In order.
    #[serde(rename = "seats")]
    pub ids: Vec<ClientId>,
    /// One for each of them, if the sums are secure.
    #[serde(rename = "cards")]
    pub public_keys: Vec<SignedKey>,
}

impl Cohort {
    /// What the masks that span its sums are tied to.
    pub(crate) fn context(&self, setup_digest: &Digest, numbers: &[u8]) -> Digest {
        digest("cohort", &[&setup_digest.0, &json(self), numbers])
    }

    /// `words` must follow from `context`, since the same one gives the same masks.
    pub(crate) fn mask(
        &self,
        keyring: &mut Keyring,
        config: &Configuration,
        me: ClientId,
        context: &Digest,
        words: &mut [i32],
    ) -> Result<(), AbortReason> {
        let mut masks = Vec::new();
        for (&id, public_key) in self.ids.iter().zip(&self.public_keys) {
            if id != me {
                let pair = keyring.pair([me, id], &config.member(id).party, public_key, context)?;
                masks.push(Mask::new(context, &pair.secret(), b"cohort", me > id));
            }
        }
        add_masks(words, masks);
        Ok(())
    }
}
