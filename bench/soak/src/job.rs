//! The ranks of one job, and what they have said.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use wiresum_lab::Network;

use crate::memory::{self, Footprint};
use crate::part::{Order, Part};
use crate::rank::{self, News, Progress};
use crate::report::Tally;
use crate::{Error, Launcher};

/// The ranks' timeout in a job that nothing disturbs. It is long for the sake of a busy machine.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);
/// A process that neither advances nor fails for this long hangs.
pub(crate) const PATIENCE: Duration = TIMEOUT.saturating_mul(2);

/// How the ranks that were not killed must end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Expected {
    Finish,
    BlameRank(usize),
    BlameSwitch,
}

struct Member {
    part: Part,
    progress: Progress,
    footprints: Vec<Footprint>,
    heard: Instant,
    has_ended: bool,
}

pub(crate) struct Job {
    members: Vec<Member>,
    news: Receiver<(usize, Option<News>)>,
    pub expected: Expected,
}

impl Job {
    /// Starts a rank on each worker, with `order` but for its number.
    pub fn start(launcher: Launcher, network: &Network, order: &rank::Order) -> Result<Job, Error> {
        let (listener, news) = mpsc::channel();
        let start = |(rank, host)| {
            let mut order = order.clone();
            order.rank = rank;
            let listener = (rank, listener.clone());
            Ok(Member {
                part: Part::start(launcher, host, &Order::Rank(order), listener)?,
                progress: Progress::default(),
                footprints: Vec::new(),
                heard: Instant::now(),
                has_ended: false,
            })
        };
        let members = network.workers().iter().enumerate().map(start);
        Ok(Job {
            members: members.collect::<Result<_, Error>>()?,
            news,
            expected: Expected::Finish,
        })
    }

    /// Returns `time` after every rank has checked its first sums.
    pub fn let_run(&mut self, time: Duration) -> Result<(), Error> {
        while self.members.iter().any(|member| member.progress.sums == 0) {
            self.listen()?;
        }
        let start = Instant::now();
        while start.elapsed() < time {
            self.listen()?;
        }
        Ok(())
    }

    pub fn kill(&mut self, rank: usize) {
        self.members[rank].part.kill();
        self.members[rank].has_ended = true;
    }

    /// Waits for every rank to end as expected.
    pub fn wait(&mut self) -> Result<Tally, Error> {
        while self.members.iter().any(|member| !member.has_ended) {
            self.listen()?;
        }
        let progress = || self.members.iter().map(|member| member.progress);
        Ok(Tally {
            jobs: 1,
            sums: progress().map(|rank| rank.sums).min().unwrap_or(0),
            calls: progress().map(|rank| rank.calls).min().unwrap_or(0),
            retransmits: progress().map(|rank| rank.retransmits).sum(),
            ..Tally::default()
        })
    }

    /// The most by which a rank's memory grew.
    pub fn growth(&self) -> Result<u64, Error> {
        let mut members = self.members.iter().enumerate();
        members.try_fold(0, |most, (rank, member)| {
            Ok(memory::growth(&format!("rank {rank}"), &member.footprints)?.max(most))
        })
    }

    fn listen(&mut self) -> Result<(), Error> {
        if let Ok((rank, news)) = self.news.recv_timeout(Duration::from_millis(20)) {
            return self.hear(rank, news);
        }
        let is_stuck = |member: &Member| !member.has_ended && member.heard.elapsed() > PATIENCE;
        match self.members.iter().position(is_stuck) {
            None => Ok(()),
            Some(rank) => Err(Error::Hang(format!(
                "rank {rank} neither advanced nor failed for {PATIENCE:?}, after {} calls",
                self.members[rank].progress.calls
            ))),
        }
    }

    fn hear(&mut self, rank: usize, news: Option<News>) -> Result<(), Error> {
        let (member, expected) = (&mut self.members[rank], self.expected);
        member.heard = Instant::now();
        let (ending, how) = match news {
            Some(News::Progress(progress)) => {
                member.progress = progress;
                member.footprints.push(progress.footprint);
                return Ok(());
            }
            Some(News::Wrong(what)) => {
                return Err(Error::WrongSum(format!("rank {rank} got {what}")));
            }
            _ if member.has_ended => return Ok(()),
            Some(News::Finished) => (Some(Expected::Finish), "finished".to_owned()),
            Some(News::Failed { why, culprit }) => (
                Some(culprit.map_or(Expected::BlameSwitch, Expected::BlameRank)),
                format!("failed: {why}"),
            ),
            None => (None, format!("died ({})", member.part.kill())),
        };
        member.has_ended = true;
        let killed = match expected {
            _ if ending == Some(expected) => return Ok(()),
            Expected::Finish => "nothing".to_owned(),
            Expected::BlameRank(victim) => format!("rank {victim}"),
            Expected::BlameSwitch => "the switch".to_owned(),
        };
        Err(Error::Misbehaved(format!(
            "{killed} was killed, and rank {rank} {how}"
        )))
    }
}
