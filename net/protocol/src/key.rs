//! The secret that lets a client join jobs and read status.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::Nonce;

/// HMAC-SHA-256 of a cookie and a nonce, cut to 128 bits. The cookie ties it to one address and
/// one run of the switch, so it is of no use to anyone else who sees it.
pub type Proof = [u8; 16];

#[derive(Clone)]
pub struct Key(Hmac<Sha256>);

impl Key {
    /// A proof can be guessed at offline, so the secret must not be a short password.
    pub const MIN_LEN: usize = 16;

    /// White space around the secret does not count. `None` if it is too short.
    pub fn new(secret: &[u8]) -> Option<Key> {
        let secret = Some(secret.trim_ascii()).filter(|secret| secret.len() >= Key::MIN_LEN)?;
        Hmac::new_from_slice(secret).ok().map(Key)
    }

    fn mac(&self, cookie: u64, nonce: Nonce) -> Hmac<Sha256> {
        self.0
            .clone()
            .chain_update(cookie.to_le_bytes())
            .chain_update(nonce.0.to_le_bytes())
    }

    pub fn prove(&self, cookie: u64, nonce: Nonce) -> Proof {
        let mac = self.mac(cookie, nonce).finalize().into_bytes();
        std::array::from_fn(|i| mac[i])
    }

    /// Compares in constant time.
    pub fn accepts(&self, cookie: u64, nonce: Nonce, proof: &Proof) -> bool {
        self.mac(cookie, nonce).verify_truncated_left(proof).is_ok()
    }
}

impl std::fmt::Debug for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Key")
    }
}
