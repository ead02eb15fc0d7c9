//! Starting a port with the best configuration that its driver and the memory allow.

use std::ffi::{CString, c_int};
use std::net::Ipv4Addr;
use std::sync::Arc;

use super::config::{POOL_CACHE, PortConfig, Rings, Sharing};
use super::counters::PortCounters;
use super::eal::{Eal, check};
use super::error::{DeviceError, Error};
use super::port::Port;
use super::preflight::{Privileges, explain_shortage};
use super::shim::Mempool;
use super::{af_packet, seccomp};

const ANY_NODE: c_int = -1;
/// DPDK's own bytes for each buffer.
const BUFFER_OVERHEAD: usize = 320;

fn pool_bytes(count: usize, data_room: usize) -> usize {
    count * (data_room + BUFFER_OVERHEAD)
}

impl Port {
    /// `pooled` is the bytes of all ports' buffers so far, and grows by this one's.
    pub fn start(
        &mut self,
        eal: &Eal,
        queues: usize,
        vlan: Option<u16>,
        pooled: &mut u64,
    ) -> Result<(), Error> {
        match (self.info.sharing, &self.info.interface) {
            (Sharing::Copied, Some(interface)) => af_packet::check_gro(interface)?,
            (Sharing::Isolated, _) => {
                // SAFETY: the port has not started, and `eal` is the right to change it.
                let isolated = check(unsafe { (eal.shim.isolate)(self.id) });
                let advise = |cause| format!("{cause}; name its interface with --iface instead");
                let failed = Error::port("isolate", &self.info.name);
                isolated.map_err(advise).map_err(failed)?;
            }
            _ => {}
        }
        let mut outcome = Ok(());
        let mut configs = self.capabilities.configs(queues, vlan);
        if self.rings == Rings::Deep {
            let mut deep = configs[0];
            deep.setup.receive_ring = self.rings.receive_entries();
            configs.insert(0, deep);
        }
        for config in configs {
            let (mtu, ring) = (config.mtu, config.setup.receive_ring);
            let fallback = outcome.err().map(|error| {
                format!("it has an MTU of {mtu} and rings of {ring}, after this: {error}")
            });
            self.info.fallbacks = Vec::from_iter(fallback);
            outcome = self.apply(eal, config, pooled);
            if outcome.is_ok() {
                break;
            }
        }
        outcome?;
        self.counts = Arc::new(PortCounters::new(queues));
        if self.info.sharing == Sharing::Copied {
            // SAFETY: the driver is `net_af_packet`, and these queues have started.
            let number = |queue| unsafe { (eal.shim.packet_socket)(self.id, queue) };
            let socket = |queue| af_packet::duplicate_socket(number(queue), self.info.capacity);
            let sockets = (0..self.setup.queues).map(socket);
            self.sockets = sockets.collect::<Option<_>>().unwrap_or_default();
        }
        Ok(())
    }

    /// Has an isolated port take UDP to `address`, which may be unspecified, and `udp_port`.
    pub fn take_flow(&self, eal: &Eal, address: Ipv4Addr, udp_port: u16) -> Result<(), Error> {
        let (queues, address) = (self.setup.queues, address.to_bits());
        // SAFETY: the port has started with these queues, and `eal` is the right to change it.
        let taken = check(unsafe { (eal.shim.take_flow)(self.id, queues, address, udp_port) });
        let failed = Error::port("add a flow rule to", &self.info.name);
        taken.map(drop).map_err(failed)
    }

    fn apply(&mut self, eal: &Eal, config: PortConfig, pooled: &mut u64) -> Result<(), Error> {
        let (shim, id, mut setup) = (eal.shim, self.id, config.setup);
        // SAFETY: nothing polls the port yet.
        self.call("configure", || unsafe { (shim.configure)(id, &mut setup) })?;
        let count = self.capabilities.buffers(&setup);
        let total = *pooled + pool_bytes(count, config.data_room) as u64;
        if self.info.is_pci && !self.info.mode.contains("uio") {
            let allowed = Privileges::read().check_for_buffers(total);
            allowed.map_err(Error::unusable(&self.info.name))?;
        }
        let pool = self.make_pool(eal, count, config.data_room)?;
        *pooled = total;
        // SAFETY: the port is configured, and keeps the pool until it has closed.
        let started = self.call("start", || unsafe { (shim.start)(id, &mut setup, pool) });
        started.inspect_err(|_| self.old_pools.push(pool))?;
        (self.setup, self.pool, self.data_room) = (setup, pool, config.data_room);
        self.info.mtu = config.mtu;
        self.info.capacity = setup.receive_ring.into();
        self.info.send_capacity = setup.send_ring.into();
        Ok(())
    }

    /// Makes a call in which the driver may try to change the host's interface.
    fn call(&self, action: &'static str, call: impl FnOnce() -> c_int + Send) -> Result<(), Error> {
        let result = match self.info.interface {
            Some(_) => seccomp::read_only(call)
                .map_err(|error| format!("cannot guard its interface with seccomp: {error}")),
            None => Ok(call()),
        };
        let failed = Error::port(action, &self.info.name);
        result.and_then(check).map(drop).map_err(failed)
    }

    /// On the port's own NUMA node, if that has the memory.
    fn make_pool(&mut self, eal: &Eal, count: usize, data_room: usize) -> Result<Mempool, Error> {
        let name = format!("wiresum{}_{}", self.id, self.old_pools.len());
        let name = CString::new(name).expect("it has no NUL");
        let on = |node| {
            let (mut pool, make) = (Mempool::default(), eal.shim.make_pool);
            let (count, cache) = (count as u32, POOL_CACHE as u32);
            // SAFETY: the name ends in NUL, and the EAL has started.
            let result = unsafe {
                make(
                    name.as_ptr(),
                    count,
                    cache,
                    data_room as u16,
                    node,
                    &mut pool,
                )
            };
            check(result).map(|_| pool).map_err(|cause| (result, cause))
        };
        // Ordinary pages are all counted as the first node's.
        let is_huge = (eal.shim.has_huge_pages)() != 0;
        let node = self.node.as_ref().filter(|_| is_huge).map(|it| it.number);
        if let Some(Ok(pool)) = node.map(on) {
            return Ok(pool);
        }
        let (port, megabytes) = (&self.info.name, pool_bytes(count, data_room) / 1_000_000);
        let pool = on(ANY_NODE).map_err(|(result, cause)| match -result {
            libc::ENOMEM | libc::ENOBUFS if is_huge => {
                Error::unusable(port)(explain_shortage(megabytes))
            }
            libc::ENOMEM | libc::ENOBUFS => {
                Error::unusable(port)(DeviceError::LittleMemory(megabytes))
            }
            _ => Error::port("make buffers for", port)(cause),
        })?;
        self.info.fallbacks.extend(node.map(|node| {
            format!(
                "its buffers are on another NUMA node, as node {node} has not {megabytes} MB of \
                 huge pages free; reserve them with `dpdk-hugepages.py --node {node} --reserve 1G`"
            )
        }));
        Ok(pool)
    }
}
