//! A NIC's facts, kept up to date while it is in use.

use std::time::{Duration, Instant};

use wiresum_ebpf::{Device, Losses};

use super::Nic;
use crate::{Error, Interface};

/// Nothing announces that an interrupt has moved or a ring has changed.
const STALE_AFTER: Duration = Duration::from_secs(10);

pub struct NicMonitor {
    pub facts: Nic,
    pub has_link: bool,
    read_at: Instant,
}

impl NicMonitor {
    pub fn read(device: &Device) -> Result<NicMonitor, Error> {
        Ok(NicMonitor {
            facts: Nic::read(&device.into())?,
            has_link: device.has_carrier,
            read_at: Instant::now(),
        })
    }

    /// Reads the facts again if they may have changed, and then returns those from before. Most
    /// settings restart the link as they change.
    pub fn refresh(&mut self, device: &Device) -> Option<Nic> {
        let (old, queues) = (&self.facts, Interface::from(device).receive_queues());
        let is_fresh = self.read_at.elapsed() < STALE_AFTER
            && (&device.name, device.mtu, device.has_carrier)
                == (&old.name, old.mtu, self.has_link)
            && queues == old.receive_queues();
        // Reading fails for a NIC that has gone meanwhile.
        let new = (!is_fresh).then(|| NicMonitor::read(device))?.ok()?;
        Some(std::mem::replace(self, new).facts)
    }
}

/// What `device` has lost between two readings of its counters, by their meaning for its driver.
pub fn losses_between(old: Losses, new: Losses, driver: &str, has_program: bool) -> Losses {
    // Some drivers start their counters anew when they reset, so only growth counts.
    let grown = |of: fn(Losses) -> u64| of(new).saturating_sub(of(old));
    let mut losses = Losses {
        missed: grown(|it| it.missed),
        errors: grown(|it| it.errors),
        rx_dropped: grown(|it| it.rx_dropped),
        tx_dropped: grown(|it| it.tx_dropped),
    };
    match driver {
        // It counts every `XDP_DROP`, which is how a packet ends that has been added to a sum.
        "virtio_net" if has_program => losses.rx_dropped = 0,
        // It has no other counter for a full ring.
        "ice" => losses.missed += std::mem::take(&mut losses.rx_dropped),
        _ => {}
    }
    losses
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drivers_drop_counter_is_read_by_what_it_puts_there() {
        let dropped = |rx_dropped| Losses {
            rx_dropped,
            ..Losses::default()
        };
        for (driver, has_program, expected) in [
            ("igb", true, (0, 7)),
            ("virtio_net", false, (0, 7)),
            ("virtio_net", true, (0, 0)),
            ("ice", true, (7, 0)),
        ] {
            let losses = losses_between(dropped(3), dropped(10), driver, has_program);
            assert_eq!((losses.missed, losses.rx_dropped), expected, "{driver}");
        }
        assert_eq!(
            losses_between(dropped(3), dropped(1), "igb", true),
            dropped(0)
        );
    }
}
