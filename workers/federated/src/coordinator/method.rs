//! The state of either kind of algorithm.

use crate::learning::{Global, Scaling, Search};

#[derive(Clone)]
pub(super) enum Method {
    /// Owners take steps, and their updates are averaged.
    Steps(Global),
    /// Owners send derivatives, and the coordinator steps.
    Search(Search),
}

impl Method {
    /// The point that the next round's owners are given.
    pub(super) fn trial(&self, scaling: &Scaling) -> Vec<f64> {
        match self {
            Method::Steps(global) => scaling.point(&global.model),
            Method::Search(search) => search.trial.clone(),
        }
    }

    /// The point with which the run would end now.
    pub(super) fn result(&self, scaling: &Scaling) -> Vec<f64> {
        match self {
            Method::Steps(global) => scaling.point(&global.model),
            Method::Search(search) => search.result().to_vec(),
        }
    }
}
