//! The coordinator's side: taking the masks that did not cancel off a sum.

use vsss_rs::Gf256;
use x25519_dalek::{PublicKey, StaticSecret};

use super::masks::{Mask, add_masks};
use super::shares::{SECRET, Share, ShareBundle};
use crate::bytes::Digest;
use crate::config::ClientId;

/// `revealed` has, for exactly a threshold of clients, the place among those selected and one share
/// of each of the `sharers`. Fails if the shares are not those that were made.
pub(crate) fn unmask(
    sum: &mut [i32],
    context: &Digest,
    sharers: &[(ClientId, ShareBundle)],
    survivors: &[ClientId],
    revealed: &[(usize, Vec<Share>)],
) -> Option<()> {
    // Bytes are shared one by one, so all secrets can be recovered as one.
    let joined = |(place, shares): &(usize, Vec<Share>)| {
        let bytes = shares.iter().flat_map(|share| share.0);
        Vec::from_iter([*place as u8 + 1].into_iter().chain(bytes))
    };
    let secrets = Gf256::combine_bytes(revealed.iter().map(joined).collect::<Vec<_>>()).ok()?;
    for ((id, bundle), secret) in sharers.iter().zip(secrets.as_chunks::<SECRET>().0) {
        if survivors.contains(id) {
            add_masks(sum, vec![Mask::self_mask(context, secret).opposite()]);
            continue;
        }
        // Adding the masks that a dropped client would have added cancels the survivors'.
        let key = StaticSecret::from(*secret);
        (PublicKey::from(&key).to_bytes() == bundle.key.0).then_some(())?;
        let others = sharers.iter().filter(|it| survivors.contains(&it.0));
        let masks =
            others.map(|(other, theirs)| Mask::pairwise(context, *id, &key, *other, &theirs.key));
        add_masks(sum, masks.collect::<Option<_>>()?);
    }
    Some(())
}
