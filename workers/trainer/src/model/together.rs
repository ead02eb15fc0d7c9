//! Steps that all ranks take together, so that they fail together and for one stated reason.

use super::error::Error;
use crate::Exchange;
use crate::collectives::{gather, sum};

/// The longest message that is passed on, in bytes.
const MAX_MESSAGE: usize = 4096;

/// Passes `local` on if it is a success on every rank. Otherwise every rank gets the error of the
/// first that failed, with its rank unless that is 0.
pub(crate) fn together<T>(
    exchange: &mut impl Exchange,
    local: Result<T, Error>,
) -> Result<T, Error> {
    let error = local.as_ref().err();
    let message = error.map(Error::to_string).unwrap_or_default();
    let status = error.map_or(0, |error| 1 + u64::from(error.is_usage()));
    let all = gather(exchange, &[status, message.len().min(MAX_MESSAGE) as u64])?;
    let mut ranks = all.as_chunks().0.iter().enumerate();
    let Some((rank, &[status, length])) = ranks.find(|(_, [status, _])| *status != 0) else {
        return local;
    };
    let mut words = vec![0; MAX_MESSAGE.min(length as usize)];
    if rank == exchange.rank() {
        words
            .iter_mut()
            .zip(message.bytes())
            .for_each(|(word, byte)| *word = byte.into());
    }
    sum(exchange, &mut words)?;
    let bytes: Vec<u8> = words.iter().map(|&word| word as u8).collect();
    let who = if rank == 0 {
        String::new()
    } else {
        format!("rank {rank}: ")
    };
    Err(Error::new(
        status == 2,
        who + &String::from_utf8_lossy(&bytes),
    ))
}

/// Fails on every rank unless all have the same digest of `what`, or all have none.
pub(crate) fn agree(
    exchange: &mut impl Exchange,
    what: &'static str,
    digest: Option<u64>,
) -> Result<(), Error> {
    let all = gather(exchange, &[digest.unwrap_or(0)])?;
    let show = |rank: usize| match all[rank] {
        0 => "none".into(),
        digest => format!("digest {digest:016x}"),
    };
    match all.iter().position(|&digest| digest != all[0]) {
        Some(rank) => Err(Error::from(crate::Error::Disagreement {
            what,
            first: show(0),
            rank,
            other: show(rank),
        })),
        None => Ok(()),
    }
}
