//! The user-space path with no ports: a real switch, whose frame loop is fed from memory.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use wiresum_dataplane::Switch;
use wiresum_netio::{FramePorts, FrameSender};
use wiresum_protocol::client::NativeHandshake;
use wiresum_protocol::{BASIC_WINDOW, JobKey};

use crate::Error;
use crate::feed::{self, Feed, SWITCH, Sink};
use crate::frames::SharedPort;
use crate::harness::{Cpus, Threads};
use crate::members::Job;

const POLL_INTERVAL: Duration = Duration::from_millis(1);

pub(crate) fn ns_per_packet(cpus: Cpus, span: Duration) -> Result<f64, Error> {
    let (mut near, far) = Pipe::pair();
    let ((start, job), (outcome, end)) = (mpsc::channel(), mpsc::channel());
    let ports = MemoryPorts {
        pipe: far,
        job,
        feed: None,
        span,
        outcome,
    };
    Threads::new(cpus, None).with_switch(
        || Switch::on_ports(SWITCH.address, ports),
        move |_| {
            let mut port = SharedPort(&mut near, feed::flows());
            let Job { members, .. } = Job::<_, NativeHandshake>::join(&mut port, BASIC_WINDOW)?;
            start.send(members[0].job).map_err(|_| Error::NoResult)?;
            end.recv().map_err(|_| Error::NoResult)?
        },
    )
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
        let mut frame = Vec::new();
        fill(match self {
            Transmitter::Sink(sink) => sink.next_buffer(len),
            Transmitter::Pipe(_) => {
                frame.resize(len, 0);
                &mut frame
            }
        });
        if let Transmitter::Pipe(pipe) = self {
            let _ = pipe.send(frame);
        }
    }

    fn flush(&mut self) {}
}

/// The switch's ports: a pipe until the job has started, and then the feed for `span`.
struct MemoryPorts {
    pipe: Pipe,
    job: Receiver<JobKey>,
    feed: Option<Feed>,
    span: Duration,
    outcome: Sender<Result<f64, Error>>,
}

impl FramePorts for MemoryPorts {
    type Sender = Transmitter;

    #[inline]
    fn receive(&mut self, mut visit: impl FnMut(u8, &[u8], &mut Transmitter)) -> usize {
        let Some(feed) = &mut self.feed else {
            let count = self.pipe.receive(&mut visit);
            if let Ok(job) = self.job.try_recv() {
                self.pipe.transmitter = Transmitter::Sink(Sink::new());
                self.feed = Some(Feed::new(job));
            }
            return count;
        };
        let count = feed.burst(|frame| visit(0, frame, &mut self.pipe.transmitter));
        let elapsed = feed.elapsed();
        if elapsed >= self.span
            && let Transmitter::Sink(sink) = &self.pipe.transmitter
        {
            let ns = elapsed.as_nanos() as f64 / feed.packets() as f64;
            let _ = self.outcome.send(sink.check(feed).map(|()| ns));
            self.feed = None;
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
