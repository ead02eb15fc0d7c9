//! One NIC of a switch's port, with its program and the statistics of its sockets.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use wiresum_ebpf::{Device, XskRedirect};
use wiresum_protocol::switch::Counters;
use wiresum_protocol::wire::status::PortStatus;

use super::assign::QueueSocket;
use super::stats::SocketStats;
use super::{UmemConfig, Xsk};
use crate::error::{Error, IoContext};
use crate::{Interface, NicAttachment, NicMonitor, XdpUse};

pub struct NicSockets {
    pub port: u8,
    pub nic: NicMonitor,
    index: u32,
    fallback: Option<String>,
    /// By queue. A thread has the socket itself.
    sockets: Vec<(OwnedFd, Arc<SocketStats>)>,
    _attached: NicAttachment,
}

impl NicSockets {
    pub fn attach(redirect: &XskRedirect, port: u8, device: &Device) -> Result<NicSockets, Error> {
        let nics = [Interface::from(device)];
        let attach = |name: &str, index| redirect.attach(name, index);
        Ok(NicSockets {
            _attached: NicAttachment::new(&nics[0], &nics, XdpUse::Socket, attach)?,
            port,
            // Only now, as virtio adds queues for a program.
            nic: NicMonitor::read(device)?,
            index: device.index,
            fallback: None,
            sockets: Vec::new(),
        })
    }

    /// Adds a socket to `fresh` for each queue that has none.
    pub fn bind(
        &mut self,
        redirect: &mut XskRedirect,
        config: UmemConfig,
        timeout: Duration,
        fresh: &mut Vec<QueueSocket>,
    ) -> Result<(), Error> {
        let (port, nic, count) = (self.port, self.index, self.nic.facts.receive_queues());
        for number in self.sockets.len() as u32..count {
            let mut xsk = Xsk::bind(&self.nic.facts, nic, number, config, timeout)?;
            xsk.expect_any();
            let copy = xsk.as_fd().try_clone_to_owned();
            let copy = copy.during("copy a descriptor")?;
            redirect.add_socket(nic, number, xsk.as_fd())?;
            self.sockets.push((copy, Arc::clone(&xsk.stats)));
            self.fallback = self.fallback.take().or(xsk.fallback.take());
            fresh.push(QueueSocket {
                port,
                nic,
                number,
                xsk,
            });
        }
        Ok(())
    }

    /// For sockets that no thread has any more.
    pub fn close(&mut self, redirect: &mut XskRedirect) {
        redirect.remove_sockets(self.index);
        self.sockets.clear();
        self.fallback = None;
    }

    pub fn losses(&self) -> Counters {
        let mut total = Counters::default();
        for (socket, stats) in &self.sockets {
            total += stats.losses(socket);
        }
        total
    }

    pub fn status(&self) -> PortStatus {
        let (facts, all_stats) = (&self.nic.facts, self.sockets.iter().map(|(_, stats)| stats));
        let mode = match self.fallback {
            _ if self.sockets.is_empty() => "unserved",
            Some(_) => "copy",
            None => "zero-copy",
        };
        PortStatus {
            up: self.nic.has_link,
            mode: mode.to_owned(),
            mtu: facts.mtu,
            queue_frames: all_stats.map(|stats| stats.frames.get()).collect(),
            fallback: self.fallback.clone(),
            ..crate::describe_nic(&facts.name)
        }
    }
}
