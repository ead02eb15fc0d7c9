//! SwitchML's own controller as its callers see it, flaws included, with ranks on a virtual clock.
//!
//! Each rank has a thread, but only one runs at a time, and a seed picks whose call is next.

use std::net::Ipv4Addr;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::Duration;

use wiresum_netio::grpc::client::{CallError, Code};
use wiresum_netio::grpc::messages::{BroadcastRequest, JoinRequest};
use wiresum_protocol::CallHash;

use super::{Controller, Enrolment, run};

pub const TIMEOUT: Duration = Duration::from_secs(30);
const CALL_TIME: Duration = Duration::from_micros(200);

#[derive(Clone)]
pub struct Process {
    pub request: JoinRequest,
    pub delay: Duration,
    /// It is killed once it has made this many calls.
    pub calls: usize,
}

/// The session that a rank has joined.
pub type Outcome = Result<u64, String>;
type Answer = Result<u64, Code>;

enum Step {
    Barrier(u32),
    Broadcast(BroadcastRequest),
    Enrol,
    Pause,
    /// A broadcast's handler goes on after its wait, with the index that it had before.
    Resume(usize, usize),
    Exit(Outcome),
}

struct Broadcast {
    value: Option<u64>,
    served: Vec<bool>,
    waiting: Vec<(usize, Step)>,
}

#[derive(Default)]
pub struct Model {
    pub now: Duration,
    random: u64,
    /// It also counts those that have gone.
    arrived: u32,
    at_barrier: Vec<usize>,
    broadcasts: Vec<Broadcast>,
    ready: Vec<(usize, Step)>,
    answers: Vec<(usize, Answer)>,
}

impl Model {
    pub fn new(seed: u64) -> Model {
        Model {
            random: seed,
            ..Model::default()
        }
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.random = CallHash(self.random).with(1).0;
        self.random as usize % bound
    }

    pub fn is_clean(&self) -> bool {
        self.arrived == 0 && (self.broadcasts.iter()).all(|it| !it.served.contains(&false))
    }

    pub fn launch(&mut self, processes: &[Process]) -> Vec<Outcome> {
        let (steps, next) = channel();
        thread::scope(|scope| {
            let spawn = |process: &Process| {
                let ((answer, answers), process) = (channel(), process.clone());
                let mut client = Client {
                    steps: steps.clone(),
                    answers,
                    calls: process.calls,
                    elapsed: Duration::ZERO,
                };
                let random = self.below(usize::MAX) as u64;
                scope.spawn(move || {
                    client.answers.recv().unwrap().1.unwrap_err();
                    let outcome = run(&mut client, &process.request, TIMEOUT, random);
                    let exit = Step::Exit(outcome.map(|it| it.session));
                    client.steps.send((exit, Duration::ZERO)).unwrap();
                });
                answer
            };
            let ranks = Vec::from_iter(processes.iter().map(spawn));
            let starts = Vec::from_iter(processes.iter().map(|it| self.now + it.delay));
            let mut deadlines = Vec::from_iter(starts.iter().copied().map(Some));
            let mut outcomes = vec![Err(String::new()); ranks.len()];
            while let Some((who, answer)) = self.next_answer(&deadlines) {
                ranks[who].send((self.now - starts[who], answer)).unwrap();
                match next.recv().unwrap() {
                    (Step::Exit(outcome), _) => (outcomes[who], deadlines[who]) = (outcome, None),
                    (step, limit) => {
                        deadlines[who] = Some(self.now + limit);
                        self.ready.push((who, step));
                    }
                }
            }
            outcomes
        })
    }

    fn next_answer(&mut self, deadlines: &[Option<Duration>]) -> Option<(usize, Answer)> {
        loop {
            if let Some(answer) = self.answers.pop() {
                return Some(answer);
            }
            let timers = deadlines.iter().zip(0..);
            let (deadline, who) = timers.filter_map(|(at, who)| Some(((*at)?, who))).min()?;
            if self.ready.is_empty() || deadline <= self.now {
                self.now = self.now.max(deadline);
                self.at_barrier.retain(|&it| it != who);
                let queues = self.broadcasts.iter_mut().map(|it| &mut it.waiting);
                for queue in queues.chain([&mut self.ready]) {
                    queue.retain(|it| it.0 != who);
                }
                return Some((who, Err(Code::DeadlineExceeded)));
            }
            let next = self.below(self.ready.len());
            let (who, step) = self.ready.remove(next);
            self.now += CALL_TIME;
            let answer = match step {
                Step::Barrier(ranks) => self.barrier(who, ranks),
                Step::Broadcast(request) => self.broadcast(who, &request),
                Step::Resume(index, rank) => Some(self.serve(index, rank)),
                Step::Enrol => Some(Ok(0)),
                Step::Pause | Step::Exit(_) => None,
            };
            self.answers.extend(answer.map(|it| (who, it)));
        }
    }

    fn barrier(&mut self, who: usize, ranks: u32) -> Option<Answer> {
        self.arrived += 1;
        if self.arrived < ranks {
            self.at_barrier.push(who);
            return None;
        }
        self.arrived = 0;
        (self.answers).extend(self.at_barrier.drain(..).map(|it| (it, Ok(0))));
        Some(Ok(0))
    }

    /// An index out of range is an exception there, and `Unknown` to the caller.
    fn broadcast(&mut self, who: usize, request: &BroadcastRequest) -> Option<Answer> {
        for index in 0..self.broadcasts.len() {
            match self.broadcasts.get(index) {
                None => return Some(Err(Code::Unknown)),
                Some(it) if it.served.contains(&false) => {}
                Some(_) => drop(self.broadcasts.remove(index)),
            }
        }
        let rank = request.rank as usize;
        let lacks_rank = |it: &Broadcast| it.served.get(rank) != Some(&true);
        let index = match self.broadcasts.iter().position(lacks_rank) {
            Some(index) if rank < self.broadcasts[index].served.len() => index,
            Some(_) => return Some(Err(Code::Unknown)),
            None => {
                self.broadcasts.push(Broadcast {
                    value: None,
                    served: vec![false; request.num_workers as usize],
                    waiting: Vec::new(),
                });
                self.broadcasts.len() - 1
            }
        };
        let broadcast = &mut self.broadcasts[index];
        if request.rank == request.root {
            broadcast.value = Some(request.value);
            self.ready.append(&mut broadcast.waiting);
        } else if broadcast.value.is_none() {
            broadcast.waiting.push((who, Step::Resume(index, rank)));
            return None;
        }
        Some(self.serve(index, rank))
    }

    fn serve(&mut self, index: usize, rank: usize) -> Answer {
        let broadcast = self.broadcasts.get_mut(index).ok_or(Code::Unknown)?;
        *broadcast.served.get_mut(rank).ok_or(Code::Unknown)? = true;
        Ok(broadcast.value.unwrap_or(0))
    }
}

struct Client {
    steps: Sender<(Step, Duration)>,
    answers: Receiver<(Duration, Answer)>,
    calls: usize,
    elapsed: Duration,
}

impl Client {
    fn call(&mut self, step: Step, limit: Duration) -> Result<u64, CallError> {
        let mut answer = Err(Code::Cancelled);
        if self.calls > 0 {
            self.calls -= 1;
            // The last call of a rank that is killed arrives, and is then dropped.
            let limit = if self.calls == 0 {
                9 * CALL_TIME
            } else {
                limit
            };
            self.steps.send((step, limit)).unwrap();
            (self.elapsed, answer) = self.answers.recv().unwrap();
        }
        answer.map_err(|code| CallError {
            code,
            message: code.to_string(),
        })
    }
}

impl Controller for Client {
    fn broadcast(&mut self, request: BroadcastRequest, limit: Duration) -> Result<u64, CallError> {
        self.call(Step::Broadcast(request), limit)
    }

    fn barrier(&mut self, ranks: u32, limit: Duration) -> Result<(), CallError> {
        self.call(Step::Barrier(ranks), limit).map(drop)
    }

    fn enrol(&mut self, session: u64) -> Result<Enrolment, String> {
        self.call(Step::Enrol, TIMEOUT).map_err(|it| it.message)?;
        Ok(Enrolment {
            session,
            switch: Ipv4Addr::LOCALHOST,
            engine: None,
            queue_bytes: None,
            queue_frames: None,
        })
    }

    fn pause(&mut self, time: Duration) -> bool {
        (self.call(Step::Pause, time)).is_err_and(|it| it.code == Code::DeadlineExceeded)
    }

    fn elapsed(&self) -> Duration {
        self.elapsed
    }
}
