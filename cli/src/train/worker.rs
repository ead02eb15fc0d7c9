//! This process as one worker of a training job, with a switch or without.

use wiresum_collective::{Config, Group, Op};
use wiresum_trainer::{
    Collective, Communicator, Error, Input, LocalCommunicator, Outcome, Settings,
};

use super::advice;
use super::progress::Progress;
use super::summary::{Summary, Traffic};
use crate::failure::Failure;
use crate::output;

pub(crate) enum Worker {
    Alone(LocalCommunicator),
    Rank(Box<Group>),
}

impl Worker {
    pub(crate) fn alone() -> Worker {
        Worker::Alone(LocalCommunicator::new())
    }

    pub(crate) fn join(config: &Config) -> Result<Worker, Failure> {
        Ok(Worker::Rank(Box::new(Group::join(config)?)))
    }

    /// Whether this is the rank that prints.
    pub(crate) fn is_root(&self) -> bool {
        self.rank() == 0
    }

    /// Trains, showing progress. Every rank calls it.
    pub(crate) fn train(
        &mut self,
        input: &Input,
        settings: &Settings,
        feature_name: impl Fn(usize) -> String,
    ) -> Result<(Outcome, Summary), Failure> {
        let before = self.group().map_or(0, |group| group.stats().calls);
        let mut progress = match self.is_root() {
            true => Progress::new(settings.epochs),
            false => Progress::Silent,
        };
        let outcome = wiresum_trainer::train(self, input, settings, |epoch| progress.show(epoch))?;
        drop(progress);
        if let Some(shortfall) = outcome.shortfall.filter(|_| self.is_root()) {
            let advice = advice::on_shortfall(shortfall, &outcome, settings, feature_name);
            tracing::warn!("{advice}");
        }
        let mut traffic = Traffic::default();
        if let Worker::Rank(group) = self {
            let stats = group.stats();
            let mut retransmits = [stats.retransmits];
            group.allreduce(&mut retransmits, Op::Sum)?;
            traffic.allreduces = stats.calls - before;
            traffic.retransmits = retransmits[0];
            let advice = advice::on_scaling(group, &outcome, input.parallel)?;
            if let Some(advice) = advice.filter(|_| group.rank() == 0) {
                tracing::info!("{advice}");
            }
        }
        let summary = Summary::new(&outcome, input.targets.rows(), self.group(), traffic);
        Ok((outcome, summary))
    }

    /// Prints the result, on the rank that does.
    pub(crate) fn report(&self, summary: &Summary, json: bool) -> Result<(), Failure> {
        match (self.is_root(), json) {
            (false, _) => Ok(()),
            (true, true) => output::print_json(summary),
            (true, false) => output::print(summary),
        }
    }

    fn group(&self) -> Option<&Group> {
        match self {
            Worker::Alone(_) => None,
            Worker::Rank(group) => Some(group),
        }
    }
}

pub(crate) enum Ticket {
    Alone(<LocalCommunicator as Communicator>::Ticket),
    Rank(<Group as Communicator>::Ticket),
}

impl Communicator for Worker {
    type Ticket = Ticket;

    fn rank(&self) -> usize {
        self.group().map_or(0, Group::rank)
    }

    fn world_size(&self) -> usize {
        self.group().map_or(1, Group::world_size)
    }

    fn start_sum(&mut self, words: &[i32]) -> Result<Ticket, Error> {
        match self {
            Worker::Alone(solo) => solo.start_sum(words).map(Ticket::Alone),
            Worker::Rank(group) => group.start_sum(words).map(Ticket::Rank),
        }
    }

    fn wait_sum(&mut self, ticket: Ticket, sum: &mut [i32]) -> Result<(), Error> {
        match (self, ticket) {
            (Worker::Alone(solo), Ticket::Alone(ticket)) => solo.wait_sum(ticket, sum),
            (Worker::Rank(group), Ticket::Rank(ticket)) => group.wait_sum(ticket, sum),
            _ => unreachable!("a ticket goes back to the worker that gave it"),
        }
    }

    fn run(&mut self, collective: Collective<'_>) -> Result<(), Error> {
        match self {
            Worker::Alone(solo) => solo.run(collective),
            Worker::Rank(group) => group.run(collective),
        }
    }
}
