//! The program that feeds a worker's AF_XDP sockets.

use std::net::SocketAddrV4;
use std::os::fd::RawFd;

use aya::EbpfLoader;
use aya::maps::{Array, MapData, XskMap};
use aya::programs::ProgramFd;

use crate::layout::Addresses;
use crate::object::{self, Object};
use crate::{Attachment, Error};

pub struct Steering {
    program: ProgramFd,
    sockets: XskMap<MapData>,
}

impl Steering {
    /// Loads a program that takes the datagrams from `remote` to `local`.
    pub fn load(remote: SocketAddrV4, local: SocketAddrV4, queues: u32) -> Result<Steering, Error> {
        let mut object = Object::open(
            EbpfLoader::new().map_max_entries("sockets", queues),
            object::STEER,
        )?;
        let program = object.load("wiresum_steer")?;
        let mut flow: Array<_, Addresses> = object.take_map("flow")?;
        flow.set(0, Addresses::new(remote, local), 0)
            .map_err(Error::from_aya)?;
        Ok(Steering {
            program,
            sockets: object.take_map("sockets")?,
        })
    }

    pub fn add_socket(&mut self, queue: u32, socket: RawFd) -> Result<(), Error> {
        self.sockets.set(queue, socket, 0).map_err(Error::from_aya)
    }

    pub fn attach(&self, name: &str, index: u32) -> Result<Attachment, Error> {
        Attachment::new(&self.program, name, index)
    }
}
