//! Masks that span several sums.
//!
//! A total that is gathered over several rounds would show each round's part, which may be one
//! owner's. So each pair of its owners shares one more mask. No share of it is ever revealed, and
//! the parts stay noise until the last is in.

use super::masks::{Mask, add_masks};
use super::{Keyring, Objection};
use crate::bytes::Digest;
use crate::charter::{Charter, Seat};
use crate::message::Cohort;

/// `words` must follow from `context`, since the same one gives the same masks.
pub(crate) fn mask_with_cohort(
    keyring: &mut Keyring,
    charter: &Charter,
    me: Seat,
    cohort: &Cohort,
    context: &Digest,
    words: &mut [i32],
) -> Result<(), Objection> {
    let mut masks = Vec::new();
    for (&seat, card) in cohort.seats.iter().zip(&cohort.cards) {
        if seat != me {
            let pair = keyring.pair([me, seat], &charter.member(seat).party, card, context)?;
            masks.push(Mask::new(context, &pair.secret(), b"cohort", me > seat));
        }
    }
    add_masks(words, masks);
    Ok(())
}
