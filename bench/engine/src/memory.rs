//! The user-space path with no ports: a real switch, whose frame loop is fed from memory.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use wiresum_dataplane::{RunningSwitch, Switch};
use wiresum_netio::{FramePorts, FrameSender};
use wiresum_protocol::{Channel, JobKey};

use crate::Error;
use crate::cores::{self, Lap, Stopwatch, Timing};
use crate::feed::{self, Buffer, Feed, SWITCH, Sink, WINDOW};
use crate::frames::SharedPort;
use crate::members::Job;
use crate::pattern::Pattern;

const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Of one switch for each group of `cpus`, with one job that has a channel on each of them.
pub(crate) fn packets_per_second(
    pattern: &Arc<Pattern>,
    cpus: &[&[usize]],
    span: Duration,
) -> Result<f64, Error> {
    let stopwatch = Arc::new(Stopwatch::new(cpus.concat().len(), span));
    let (outcome, timings) = mpsc::channel();
    let switches = cpus.iter().map(|cpus| FedSwitch::start(cpus));
    let switches: Vec<_> = switches.collect::<Result<_, _>>()?;
    for FedSwitch { job, threads, .. } in &switches {
        for channel in (0..threads.len() as u8).map(Channel) {
            let order = Order {
                channel: (*job, channel),
                pattern: Arc::clone(pattern),
                stopwatch: Arc::clone(&stopwatch),
                outcome: outcome.clone(),
            };
            let core = channel.core(job.id, threads.len() as u8);
            threads[usize::from(core)]
                .send(order)
                .map_err(|_| Error::NoResult)?;
        }
    }
    drop(outcome);
    let timings = Vec::from_iter(timings);
    for FedSwitch { switch, .. } in switches {
        switch.stop()?;
    }
    cores::packets_per_second(timings)
}

struct FedSwitch {
    switch: RunningSwitch,
    job: JobKey,
    threads: Vec<Sender<Order>>,
}

impl FedSwitch {
    fn start(cpus: &[usize]) -> Result<FedSwitch, Error> {
        let (mut pipes, mut threads) = (Vec::new(), Vec::new());
        let share = |&cpu| {
            let ((near, pipe), (thread, orders)) = (Pipe::pair(), mpsc::channel());
            pipes.push(near);
            threads.push(thread);
            (
                MemoryPorts {
                    pipe,
                    orders,
                    running: None,
                },
                Some(cpu),
            )
        };
        let switch = Switch::on_ports(SWITCH.address, cpus.iter().map(share).collect())?.spawn()?;
        let mut port = SharedPort(&mut pipes[0], feed::flows());
        let Job { members, .. } = Job::join(&mut port, Instant::now(), (cpus.len() as u8, WINDOW))?;
        let job = members[0].job;
        Ok(FedSwitch {
            switch,
            job,
            threads,
        })
    }
}

/// What one of a switch's threads is to be fed.
struct Order {
    channel: (JobKey, Channel),
    pattern: Arc<Pattern>,
    stopwatch: Arc<Stopwatch>,
    outcome: Sender<Result<Timing, Error>>,
}

/// One end of a link between two threads, over which the ranks join.
struct Pipe {
    receiver: Receiver<Vec<u8>>,
    transmitter: Transmitter,
}

enum Transmitter {
    Pipe(Sender<Vec<u8>>),
    Sink(Sink),
}

impl Pipe {
    fn pair() -> (Pipe, Pipe) {
        let ((to_far, far), (to_near, near)) = (mpsc::channel(), mpsc::channel());
        let end = |receiver, transmitter| Pipe {
            receiver,
            transmitter: Transmitter::Pipe(transmitter),
        };
        (end(near, to_far), end(far, to_near))
    }
}

impl FramePorts for Pipe {
    type Sender = Transmitter;

    fn receive(&mut self, mut visit: impl FnMut(u8, &[u8], &mut Transmitter)) -> usize {
        let frames = self.receiver.try_iter();
        frames
            .map(|frame| visit(0, &frame, &mut self.transmitter))
            .count()
    }

    fn sender(&mut self) -> &mut Transmitter {
        &mut self.transmitter
    }

    fn sleep(&mut self, limit: Duration, _: bool) {
        std::thread::sleep(limit.min(POLL_INTERVAL));
    }
}

impl FrameSender for Transmitter {
    #[inline(always)]
    fn send_with(&mut self, _: u8, len: usize, fill: impl FnOnce(&mut [u8])) {
        match self {
            Transmitter::Sink(sink) => fill(sink.next_buffer(len)),
            Transmitter::Pipe(pipe) => send_down(pipe, len, fill),
        }
    }

    fn flush(&mut self) {}
}

#[cold]
fn send_down(pipe: &Sender<Vec<u8>>, len: usize, fill: impl FnOnce(&mut [u8])) {
    let mut frame = vec![0; len];
    fill(&mut frame);
    let _ = pipe.send(frame);
}

/// A thread's ports: a pipe until the job has started, and then a feed.
struct MemoryPorts {
    pipe: Pipe,
    orders: Receiver<Order>,
    running: Option<(Order, Feed, Lap)>,
}

impl FramePorts for MemoryPorts {
    type Sender = Transmitter;

    #[inline]
    fn receive(&mut self, mut visit: impl FnMut(u8, &[u8], &mut Transmitter)) -> usize {
        let Some((order, feed, lap)) = &mut self.running else {
            if let Ok(order) = self.orders.try_recv() {
                self.pipe.transmitter = Transmitter::Sink(Sink::new());
                let (feed, lap) = (
                    Feed::new(&order.pattern, order.channel),
                    order.stopwatch.start(),
                );
                self.running = Some((order, feed, lap));
                return 1;
            }
            return self.pipe.receive(visit);
        };
        let count = feed.burst(|frames| {
            for Buffer(frame) in frames {
                visit(0, frame, &mut self.pipe.transmitter);
            }
        });
        if let (Some(time), Transmitter::Sink(sink)) = (lap.end(), &self.pipe.transmitter) {
            let packets = feed.packets();
            let checked = sink.check(feed, &order.pattern);
            let _ = order
                .outcome
                .send(checked.map(|()| Timing { packets, time }));
            self.running = None;
        }
        count
    }

    fn sender(&mut self) -> &mut Transmitter {
        self.pipe.sender()
    }

    fn sleep(&mut self, limit: Duration, expecting: bool) {
        self.pipe.sleep(limit, expecting);
    }
}
