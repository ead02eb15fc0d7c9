//! Bounds that all parties of a federation keep to.

/// The most clients in a federation: a secret is shared over the field of 256 elements.
pub const MAX_CLIENTS: usize = 255;
/// The most peers that gossip. All talk to all at the start and at the end.
pub const MAX_PEERS: usize = 64;
/// The most weights and biases of a model.
pub const MAX_PARAMETERS: usize = 1 << 24;
/// The most for Newton's method, whose sums hold about half their square.
pub const MAX_NEWTON_PARAMETERS: usize = 1024;
pub const MAX_ROUNDS: u32 = 100_000;
/// In a sum of fewer, each client can take its own part off and has the other's.
pub const SAFE_THRESHOLD: usize = 3;
/// The most sums that find the columns' scales under differential privacy. Each costs as much ε as
/// a round.
pub(crate) const PRIVATE_SUMS: u32 = 12;
