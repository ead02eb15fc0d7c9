//! Putting an XDP program on real NICs, and leaving them as they were.

use std::thread;
use std::time::{Duration, Instant};

use wiresum_ebpf::{Attachment, Error as XdpError};

use crate::ethtool::Ethtool;
use crate::{Error, Interface, Nic, XdpUse};

/// Many drivers restart the link to attach a program, and copper takes seconds to negotiate.
const LINK_RETURNS_IN: Duration = Duration::from_secs(10);
const LINK_POLL: Duration = Duration::from_millis(20);

/// A program stays on its interface until this is dropped.
pub struct NicAttachment {
    attachment: Option<Attachment>,
    nics: Vec<Interface>,
}

impl NicAttachment {
    /// Has `attach` put a program on `port`, which is one of `nics` or their bond.
    pub fn new(
        port: &Interface,
        nics: &[Interface],
        usage: XdpUse,
        attach: impl FnOnce(&str, u32) -> Result<Attachment, XdpError>,
    ) -> Result<NicAttachment, Error> {
        let facts: Vec<Nic> = nics.iter().map(Nic::read).collect::<Result<_, _>>()?;
        facts
            .iter()
            .try_for_each(|nic| nic.check(usage))
            .map_err(Error::Misconfigured)?;
        let has_link = |nic: &&Interface| nic.device().is_ok_and(|device| device.has_carrier);
        let linked = Vec::from_iter(nics.iter().filter(has_link));
        let attachment = attach(&port.name, port.index).map_err(|error| explain(error, facts))?;
        let start = Instant::now();
        while !linked.iter().all(has_link) && start.elapsed() < LINK_RETURNS_IN {
            thread::sleep(LINK_POLL);
        }
        Ok(NicAttachment {
            attachment: Some(attachment),
            nics: nics.to_vec(),
        })
    }
}

/// What is known of the driver gives the fix, which its own words never do.
fn explain(error: XdpError, mut facts: Vec<Nic>) -> Error {
    match error {
        XdpError::NoNativeXdp { .. } => {}
        // It was asked, so it has XDP, though some announce none while a setting is in the way.
        XdpError::Attach { .. } => facts
            .iter_mut()
            .for_each(|nic| nic.xdp = nic.xdp.filter(|it| it.native)),
        _ => return error.into(),
    }
    let predicted = facts.iter().find_map(Nic::foresee_refusal);
    predicted.map_or(error.into(), Error::Misconfigured)
}

impl Drop for NicAttachment {
    /// vmxnet3 turns LRO off for a program and leaves it so.
    fn drop(&mut self) {
        self.attachment = None;
        for nic in &self.nics {
            if nic.driver().as_deref() == Some("vmxnet3") {
                Ethtool(&nic.name).restore_offloads();
            }
        }
    }
}
