//! The communication graph, and the rows of its mixing matrix.

use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use crate::random::seeded;

/// A union of this many random cycles is an expander with high probability (Law and Siu, 2003).
const EXPANDER_CYCLES: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", parse_err_ty = String, parse_err_fn = choices)]
pub enum Topology {
    Ring,
    Expander,
}

fn choices(_: &str) -> String {
    "choose ring or expander".into()
}

/// Cycles through all peers. Each closes over a peer that has left, so the graph stays connected.
pub(crate) struct Graph(Vec<Vec<usize>>);

impl Graph {
    pub(crate) fn new(topology: Topology, peers: usize, seed: u64) -> Graph {
        let ring: Vec<usize> = (0..peers).collect();
        let shuffled = |number| {
            let mut cycle = ring.clone();
            cycle.shuffle(&mut seeded("graph", &[seed, number]));
            cycle
        };
        match topology {
            Topology::Ring => Graph(vec![ring]),
            Topology::Expander => Graph((0..EXPANDER_CYCLES).map(shuffled).collect()),
        }
    }

    /// For each direction round each cycle, the others in the order met. The first that has not
    /// left is a neighbour.
    pub(crate) fn directions(&self, me: usize) -> Vec<Vec<usize>> {
        let both = |cycle: &Vec<usize>| {
            let after = cycle.iter().cycle().skip_while(|&&peer| peer != me).skip(1);
            let forward = Vec::from_iter(after.take(cycle.len() - 1).copied());
            let backward = forward.iter().rev().copied().collect();
            [forward, backward]
        };
        self.0.iter().flat_map(both).collect()
    }

    /// Moves `model` towards those of its neighbours, each given with its rows.
    ///
    /// What flows along an edge, times the rows at either end, is equal and opposite. So the mean
    /// of all models, weighted by rows, stays as it is.
    pub(crate) fn mix(&self, model: &mut [f32], rows: usize, neighbours: &[(usize, &[f32])]) {
        let scale = (rows * (2 * self.0.len() + 1)) as f64;
        let weight = |(theirs, _): &(usize, _)| rows.min(*theirs) as f64 / scale;
        let weights = Vec::from_iter(neighbours.iter().map(weight));
        for (at, value) in model.iter_mut().enumerate() {
            let own = f64::from(*value);
            let pairs = neighbours.iter().zip(&weights);
            let pulls = pairs.map(|((_, other), weight)| weight * (f64::from(other[at]) - own));
            *value = (own + pulls.sum::<f64>()) as f32;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The models of 16 peers of unequal size after some rounds, in which `left` have left and
    /// every fifth peer sits out. Returns their mean by rows, and the largest distance from it.
    fn mixed(topology: Topology, rounds: usize, left: &[usize]) -> (f64, f64) {
        let (graph, rows) = (Graph::new(topology, 16, 1), |peer: usize| 10 + peer % 4 * 7);
        let here: Vec<usize> = (0..16).filter(|peer| !left.contains(peer)).collect();
        let mut models: Vec<[f32; 1]> = (0..16).map(|peer| [peer as f32]).collect();
        for round in 0..rounds {
            let (before, present) = (models.clone(), |peer: &usize| {
                !(peer + round).is_multiple_of(5)
            });
            for &peer in here.iter().filter(|peer| present(peer)) {
                let nearest = graph.directions(peer).into_iter().filter_map(|direction| {
                    direction.into_iter().find(|other| here.contains(other))
                });
                let neighbours: Vec<_> = nearest
                    .filter(present)
                    .map(|other| (rows(other), &before[other][..]))
                    .collect();
                graph.mix(&mut models[peer], rows(peer), &neighbours);
            }
        }
        let total = |of: &dyn Fn(usize) -> f64| {
            here.iter()
                .map(|&peer| rows(peer) as f64 * of(peer))
                .sum::<f64>()
        };
        let mean = total(&|peer| models[peer][0].into()) / total(&|_| 1.0);
        (
            mean,
            here.iter()
                .map(|&peer| (f64::from(models[peer][0]) - mean).abs())
                .fold(0.0, f64::max),
        )
    }

    #[test]
    fn gossip_keeps_the_mean_and_brings_all_to_it_even_around_peers_that_left() {
        for topology in [Topology::Ring, Topology::Expander] {
            for left in [&[][..], &[3, 4, 11]] {
                let start = mixed(topology, 0, left).0;
                for rounds in [1, 7, 600] {
                    assert!((mixed(topology, rounds, left).0 - start).abs() < 1e-5);
                }
                assert!(mixed(topology, 600, left).1 < 0.01);
            }
        }
    }

    #[test]
    fn an_expander_mixes_much_faster_than_a_ring() {
        assert!(mixed(Topology::Expander, 40, &[]).1 < 0.05 * mixed(Topology::Ring, 40, &[]).1);
    }
}
