//! Explicit congestion notification (RFC 3168): the low two bits of IP's type of service.

/// ECT(0), which lets a full queue mark the packet instead of dropping it.
pub const CAPABLE: u8 = 0b10;
const CONGESTION_EXPERIENCED: u8 = 0b11;

#[inline(always)]
pub fn is_marked(type_of_service: u8) -> bool {
    type_of_service & CONGESTION_EXPERIENCED == CONGESTION_EXPERIENCED
}

/// A datagram as it arrived.
#[derive(Clone, Copy, Debug)]
pub struct Received<'a> {
    pub bytes: &'a [u8],
    /// Whether a queue on its way has marked it.
    pub is_marked: bool,
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Received<'a> {
    #[inline(always)]
    fn from(bytes: &'a T) -> Received<'a> {
        Received {
            bytes: bytes.as_ref(),
            is_marked: false,
        }
    }
}
