//! The tracepoint programs of `bpf/egress.h`, which count replies that never leave.

use std::collections::BTreeSet;

use aya::maps::{HashMap, MapData};
use aya::programs::raw_trace_point::RawTracePointLink;

use crate::Error;
use crate::object::Object;

pub(crate) struct EgressCounter {
    _links: [RawTracePointLink; 2],
    device_maps: HashMap<MapData, u32, u8>,
}

impl EgressCounter {
    /// For an object that includes that header, before any of its maps is taken.
    pub(crate) fn attach(object: &mut Object) -> Result<EgressCounter, Error> {
        let links = [
            object.trace("wiresum_sent", "xdp_devmap_xmit")?,
            object.trace("wiresum_unsent", "xdp_redirect_err")?,
        ];
        Ok(EgressCounter {
            _links: links,
            device_maps: object.take_map("device_maps")?,
        })
    }

    /// Counts the failed redirects to the maps with these ids.
    pub(crate) fn watch(&mut self, maps: &BTreeSet<u32>) -> Result<(), Error> {
        let mut inserts = maps.iter().map(|id| self.device_maps.insert(id, 0, 0));
        inserts.try_for_each(|outcome| outcome.map_err(Error::from_aya))
    }

    pub(crate) fn forget(&mut self, maps: &BTreeSet<u32>) {
        for id in maps {
            // It fails only for an entry that a failed install never made.
            let _ = self.device_maps.remove(id);
        }
    }
}
