// Shared with the C programs: build.rs passes these to clang.

/// What fits a one-page frame, which is all that XDP can broadcast: an MTU of 3,484.
pub const MAX_PAYLOAD: usize = 3416;
/// The most local addresses that a switch listens on.
pub const MAX_ADDRESSES: usize = 4096;
/// The most interfaces that it attaches to.
pub const MAX_INTERFACES: usize = 256;
/// The most receive queues that the `afxdp` engine serves, over all its NICs.
pub const MAX_SOCKETS: usize = 16_384;
/// The most of one NIC, for a worker.
pub const MAX_QUEUES: usize = 4096;
/// How often the program that shows the cost of the kernel's clock reads it.
pub const CLOCK_READINGS: u32 = 100;
