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
    flow: Array<MapData, Addresses>,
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
        let mut steering = Steering {
            program,
            flow: object.take_map("flow")?,
            sockets: object.take_map("sockets")?,
        };
        steering.follow(remote, local)?;
        Ok(steering)
    }

    /// Takes the datagrams from `remote` to `local` from now on, and no others.
    pub fn follow(&mut self, remote: SocketAddrV4, local: SocketAddrV4) -> Result<(), Error> {
        let flow = Addresses::new(remote, local);
        self.flow.set(0, flow, 0).map_err(Error::from_aya)
    }

    pub fn add_socket(&mut self, queue: u32, socket: RawFd) -> Result<(), Error> {
        self.sockets.set(queue, socket, 0).map_err(Error::from_aya)
    }

    pub fn attach(&self, name: &str, index: u32) -> Result<Attachment, Error> {
        Attachment::new(
            self.program.try_clone().map_err(Error::from_aya)?,
            name,
            index,
        )
    }
}
