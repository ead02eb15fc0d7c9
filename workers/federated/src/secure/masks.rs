//! Masks: the stream of AES-128 in counter mode, read as words.

use aes::Aes128;
use aes::cipher::{KeyIvInit, StreamCipher};
use ctr::Ctr32LE;
use hkdf::Hkdf;
use x25519_dalek::StaticSecret;
use zerocopy::IntoBytes;

use super::keys::{agree, expand};
use crate::bytes::{Digest, Hex};
use crate::config::ClientId;

/// Words that stay in the first cache while every mask is added to them.
const CHUNK: usize = 2048;

pub(super) struct Mask {
    stream: Ctr32LE<Aes128>,
    negative: bool,
}

impl Mask {
    pub(super) fn new(context: &Digest, secret: &[u8], purpose: &[u8], negative: bool) -> Mask {
        let key: [u8; 16] = expand(&Hkdf::new(Some(&context.0), secret), purpose);
        Mask {
            stream: Ctr32LE::new(&key.into(), &[0; 16].into()),
            negative,
        }
    }

    pub(super) fn self_mask(context: &Digest, seed: &[u8]) -> Mask {
        Mask::new(context, seed, b"own mask", false)
    }

    /// The mask that `me` adds for `other`, who adds its opposite. `None` if the key is weak.
    pub(super) fn pairwise(
        context: &Digest,
        me: ClientId,
        secret: &StaticSecret,
        other: ClientId,
        key: &Hex<32>,
    ) -> Option<Mask> {
        let pair = [me.min(other).0, me.max(other).0];
        Some(Mask::new(context, &agree(secret, key)?, &pair, me > other))
    }

    pub(super) fn opposite(mut self) -> Mask {
        self.negative ^= true;
        self
    }
}

pub(super) fn add_masks(words: &mut [i32], mut masks: Vec<Mask>) {
    let mut stream = [0_i32; CHUNK];
    for words in words.chunks_mut(CHUNK) {
        let stream = &mut stream[..words.len()];
        for mask in &mut masks {
            mask.stream.write_keystream(stream.as_mut_bytes());
            let pairs = words.iter_mut().zip(&*stream);
            match mask.negative {
                true => pairs.for_each(|(word, &mask)| *word = word.wrapping_sub(mask)),
                false => pairs.for_each(|(word, &mask)| *word = word.wrapping_add(mask)),
            }
        }
    }
}
