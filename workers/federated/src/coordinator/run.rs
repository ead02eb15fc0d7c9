//! The state of a run, which the kinds of round and its ending work on.

use wiresum_data::Destination;

use super::aggregator::{Aggregate, Aggregator};
use super::checkpoint::{self, RunProgress};
use super::strategy::Strategy;
use crate::bytes::Hex;
use crate::config::{ClientId, Configuration};
use crate::learning::Scaling;
use crate::ledger::LedgerWriter;
use crate::secure::Cohort;
use crate::{Error, Identity};

/// A client that misses so many rounds in a row is no longer counted on.
pub(super) const STALE_AFTER: u32 = 10;

/// A round's sum if it counts, or why the round was aborted.
pub(super) type RoundOutcome = Result<Result<Aggregate, String>, Error>;

pub(super) struct Files {
    pub output: Option<Destination>,
    pub checkpoint: Option<Destination>,
    pub ledger: Option<LedgerWriter>,
}

pub(super) struct Run<'r, 'a> {
    pub aggregator: &'r mut Aggregator<'a>,
    pub config: &'a Configuration,
    pub identity: &'r Identity,
    pub files: Files,
    pub progress: RunProgress,
    pub scaling: Scaling,
    pub strategy: Strategy,
    /// The derivatives at the trial point that are in so far.
    pub partial: Option<PartialSum>,
}

/// A cohort's derivatives at one point.
pub(super) struct PartialSum {
    pub cohort: Cohort,
    /// Those whose part is not in yet, each with the process that holds its masks.
    pub due: Vec<(ClientId, Option<Hex<32>>)>,
    pub words: Vec<i32>,
}

impl Run<'_, '_> {
    /// As many of `preferred` as a round selects, in order.
    pub(super) fn sample(&self, preferred: &[ClientId]) -> Vec<ClientId> {
        let mut selected = preferred[..preferred.len().min(self.config.plan.sample)].to_vec();
        selected.sort_unstable();
        selected
    }

    pub(super) fn store(&mut self) -> Result<(), Error> {
        if let Some(to) = &self.files.checkpoint {
            let records = self.progress.records.iter_mut();
            for (record, &known) in records.zip(&self.aggregator.clients.fingerprints) {
                record.fingerprint = known;
            }
            let (party, progress) = (self.identity.party(), &self.progress);
            checkpoint::save(
                to,
                party,
                self.config,
                progress,
                &self.scaling,
                &self.strategy,
            )?;
        }
        self.write_ledger()
    }

    pub(super) fn write_ledger(&mut self) -> Result<(), Error> {
        let both = (self.files.ledger.as_mut()).zip(self.progress.ledger.as_ref());
        both.map_or(Ok(()), |(ledger, tail)| ledger.write(tail))
    }
}
