//! How peers of different versions find that out. These two packets stay as they are in every
//! version, and have no checksum: they are what version 1 takes for a join and for its refusal.

use super::{MAGIC, VERSION};
use crate::Nonce;

const INQUIRY: [u8; 3] = [MAGIC, 1, 0x10];
/// A status query of version 1, which gets the same answer.
const QUERY: [u8; 3] = [MAGIC, 1, 0x1a];
const ANSWER: [u8; 3] = [MAGIC, 1, 0x14];
/// How a switch of version 1 answers.
const FIRST_VERSIONS_ANSWER: [u8; 3] = [MAGIC, 1, 0x11];
/// No answer is longer, so a forged source gains nothing.
const INQUIRY_LEN: usize = 48;

/// Asks a switch that does not answer for its version.
pub fn inquiry(nonce: Nonce) -> Vec<u8> {
    let mut datagram = [&INQUIRY[..], &nonce.0.to_le_bytes()].concat();
    datagram.resize(INQUIRY_LEN, 0);
    datagram
}

/// The nonce of a packet that is owed an [`answer`].
pub fn parse_inquiry(datagram: &[u8]) -> Option<Nonce> {
    let rest = (datagram.strip_prefix(&INQUIRY)).or_else(|| datagram.strip_prefix(&QUERY))?;
    let nonce = Nonce(u64::from_le_bytes(*rest.first_chunk()?));
    (datagram.len() >= INQUIRY_LEN).then_some(nonce)
}

/// It has the version twice, as text for the user and as its last byte.
pub fn answer(nonce: Nonce, version: u8) -> Vec<u8> {
    let text = format!("it speaks wire format {version}; upgrade");
    let (nonce, len) = (nonce.0.to_le_bytes(), (text.len() as u16).to_le_bytes());
    [&ANSWER[..], &nonce, &len, text.as_bytes(), &[version]].concat()
}

/// The switch's version, if this answers our inquiry and that is not ours.
pub fn parse_answer(nonce: Nonce, datagram: &[u8]) -> Option<u8> {
    let version = match datagram.strip_prefix(&FIRST_VERSIONS_ANSWER) {
        Some(rest) => rest.starts_with(&nonce.0.to_le_bytes()).then_some(1),
        None if datagram.starts_with(&ANSWER) => {
            (datagram.last().copied()).filter(|&version| datagram == answer(nonce, version))
        }
        None => None,
    };
    version.filter(|&version| version != VERSION)
}

/// A peer's version, in words for its users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "wire format {0}, and this program speaks {VERSION}; run one release on the switches and all ranks"
)]
pub struct OtherVersion(pub u8);
