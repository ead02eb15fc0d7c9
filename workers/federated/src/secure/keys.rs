//! The keys with which two clients talk past the coordinator.

use std::collections::HashMap;

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{ChaCha20Poly1305, KeyInit};
use curve25519_dalek::MontgomeryPoint;
use curve25519_dalek::traits::IsIdentity;
use hkdf::Hkdf;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use x25519_dalek::{PublicKey, StaticSecret};

use super::AbortReason;
use crate::Identity;
use crate::bytes::{Digest, Hex, digest};
use crate::config::ClientId;
use crate::identity::{Party, Signature};

/// The public key of one process of a client, signed by that client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SignedKey {
    pub key: Hex<32>,
    signature: Signature,
}

impl SignedKey {
    pub(super) fn new(key: Hex<32>, identity: &Identity) -> SignedKey {
        let signature = identity.sign(&digest("card", &[&key.0]));
        SignedKey { key, signature }
    }

    pub(crate) fn is_of(&self, party: &Party) -> bool {
        party.signed(&digest("card", &[&self.key.0]), &self.signature)
    }
}

/// The secret behind a [`SignedKey`]. It is never stored, so it ends with its process.
pub(crate) struct Keyring {
    secret: StaticSecret,
    pub public_key: SignedKey,
    /// The last public key of each signing key, and what was agreed with it.
    agreed: HashMap<Hex<32>, (SignedKey, [u8; 32])>,
}

impl Keyring {
    pub(crate) fn new(identity: &Identity) -> Keyring {
        let secret = StaticSecret::from(Hex::random().0);
        let key = Hex(PublicKey::from(&secret).to_bytes());
        Keyring {
            secret,
            public_key: SignedKey::new(key, identity),
            agreed: HashMap::new(),
        }
    }

    /// The keys depend on both ids too, since one client could sign another's key as its own.
    pub(super) fn pair(
        &mut self,
        [one, other]: [ClientId; 2],
        party: &Party,
        public_key: &SignedKey,
        context: &Digest,
    ) -> Result<PairwiseKeys, AbortReason> {
        if (self.agreed.get(&party.key)).is_none_or(|(known, _)| known != public_key) {
            let secret = agree(&self.secret, &public_key.key).filter(|_| public_key.is_of(party));
            let secret =
                secret.ok_or_else(|| format!("the key given for {} is not its own", party.name))?;
            self.agreed.insert(party.key, (*public_key, secret));
        }
        let salt = [&context.0[..], &[one.min(other).0, one.max(other).0]].concat();
        Ok(PairwiseKeys(Hkdf::new(
            Some(&salt),
            &self.agreed[&party.key].1,
        )))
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
    (source.expand(purpose, &mut key)).expect("a key is far shorter than HKDF allows");
    key
}

/// What a client tells another in one sum. Each is said once, and has a key of its own.
#[derive(Clone, Copy)]
pub(super) enum Topic {
    Shares,
    Sharers,
    Survivors,
}

/// The keys of two clients for one sum.
pub(super) struct PairwiseKeys(Hkdf<Sha256>);

impl PairwiseKeys {
    pub(super) fn secret(&self) -> [u8; 32] {
        expand(&self.0, b"pair secret")
    }

    fn cipher(&self, topic: Topic, from: ClientId) -> ChaCha20Poly1305 {
        ChaCha20Poly1305::new(&expand::<32>(&self.0, &[topic as u8, from.0]).into())
    }

    /// Encrypts `msg`, and vouches for `aad` too. `N` is 16 more than its length.
    pub(super) fn seal<const N: usize>(
        &self,
        topic: Topic,
        from: ClientId,
        aad: &[u8],
        msg: &[u8],
    ) -> Hex<N> {
        let sealed = (self.cipher(topic, from)).encrypt(&[0; 12].into(), Payload { msg, aad });
        let sealed = sealed.ok().and_then(|bytes| bytes.try_into().ok());
        Hex(sealed.expect("the length is fixed"))
    }

    pub(super) fn open(
        &self,
        topic: Topic,
        from: ClientId,
        aad: &[u8],
        msg: &[u8],
    ) -> Option<Vec<u8>> {
        let opened = (self.cipher(topic, from)).decrypt(&[0; 12].into(), Payload { msg, aad });
        opened.ok()
    }
}
