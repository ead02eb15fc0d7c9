//! A file that can be read several times, decompressed on the way if need be.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;

use niffler::Format;
use twox_hash::XxHash3_64;

use crate::error::{Fault, refuse};

/// How much is read at a time, and how much of a file decides its format.
pub(crate) const BUFFER: usize = 64 << 10;

/// An open file. Holding it open makes every pass see the same file, even if its name is reused.
#[derive(Debug)]
pub(crate) struct Input {
    file: File,
    /// The name of its compression, if it has one that is read.
    compression: Option<&'static str>,
}

impl Input {
    /// Opens `path`, or standard input for `-`. A pipe is first copied to a temporary file.
    pub(crate) fn open(path: &Path) -> Result<Input, Fault> {
        let mut file = if path == Path::new("-") {
            File::from(io::stdin().as_fd().try_clone_to_owned()?)
        } else {
            File::open(path)?
        };
        let kind = file.metadata()?.file_type();
        if kind.is_dir() {
            refuse!("this is a folder; name a data file");
        } else if kind.is_fifo() || kind.is_socket() {
            file = spool(file)?;
        } else if !kind.is_file() {
            refuse!("this is a device; name a data file or a pipe");
        }
        let compression = match compression_of(&head(
            ReadAt {
                file: &file,
                offset: 0,
            }
            .take(8),
        )?) {
            Format::Gzip => Some("gzip"),
            Format::Bzip if cfg!(feature = "bzip2") => Some("bzip2"),
            _ => None,
        };
        Ok(Input { file, compression })
    }

    /// The content from its start.
    pub(crate) fn bytes(&self) -> Bytes<'_> {
        let raw = ReadAt {
            file: &self.file,
            offset: 0,
        };
        let source: Box<dyn Read> = match self.compression {
            Some(name) => Box::new(Decompressor {
                name,
                decoder: niffler::get_reader(Box::new(raw)).map(|(decoder, _)| decoder),
            }),
            None => Box::new(raw),
        };
        Bytes {
            source,
            hasher: XxHash3_64::new(),
        }
    }

    /// The content as a file that can be read at any offset.
    pub(crate) fn unpacked(&self) -> Result<File, Fault> {
        if self.compression.is_some() {
            spool(self.bytes())
        } else {
            Ok(self.file.try_clone()?)
        }
    }
}

/// The first [`BUFFER`] bytes, or all if there are fewer.
pub(crate) fn head(source: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    source.take(BUFFER as u64).read_to_end(&mut head)?;
    Ok(head)
}

/// The compression of a file that starts with these bytes.
pub(crate) fn compression_of(head: &[u8]) -> Format {
    // niffler needs five bytes, and takes text that starts with `BZ` for bzip2.
    match niffler::sniff(Box::new(head.chain(io::repeat(0)))) {
        Ok((_, format)) if format != Format::Bzip || head.starts_with(b"BZh") => format,
        _ => Format::No,
    }
}

fn spool(mut source: impl Read) -> Result<File, Fault> {
    let copied = tempfile::tempfile().and_then(|mut copy| {
        io::copy(&mut source, &mut copy)?;
        Ok(copy)
    });
    copied.or_else(|error| {
        let folder = std::env::temp_dir();
        refuse!(
            "cannot copy it to a temporary file in {} (TMPDIR): {error}",
            folder.display()
        )
    })
}

/// One pass over a file's content.
pub(crate) struct Bytes<'a> {
    source: Box<dyn Read + 'a>,
    hasher: XxHash3_64,
}

impl Bytes<'_> {
    /// Reads what is left, and gives a hash of the whole content.
    pub(crate) fn fingerprint(mut self) -> io::Result<u64> {
        io::copy(&mut self, &mut io::sink())?;
        Ok(self.hasher.finish())
    }
}

impl Read for Bytes<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.hasher.write(&buffer[..count]);
        Ok(count)
    }
}

/// Reads with an offset of its own, so that passes do not disturb each other.
struct ReadAt<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for ReadAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

/// Says that an error comes from the compression, which the decoders' own messages do not.
struct Decompressor<'a> {
    name: &'static str,
    decoder: Result<Box<dyn Read + 'a>, niffler::Error>,
}

impl Read for Decompressor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let cause = match self.decoder.as_mut().map(|decoder| decoder.read(buffer)) {
            Ok(Ok(count)) => return Ok(count),
            Ok(Err(error)) => error.to_string(),
            Err(error) => error.to_string(),
        };
        let name = self.name;
        Err(io::Error::other(format!(
            "the {name} data is cut short or damaged ({cause}); copy the file again"
        )))
    }
}
