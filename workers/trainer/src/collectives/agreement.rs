//! Checks that fail on all ranks together, so that none is left waiting.

use twox_hash::XxHash3_64;
use wiresum_collective::{RankError, first_error};

use super::world::World;
use crate::Error;

impl World<'_> {
    /// Passes `local` on if it is a success on every rank. Otherwise the first rank that failed
    /// keeps its error, and the others get its message.
    pub(crate) fn all_succeed<T>(&self, local: Result<T, Error>) -> Result<T, Error> {
        self.check_others(local.as_ref().err())?;
        local
    }

    fn check_others(&self, own: Option<&Error>) -> Result<(), Error> {
        let own = own.map(|error| RankError {
            rank: self.rank,
            is_usage: error.is_usage(),
            message: error.to_string(),
        });
        match first_error(own, self.size, |words| self.allreduce(words))? {
            Some(first) if first.rank != self.rank => Err(Error::RankFailed {
                rank: first.rank,
                is_usage: first.is_usage,
                message: first.message,
            }),
            _ => Ok(()),
        }
    }

    /// Fails unless all ranks have the same text for each of these things.
    pub(crate) fn check_equal(&self, values: &[(&'static str, String)]) -> Result<(), Error> {
        let digest = |(_, text): &(_, String)| XxHash3_64::oneshot(text.as_bytes());
        let all = self.allgather(&Vec::from_iter(values.iter().map(digest)))?;
        for (index, (what, text)) in values.iter().enumerate() {
            let mut digests = all[index..].iter().step_by(values.len());
            if let Some(rank) = digests.position(|&digest| digest != all[index]) {
                let text_of = |rank| {
                    let bytes = self.broadcast_bytes(rank, text.as_bytes());
                    bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
                };
                let (first, other) = (text_of(0)?, text_of(rank)?);
                return Err(Error::Disagreement {
                    what,
                    first,
                    rank,
                    other,
                });
            }
        }
        Ok(())
    }
}

/// How messages and checkpoints show a hash.
pub(crate) fn show_digest(digest: u64) -> String {
    format!("digest {digest:016x}")
}

/// How messages show a value that need not be given.
pub(crate) fn or_none(value: Option<impl ToString>) -> String {
    value.map_or("none".into(), |value| value.to_string())
}
