//! Moves state between the ranks and rank 0's file, a piece at a time. Every rank makes the same
//! calls. Rank 0 goes on after a failure of the file, so that all hear of it together.

use std::fs::File;
use std::io::{self, Read};

use zerocopy::IntoBytes;

use super::file::{Reader, Writer, damaged};
use super::header::Header;
use super::store::CheckpointStore;
use crate::Error;
use crate::archive::StateVisitor;
use crate::collectives::{CHUNK_WORDS, World};
use crate::linalg::cut;

const PIECE_BYTES: usize = 4 * CHUNK_WORDS;
/// Far more than the longest list of class weights needs.
const MAX_HEADER: usize = 1 << 25;

pub(crate) struct Saver<'a> {
    world: &'a World<'a>,
    file: Option<(&'a CheckpointStore, Writer<'a>)>,
    words: Vec<i32>,
}

impl<'a> Saver<'a> {
    pub(crate) fn begin(
        world: &'a World<'a>,
        store: Option<&'a CheckpointStore>,
        header: &Header,
    ) -> Self {
        let file = store.map(|store| {
            let mut writer = Writer::new(&store.destination);
            let json = serde_json::to_vec(header).expect("its keys are strings");
            writer.write(&[&(json.len() as u32).to_le_bytes()[..], &json].concat());
            (store, writer)
        });
        Self {
            world,
            file,
            words: vec![0; CHUNK_WORDS],
        }
    }

    /// Writes state of which rank 0 has all.
    pub(crate) fn write(&mut self, mut visit: impl FnMut(&mut StateVisitor<'_>)) {
        let Some((_, writer)) = &mut self.file else {
            return;
        };
        for piece in cut(StateVisitor::length(&mut visit), PIECE_BYTES) {
            let window = &mut self.words.as_mut_bytes()[..piece.len()];
            visit(&mut StateVisitor::saving(piece.start, window));
            writer.write(window);
        }
    }

    /// Writes state of which each byte is on one rank, and is skipped or zero on the others.
    pub(crate) fn collect(
        &mut self,
        mut visit: impl FnMut(&mut StateVisitor<'_>),
    ) -> Result<(), Error> {
        for piece in cut(StateVisitor::length(&mut visit), PIECE_BYTES) {
            let words = &mut self.words[..piece.len().div_ceil(4)];
            words.fill(0);
            visit(&mut StateVisitor::saving(
                piece.start,
                &mut words.as_mut_bytes()[..piece.len()],
            ));
            self.world.reduce(words)?;
            if let Some((_, writer)) = &mut self.file {
                writer.write(&words.as_bytes()[..piece.len()]);
            }
        }
        Ok(())
    }

    /// Puts the file in place of the last one.
    pub(crate) fn finish(self) -> Result<(), Error> {
        let written = self.file.map_or(Ok(()), |(store, writer)| {
            let failed = |error| Error::Failed(store.destination.problem(&error));
            writer.finish().map_err(failed)
        });
        self.world.all_succeed(written)
    }
}

pub(crate) struct Loader<'a> {
    world: &'a World<'a>,
    file: Option<(&'a CheckpointStore, io::Result<Reader<'a>>)>,
    words: Vec<i32>,
}

impl<'a> Loader<'a> {
    /// Opens the checkpoint to resume from, if there is one. It must be of the run that `now`
    /// describes, and not past the epoch `cap`.
    pub(crate) fn begin(
        world: &'a World<'a>,
        store: Option<&'a CheckpointStore>,
        now: &Header,
        cap: Option<usize>,
    ) -> Result<Option<(Self, Header)>, Error> {
        let earlier = store.and_then(|store| Some((store, store.earlier.as_ref()?)));
        let opened = earlier.map(|(store, file)| {
            let opened = open(file, now, cap, store.replaces_init);
            let (reader, json) = opened.map_err(|error| problem(store, error))?;
            Ok(((store, Ok(reader)), json))
        });
        let (file, json): (_, Option<Vec<u8>>) = world.all_succeed(opened.transpose())?.unzip();
        let header = Header::from_json(&world.broadcast_bytes(0, &json.unwrap_or_default())?);
        let words = vec![0; CHUNK_WORDS];
        Ok(header.map(|header| (Self { world, file, words }, header)))
    }

    /// Gives every rank the next bytes, as many as `visit` shows.
    pub(crate) fn read(
        &mut self,
        mut visit: impl FnMut(&mut StateVisitor<'_>),
    ) -> Result<(), Error> {
        for piece in cut(StateVisitor::length(&mut visit), PIECE_BYTES) {
            self.fetch(piece.len());
            let words = &mut self.words[..piece.len().div_ceil(4)];
            self.world.broadcast_chunked(0, words)?;
            visit(&mut StateVisitor::restoring(
                piece.start,
                &mut words.as_mut_bytes()[..piece.len()],
            ));
        }
        let failure = self.file.take_if(|(_, reader)| reader.is_err());
        let status = failure.map_or(Ok(()), |(store, reader)| {
            reader.map(drop).map_err(|error| problem(store, error))
        });
        self.world.all_succeed(status)
    }

    /// Passes over the next bytes.
    pub(crate) fn skip(&mut self, length: usize) {
        cut(length, PIECE_BYTES).for_each(|piece| self.fetch(piece.len()));
    }

    fn fetch(&mut self, length: usize) {
        if let Some((_, state)) = &mut self.file
            && let Ok(reader) = state
            && let Err(error) = reader.read_exact(&mut self.words.as_mut_bytes()[..length])
        {
            *state = Err(error);
        }
    }
}

/// Reads the header and checks it.
fn open<'a>(
    file: &'a File,
    now: &Header,
    cap: Option<usize>,
    replaces_init: bool,
) -> io::Result<(Reader<'a>, Vec<u8>)> {
    let (mut reader, mut length) = (Reader::new(file)?, [0; 4]);
    reader.read_exact(&mut length)?;
    let mut json = vec![0; MAX_HEADER.min(u32::from_le_bytes(length) as usize)];
    reader.read_exact(&mut json)?;
    let mut header =
        Header::from_json(&json).ok_or_else(|| damaged("its header cannot be read"))?;
    // The history is never left out as zeros, and gets its memory before it is read.
    if (header.epochs - 1) as u64 > file.metadata()?.len() / size_of::<[f64; 2]>() as u64 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    if replaces_init {
        header.adopt_init_of(now);
    }
    match header.mismatch(now, cap) {
        Some(mismatch) => Err(io::Error::other(mismatch)),
        None => Ok((reader, json)),
    }
}

fn problem(store: &CheckpointStore, error: io::Error) -> Error {
    let error = match error.kind() {
        io::ErrorKind::UnexpectedEof => damaged("it is shorter than its header says"),
        _ => error,
    };
    Error::in_file(store.path(), error)
}
