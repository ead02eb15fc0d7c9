//! The broadcast by which a host finds its switch.

use std::net::Ipv4Addr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Beacon {
    /// The switch's port that it left by. A request must repeat it.
    pub switch_port: u16,
    /// Where the control service is.
    pub controller: Ipv4Addr,
}

impl Beacon {
    pub const UDP_PORT: u16 = 8192;

    pub fn parse(datagram: &[u8]) -> Option<Beacon> {
        let [high, low, address @ ..]: [u8; 6] = datagram.try_into().ok()?;
        Some(Beacon {
            switch_port: u16::from_be_bytes([high, low]),
            controller: address.into(),
        })
    }

    pub fn to_bytes(self) -> [u8; 6] {
        let ([high, low], [a, b, c, d]) =
            (self.switch_port.to_be_bytes(), self.controller.octets());
        [high, low, a, b, c, d]
    }
}
