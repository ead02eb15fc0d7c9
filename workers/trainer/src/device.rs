//! Trying a device, and sharing a host's GPUs among its ranks.

use crate::collectives::World;
use crate::{Device, Error};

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

    /// This rank's number among those on its host that use a GPU, if it does. Every rank calls it.
    pub(crate) fn gpu_rank(self, world: &World) -> Result<Option<usize>, Error> {
        let host = (self == Self::Gpu).then(|| {
            let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
            twox_hash::XxHash3_64::oneshot(&boot) | 1
        });
        let hosts = world.allgather(&[host.unwrap_or(0)])?;
        let before = &hosts[..world.rank];
        Ok(host.map(|host| before.iter().filter(|&&other| other == host).count()))
    }
}
