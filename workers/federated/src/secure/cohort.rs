//! Masks that span several sums.
//!
//! A total that is gathered over several rounds would show each round's part, which may be one
//! client's. So each pair of its clients shares one more mask. No share of it is ever revealed, and
//! the parts stay noise until the last is in.

use super::masks::{Mask, add_masks};
use super::{AbortReason, Keyring};
use crate::bytes::Digest;
use crate::config::{ClientId, Configuration};
use crate::protocol::Cohort;

/// `words` must follow from `context`, since the same one gives the same masks.
pub(crate) fn mask_with_cohort(
    keyring: &mut Keyring,
    config: &Configuration,
    me: ClientId,
    cohort: &Cohort,
    context: &Digest,
    words: &mut [i32],
) -> Result<(), AbortReason> {
    let mut masks = Vec::new();
    for (&id, public_key) in cohort.ids.iter().zip(&cohort.public_keys) {
        if id != me {
            let pair = keyring.pair([me, id], &config.member(id).party, public_key, context)?;
            masks.push(Mask::new(context, &pair.secret(), b"cohort", me > id));
        }
    }
    add_masks(words, masks);
    Ok(())
}
