//! The keys with which two owners talk past the coordinator.

use std::collections::HashMap;

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{ChaCha20Poly1305, KeyInit};
use curve25519_dalek::MontgomeryPoint;
use curve25519_dalek::traits::IsIdentity;
use hkdf::Hkdf;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use x25519_dalek::{PublicKey, StaticSecret};

use super::Objection;
use crate::Identity;
use crate::bytes::{Digest, Hex, digest};
use crate::charter::Seat;
use crate::identity::{Party, Signature};

/// The public key of one process of an owner, signed by that owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Card {
    pub key: Hex<32>,
    signature: Signature,
}

impl Card {
    pub(super) fn new(key: Hex<32>, identity: &Identity) -> Card {
        let signature = identity.sign(&digest("card", &[&key.0]));
        Card { key, signature }
    }

    pub(crate) fn is_of(&self, party: &Party) -> bool {
        party.signed(&digest("card", &[&self.key.0]), &self.signature)
    }
}

/// The secret behind a card. It is never stored, so it ends with its process.
pub(crate) struct Keyring {
    secret: StaticSecret,
    pub card: Card,
    /// The last card of each signing key, and what was agreed with it.
    agreed: HashMap<Hex<32>, (Card, [u8; 32])>,
}

impl Keyring {
    pub(crate) fn new(identity: &Identity) -> Keyring {
        let secret = StaticSecret::from(Hex::random().0);
        let key = Hex(PublicKey::from(&secret).to_bytes());
        Keyring {
            secret,
            card: Card::new(key, identity),
            agreed: HashMap::new(),
        }
    }

    /// The keys depend on both seats too, since one owner could put another's key on its own card.
    pub(super) fn pair(
        &mut self,
        [one, other]: [Seat; 2],
        party: &Party,
        card: &Card,
        context: &Digest,
    ) -> Result<Pair, Objection> {
        if self
            .agreed
            .get(&party.key)
            .is_none_or(|(known, _)| known != card)
        {
            let secret = agree(&self.secret, &card.key).filter(|_| card.is_of(party));
            let secret =
                secret.ok_or_else(|| format!("the key given for {} is not its own", party.name))?;
            self.agreed.insert(party.key, (*card, secret));
        }
        let salt = [&context.0[..], &[one.min(other).0, one.max(other).0]].concat();
        Ok(Pair(Hkdf::new(Some(&salt), &self.agreed[&party.key].1)))
    }
}

/// X25519, by way of the Edwards curve, which has vectorised arithmetic. `None` for a public key
/// that is not on the curve, or would fix the result.
pub(super) fn agree(secret: &StaticSecret, public: &Hex<32>) -> Option<[u8; 32]> {
    let shared = MontgomeryPoint(public.0)
        .to_edwards(0)?
        .mul_clamped(secret.to_bytes());
    (!shared.is_identity()).then(|| shared.to_montgomery().0)
}

pub(super) fn expand<const N: usize>(source: &Hkdf<Sha256>, purpose: &[u8]) -> [u8; N] {
    let mut key = [0; N];
    source
        .expand(purpose, &mut key)
        .expect("a key is far shorter than HKDF allows");
    key
}

/// What an owner tells another in one sum. Each is said once, and has a key of its own.
#[derive(Clone, Copy)]
pub(super) enum Topic {
    Shares,
    Sharers,
    Survivors,
}

/// The keys of two owners for one sum.
pub(super) struct Pair(Hkdf<Sha256>);

impl Pair {
    pub(super) fn secret(&self) -> [u8; 32] {
        expand(&self.0, b"pair secret")
    }

    fn cipher(&self, topic: Topic, from: Seat) -> ChaCha20Poly1305 {
        ChaCha20Poly1305::new(&expand::<32>(&self.0, &[topic as u8, from.0]).into())
    }

    /// Encrypts `msg`, and vouches for `aad` too. `N` is 16 more than its length.
    pub(super) fn seal<const N: usize>(
        &self,
        topic: Topic,
        from: Seat,
        aad: &[u8],
        msg: &[u8],
    ) -> Hex<N> {
        let sealed = self
            .cipher(topic, from)
            .encrypt(&[0; 12].into(), Payload { msg, aad });
        Hex(sealed
            .ok()
            .and_then(|bytes| bytes.try_into().ok())
            .expect("the length is fixed"))
    }

    pub(super) fn open(&self, topic: Topic, from: Seat, aad: &[u8], msg: &[u8]) -> Option<Vec<u8>> {
        self.cipher(topic, from)
            .decrypt(&[0; 12].into(), Payload { msg, aad })
            .ok()
    }
}
