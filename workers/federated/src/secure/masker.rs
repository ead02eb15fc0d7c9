//! A client's side of one secure sum. Each step can be taken once, and only after the one before.

use std::collections::BTreeMap;

use vsss_rs::Gf256;
use x25519_dalek::{PublicKey, StaticSecret};

use super::keys::{Keyring, PairwiseKeys, SignedKey, Topic};
use super::masks::{Mask, add_masks};
use super::shares::{AbortReason, EncryptedShare, SECRET, Share, ShareBundle, Tag};
use crate::bytes::{Digest, Hex};
use crate::config::{ClientId, Configuration};

/// The shares of another client's secrets.
struct HeldShares {
    of_key: Share,
    of_seed: Share,
}

enum Stage {
    Shared {
        key: StaticSecret,
        seed: Hex<SECRET>,
    },
    Masked {
        held: BTreeMap<ClientId, HeldShares>,
    },
    Confirmed {
        held: BTreeMap<ClientId, HeldShares>,
        survivors: Vec<ClientId>,
    },
    Over,
}

pub(crate) struct Masker {
    me: ClientId,
    context: Digest,
    threshold: usize,
    pairs: BTreeMap<ClientId, PairwiseKeys>,
    stage: Stage,
}

const OUT_OF_TURN: &str = "a step came out of turn";

impl Masker {
    /// Makes fresh secrets, and splits them among the `selected` of a sound aggregation.
    pub(crate) fn start(
        keyring: &mut Keyring,
        config: &Configuration,
        me: ClientId,
        selected: &[ClientId],
        public_keys: &[SignedKey],
        context: Digest,
    ) -> Result<(Masker, ShareBundle), AbortReason> {
        let mut pairs = BTreeMap::new();
        for (&id, public_key) in selected.iter().zip(public_keys) {
            if id == me && *public_key != keyring.public_key {
                return Err("the key given for this client is not that of this process".into());
            }
            let party = &config.member(id).party;
            pairs.insert(id, keyring.pair([me, id], party, public_key, &context)?);
        }
        let (key, seed) = (StaticSecret::from(Hex::random().0), Hex::random());
        let public = PublicKey::from(&key).to_bytes();
        let threshold = config.plan.threshold(pairs.len());
        // Each byte has a polynomial of its own, so the halves of a share are independent.
        let secrets = [key.to_bytes(), seed.0];
        let shares =
            Gf256::split_bytes(threshold, pairs.len(), secrets.as_flattened(), rand::rng())
                .map_err(|error| format!("the secrets cannot be shared: {error}"))?;
        // A share begins with its number, which is its holder's place among those selected, plus 1.
        let seal = |(pair, share): (&PairwiseKeys, &Vec<u8>)| {
            pair.seal(Topic::Shares, me, &public, &share[1..])
        };
        let bundle = ShareBundle {
            key: Hex(public),
            sealed: pairs.values().zip(&shares).map(seal).collect(),
        };
        let stage = Stage::Shared { key, seed };
        let masker = Masker {
            me,
            context,
            threshold,
            pairs,
            stage,
        };
        Ok((masker, bundle))
    }

    /// Masks `words` with all who shared keys, and tells each of them who those were.
    pub(crate) fn mask(
        &mut self,
        shares: &[EncryptedShare],
        words: &mut [i32],
    ) -> Result<Vec<Tag>, AbortReason> {
        let Stage::Shared { key, seed } = std::mem::replace(&mut self.stage, Stage::Over) else {
            return Err(OUT_OF_TURN.into());
        };
        let sharers = self.quorum(shares.iter().map(|share| share.from), "shared keys")?;
        let mut masks = vec![Mask::self_mask(&self.context, &seed.0)];
        let mut held = BTreeMap::new();
        for share in shares {
            let (from @ ClientId(number), public) = (share.from, &share.key);
            let forged =
                || format!("the keys of client {number} were forged, or made for another sum");
            let opened = self.pairs[&from].open(Topic::Shares, from, &public.0, &share.sealed.0);
            let Some((&[of_key, of_seed], _)) = opened.as_deref().map(<[u8]>::as_chunks) else {
                return Err(forged());
            };
            let (of_key, of_seed) = (Hex(of_key), Hex(of_seed));
            held.insert(from, HeldShares { of_key, of_seed });
            if from != self.me {
                let mask = Mask::pairwise(&self.context, self.me, &key, from, public);
                masks.push(mask.ok_or_else(forged)?);
            }
        }
        add_masks(words, masks);
        self.stage = Stage::Masked { held };
        Ok(self.tags(Topic::Sharers, &sharers))
    }

    /// Takes the one set of survivors that this client will ever vouch for.
    ///
    /// Each must have masked with the same clients as this one. Otherwise a coordinator could pair
    /// its victim only with clients whom it then calls dropped.
    pub(crate) fn confirm(&mut self, tags: &[(ClientId, Tag)]) -> Result<Vec<Tag>, AbortReason> {
        let Stage::Masked { held } = std::mem::replace(&mut self.stage, Stage::Over) else {
            return Err(OUT_OF_TURN.into());
        };
        let sharers: Vec<ClientId> = held.keys().copied().collect();
        let survivors = self.check_tags(Topic::Sharers, &sharers, tags, "survived")?;
        let tags = self.tags(Topic::Survivors, &survivors);
        self.stage = Stage::Confirmed { held, survivors };
        Ok(tags)
    }

    /// Gives up the share of each survivor's seed, and of each other sharer's key, once enough
    /// clients have vouched for the same survivors that no other set can be.
    pub(crate) fn reveal(&mut self, tags: &[(ClientId, Tag)]) -> Result<Vec<Share>, AbortReason> {
        let Stage::Confirmed { held, survivors } = std::mem::replace(&mut self.stage, Stage::Over)
        else {
            return Err(OUT_OF_TURN.into());
        };
        let did = "confirmed the survivors";
        self.check_tags(Topic::Survivors, &survivors, tags, did)?;
        let share = |(id, held): (&ClientId, &HeldShares)| match survivors.contains(id) {
            true => held.of_seed,
            false => held.of_key,
        };
        Ok(held.iter().map(share).collect())
    }

    /// Checks that the clients are enough, all different, all selected, and include this one.
    fn quorum(
        &self,
        ids: impl Iterator<Item = ClientId>,
        did: &str,
    ) -> Result<Vec<ClientId>, AbortReason> {
        let ids: Vec<ClientId> = ids.collect();
        let known = ids.iter().all(|id| self.pairs.contains_key(id));
        if !(known && ids.is_sorted_by(|a, b| a < b) && ids.contains(&self.me)) {
            return Err(format!("the list of those who {did} is malformed"));
        }
        let (count, threshold) = (ids.len(), self.threshold);
        match count >= threshold {
            true => Ok(ids),
            false => Err(format!(
                "only {count} clients {did}, and the threshold is {threshold}"
            )),
        }
    }

    /// A tag on `set` for each of its members.
    fn tags(&self, topic: Topic, set: &[ClientId]) -> Vec<Tag> {
        let members = to_bytes(set);
        let tag = |id| self.pairs[id].seal(topic, self.me, &members, &[]);
        set.iter().map(tag).collect()
    }

    /// Returns who made the tags, if enough members of `set` did, each on `set`.
    fn check_tags(
        &self,
        topic: Topic,
        set: &[ClientId],
        tags: &[(ClientId, Tag)],
        did: &str,
    ) -> Result<Vec<ClientId>, AbortReason> {
        let makers = self.quorum(tags.iter().map(|(id, _)| *id), did)?;
        let members = to_bytes(set);
        let is_valid = |(from, tag): &(ClientId, Tag)| {
            set.contains(from) && (self.pairs[from].open(topic, *from, &members, &tag.0)).is_some()
        };
        match tags.iter().find(|tag| !is_valid(tag)) {
            Some((ClientId(from), _)) => Err(format!(
                "client {from} was told of other clients than this one"
            )),
            None => Ok(makers),
        }
    }
}

fn to_bytes(set: &[ClientId]) -> Vec<u8> {
    set.iter().map(|id| id.0).collect()
}
