//! What a rank computes on.

use std::fmt;
use std::str::FromStr;

use crate::collectives::gather;
use crate::{Error, Exchange};

/// What runs a rank's kernel. The ranks of a job need not agree on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// One core.
    #[default]
    Cpu,
    /// A GPU, through Vulkan. The variable `WIRESUM_GPU` picks one by number or name.
    Gpu,
}

impl Device {
    /// Tries the device. It returns a caveat if the device works but the user should hear more.
    pub fn probe(self) -> Result<Option<String>, Error> {
        self.validate()?;
        #[cfg(feature = "gpu")]
        if self == Self::Gpu {
            return crate::kernel::gpu::probe();
        }
        Ok(None)
    }

    pub(crate) fn validate(self) -> Result<(), Error> {
        if self == Self::Gpu && !cfg!(feature = "gpu") {
            return Err(Error::Invalid(
                "this build has no GPU kernels; build it with `cargo build --release --features gpu`, \
                 or give --device cpu"
                    .into(),
            ));
        }
        Ok(())
    }

    /// This rank's number among those on its host that use a GPU, if it does. Every rank calls it.
    pub(crate) fn gpu_seat(self, exchange: &mut impl Exchange) -> Result<Option<usize>, Error> {
        let host = (self == Self::Gpu).then(|| {
            let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
            twox_hash::XxHash3_64::oneshot(&boot) | 1
        });
        let hosts = gather(exchange, &[host.unwrap_or(0)])?;
        let before = &hosts[..exchange.rank()];
        Ok(host.map(|host| before.iter().filter(|&&other| other == host).count()))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
        })
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "cpu" => Ok(Self::Cpu),
            "gpu" => Ok(Self::Gpu),
            _ => Err(Error::Invalid(format!(
                "there is no device {name:?}; choose cpu or gpu"
            ))),
        }
    }
}
