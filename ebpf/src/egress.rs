//! The tracepoint programs of `bpf/egress.h`, which count replies that never leave.

use std::collections::BTreeSet;

use aya::maps::{HashMap, MapData};
use aya::programs::raw_trace_point::RawTracePointLink;

use crate::object::Object;
use crate::{Device, Error};

pub(crate) struct EgressCounter {
    _redirects: RawTracePointLink,
    transmissions: Option<RawTracePointLink>,
    device_maps: HashMap<MapData, u32, u8>,
}

impl EgressCounter {
    /// For an object that includes that header, before any of its maps is taken.
    pub(crate) fn attach(object: &mut Object) -> Result<EgressCounter, Error> {
        Ok(EgressCounter {
            _redirects: object.trace("wiresum_unsent", "xdp_redirect_err")?,
            transmissions: None,
            device_maps: object.take_map("device_maps")?,
        })
    }

    /// Counts the frames that an interface's driver refuses. That costs about 0.1 µs for each bulk,
    /// and is left to a veth, which has them in its own `tx_dropped`.
    pub(crate) fn watch_driver(&mut self, object: &mut Object, index: u32) -> Result<(), Error> {
        let counts_itself = || Device::read(index).is_ok_and(|device| device.is_a("veth"));
        if self.transmissions.is_none() && !counts_itself() {
            self.transmissions = Some(object.trace("wiresum_sent", "xdp_devmap_xmit")?);
        }
        Ok(())
    }

    /// Counts the failed redirects to the maps with these ids.
    pub(crate) fn watch(&mut self, maps: &BTreeSet<u32>) -> Result<(), Error> {
        (maps.iter()).try_for_each(|id| Ok(self.device_maps.insert(id, 0, 0)?))
    }

    pub(crate) fn forget(&mut self, maps: &BTreeSet<u32>) {
        for id in maps {
            // It fails only for an entry that a failed install never made.
            let _ = self.device_maps.remove(id);
        }
    }
}
