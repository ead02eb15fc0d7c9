//! The program that feeds the `afxdp` engine's sockets, and a variant that only forwards.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd};

use aya::EbpfLoader;
use aya::maps::{HashMap, MapData, XskMap};
use wiresum_protocol::switch::Counters;

use crate::dispatcher::DispatcherLoader;
use crate::maps::{CounterMap, read_counters};
use crate::object::{self, Object};
use crate::{Attachment, Error, IngressFilter};

/// Takes the datagrams for one port of some addresses, on any number of interfaces.
pub struct XskRedirect {
    pub listener: IngressFilter,
    dispatchers: DispatcherLoader,
    queues: HashMap<MapData, [u32; 2], u32>,
    sockets: XskMap<MapData>,
    /// The interface and the queue at each index of `sockets` that is in use.
    entries: BTreeMap<u32, [u32; 2]>,
    counters: CounterMap,
}

impl XskRedirect {
    /// Loads a program that hands them to AF_XDP sockets.
    pub fn load(addresses: &[Ipv4Addr], port: u16) -> Result<XskRedirect, Error> {
        XskRedirect::load_program("wiresum_xsk", addresses, port)
    }

    /// Loads a program that sends each of them straight back.
    pub fn reflector(addresses: &[Ipv4Addr], port: u16) -> Result<XskRedirect, Error> {
        XskRedirect::load_program("wiresum_reflect", addresses, port)
    }

    fn load_program(
        name: &'static str,
        addresses: &[Ipv4Addr],
        port: u16,
    ) -> Result<XskRedirect, Error> {
        let mut object = Object::open(&mut EbpfLoader::new(), object::XSK_REDIRECT)?;
        let program = object.load(name)?;
        Ok(XskRedirect {
            listener: IngressFilter::new(&mut object, addresses, port)?,
            dispatchers: DispatcherLoader::new(&mut object, name, &program)?,
            queues: object.take_map("queues")?,
            sockets: object.take_map("sockets")?,
            entries: BTreeMap::new(),
            counters: object.take_map("counters")?,
        })
    }

    pub fn add_socket(
        &mut self,
        interface: u32,
        queue: u32,
        socket: BorrowedFd,
    ) -> Result<(), Error> {
        let used = (0..).zip(self.entries.keys());
        let index = used.take_while(|&(count, &index)| count == index).count() as u32;
        let key = [interface, queue];
        self.sockets.set(index, socket.as_raw_fd(), 0)?;
        self.queues.insert(key, index, 0)?;
        self.entries.insert(index, key);
        Ok(())
    }

    /// For an interface whose sockets are about to close, which takes them out of their map.
    pub fn remove_sockets(&mut self, interface: u32) {
        (self.entries).retain(|_, key| key[0] != interface || self.queues.remove(key).is_err());
    }

    /// Of the frames that no socket could be given.
    pub fn counters(&self) -> Counters {
        read_counters(&self.counters)
    }

    pub fn attach(&self, name: &str, index: u32) -> Result<Attachment, Error> {
        Attachment::new(self.dispatchers.load_for(index)?, name, index)
    }
}
