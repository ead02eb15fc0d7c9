//! Loss, duplication and reordering on the bridge, with a count of each.
//!
//! Not every kernel has netem, so a delay line is a veth pair behind a token bucket. A few filler
//! frames go round it for ever, and any other frame has to queue behind them.

use std::net::{Ipv4Addr, UdpSocket};

use super::Network;
use super::sampling::{hook, sample, sampling};
use super::tool::{IP, NFT, TC};
use crate::Error;

const TABLE: &str = "netdev faults";
const FILLER_BYTES: u32 = 8000;

struct DelayLine {
    name: &'static str,
    /// The third byte of its addresses.
    subnet: u8,
    bytes_per_second: u32,
    fillers: u32,
}

/// Holds a frame for 2 ms or more, in which hundreds overtake it.
const SHORT: DelayLine = DelayLine {
    name: "short",
    subnet: 1,
    bytes_per_second: 4_000_000,
    fillers: 2,
};
/// Holds a frame for about 2 s or more, which can outlast its job.
const LONG: DelayLine = DelayLine {
    name: "long",
    subnet: 2,
    bytes_per_second: 32_000,
    fillers: 9,
};

/// The faults that were injected. A batch that the sender's stack has not yet cut up counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FaultCounts {
    pub lost: u64,
    /// Held for milliseconds, while later frames went on.
    pub reordered: u64,
    /// Passed on, and copied to come again milliseconds later.
    pub duplicated: u64,
    /// Copies that came seconds later.
    pub late: u64,
}

/// Injects faults into frames in both directions between the workers and the switch.
pub struct FaultInjector<'a>(&'a Network);

impl<'a> FaultInjector<'a> {
    /// The network must have a single NIC. It does nothing before [`FaultInjector::set_probability`].
    pub fn install(network: &'a Network) -> Result<FaultInjector<'a>, Error> {
        let rules = format!(
            "table {TABLE} {{
                counter lost {{}}; counter reordered {{}}; counter duplicated {{}}; counter late {{}}
                chain inject {{
                    numgen random mod 4 0 counter name lost drop
                    numgen random mod 3 0 {short} counter name reordered fwd to \"short\"
                    numgen random mod 2 0 {short} counter name duplicated dup to \"short\" accept
                    {long} dup to \"long\"
                }}
                {}
                {}
                {}
            }}",
            SHORT.exit(""),
            LONG.exit("counter name late"),
            sampling(network),
            // Two rules share the short line.
            short = SHORT.admission(4),
            long = LONG.admission(2),
        );
        network.at_bridge(|| {
            [SHORT, LONG].iter().try_for_each(DelayLine::create)?;
            NFT.batch(&["--file", "-"], &[rules])?;
            [SHORT, LONG].iter().try_for_each(DelayLine::fill)
        })??;
        Ok(FaultInjector(network))
    }

    /// From now on each frame meets one of the four faults with this probability.
    pub fn set_probability(&self, probability: f64) -> Result<(), Error> {
        self.0
            .at_bridge(|| sample(TABLE, probability, "jump inject"))?
    }

    pub fn counts(&self) -> Result<FaultCounts, Error> {
        let listing = self.0.at_bridge(|| NFT.run(&["list", "counters"], ""))??;
        let words: Vec<_> = listing.split_whitespace().collect();
        let count = |name| {
            let mut fields = words.windows(4);
            let counter = fields.find(|field| field[..3] == [name, "{", "packets"]);
            let count = counter.and_then(|field| field[3].parse().ok());
            count.ok_or_else(|| NFT.failed(format!("it lists no counter {name:?}")))
        };
        Ok(FaultCounts {
            lost: count("lost")?,
            reordered: count("reordered")?,
            duplicated: count("duplicated")?,
            late: count("late")?,
        })
    }
}

impl DelayLine {
    fn address(&self, host: u8) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, self.subnet, host)
    }

    /// A veth pair whose far end is a port of the bridge.
    fn create(&self) -> Result<(), Error> {
        let (name, near, far) = (self.name, self.address(1), self.address(2));
        let links = [
            format!("link add name {name} mtu 9000 type veth peer name {name}-end mtu 9000"),
            format!("link set dev {name}-end master br0 up"),
            format!("link set dev {name}-end type bridge_slave learning off flood off"),
            format!("link set dev {name} up"),
            format!("address add {near}/24 dev {name}"),
            format!("neighbour add {far} lladdr 02:00:00:00:00:01 dev {name} nud permanent"),
        ];
        IP.batch(&["-batch", "-"], &links)?;
        let (rate, burst) = (self.bytes_per_second, FILLER_BYTES + 200);
        let bucket = format!("qdisc add dev {name} root tbf rate {rate}bps burst {burst} limit 4m");
        TC.batch(&["-batch", "-"], &[bucket])
    }

    /// Lets in one `share` of the line's rate, so that its queue never overflows.
    fn admission(&self, share: u32) -> String {
        let rate = self.bytes_per_second / share;
        format!("limit rate {rate} bytes/second burst 64 kbytes")
    }

    /// Sends fillers round again, and applies `rule` to the frames that leave.
    fn exit(&self, rule: &str) -> String {
        let (name, fillers) = (self.name, self.address(2));
        let rules = format!("ip daddr {fillers} fwd to \"{name}\"; {rule} accept");
        hook(&format!("{name}-end"), &rules)
    }

    fn fill(&self) -> Result<(), Error> {
        let filler = [0; FILLER_BYTES as usize];
        UdpSocket::bind((self.address(1), 0))
            .and_then(|socket| {
                let send = |_| socket.send_to(&filler, (self.address(2), 9)).map(drop);
                (0..self.fillers).try_for_each(send)
            })
            .map_err(Error::io("fill a delay line"))
    }
}
