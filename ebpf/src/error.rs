//! Why a program could not be loaded or attached.

use std::io;

use aya::maps::MapError;
use aya::maps::xdp::XdpMapError;
use aya::programs::ProgramError;
use rustix::thread::{CapabilitySet, capabilities};
use wiresum_protocol::Peer;

use crate::ProgramInfo;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "this build has no XDP programs, because clang was missing; install clang and build again"
    )]
    NotBuilt,
    #[error(
        "XDP needs CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN; run as root, or use the udp engine and transport"
    )]
    NoPrivilege,
    #[error(
        "the kernel rejected an XDP program or map (Linux 6.1 is the oldest that wiresum has been tried on): {0}"
    )]
    Kernel(String),
    #[error("cannot start the thread that loads XDP programs: {0}")]
    Thread(io::Error),
    #[error("the thread that loads XDP programs has ended; restart the switch")]
    LoaderEnded,
    #[error("the host has {0} IPv4 addresses, and an XDP program serves at most {max}; name one in --listen", max = crate::MAX_ADDRESSES)]
    TooManyAddresses(usize),
    #[error(
        "{interface} already has an XDP program ({}), which wiresum will not replace; stop its owner, or use another interface",
        program.as_ref().map_or("on a device above or below it".to_owned(), ProgramInfo::to_string)
    )]
    Occupied {
        interface: String,
        program: Option<ProgramInfo>,
    },
    #[error(
        "the driver of {interface} has no native XDP; use another interface, or the udp engine and transport"
    )]
    NoNativeXdp { interface: String },
    #[error(
        "the driver of {interface} cannot send frames that XDP redirects to it; use another interface or engine"
    )]
    NoRedirects { interface: String },
    #[error(
        "the driver of {interface} refused the XDP program: {}",
        reason.clone().unwrap_or_else(|| format!("{source}; it may say more in `dmesg`"))
    )]
    Attach {
        interface: String,
        source: io::Error,
        /// In the driver's own words.
        reason: Option<String>,
    },
}

/// The refusal for a peer whose datagrams reach the switch's socket without meeting its program.
pub fn missed_program(peer: Peer) -> String {
    let remote = *peer.remote.ip();
    let cause = match remote.is_loopback() || remote == peer.local {
        true => "they come from the switch's own host; use --engine udp for that".to_owned(),
        false => format!(
            "they come on an interface that it does not serve; `ip route get {remote}` on the \
             switch's host names the one to add with --iface"
        ),
    };
    format!("packets from {remote} do not pass the switch's XDP program: {cause}")
}

macro_rules! from_aya {
    ($($kind:ty),*) => {$(
        impl From<$kind> for Error {
            fn from(error: $kind) -> Error {
                Error::from_aya(error)
            }
        }
    )*};
}

from_aya!(MapError, XdpMapError, ProgramError);

impl Error {
    /// Sorts one of aya's errors by its root cause.
    pub(crate) fn from_aya(error: impl std::error::Error + 'static) -> Error {
        let chain =
            || std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
        let mut codes = chain().filter_map(|e| e.downcast_ref::<io::Error>()?.raw_os_error());
        if codes.any(|code| code == libc::EPERM || (code == libc::EACCES && lacks_perfmon())) {
            return Error::NoPrivilege;
        }
        let causes = Vec::from_iter(chain().map(|cause| abridge(&cause.to_string())));
        Error::Kernel(causes.join(": "))
    }
}

/// Whether the verifier forbids this process arithmetic on pointers, which every program does.
fn lacks_perfmon() -> bool {
    let either = CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN;
    capabilities(None).is_ok_and(|sets| !sets.effective.intersects(either))
}

/// A verifier's log has a line for each step, and says what is wrong at its end.
fn abridge(text: &str) -> String {
    let is_statistics =
        |line: &str| line.starts_with("verification time") || line.starts_with("stack depth");
    let lines = text.split(char::is_control);
    let lines = Vec::from_iter(lines.filter(|line| !line.is_empty() && !is_statistics(line)));
    match lines[..] {
        [first, .., step, verdict, _summary] => format!("{first} … {step}; {verdict}"),
        _ => lines.join(" "),
    }
}
