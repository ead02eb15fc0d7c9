//! Clients that leave a round on purpose, for experiments.

use rand::RngExt;
use rand::seq::SliceRandom;

use crate::Error;
use crate::config::ClientId;
use crate::error::ensure_usage;
use crate::random::seeded;

/// The step of a sum before which a client leaves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DropoutPoint {
    /// It shares no keys.
    Start,
    /// It has shared its keys, and sends no update.
    Update,
    /// It sends half of its vector.
    MidVector,
    /// Its update counts, but it does not confirm the survivors.
    Confirm,
    Reveal,
    Sign,
}

/// A share of each round's clients, to within one, who leave before their update is complete.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dropout(f64);

impl Dropout {
    pub fn new(share: f64) -> Result<Dropout, Error> {
        ensure_usage!(
            (0.0..1.0).contains(&share),
            "--dropout is {share:?}; give a share from 0 to below 1, such as 0.3"
        );
        Ok(Dropout(share))
    }

    /// Every client works out the same draw.
    pub(crate) fn point(
        self,
        seed: u64,
        round: u32,
        selected: &[ClientId],
        me: ClientId,
    ) -> Option<DropoutPoint> {
        let mut rng = seeded("dropout", &[seed, round.into()]);
        let leaving = (self.0 * selected.len() as f64 + rng.random::<f64>()) as usize;
        let mut order = selected.to_vec();
        order.shuffle(&mut rng);
        let place = order.iter().take(leaving).position(|&id| id == me)?;
        let points = [
            DropoutPoint::MidVector,
            DropoutPoint::Update,
            DropoutPoint::Start,
        ];
        Some(points[(place + round as usize) % points.len()])
    }
}
