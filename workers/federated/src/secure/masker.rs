//! An owner's side of one secure sum. Each step can be taken once, and only after the one before.

use std::collections::BTreeMap;

use vsss_rs::Gf256;
use x25519_dalek::{PublicKey, StaticSecret};

use super::keys::{Keyring, Pair, Topic};
use super::masks::{Mask, add_masks};
use super::{Objection, Parcel, Parcels, SECRET, Share, Tag};
use crate::bytes::{Digest, Hex};
use crate::charter::{Charter, Seat};
use crate::message::Sum;

/// The shares of another owner's secrets.
struct Held {
    of_key: Share,
    of_seed: Share,
}

enum Stage {
    Shared {
        key: StaticSecret,
        seed: Hex<SECRET>,
    },
    Masked {
        held: BTreeMap<Seat, Held>,
    },
    Confirmed {
        held: BTreeMap<Seat, Held>,
        survivors: Vec<Seat>,
    },
    Over,
}

pub(crate) struct Masker {
    me: Seat,
    context: Digest,
    threshold: usize,
    pairs: BTreeMap<Seat, Pair>,
    stage: Stage,
}

const OUT_OF_TURN: &str = "a step came out of turn";

impl Masker {
    /// Makes fresh secrets, and splits them among all who were asked. `sum` must be sound.
    pub(crate) fn start(
        keyring: &mut Keyring,
        charter: &Charter,
        me: Seat,
        sum: &Sum,
        context: Digest,
    ) -> Result<(Masker, Parcels), Objection> {
        let mut pairs = BTreeMap::new();
        for (&seat, card) in sum.asked.iter().zip(&sum.cards) {
            if seat == me && *card != keyring.card {
                return Err("the key given for this owner is not that of this process".into());
            }
            pairs.insert(
                seat,
                keyring.pair([me, seat], &charter.member(seat).party, card, &context)?,
            );
        }
        let (key, seed) = (StaticSecret::from(Hex::random().0), Hex::random());
        let (public, threshold) = (
            PublicKey::from(&key).to_bytes(),
            charter.plan.threshold(pairs.len()),
        );
        // Each byte has a polynomial of its own, so the halves of a share are independent.
        let secrets = [key.to_bytes(), seed.0];
        let shares =
            Gf256::split_bytes(threshold, pairs.len(), secrets.as_flattened(), rand::rng())
                .map_err(|error| format!("the secrets cannot be shared: {error}"))?;
        // A share begins with its number, which is its holder's place among those asked, plus 1.
        let seal =
            |(pair, share): (&Pair, &Vec<u8>)| pair.seal(Topic::Shares, me, &public, &share[1..]);
        let parcels = Parcels {
            key: Hex(public),
            sealed: pairs.values().zip(&shares).map(seal).collect(),
        };
        let stage = Stage::Shared { key, seed };
        Ok((
            Masker {
                me,
                context,
                threshold,
                pairs,
                stage,
            },
            parcels,
        ))
    }

    /// Masks `words` with all who shared keys, and tells each of them who those were.
    pub(crate) fn mask(
        &mut self,
        parcels: &[Parcel],
        words: &mut [i32],
    ) -> Result<Vec<Tag>, Objection> {
        let Stage::Shared { key, seed } = std::mem::replace(&mut self.stage, Stage::Over) else {
            return Err(OUT_OF_TURN.into());
        };
        let sharers = self.quorum(parcels.iter().map(|parcel| parcel.from), "shared keys")?;
        let (mut held, mut masks) = (BTreeMap::new(), vec![Mask::own(&self.context, &seed.0)]);
        for parcel in parcels {
            let from = parcel.from;
            let forged = || {
                format!(
                    "the keys of owner {} were forged, or made for another sum",
                    from.0
                )
            };
            let opened =
                self.pairs[&from].open(Topic::Shares, from, &parcel.key.0, &parcel.sealed.0);
            let Some((&[of_key, of_seed], _)) = opened.as_deref().map(<[u8]>::as_chunks) else {
                return Err(forged());
            };
            held.insert(
                from,
                Held {
                    of_key: Hex(of_key),
                    of_seed: Hex(of_seed),
                },
            );
            if from != self.me {
                masks.push(
                    Mask::shared(&self.context, self.me, &key, from, &parcel.key)
                        .ok_or_else(forged)?,
                );
            }
        }
        add_masks(words, masks);
        self.stage = Stage::Masked { held };
        Ok(self.tags(Topic::Sharers, &sharers))
    }

    /// Takes the one set of survivors that this owner will ever vouch for.
    ///
    /// Each must have masked with the same owners as this one. Otherwise a coordinator could pair
    /// its victim only with owners whom it then calls dropped.
    pub(crate) fn confirm(&mut self, tags: &[(Seat, Tag)]) -> Result<Vec<Tag>, Objection> {
        let Stage::Masked { held } = std::mem::replace(&mut self.stage, Stage::Over) else {
            return Err(OUT_OF_TURN.into());
        };
        let sharers: Vec<Seat> = held.keys().copied().collect();
        let survivors = self.check_tags(Topic::Sharers, &sharers, tags, "survived")?;
        let tags = self.tags(Topic::Survivors, &survivors);
        self.stage = Stage::Confirmed { held, survivors };
        Ok(tags)
    }

    /// Gives up the share of each survivor's seed, and of each other sharer's key, once enough
    /// owners have vouched for the same survivors that no other set can be.
    pub(crate) fn reveal(&mut self, tags: &[(Seat, Tag)]) -> Result<Vec<Share>, Objection> {
        let Stage::Confirmed { held, survivors } = std::mem::replace(&mut self.stage, Stage::Over)
        else {
            return Err(OUT_OF_TURN.into());
        };
        self.check_tags(
            Topic::Survivors,
            &survivors,
            tags,
            "confirmed the survivors",
        )?;
        let share = |(seat, held): (&Seat, &Held)| match survivors.contains(seat) {
            true => held.of_seed,
            false => held.of_key,
        };
        Ok(held.iter().map(share).collect())
    }

    /// Checks that the seats are enough, all different, all asked, and include this one.
    fn quorum(&self, seats: impl Iterator<Item = Seat>, did: &str) -> Result<Vec<Seat>, Objection> {
        let seats: Vec<Seat> = seats.collect();
        let known = seats.iter().all(|seat| self.pairs.contains_key(seat));
        if !(known && seats.is_sorted_by(|a, b| a < b) && seats.contains(&self.me)) {
            return Err(format!("the list of those who {did} is malformed"));
        }
        match seats.len() >= self.threshold {
            true => Ok(seats),
            false => Err(format!(
                "only {} owners {did}, and the threshold is {}",
                seats.len(),
                self.threshold
            )),
        }
    }

    /// A tag on `set` for each of its members.
    fn tags(&self, topic: Topic, set: &[Seat]) -> Vec<Tag> {
        let (me, spelled) = (self.me, spell(set));
        set.iter()
            .map(|seat| self.pairs[seat].seal(topic, me, &spelled, &[]))
            .collect()
    }

    /// Returns who made the tags, if enough members of `set` did, each on `set`.
    fn check_tags(
        &self,
        topic: Topic,
        set: &[Seat],
        tags: &[(Seat, Tag)],
        did: &str,
    ) -> Result<Vec<Seat>, Objection> {
        let (makers, spelled) = (
            self.quorum(tags.iter().map(|(seat, _)| *seat), did)?,
            spell(set),
        );
        for (from, tag) in tags {
            if !set.contains(from)
                || self.pairs[from]
                    .open(topic, *from, &spelled, &tag.0)
                    .is_none()
            {
                return Err(format!(
                    "owner {} was told of other owners than this one",
                    from.0
                ));
            }
        }
        Ok(makers)
    }
}

fn spell(set: &[Seat]) -> Vec<u8> {
    set.iter().map(|seat| seat.0).collect()
}
