//! Reading a key file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use wiresum_protocol::Key;

const MAX_LEN: usize = 4096;

/// The error is a sentence for the user.
pub fn read_key(path: &Path) -> Result<Key, String> {
    let (mut secret, shown) = (Vec::new(), path.display());
    let read =
        File::open(path).and_then(|file| file.take(MAX_LEN as u64 + 1).read_to_end(&mut secret));
    read.map_err(|error| format!("cannot read the key file {shown}: {error}"))?;
    Key::new(&secret).filter(|_| secret.len() <= MAX_LEN).ok_or_else(|| {
        format!("the key file {shown} must hold {} to {MAX_LEN} bytes; make one with `head -c 32 /dev/urandom | base64`", Key::MIN_LEN)
    })
}
