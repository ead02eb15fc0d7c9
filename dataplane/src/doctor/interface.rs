//! An interface as the doctor describes it, and what XDP would make of it.

use serde::Serialize;
use wiresum_ebpf::{Device, Error as XdpError};
use wiresum_netio::nic::{Advice, Cpus};
use wiresum_netio::{Interface, Nic, XdpUse, ZeroCopy, allowed_cpus};

use super::readiness::Readiness;
use crate::Error;

#[derive(Debug, Serialize)]
pub(super) struct InterfaceReport {
    pub name: String,
    pub up: bool,
    pub driver: Option<String>,
    pub mtu: u32,
    pub receive_queues: u32,
    /// These three are `None` where the kernel does not tell.
    pub native_xdp: Option<bool>,
    pub xdp_redirect: Option<bool>,
    pub zero_copy: Option<bool>,
    pub no_zero_copy_reason: Option<String>,
    /// The longest IP packet of the `xdp` and `afxdp` engines.
    pub single_buffer_mtu: u32,
    pub xdp_program_id: Option<u32>,
    pub xdp_program_name: Option<String>,
    pub facts: Nic,
    pub tuning: Vec<Advice>,
    #[serde(skip)]
    pub device: Device,
}

impl InterfaceReport {
    pub fn read(interface: &Interface) -> Result<InterfaceReport, Error> {
        let device = interface.device().map_err(Error::device)?;
        let nic = Nic::read(interface).map_err(Error::device)?;
        let program = device.program.as_ref();
        let allowed = allowed_cpus().unwrap_or_default().into_iter();
        let (zero_copy, no_zero_copy_reason) = match nic.zero_copy() {
            ZeroCopy::Try { .. } => (nic.xdp.map(|_| true), None),
            ZeroCopy::No(reason) => (Some(false), Some(reason)),
        };
        Ok(InterfaceReport {
            name: nic.name.clone(),
            up: device.is_up,
            driver: nic.driver.clone(),
            mtu: nic.mtu,
            receive_queues: nic.receive_queues(),
            native_xdp: device.has_native_xdp(),
            xdp_redirect: nic.xdp.map(|xdp| xdp.redirect),
            zero_copy,
            no_zero_copy_reason,
            single_buffer_mtu: nic.single_buffer_mtu(),
            xdp_program_id: program.map(|program| program.id),
            xdp_program_name: program.and_then(|program| program.name.clone()),
            tuning: nic.advice(&Cpus::from_iter(allowed.map(|cpu| cpu as u32))),
            facts: nic,
            device,
        })
    }

    /// Foresees what the driver would say to a program, and what it would then do.
    pub fn check(&self, usage: XdpUse, readiness: &mut Readiness) {
        let (name, nic) = (&self.name, &self.facts);
        if let program @ Some(_) = self.device.program.clone() {
            let interface = name.clone();
            readiness.add_problem(XdpError::Occupied { interface, program });
        }
        let refusal = nic.foresee_refusal().or_else(|| {
            let interface = name.clone();
            (self.native_xdp == Some(false))
                .then(|| XdpError::NoNativeXdp { interface }.to_string())
        });
        let hazard = nic.check(usage).err();
        let problems = Vec::from_iter(refusal.into_iter().chain(hazard));
        if !problems.is_empty() {
            return problems
                .into_iter()
                .for_each(|it| readiness.add_problem(it));
        }
        if self.native_xdp.is_none() && !nic.has_known_driver() {
            readiness.advise(format!(
                "before Linux 6.3 only starting it shows whether {name} has native XDP"
            ));
        }
        // Some drivers announce redirection only while they have a program.
        if self.xdp_redirect == Some(false) {
            readiness.advise(format!(
                "the driver of {name} does not announce XDP redirect, which this needs"
            ));
        }
        if self.single_buffer_mtu < self.mtu {
            readiness.advise(format!(
                "on {name} its packets keep to one buffer, of {} bytes; the host's are not limited",
                self.single_buffer_mtu
            ));
        }
        if let (XdpUse::Socket, Some(reason)) = (usage, &self.no_zero_copy_reason) {
            readiness.advise(format!("each frame is copied: {reason}"));
        }
    }
}
