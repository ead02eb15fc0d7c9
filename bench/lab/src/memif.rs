//! A memif link from each worker to the switch: shared memory, which needs no privileges.

use std::path::{self, PathBuf};
use std::process;

use crate::{Error, Scratch};

/// Each link is a port of the switch's, and DPDK has this many.
pub(crate) const MAX_LINKS: usize = 32;
/// What a Unix socket's address holds.
const MAX_PATH: usize = 107;

#[derive(Debug)]
pub(crate) struct MemifLinks {
    /// A file, as any user could reach an abstract socket, and a memif server trusts its clients.
    socket: PathBuf,
    _folder: Scratch,
}

impl MemifLinks {
    pub(crate) fn new() -> Result<MemifLinks, Error> {
        let folder = Scratch::new()?;
        let socket = path::absolute(folder.path().join("memif"));
        let socket = socket.map_err(Error::io("find the temporary folder"))?;
        let fits = |path: &str| path.len() <= MAX_PATH && !path.contains([',', '=', '[', '\'']);
        match socket.to_str().is_some_and(fits) {
            true => Ok(MemifLinks {
                socket,
                _folder: folder,
            }),
            false => Err(Error::Invalid(format!(
                "DPDK cannot have a socket at {socket:?}; set TMPDIR to a short and plain path"
            ))),
        }
    }

    /// The switch's end of a link, as `--vdev` takes it.
    pub(crate) fn server(&self, rank: usize) -> String {
        self.vdev("server", rank)
    }

    /// A rank's `--eal-args`. The EAL's own threads go on `cpu`.
    pub(crate) fn eal_args(&self, rank: usize, cpu: usize) -> String {
        format!(
            "--no-huge -m 64 --no-pci --no-shconf --no-telemetry --log-level=error \
             --lcores=0@{cpu} --file-prefix=wiresum-{}-{rank} --vdev '{}'",
            process::id(),
            self.vdev("client", rank)
        )
    }

    fn vdev(&self, role: &str, rank: usize) -> String {
        let socket = self.socket.display();
        format!("net_memif{rank},role={role},id={rank},socket={socket},socket-abstract=no")
    }
}
