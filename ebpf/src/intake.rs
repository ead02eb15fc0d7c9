//! The program that feeds the `afxdp` engine's sockets, and its twin that only forwards.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd};

use aya::EbpfLoader;
use aya::maps::{HashMap, MapData, XskMap};
use wiresum_protocol::switch::Counters;

use crate::door::Doors;
use crate::job::{CounterMap, read_counters};
use crate::object::{self, Object};
use crate::{Attachment, Error, Listener};

/// Takes the datagrams for one port of some addresses, on any number of interfaces.
pub struct Intake {
    pub listener: Listener,
    doors: Doors,
    queues: HashMap<MapData, [u32; 2], u32>,
    sockets: XskMap<MapData>,
    /// The interface and the queue at each place of `sockets` that is in use.
    places: BTreeMap<u32, [u32; 2]>,
    counters: CounterMap,
}

impl Intake {
    /// Loads a program that hands them to AF_XDP sockets.
    pub fn load(addresses: &[Ipv4Addr], port: u16) -> Result<Intake, Error> {
        Intake::load_program("wiresum_intake", addresses, port)
    }

    /// Loads a program that sends each of them straight back.
    pub fn reflector(addresses: &[Ipv4Addr], port: u16) -> Result<Intake, Error> {
        Intake::load_program("wiresum_reflect", addresses, port)
    }

    fn load_program(
        name: &'static str,
        addresses: &[Ipv4Addr],
        port: u16,
    ) -> Result<Intake, Error> {
        let mut object = Object::open(&mut EbpfLoader::new(), object::INTAKE)?;
        let program = object.load(name)?;
        Ok(Intake {
            listener: Listener::new(&mut object, addresses, port)?,
            doors: Doors::new(&mut object, name, &program)?,
            queues: object.take_map("queues")?,
            sockets: object.take_map("sockets")?,
            places: BTreeMap::new(),
            counters: object.take_map("counters")?,
        })
    }

    pub fn add_socket(
        &mut self,
        interface: u32,
        queue: u32,
        socket: BorrowedFd,
    ) -> Result<(), Error> {
        let used = (0..).zip(self.places.keys());
        let place = used.take_while(|&(count, &place)| count == place).count() as u32;
        let key = [interface, queue];
        (self.sockets.set(place, socket.as_raw_fd(), 0))
            .and_then(|()| self.queues.insert(key, place, 0))
            .map_err(Error::from_aya)?;
        self.places.insert(place, key);
        Ok(())
    }

    /// For an interface whose sockets are about to close, which takes them out of their map.
    pub fn remove_sockets(&mut self, interface: u32) {
        (self.places).retain(|_, key| key[0] != interface || self.queues.remove(key).is_err());
    }

    /// Of the frames that no socket could be given.
    pub fn counters(&self) -> Counters {
        read_counters(&self.counters)
    }

    pub fn attach(&self, name: &str, index: u32) -> Result<Attachment, Error> {
        Attachment::new(self.doors.open(index)?, name, index)
    }
}
