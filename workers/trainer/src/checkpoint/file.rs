//! The container: a magic, a version, one run of bytes cut into frames, and a checksum.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use twox_hash::XxHash3_64;
use wiresum_data::{AtomicFile, Destination};

const MAGIC: [u8; 8] = *b"WSUMCKPT";
const VERSION: u32 = 1;
/// The magic and the version.
const PREAMBLE: u64 = 12;
const CHECKSUM: u64 = 8;

/// The longest frame that is written. Unused features and the L1 penalty leave many of all zeros.
const FRAME: usize = 1 << 16;
/// In a frame's length: its bytes are all zero, and are left out.
const ZEROS: u32 = 1 << 31;
const BUFFER: usize = 1 << 18;

/// Writes a checkpoint. After a failure it takes more bytes, and reports at the end.
pub(super) struct Writer<'a> {
    draft: Option<io::Result<AtomicFile<'a>>>,
    buffer: Vec<u8>,
    hasher: XxHash3_64,
}

impl<'a> Writer<'a> {
    pub(super) fn new(destination: &'a Destination) -> Self {
        Self {
            draft: Some(destination.begin()),
            buffer: [&MAGIC[..], &VERSION.to_le_bytes()].concat(),
            hasher: XxHash3_64::new(),
        }
    }

    pub(super) fn write(&mut self, bytes: &[u8]) {
        for frame in bytes.chunks(FRAME) {
            let length = frame.len() as u32;
            if frame.iter().fold(0, |any, byte| any | byte) == 0 {
                self.buffer.extend((length | ZEROS).to_le_bytes());
            } else {
                self.buffer.extend(length.to_le_bytes());
                self.buffer.extend_from_slice(frame);
            }
            if self.buffer.len() >= BUFFER {
                self.hasher.write(&self.buffer);
                self.draft = self.draft.take().map(|draft| draft?.write(&self.buffer));
                self.buffer.clear();
            }
        }
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        self.hasher.write(&self.buffer);
        self.buffer.extend(self.hasher.finish().to_le_bytes());
        self.draft
            .map_or(Ok(()), |draft| draft?.write(&self.buffer)?.publish())
    }
}

pub(super) fn has_magic(file: &File) -> bool {
    let mut magic = [0; MAGIC.len()];
    file.read_exact_at(&mut magic, 0).is_ok() && magic == MAGIC
}

pub(super) fn damaged(why: &str) -> io::Error {
    io::Error::other(format!(
        "the checkpoint is damaged: {why}; put a good copy in its place, or remove it to start afresh"
    ))
}

/// Reads the whole file, and checks its magic, version and checksum.
pub(super) fn verify(file: &File) -> io::Result<()> {
    let length = file.metadata()?.len();
    if length >= MAGIC.len() as u64 && !has_magic(file) {
        return Err(io::Error::other(
            "this is not a checkpoint of wiresum, or its start is damaged; \
             to start from a model file, give it to --init",
        ));
    }
    if length < PREAMBLE + CHECKSUM {
        return Err(damaged(&format!("it has only {length} bytes")));
    }
    let (end, mut hasher) = (length - CHECKSUM, XxHash3_64::new());
    let mut buffer = vec![0; BUFFER];
    for start in (0..end).step_by(BUFFER) {
        let piece = &mut buffer[..(end - start).min(BUFFER as u64) as usize];
        file.read_exact_at(piece, start)?;
        hasher.write(piece);
    }
    let (mut version, mut checksum) = ([0; 4], [0; CHECKSUM as usize]);
    file.read_exact_at(&mut version, MAGIC.len() as u64)?;
    file.read_exact_at(&mut checksum, end)?;
    if hasher.finish() != u64::from_le_bytes(checksum) {
        return Err(damaged(
            "its checksum is wrong, so it was cut short or changed",
        ));
    }
    match u32::from_le_bytes(version) {
        VERSION => Ok(()),
        other => Err(io::Error::other(format!(
            "the checkpoint has format {other}, but this release reads format {VERSION}; \
             use a later release"
        ))),
    }
}

/// The run of bytes in a verified file.
pub(super) struct Reader<'a> {
    file: BufReader<&'a File>,
    /// The bytes of this frame that are still to come, and whether they are left out.
    left: usize,
    zeros: bool,
}

impl<'a> Reader<'a> {
    pub(super) fn new(mut file: &'a File) -> io::Result<Self> {
        file.seek(SeekFrom::Start(PREAMBLE))?;
        Ok(Self {
            file: BufReader::new(file),
            left: 0,
            zeros: false,
        })
    }
}

impl Read for Reader<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        while self.left == 0 {
            let mut word = [0; 4];
            self.file.read_exact(&mut word)?;
            let word = u32::from_le_bytes(word);
            (self.left, self.zeros) = ((word & !ZEROS) as usize, word & ZEROS != 0);
        }
        let length = bytes.len().min(self.left);
        match self.zeros {
            true => bytes[..length].fill(0),
            false => self.file.read_exact(&mut bytes[..length])?,
        }
        self.left -= length;
        Ok(length)
    }
}
