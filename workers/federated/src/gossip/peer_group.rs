//! What a peer does together with others: sums, mixing with neighbours, and the final mean.

use std::collections::BTreeMap;

use zerocopy::IntoBytes;

use super::mailbox::{Mailbox, Stage};
use super::topology::Graph;
use crate::Error;
use crate::bytes::decode;
use crate::config::{ClientId, Configuration};
use crate::error::ensure;
use crate::learning::accumulate;
use crate::net::Message;

/// One peer among the others.
pub(super) struct PeerGroup<'a> {
    pub mailbox: Mailbox<'a>,
    pub config: &'a Configuration,
    pub me: ClientId,
}

impl PeerGroup<'_> {
    fn others(&self) -> impl Iterator<Item = ClientId> + use<> {
        let me = self.me;
        self.config.ids().filter(move |&id| id != me)
    }

    /// The sum of the words of all who are still there, and who those are.
    pub(super) fn sum(&mut self, stage: Stage, mut words: Vec<i32>) -> (Vec<i32>, Vec<ClientId>) {
        (self.mailbox).post(stage, Message::with(&(), words.as_bytes()));
        let mut ids = vec![self.me];
        for id in self.others() {
            let add = |(), bytes: &[u8]| {
                decode(bytes, words.len()).map(|theirs| accumulate(&mut words, &theirs))
            };
            ids.extend(self.mailbox.fetch(id.index(), stage, add).map(|()| id));
        }
        (words, ids)
    }

    /// Peers that summed over different sets would go on with different scalings.
    pub(super) fn sum_of_all(&mut self, stage: Stage, words: Vec<i32>) -> Result<Vec<i32>, Error> {
        let (sum, ids) = self.sum(stage, words);
        ensure!(
            ids.len() == self.config.members.len(),
            "a peer left before the first round; start all again"
        );
        Ok(sum)
    }

    /// A peer's model, and whether it takes part in the round.
    fn model(&mut self, peer: usize, stage: Stage) -> Option<(bool, Vec<f32>)> {
        let count = self.config.parameters();
        self.mailbox.fetch(peer, stage, |present, bytes| {
            Some((present, decode(bytes, count)?))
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
        (self.mailbox).post(stage, Message::with(&present, model.as_bytes()));
        let (mut posts, mut edges) = (BTreeMap::new(), Vec::new());
        for direction in graph.directions(self.me.index()) {
            let mut answers = |&peer: &usize| {
                let post = posts.entry(peer).or_insert_with(|| self.model(peer, stage));
                post.is_some()
            };
            edges.extend(direction.into_iter().find(&mut answers));
        }
        let usable = |&peer: &usize| match &posts[&peer] {
            Some((true, theirs)) if present => Some((self.config.members[peer].rows, &theirs[..])),
            _ => None,
        };
        let neighbours: Vec<_> = edges.iter().filter_map(usable).collect();
        graph.mix(model, self.config.member(self.me).rows, &neighbours);
        let taking_part = posts.keys().filter_map(usable).count() + usize::from(present);
        (posts.values().flatten().count() + 1, taking_part)
    }

    /// Replaces `model` with the mean of all, by rows. Returns how many those were, and their
    /// root-mean-square distance from the mean over its length.
    pub(super) fn average(&mut self, model: &mut [f32]) -> (usize, f64) {
        (self.mailbox).post(Stage::Final, Message::with(&true, model.as_bytes()));
        let (mut sum, mut squares, mut weight, mut count) = (vec![0.0; model.len()], 0.0, 0.0, 0);
        for id in self.config.ids() {
            let post = match id == self.me {
                true => Some((true, model.to_vec())),
                false => self.model(id.index(), Stage::Final),
            };
            let Some((_, theirs)) = post else { continue };
            let rows = self.config.weight(&[id]);
            for (sum, value) in sum.iter_mut().zip(theirs.into_iter().map(f64::from)) {
                *sum += rows * value;
                squares += rows * value * value;
            }
            (weight, count) = (weight + rows, count + 1);
        }
        (model.iter_mut().zip(&sum)).for_each(|(value, sum)| *value = (sum / weight) as f32);
        let length: f64 = sum.iter().map(|sum| (sum / weight).powi(2)).sum();
        let variance = (squares / weight - length).max(0.0);
        (count, (variance / length.max(1e-300)).sqrt())
    }

    /// Stays until nobody needs its posts.
    pub(super) fn leave(mut self) {
        self.mailbox.post(Stage::Done, Message::new(&()));
        for id in self.others() {
            (self.mailbox).fetch(id.index(), Stage::Done, |(), _| Some(()));
        }
    }
}
