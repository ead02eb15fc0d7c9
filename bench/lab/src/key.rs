//! The key that a lab makes for itself, since other users of the host can reach loopback too.

use std::path::{self, Path, PathBuf};

use crate::{Error, Scratch};

#[derive(Debug)]
pub(crate) struct LabKey {
    path: PathBuf,
    _folder: Scratch,
}

impl LabKey {
    pub(crate) fn new() -> Result<LabKey, Error> {
        let _folder = Scratch::new()?;
        // A rank may change its folder before it joins.
        let path = path::absolute(_folder.path().join("key"));
        let path = path.map_err(Error::io("find the temporary folder"))?;
        wiresum_dataplane::make_key(&path).map_err(Error::Key)?;
        Ok(LabKey { path, _folder })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}
