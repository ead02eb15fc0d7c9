//! The program that feeds a worker's AF_XDP sockets, on one NIC.

use std::net::SocketAddrV4;
use std::os::fd::{AsRawFd, BorrowedFd};

use aya::EbpfLoader;
use aya::maps::{Array, MapData, XskMap};
use aya::programs::ProgramFd;

use crate::maps::{Addresses, LatestMiss, SteeredFlow};
use crate::object::{self, Object};
use crate::{Attachment, Error};

pub struct Steering {
    program: ProgramFd,
    flow: Array<MapData, SteeredFlow>,
    miss: Array<MapData, LatestMiss>,
    misses_seen: u32,
    sockets: XskMap<MapData>,
}

/// What becomes of a frame of the flow on a queue that has no socket.
#[derive(Clone, Copy)]
pub enum MissAction {
    Drop = 1,
    PassToKernel = 2,
}

/// Where such a frame came in.
pub struct Miss {
    pub queue: u32,
    pub own_mac: [u8; 6],
    pub sender_mac: [u8; 6],
}

impl Steering {
    /// Loads a program that takes the datagrams from `remote` to `local`.
    pub fn load(remote: SocketAddrV4, local: SocketAddrV4) -> Result<Steering, Error> {
        let mut object = Object::open(&mut EbpfLoader::new(), object::STEER)?;
        let program = object.load("wiresum_steer")?;
        let mut steering = Steering {
            program,
            flow: object.take_map("flow")?,
            miss: object.take_map("miss")?,
            misses_seen: 0,
            sockets: object.take_map("sockets")?,
        };
        steering.follow(remote, local, MissAction::PassToKernel)?;
        Ok(steering)
    }

    /// Takes the datagrams from `remote` to `local` from now on, and no others.
    pub fn follow(
        &mut self,
        remote: SocketAddrV4,
        local: SocketAddrV4,
        on_miss: MissAction,
    ) -> Result<(), Error> {
        let flow = SteeredFlow {
            addresses: Addresses::new(remote, local),
            miss_action: on_miss as u32,
        };
        Ok(self.flow.set(0, flow, 0)?)
    }

    /// The latest frame that no socket took, if there has been one since the last call.
    pub fn take_stray(&mut self) -> Option<Miss> {
        let miss = self.miss.get(&0, 0).ok()?;
        let is_new = std::mem::replace(&mut self.misses_seen, miss.count) != miss.count;
        is_new.then_some(Miss {
            queue: miss.queue,
            own_mac: miss.destination_mac,
            sender_mac: miss.source_mac,
        })
    }

    pub fn add_socket(&mut self, queue: u32, socket: BorrowedFd) -> Result<(), Error> {
        Ok(self.sockets.set(queue, socket.as_raw_fd(), 0)?)
    }

    pub fn attach(&self, name: &str, index: u32) -> Result<Attachment, Error> {
        let program = self.program.try_clone().map_err(Error::from_aya)?;
        Attachment::new(program, name, index)
    }
}
