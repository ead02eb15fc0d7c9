//! The nftables rules that pick frames at random as they come to the bridge.

use super::Network;
use super::tool::NFT;
use crate::Error;

const PROBABILITY_STEPS: f64 = 1e6;

/// The chains that a table needs for [`sample`]. The network must have a single NIC.
pub(super) fn sampling(network: &Network) -> String {
    let entries = network.bridge_ports();
    let entries = Vec::from_iter(entries.map(|(port, _)| hook(&port, "jump sample")));
    format!("chain sample {{}}\n{}", entries.join("\n"))
}

/// From now on each frame meets `rule` with this probability. Call it at the bridge.
pub(super) fn sample(table: &str, probability: f64, rule: &str) -> Result<(), Error> {
    // `nft` takes no bound that the number cannot reach.
    let draw = match (probability * PROBABILITY_STEPS) as u32 {
        _ if probability >= 1.0 => String::new(),
        steps => format!("numgen random mod {PROBABILITY_STEPS} < {steps}"),
    };
    let rules = [
        format!("flush chain {table} sample"),
        format!("add rule {table} sample {draw} {rule}"),
    ];
    NFT.batch(&["--file", "-"], &rules)
}

pub(super) fn hook(device: &str, rules: &str) -> String {
    format!(
        "chain from-{device} {{ type filter hook ingress device \"{device}\" priority 0; {rules}; }}"
    )
}
