//! The program that feeds the `afxdp` engine's sockets, and its twin that only forwards.

use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd};

use aya::EbpfLoader;
use aya::maps::{Array, HashMap, MapData, XskMap};

use crate::door::Doors;
use crate::layout::Listener;
use crate::object::{self, Object};
use crate::{Attachment, Error};

/// Takes the datagrams for one port of some addresses, on any number of interfaces.
pub struct Intake {
    doors: Doors,
    interfaces: HashMap<MapData, u32, [u32; 2]>,
    sockets: XskMap<MapData>,
    used: u32,
}

impl Intake {
    /// Loads a program that hands them to AF_XDP sockets, with room for `queues` in all.
    pub fn load(addresses: &[Ipv4Addr], port: u16, queues: u32) -> Result<Intake, Error> {
        Intake::load_program("wiresum_intake", addresses, port, queues)
    }

    /// Loads a program that sends each of them straight back.
    pub fn reflector(addresses: &[Ipv4Addr], port: u16) -> Result<Intake, Error> {
        Intake::load_program("wiresum_reflect", addresses, port, 1)
    }

    fn load_program(
        name: &'static str,
        addresses: &[Ipv4Addr],
        port: u16,
        queues: u32,
    ) -> Result<Intake, Error> {
        let listener = Listener::new(addresses, port)?;
        let mut object = Object::open(
            EbpfLoader::new()
                .map_max_entries("interfaces", queues)
                .map_max_entries("sockets", queues),
            object::INTAKE,
        )?;
        let program = object.load(name)?;
        let mut settings: Array<_, Listener> = object.take_map("listener")?;
        settings.set(0, listener, 0).map_err(Error::from_aya)?;
        Ok(Intake {
            doors: Doors::new(&mut object, name, &program)?,
            interfaces: object.take_map("interfaces")?,
            sockets: object.take_map("sockets")?,
            used: 0,
        })
    }

    /// Gives an interface its sockets, in the order of its queues.
    pub fn add_sockets(&mut self, interface: u32, sockets: &[BorrowedFd]) -> Result<(), Error> {
        let first = self.used;
        for socket in sockets {
            self.sockets
                .set(self.used, socket.as_raw_fd(), 0)
                .map_err(Error::from_aya)?;
            self.used += 1;
        }
        self.interfaces
            .insert(interface, [first, self.used - first], 0)
            .map_err(Error::from_aya)
    }

    pub fn attach(&self, name: &str, index: u32) -> Result<Attachment, Error> {
        Attachment::new(self.doors.open(index)?, name, index)
    }
}
