//! What is to happen in a simulation.

use std::time::Duration;

use wiresum_protocol::encoding::Call;
use wiresum_protocol::wire::{MAX_PAYLOAD, payload_for_mtu};
use wiresum_protocol::{MAX_WINDOW, Rank, Shape, Time};

use crate::network::Weather;
use crate::values::Values;

/// One switch, its network, and the jobs that use them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scenario {
    /// Decides the ranks' numbers and the fate of every packet.
    pub seed: u64,
    pub weather: Weather,
    /// From this moment on, packets that are sent arrive once and in order.
    pub heals_at: Option<Time>,
    pub outages: Vec<Outage>,
    /// The largest payload that the switch's engine takes.
    pub max_payload: u16,
    pub runs: Vec<Run>,
}

impl Scenario {
    /// `runs` on a faultless network.
    pub fn new(seed: u64, runs: Vec<Run>) -> Scenario {
        Scenario {
            seed,
            weather: Weather::CLEAR,
            heals_at: None,
            outages: Vec::new(),
            max_payload: MAX_PAYLOAD as u16,
            runs,
        }
    }
}

/// The switch dies at `from`. At `until` a new one starts at the same address, knowing nothing.
#[derive(Clone, Copy, Debug)]
pub struct Outage {
    pub from: Time,
    pub until: Time,
}

/// One launch of a job. Runs with the same name must not be alive at the same time.
#[derive(Clone, Debug)]
pub struct Run {
    pub name: String,
    pub plans: Vec<Plan>,
}

impl Run {
    /// `ranks` processes on Ethernet that all start at once and follow `program`.
    pub fn new(name: &str, ranks: u16, program: &[Step]) -> Run {
        let plan = |rank| Plan {
            rank: Rank(rank),
            offer: Shape {
                ranks,
                window: MAX_WINDOW,
                payload: payload_for_mtu(1500) as u16,
            },
            timeout: Duration::from_secs(3),
            mtu: 1500,
            starts_at: Time::ZERO,
            killed_at: None,
            program: program.to_vec(),
        };
        Run {
            name: name.to_owned(),
            plans: (0..ranks).map(plan).collect(),
        }
    }

    /// This run, with `change` made to every process.
    #[must_use]
    pub fn with(mut self, change: impl FnMut(&mut Plan)) -> Run {
        self.plans.iter_mut().for_each(change);
        self
    }

    /// The first process that claims `rank`.
    pub(crate) fn plan(&self, rank: Rank) -> Option<&Plan> {
        self.plans.iter().find(|plan| plan.rank == rank)
    }
}

/// The life of one process.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    pub rank: Rank,
    pub offer: Shape,
    pub timeout: Duration,
    /// The longest IP packet that passes between this process and the switch.
    pub mtu: usize,
    pub starts_at: Time,
    pub killed_at: Option<Time>,
    /// After the last step the process waits for the calls in flight, and leaves.
    pub program: Vec<Step>,
}

impl Plan {
    pub(crate) fn calls(&self) -> impl Iterator<Item = (Call, Values)> {
        self.program.iter().filter_map(|step| match *step {
            Step::Start(call, values) => Some((call, values)),
            _ => None,
        })
    }

    pub(crate) fn busy_time(&self) -> Duration {
        let spells = self.program.iter().filter_map(|step| match step {
            Step::Compute(time) => Some(time),
            _ => None,
        });
        spells.sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// Starts a call that passes [`Call::check`].
    Start(Call, Values),
    /// Waits for the oldest call in flight, if there is one.
    WaitOldest,
    WaitNewest,
    /// Leaves the data path unread for this long. The lease goes on.
    Compute(Duration),
    /// The path's MTU falls to this.
    ShrinkMtu(usize),
    /// From now on packets to and from this process take this much longer.
    Lag(Duration),
    /// Dies without a word.
    Crash,
}
