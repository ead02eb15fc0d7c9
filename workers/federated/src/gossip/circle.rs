//! What a peer does together with others: sums, mixing with neighbours, and the final mean.

use std::collections::BTreeMap;

use zerocopy::IntoBytes;

use super::board::{Board, Stage};
use super::graph::Graph;
use crate::Error;
use crate::bytes::floats;
use crate::charter::{Charter, Seat};
use crate::error::ensure;
use crate::learning::add_words;
use crate::net::Packet;

/// One peer among the others.
pub(super) struct Circle<'a> {
    pub board: Board<'a>,
    pub charter: &'a Charter,
    pub me: Seat,
}

impl Circle<'_> {
    fn others(&self) -> impl Iterator<Item = Seat> + use<> {
        let me = self.me;
        self.charter.seats().filter(move |&seat| seat != me)
    }

    /// The sum of the words of all who are still there, and who those are.
    pub(super) fn sum(&mut self, stage: Stage, mut words: Vec<i32>) -> (Vec<i32>, Vec<Seat>) {
        self.board
            .post(stage, Packet::with(&(), words.as_bytes().into()));
        let mut seats = vec![self.me];
        for seat in self.others() {
            let add = |(), bytes: &[u8]| {
                let theirs: Vec<i32> = bytes
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&word| i32::from_le_bytes(word))
                    .collect();
                (theirs.len() == words.len()).then(|| add_words(&mut words, &theirs))
            };
            seats.extend(self.board.fetch(seat.index(), stage, add).map(|()| seat));
        }
        (words, seats)
    }

    /// Peers that summed over different sets would go on in different frames.
    pub(super) fn sum_of_all(&mut self, stage: Stage, words: Vec<i32>) -> Result<Vec<i32>, Error> {
        let (sum, seats) = self.sum(stage, words);
        ensure!(
            seats.len() == self.charter.members.len(),
            run,
            "a peer left before the first round; start all again"
        );
        Ok(sum)
    }

    /// A peer's model, and whether it takes part in the round.
    fn model(&mut self, peer: usize, stage: Stage) -> Option<(bool, Vec<f32>)> {
        let count = self.charter.parameters();
        self.board.fetch(peer, stage, |present, bytes| {
            Some((present, floats(bytes, count)?))
        })
    }

    /// Mixes `model` with the neighbours'. Counts this peer and them, and those that took part.
    pub(super) fn exchange(
        &mut self,
        graph: &Graph,
        round: u32,
        present: bool,
        model: &mut [f32],
    ) -> (usize, usize) {
        let stage = Stage::Round(round);
        self.board
            .post(stage, Packet::with(&present, model.as_bytes().into()));
        let (mut posts, mut edges) = (BTreeMap::new(), Vec::new());
        for way in graph.ways(self.me.index()) {
            let mut answers = |&peer: &usize| {
                posts
                    .entry(peer)
                    .or_insert_with(|| self.model(peer, stage))
                    .is_some()
            };
            edges.extend(way.into_iter().find(&mut answers));
        }
        let usable = |&peer: &usize| match &posts[&peer] {
            Some((true, theirs)) if present => Some((self.charter.members[peer].rows, &theirs[..])),
            _ => None,
        };
        let neighbours: Vec<_> = edges.iter().filter_map(usable).collect();
        graph.mix(model, self.charter.member(self.me).rows, &neighbours);
        let taking_part = posts.keys().filter_map(usable).count() + usize::from(present);
        (posts.values().flatten().count() + 1, taking_part)
    }

    /// Replaces `model` with the mean of all, by rows. Returns how many those were, and their
    /// root-mean-square distance from the mean over its length.
    pub(super) fn average(&mut self, model: &mut [f32]) -> (usize, f64) {
        self.board
            .post(Stage::Final, Packet::with(&true, model.as_bytes().into()));
        let (mut sum, mut squares, mut weight, mut count) = (vec![0.0; model.len()], 0.0, 0.0, 0);
        for seat in self.charter.seats() {
            let post = if seat == self.me {
                Some((true, model.to_vec()))
            } else {
                self.model(seat.index(), Stage::Final)
            };
            let Some((_, theirs)) = post else { continue };
            let rows = self.charter.weight([seat]);
            for (sum, value) in sum.iter_mut().zip(theirs.into_iter().map(f64::from)) {
                *sum += rows * value;
                squares += rows * value * value;
            }
            (weight, count) = (weight + rows, count + 1);
        }
        model
            .iter_mut()
            .zip(&sum)
            .for_each(|(value, sum)| *value = (sum / weight) as f32);
        let length: f64 = sum.iter().map(|sum| (sum / weight).powi(2)).sum();
        (
            count,
            ((squares / weight - length).max(0.0) / length.max(1e-300)).sqrt(),
        )
    }

    /// Stays until nobody needs its posts.
    pub(super) fn part(mut self) {
        self.board.post(Stage::Done, Packet::new(&()));
        for seat in self.others() {
            self.board
                .fetch(seat.index(), Stage::Done, |(), _| Some(()));
        }
    }
}
