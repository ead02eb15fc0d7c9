//! What a client keeps from one connection to the next.

use std::rc::Rc;

use crate::Identity;
use crate::config::Configuration;
use crate::data::Rows;
use crate::secure::Keyring;

pub(super) struct ClientState {
    pub keyring: Keyring,
    /// That of the last sum it was selected for.
    pub serial: u64,
    pub loaded: Option<Rc<(Configuration, Rows)>>,
    pub variate: ControlVariate,
    /// The noisy vectors that it has made, and the updates that privacy clipped.
    pub releases: u32,
    pub clipped_updates: u32,
    pub was_connected: bool,
}

impl ClientState {
    pub(super) fn new(identity: &Identity) -> ClientState {
        ClientState {
            keyring: Keyring::new(identity),
            serial: 0,
            loaded: None,
            variate: ControlVariate::default(),
            releases: 0,
            clipped_updates: 0,
            was_connected: false,
        }
    }
}

/// SCAFFOLD's control variate. It changes only if the round's update turns out to have counted.
#[derive(Default)]
pub(super) struct ControlVariate {
    /// Each with the round that made it.
    settled: Option<(u32, Vec<f32>)>,
    proposed: Option<(u32, Vec<f32>)>,
}

impl ControlVariate {
    /// Goes to the variate of round `counted`, or to zero for 0. False if it has no such one.
    pub(super) fn settle(&mut self, counted: u32) -> bool {
        let known = [self.proposed.take(), self.settled.take()];
        self.settled = known.into_iter().flatten().find(|it| it.0 == counted);
        self.settled.is_some() || counted == 0
    }

    /// What is added to each gradient: the mean variate, less this one.
    pub(super) fn correction(&self, mean: &[f32]) -> Vec<f32> {
        match &self.settled {
            Some((_, own)) => mean.iter().zip(own).map(|(mean, own)| mean - own).collect(),
            None => mean.to_vec(),
        }
    }

    /// The mean gradient along the way, which `update` covered in step sizes that add up to
    /// `steps`.
    pub(super) fn propose(&mut self, round: u32, correction: &[f32], update: &[f32], steps: f64) {
        let next = |(&correction, &change): (&f32, &f32)| {
            (-f64::from(correction) - f64::from(change) / steps) as f32
        };
        self.proposed = Some((round, correction.iter().zip(update).map(next).collect()));
    }
}
