//! The soak's switch: the process, and the soak's handle on it.

use std::io;
use std::net::SocketAddrV4;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use wiresum_dataplane::{Config, Counters, Handle};
use wiresum_lab::Host;
use wiresum_protocol::switch::Event;

use crate::Error;
use crate::child::{Child, HANG_TIMEOUT, send};
use crate::memory::Footprint;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SwitchConfig {
    pub engine: String,
    pub listen: SocketAddrV4,
    /// A polling engine has a thread for each queue.
    pub pin: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Snapshot {
    jobs: usize,
    counts: [u64; Event::COUNT],
    pub footprint: Footprint,
}

impl Snapshot {
    pub fn counters(&self) -> Counters {
        self.counts.into()
    }
}

/// A snapshot at the start and for each line of input, or why the switch cannot run.
type SwitchReply = Result<Snapshot, String>;

pub(crate) fn serve(config: &SwitchConfig) -> Result<(), Error> {
    let run = || -> Result<(), Box<dyn std::error::Error>> {
        let mut switch_config = Config::new(config.engine.parse()?, config.listen);
        switch_config.pin = config.pin;
        // Two channels on any machine, so that a job takes the same memory.
        let is_udp = switch_config.engine == wiresum_dataplane::Engine::Udp;
        switch_config.cores = is_udp.then_some(2);
        let switch = wiresum_dataplane::Switch::open(&switch_config)?.spawn()?;
        while !switch.is_finished()
            && report(switch.handle()).is_ok()
            && io::stdin().lines().next().is_some()
        {}
        Ok(switch.stop().map(drop)?)
    };
    run().or_else(|error| send(&SwitchReply::Err(error.to_string())))
}

fn report(switch: &Handle) -> Result<(), Error> {
    let status = switch.status();
    send(&SwitchReply::Ok(Snapshot {
        jobs: status.jobs.len(),
        counts: Event::ALL.map(|event| status.counters[event]),
        footprint: Footprint::of_this_process()?,
    }))
}

pub(crate) struct Switch {
    child: Child,
    replies: Receiver<Option<SwitchReply>>,
}

impl Switch {
    /// Returns once it listens. `refused` makes the error if it says that it cannot.
    pub fn start(
        host: &Host,
        config: &SwitchConfig,
        refused: fn(String) -> Error,
    ) -> Result<Switch, Error> {
        let (sender, replies) = mpsc::channel();
        let child = Child::start(host, config, move |it| _ = sender.send(it))?;
        let mut switch = Switch { child, replies };
        switch.receive()?.map_err(refused)?;
        Ok(switch)
    }

    pub fn read(&mut self) -> Result<Snapshot, Error> {
        self.child.prompt();
        self.receive()?
            .map_err(|why| Error::Misbehaved(format!("the switch failed: {why}")))
    }

    /// The first snapshot in which it holds no job.
    pub fn read_when_idle(&mut self) -> Result<Snapshot, Error> {
        let start = Instant::now();
        while start.elapsed() < HANG_TIMEOUT {
            match self.read()? {
                snapshot if snapshot.jobs == 0 => {
                    // Each thread lets go of the slots at its next tick.
                    thread::sleep(Duration::from_millis(200));
                    return self.read();
                }
                _ => thread::sleep(Duration::from_millis(20)),
            }
        }
        Err(Error::Growth(format!(
            "the switch still holds a job {HANG_TIMEOUT:?} after its end"
        )))
    }

    /// Returns what it had counted.
    pub fn kill(&mut self) -> Result<Counters, Error> {
        let counters = self.read()?.counters();
        self.child.kill();
        Ok(counters)
    }

    fn receive(&mut self) -> Result<SwitchReply, Error> {
        match self.replies.recv_timeout(HANG_TIMEOUT) {
            Ok(Some(reply)) => Ok(reply),
            Err(RecvTimeoutError::Timeout) => Err(Error::Hang(format!(
                "the switch gave no status for {HANG_TIMEOUT:?}"
            ))),
            _ => Err(Error::Misbehaved(format!(
                "the switch died ({})",
                self.child.kill()
            ))),
        }
    }
}
