//! A namespace, and the commands that will configure it. They are gathered first so that each
//! program starts once for a namespace, not once for a link.

use std::thread;
use std::time::{Duration, Instant};

use super::namespace::Namespace;
use super::tool::{ETHTOOL, IP, NFT, TC};
use crate::Error;

const LINK_UP_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct NamespaceSetup {
    pub(super) namespace: Namespace,
    pub(super) ip: Vec<String>,
    pub(super) tc: Vec<String>,
    pub(super) nft: Vec<String>,
    /// Each is a device and the arguments of `ethtool --features` for it.
    pub(super) features: Vec<String>,
}

impl NamespaceSetup {
    pub(super) fn new() -> Result<NamespaceSetup, Error> {
        Ok(NamespaceSetup {
            namespace: Namespace::new()?,
            ip: vec!["link set lo up".into()],
            tc: Vec::new(),
            nft: Vec::new(),
            features: Vec::new(),
        })
    }

    pub(super) fn configure(&self) -> Result<(), Error> {
        self.namespace.run(|| {
            IP.batch(&["-batch", "-"], &self.ip)?;
            for line in &self.features {
                let arguments: Vec<_> = ["--features"].into_iter().chain(line.split(' ')).collect();
                ETHTOOL.run(&arguments, "")?;
            }
            TC.batch(&["-batch", "-"], &self.tc)?;
            NFT.batch(&["--file", "-"], &self.nft)
        })?
    }
}

/// Those of the calling thread's namespace. The kernel notices a carrier in the background, and
/// until then a link drops what it is given.
pub(super) fn await_links() -> Result<(), Error> {
    let start = Instant::now();
    loop {
        let links = IP.run(&["-brief", "link", "show"], "")?;
        let Some(down) = links.lines().find(|line| is_down(line)) else {
            return Ok(());
        };
        if start.elapsed() > LINK_UP_LIMIT {
            return Err(IP.failed(format!("a link did not come up: {down}")));
        }
        thread::sleep(Duration::from_millis(2));
    }
}

/// Tunnel modules put devices of their own, which stay off, into every namespace.
fn is_down(line: &str) -> bool {
    let state = line.split_whitespace().nth(1);
    let switched_on = line.split(['<', ',', '>']).skip(1).any(|flag| flag == "UP");
    switched_on && !matches!(state, Some("UP" | "UNKNOWN"))
}
