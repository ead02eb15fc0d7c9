//! What became of the ports' frames, and whether their links are up.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use wiresum_protocol::switch::{Counters, Event};
use wiresum_protocol::wire::status::PortStatus;

use super::af_packet;
use super::config::AF_XDP_DRIVER;
use super::port::{OpenPorts, Port};
use super::shim::PortStats;
use crate::hardware::{describe_nic, pci_id};

/// DPDK's word for the speed of a link whose driver does not say.
const UNKNOWN_SPEED: u32 = u32::MAX;

/// It keeps the ports open, and must be used in their network namespace.
pub struct Monitor {
    opened: Arc<OpenPorts>,
    reports: Vec<DriverCounts>,
}

/// What others have counted for one port.
#[derive(Default)]
struct DriverCounts {
    /// Some NICs count from when they were powered.
    first: PortStats,
    latest: PortStats,
    socket_drops: u64,
}

impl Monitor {
    pub(super) fn new(opened: &Arc<OpenPorts>) -> Monitor {
        let reports = opened.ports.iter().map(|port| {
            let mut reports = DriverCounts::default();
            reports.read(opened, port);
            // So far a packet socket has had all the host's traffic, and no reader.
            (reports.first, reports.socket_drops) = (reports.latest, 0);
            reports
        });
        Monitor {
            reports: reports.collect(),
            opened: Arc::clone(opened),
        }
    }

    /// The frames lost on all ports since it was made, by cause.
    pub fn losses(&mut self) -> Counters {
        let mut losses = Counters::default();
        for (port, reports) in self.opened.ports.iter().zip(&mut self.reports) {
            reports.read(&self.opened, port);
            reports.add_to(&mut losses, &port.info.driver);
            let counts = &port.counts;
            losses[Event::SplitFrame] += counts.too_long_to_receive.load(Relaxed);
            losses[Event::TxError] += counts.too_long_to_send.load(Relaxed);
            losses[Event::NoBuffer] += counts.no_buffer.load(Relaxed);
            losses[Event::TxRingFull] += counts.ring_full.load(Relaxed);
        }
        losses
    }

    pub fn ports(&self) -> impl Iterator<Item = PortStatus> {
        self.opened.ports.iter().map(|port| {
            let link = &port.info;
            let (up, pci_id, mbit_per_s) = match &link.interface {
                // The virtual drivers report a link that is always up, and a speed of their own.
                Some(it) => {
                    let (nic, device) = (describe_nic(&it.name), it.device());
                    (
                        device.is_ok_and(|it| it.is_running),
                        nic.pci_id,
                        nic.mbit_per_s,
                    )
                }
                None => {
                    // SAFETY: the port is open while `opened` is held.
                    let speed = unsafe { (self.opened.shim.link_speed)(port.id) };
                    let is_known = link.is_pci && speed != 0 && speed != UNKNOWN_SPEED;
                    (speed != 0, pci_id(&link.name), is_known.then_some(speed))
                }
            };
            PortStatus {
                name: link.name.clone(),
                driver: link.driver.clone(),
                pci_id,
                mbit_per_s,
                up,
                mode: link.mode.clone(),
                mtu: link.mtu as u32,
                queue_frames: port.counts.received(),
                fallback: Some(link.fallbacks.join(". ")).filter(|it| !it.is_empty()),
            }
        })
    }
}

impl DriverCounts {
    fn read(&mut self, opened: &OpenPorts, port: &Port) {
        // SAFETY: the port is open while `opened` is held. A failure leaves `latest` as it was.
        unsafe { (opened.shim.read_stats)(port.id, &mut self.latest) };
        let drops = port.sockets.iter().map(af_packet::take_drops);
        self.socket_drops += drops.filter_map(io::Result::ok).sum::<u64>();
    }

    fn add_to(&self, losses: &mut Counters, driver: &str) {
        let since = |of: fn(&PortStats) -> u64| of(&self.latest).saturating_sub(of(&self.first));
        // Later releases read a packet socket's drops too. Each reading clears them.
        let missed = match driver {
            af_packet::DRIVER | AF_XDP_DRIVER => Event::RxRingFull,
            _ => Event::NicMissed,
        };
        losses[missed] += since(|it| it.missed) + self.socket_drops;
        losses[Event::NicError] += since(|it| it.receive_errors);
        losses[Event::NoBuffer] += since(|it| it.no_buffer);
        // That driver's send errors are the frames that its ring refused, which the port has counted.
        if driver != AF_XDP_DRIVER {
            losses[Event::TxError] += since(|it| it.send_errors);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_a_drivers_counts_has_one_cause_and_runs_from_the_start() {
        let stats = |base| PortStats {
            missed: base,
            receive_errors: 2 * base,
            no_buffer: 3 * base,
            send_errors: 4 * base,
        };
        let counts = |driver, socket_drops| {
            let reports = DriverCounts {
                first: stats(100),
                latest: stats(101),
                socket_drops,
            };
            let mut losses = Counters::default();
            reports.add_to(&mut losses, driver);
            use Event::*;
            [NicMissed, RxRingFull, NicError, NoBuffer, TxError].map(|event| losses[event])
        };
        assert_eq!(counts("net_ice", 0), [1, 0, 2, 3, 4]);
        assert_eq!(counts("net_af_packet", 7), [0, 8, 2, 3, 4]);
        assert_eq!(counts("net_af_xdp", 0), [0, 1, 2, 3, 0]);
    }
}
