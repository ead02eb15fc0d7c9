//! The ranks of one job, and what they have said.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use wiresum_lab::Network;

use crate::child::{Child, Role};
use crate::memory::{self, Footprint};
use crate::rank::{self, RankEvent, RankStats};
use crate::report::Totals;
use crate::{Error, Launcher};

/// The ranks' timeout in a job that nothing disturbs. It is long for the sake of a busy machine.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);
/// A process that neither advances nor fails for this long hangs.
pub(crate) const HANG_TIMEOUT: Duration = TIMEOUT.saturating_mul(2);

/// How the ranks that were not killed must end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Expected {
    Finish,
    RankFailure(usize),
    SwitchFailure,
}

struct RankProcess {
    child: Child,
    progress: RankStats,
    footprints: Vec<Footprint>,
    last_event: Instant,
    has_ended: bool,
}

pub(crate) struct JobRanks {
    ranks: Vec<RankProcess>,
    news: Receiver<(usize, Option<RankEvent>)>,
    pub expected: Expected,
}

impl JobRanks {
    /// Starts a rank on each worker, with `config` but for its number.
    pub fn start(
        launcher: Launcher,
        network: &Network,
        config: &rank::RankConfig,
    ) -> Result<JobRanks, Error> {
        let (listener, news) = mpsc::channel();
        let start = |(rank, host)| {
            let mut config = config.clone();
            config.rank = rank;
            let listener = (rank, listener.clone());
            Ok(RankProcess {
                child: Child::start(launcher, host, &Role::Rank(config), listener)?,
                progress: RankStats::default(),
                footprints: Vec::new(),
                last_event: Instant::now(),
                has_ended: false,
            })
        };
        let ranks = network.workers().iter().enumerate().map(start);
        Ok(JobRanks {
            ranks: ranks.collect::<Result<_, Error>>()?,
            news,
            expected: Expected::Finish,
        })
    }

    /// Returns `time` after every rank has checked its first sums.
    pub fn run_for(&mut self, time: Duration) -> Result<(), Error> {
        while self.ranks.iter().any(|process| process.progress.sums == 0) {
            self.poll()?;
        }
        let start = Instant::now();
        while start.elapsed() < time {
            self.poll()?;
        }
        Ok(())
    }

    pub fn kill(&mut self, rank: usize) {
        self.ranks[rank].child.kill();
        self.ranks[rank].has_ended = true;
    }

    /// Waits for every rank to end as expected.
    pub fn wait(&mut self) -> Result<Totals, Error> {
        while self.ranks.iter().any(|process| !process.has_ended) {
            self.poll()?;
        }
        let progress = || self.ranks.iter().map(|process| process.progress);
        Ok(Totals {
            jobs: 1,
            sums: progress().map(|rank| rank.sums).min().unwrap_or(0),
            calls: progress().map(|rank| rank.calls).min().unwrap_or(0),
            retransmits: progress().map(|rank| rank.retransmits).sum(),
            ..Totals::default()
        })
    }

    /// The most by which a rank's memory grew.
    pub fn growth(&self) -> Result<u64, Error> {
        let mut ranks = self.ranks.iter().enumerate();
        ranks.try_fold(0, |most, (rank, process)| {
            Ok(memory::growth(&format!("rank {rank}"), &process.footprints)?.max(most))
        })
    }

    fn poll(&mut self) -> Result<(), Error> {
        if let Ok((rank, news)) = self.news.recv_timeout(Duration::from_millis(20)) {
            return self.handle(rank, news);
        }
        let is_stuck = |process: &RankProcess| {
            !process.has_ended && process.last_event.elapsed() > HANG_TIMEOUT
        };
        match self.ranks.iter().position(is_stuck) {
            None => Ok(()),
            Some(rank) => Err(Error::Hang(format!(
                "rank {rank} neither advanced nor failed for {HANG_TIMEOUT:?}, after {} calls",
                self.ranks[rank].progress.calls
            ))),
        }
    }

    fn handle(&mut self, rank: usize, news: Option<RankEvent>) -> Result<(), Error> {
        let (process, expected) = (&mut self.ranks[rank], self.expected);
        process.last_event = Instant::now();
        let (ending, how) = match news {
            Some(RankEvent::Progress(progress)) => {
                process.progress = progress;
                process.footprints.push(progress.footprint);
                return Ok(());
            }
            Some(RankEvent::Wrong(what)) => {
                return Err(Error::WrongSum(format!("rank {rank} got {what}")));
            }
            _ if process.has_ended => return Ok(()),
            Some(RankEvent::Finished) => (Some(Expected::Finish), "finished".to_owned()),
            Some(RankEvent::Failed { why, failed_rank }) => (
                Some(failed_rank.map_or(Expected::SwitchFailure, Expected::RankFailure)),
                format!("failed: {why}"),
            ),
            None => (None, format!("died ({})", process.child.kill())),
        };
        process.has_ended = true;
        let killed = match expected {
            _ if ending == Some(expected) => return Ok(()),
            Expected::Finish => "nothing".to_owned(),
            Expected::RankFailure(victim) => format!("rank {victim}"),
            Expected::SwitchFailure => "the switch".to_owned(),
        };
        Err(Error::Misbehaved(format!(
            "{killed} was killed, and rank {rank} {how}"
        )))
    }
}
