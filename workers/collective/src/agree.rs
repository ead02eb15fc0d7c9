//! Failing on all ranks together, so that none is left waiting and all give one reason.

/// The longest message that is passed on, in bytes.
const MAX_MESSAGE: usize = 4096;

/// One rank's error, as every rank learns it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RankError {
    pub rank: usize,
    pub is_usage: bool,
    pub message: String,
}

/// The error of the lowest rank that has one. Every rank calls this with its own, if any, and with
/// a `sum` that adds words over all ranks. With no error it costs one call of a word a rank.
pub fn first_error<E>(
    own: Option<RankError>,
    world_size: usize,
    mut sum: impl FnMut(&mut [i32]) -> Result<(), E>,
) -> Result<Option<RankError>, E> {
    let mut words = vec![0; world_size];
    if let Some(own) = &own {
        let len = own.message.len().min(MAX_MESSAGE) as i32;
        words[own.rank] = len << 2 | i32::from(own.is_usage) << 1 | 1;
    }
    sum(&mut words)?;
    let Some(rank) = words.iter().position(|&word| word != 0) else {
        return Ok(None);
    };
    let mut text = vec![0; MAX_MESSAGE.min(words[rank] as usize >> 2)];
    if let Some(own) = own.filter(|own| own.rank == rank) {
        let bytes = text.iter_mut().zip(own.message.bytes());
        bytes.for_each(|(word, byte)| *word = byte.into());
    }
    sum(&mut text)?;
    let bytes: Vec<u8> = text.iter().map(|&word| word as u8).collect();
    Ok(Some(RankError {
        rank,
        is_usage: words[rank] & 2 != 0,
        message: String::from_utf8_lossy(&bytes).into_owned(),
    }))
}
