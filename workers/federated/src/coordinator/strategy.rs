//! The state of either kind of algorithm.

use crate::learning::{GlobalModel, Optimiser, Scaling};

#[derive(Clone)]
pub(super) enum Strategy {
    /// Clients take steps, and their updates are averaged.
    Averaging(GlobalModel),
    /// Clients send derivatives, and the coordinator steps.
    FullBatch(Optimiser),
}

impl Strategy {
    pub(super) fn global(&mut self) -> &mut GlobalModel {
        match self {
            Strategy::Averaging(global) => global,
            Strategy::FullBatch(_) => unreachable!("the algorithm has local steps"),
        }
    }

    pub(super) fn optimiser(&mut self) -> &mut Optimiser {
        match self {
            Strategy::FullBatch(optimiser) => optimiser,
            Strategy::Averaging(_) => unreachable!("the algorithm has no local steps"),
        }
    }

    /// The point that the next round's clients are given.
    pub(super) fn trial(&self, scaling: &Scaling) -> Vec<f64> {
        match self {
            Strategy::Averaging(global) => scaling.point(&global.model),
            Strategy::FullBatch(optimiser) => optimiser.trial.clone(),
        }
    }

    /// The point with which the run would end now.
    pub(super) fn result(&self, scaling: &Scaling) -> Vec<f64> {
        match self {
            Strategy::Averaging(global) => scaling.point(&global.model),
            Strategy::FullBatch(optimiser) => optimiser.result().to_vec(),
        }
    }
}
