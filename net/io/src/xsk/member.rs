//! One NIC of a switch's port, with its program and what the dealer keeps of its sockets.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use wiresum_ebpf::{Device, Intake};
use wiresum_protocol::switch::Counters;
use wiresum_protocol::wire::status::PortStatus;

use super::deal::Queue;
use super::tally::Tally;
use super::{Room, Xsk};
use crate::error::{During, Error};
use crate::{Attached, Interface, LiveNic, XdpUse};

pub struct Member {
    pub port: u8,
    pub nic: LiveNic,
    index: u32,
    fallback: Option<String>,
    /// By queue. A thread has the socket itself.
    sockets: Vec<(OwnedFd, Arc<Tally>)>,
    _attached: Attached,
}

impl Member {
    pub fn attach(intake: &Intake, port: u8, device: &Device) -> Result<Member, Error> {
        let nics = [Interface::from(device)];
        let attach = |name: &str, index| intake.attach(name, index);
        Ok(Member {
            _attached: Attached::new(&nics[0], &nics, XdpUse::Socket, attach)?,
            port,
            // Only now, as virtio adds queues for a program.
            nic: LiveNic::read(device)?,
            index: device.index,
            fallback: None,
            sockets: Vec::new(),
        })
    }

    /// Adds a socket to `fresh` for each queue that has none, of `total` on all NICs.
    pub fn bind(
        &mut self,
        intake: &mut Intake,
        total: u32,
        patience: Duration,
        fresh: &mut Vec<Queue>,
    ) -> Result<(), Error> {
        let (port, nic, count) = (self.port, self.index, self.nic.facts.receive_queues());
        for number in self.sockets.len() as u32..count {
            let mut xsk = Xsk::bind(
                &self.nic.facts,
                nic,
                number,
                Room::of_switch(&self.nic.facts, total),
                patience,
            )?;
            xsk.expect_any();
            let copy = xsk.as_fd().try_clone_to_owned();
            let copy = copy.during("copy a descriptor")?;
            intake.add_socket(nic, number, xsk.as_fd())?;
            self.sockets.push((copy, Arc::clone(&xsk.tally)));
            self.fallback = self.fallback.take().or(xsk.fallback.take());
            fresh.push(Queue {
                port,
                nic,
                number,
                xsk,
            });
        }
        Ok(())
    }

    /// For sockets that no thread has any more.
    pub fn close(&mut self, intake: &mut Intake) {
        intake.remove_sockets(self.index);
        self.sockets.clear();
        self.fallback = None;
    }

    pub fn losses(&self) -> Counters {
        let mut total = Counters::default();
        for (socket, tally) in &self.sockets {
            total += tally.losses(socket);
        }
        total
    }

    pub fn status(&self) -> PortStatus {
        let (facts, tallies) = (&self.nic.facts, self.sockets.iter().map(|(_, tally)| tally));
        let mode = match self.fallback {
            _ if self.sockets.is_empty() => "unserved",
            Some(_) => "copy",
            None => "zero-copy",
        };
        PortStatus {
            name: facts.name.clone(),
            driver: facts.driver.clone().unwrap_or_default(),
            up: self.nic.has_link,
            mode: mode.to_owned(),
            mtu: facts.mtu,
            queue_frames: tallies.map(|tally| tally.frames.get()).collect(),
            fallback: self.fallback.clone(),
        }
    }
}
