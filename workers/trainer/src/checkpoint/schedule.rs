//! When to save. Rank 0's clock decides, and the others ask it only now and then.

use std::time::Instant;

use super::store::CheckpointStore;
use crate::Error;
use crate::collectives::World;

/// Training goes on for this many times as long as the last save took,
const WORK_PER_SAVE: f64 = 40.0;
/// and for at least this many seconds.
const LEAST_SECONDS: f64 = 0.2;

pub(crate) struct CheckpointSchedule {
    /// The epochs from one save to the next, or 0 to go by the clock.
    every: usize,
    /// When training last went on, and after which epoch.
    since: (Instant, usize),
    /// The seconds to train for from then.
    interval: f64,
    /// No save is due before the end of this epoch.
    not_before: usize,
}

impl CheckpointSchedule {
    /// That of rank 0's store, on every rank. None if it has no store.
    pub(crate) fn agree(
        world: &World,
        store: Option<&CheckpointStore>,
    ) -> Result<Option<Self>, Error> {
        let every = store.and_then(|store| store.wanted.every);
        let every = every.map_or(0, |every| every.get() as u64);
        let mut choice = [store.is_some().into(), every];
        world.broadcast(0, &mut choice)?;
        let [has_store, every] = choice;
        Ok((has_store != 0).then(|| Self {
            every: every as usize,
            since: (Instant::now(), 0),
            interval: LEAST_SECONDS,
            not_before: 0,
        }))
    }

    /// Notes that training goes on after `epoch`, from a save or a load that `began` earlier.
    pub(crate) fn restart(&mut self, epoch: usize, began: Instant) {
        self.since = (Instant::now(), epoch);
        self.interval = LEAST_SECONDS.max(WORK_PER_SAVE * began.elapsed().as_secs_f64());
    }

    /// Every rank calls it at the end of each epoch, and gets the same answer.
    pub(crate) fn is_due(&mut self, world: &World, epoch: usize) -> Result<bool, Error> {
        if self.every > 0 {
            return Ok(epoch.is_multiple_of(self.every));
        }
        if epoch < self.not_before {
            return Ok(false);
        }
        let worked = self.since.0.elapsed().as_secs_f64();
        let mut wait = epochs_to_wait(epoch - self.since.1, worked, self.interval) as u64;
        world.broadcast(0, &mut wait)?;
        self.not_before = epoch + wait as usize;
        Ok(wait == 0)
    }
}

/// Half of the epochs that seem to remain, since the next may be slower, and no more than so far.
fn epochs_to_wait(epochs: usize, worked: f64, interval: f64) -> usize {
    let remaining = epochs as f64 * (interval - worked) / worked;
    ((0.5 * remaining).ceil() as usize).min(epochs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_is_asked_seldom_and_the_save_is_not_late() {
        let (mut epochs, mut questions) = (1, 1);
        while let wait @ 1.. = epochs_to_wait(epochs, epochs as f64 * 1e-3, 10.0) {
            (epochs, questions) = (epochs + wait, questions + 1);
        }
        assert!((10_000..=10_001).contains(&epochs), "{epochs}");
        assert!(questions < 30, "{questions}");
    }
}
