//! A worker's way to the switch.

mod afxdp;
mod reply_queues;
mod roce;
mod sources;
mod traits;
mod transport;
mod udp;

use afxdp::AfXdpPort;
use roce::RocePort;
pub use sources::Sources;
pub use traits::Port;
pub use transport::{PortUser, Route, Transport};
pub use udp::UdpPort;
