//! Writing a converted file, one band at a time.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::path::Path;

use zerocopy::IntoBytes;

use crate::bits::Bits;
use crate::double_float::Digits;
use crate::error::{Error, Fault, refuse};
use crate::file::DataFile;
use crate::formats::converted::index::{Header, Index, Layout, MAX_BAND_ROWS};
use crate::formats::converted::tiles::{Entry, Float, checksum, pack};
use crate::matrix::grid::{Grid, dither};
use crate::output_file::{AtomicFile, Destination};
use crate::quantiser::{ExtentSink, grids};
use crate::sink::RowSink;
use crate::source::Source;
use crate::stats::Survey;

/// A worker reads at most two panels more than its columns.
const MAX_PANELS: usize = 256;
/// A dense panel's width is a multiple of this, so that its codes fill whole bytes.
const PANEL_STEP: usize = 16;
/// A band ends once it has this many values, which bounds the memory of writer and readers.
const BAND_VALUES: usize = 1 << 22;

/// What a converted file holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conversion {
    /// The number of rows.
    pub rows: usize,
    /// The number of features.
    pub features: usize,
    /// The number of values that are not zero.
    pub nonzeros: u64,
    /// The size of the file.
    pub bytes: u64,
}

/// Saves a data file, with its labels, in the form that workers load with no parsing.
///
/// `output` appears in one step once it is complete. `note` gets the choices that the user should
/// hear of.
pub fn convert(
    source: &Source,
    output: &Path,
    mut note: impl FnMut(String),
) -> Result<Conversion, Error> {
    let destination = destination(source, output).map_err(|fault| fault.in_file(output))?;
    let mut file = DataFile::open(source)?;
    file.take_notes().for_each(&mut note);
    let (survey, labels) = file.survey()?;
    file.take_notes().chain(labels.doubts()).for_each(&mut note);

    let (all, mut extents, mut too_fine) = (0..survey.features(), Vec::new(), Vec::new());
    let too_wide = || Fault::OutOfMemory(format!("{} columns", all.len())).in_file(&source.path);
    if survey.is_dense() {
        let mut found = ExtentSink::new(all.clone()).ok_or_else(too_wide)?;
        file.replay(&survey, all.clone(), &mut found)?;
        too_fine.extend(found.too_fine(true).map(|column| column as u64));
        extents = found.columns;
    }
    let grids = Bits::reduced().map(|bits| grids(&extents, survey.rows, bits));
    let grids = grids.collect::<Option<_>>().ok_or_else(too_wide)?;
    let unwritable = |error| Fault::Unwritable(error).in_file(output);
    let draft = destination.begin().map_err(unwritable)?;
    let layout = match survey.digits {
        Digits::F32 => write_tiles::<f32>(&file, &survey, grids, draft.file())?,
        _ => write_tiles::<f64>(&file, &survey, grids, draft.file())?,
    };

    let (rows, features, nonzeros) = (survey.rows, survey.features(), survey.nonzeros());
    let index = Index {
        layout: layout.map_err(unwritable)?,
        fixed_width: file.has_fixed_width(),
        labels: labels.store,
        first_word: labels.first_word,
        clash: labels.clash,
        too_fine,
        survey,
        extents,
    };
    let bytes = publish(draft, &index).map_err(unwritable)?;
    Ok(Conversion {
        rows,
        features,
        nonzeros,
        bytes,
    })
}

/// The outer error is the source's, and the inner one the output's.
fn write_tiles<T: Float>(
    source: &DataFile,
    survey: &Survey,
    grids: Vec<Vec<Grid>>,
    output: &File,
) -> Result<io::Result<Layout>, Error> {
    let mut writer = Writer::<T>::new(output, survey, grids);
    source.replay(survey, 0..survey.features(), &mut writer)?;
    Ok(writer.finish())
}

fn destination(source: &Source, output: &Path) -> Result<Destination, Fault> {
    let destination = match Destination::find(output, "converted data") {
        Ok(destination) if !destination.is_stream() => destination,
        Err(error) if error.kind() != io::ErrorKind::IsADirectory => {
            refuse!("cannot write there: {error}")
        }
        _ => refuse!("--output must be a file, not a folder, a pipe or a device"),
    };
    let mut inputs = [&source.path].into_iter().chain(&source.labels);
    if inputs.any(|input| destination.is(input)) {
        refuse!("--output would replace this data file");
    }
    Ok(destination)
}

/// Completes the file, puts it in place, and gives its size.
fn publish(draft: AtomicFile<'_>, index: &Index) -> io::Result<u64> {
    let (file, bytes) = (draft.file(), index.encode());
    let offset = index.layout.tiles[index.layout.tiles.len() - 1];
    file.write_all_at(&bytes, offset)?;
    file.write_all_at(Header::new(index.version(), offset, &bytes).as_bytes(), 0)?;
    draft.publish()?;
    Ok(offset + bytes.len() as u64)
}

fn panels(survey: &Survey) -> Vec<u64> {
    let features = survey.features();
    let mut edges = if survey.is_dense() {
        let width = features.div_ceil(MAX_PANELS).next_multiple_of(PANEL_STEP);
        (0..features).step_by(width).chain([features]).collect()
    } else {
        survey.sparse_edges(MAX_PANELS.min(features.div_ceil(PANEL_STEP)))
    };
    edges.dedup();
    edges.into_iter().map(|edge| edge as u64).collect()
}

/// The sink that gathers each band's tiles, and writes them.
struct Writer<'a, T> {
    out: BufWriter<&'a File>,
    written: io::Result<()>,
    fingerprint: u64,
    layout: Layout,
    /// Of 1 to 8 bits. Each is empty for sparse data.
    grids: Vec<Vec<Grid>>,
    /// The current band's, in the order of the file.
    tiles: Vec<Vec<u8>>,
    band_values: usize,
    band_rows: usize,
    row: usize,
    /// The current row, if the data is dense.
    values: Vec<T>,
    /// The same if it is sparse.
    entries: Vec<Entry<T>>,
}

impl<'a, T: Float> Writer<'a, T> {
    fn new(file: &'a File, survey: &Survey, grids: Vec<Vec<Grid>>) -> Self {
        let (mut out, panels) = (BufWriter::with_capacity(1 << 20, file), panels(survey));
        let sections = 1 + grids.iter().filter(|grids| !grids.is_empty()).count();
        Writer {
            written: out.write_all(&[0; Header::BYTES as usize]),
            out,
            fingerprint: survey.fingerprint(),
            tiles: vec![Vec::new(); sections * (panels.len() - 1)],
            layout: Layout {
                panels,
                bands: vec![0],
                tiles: vec![Header::BYTES],
            },
            values: vec![T::new_zeroed(); grids[0].len()],
            grids,
            band_values: 0,
            band_rows: 0,
            row: 0,
            entries: Vec::new(),
        }
    }

    fn add_dense_row(&mut self) {
        let panels = self.layout.panels.len() - 1;
        let (mut dithers, mut codes) = ([0.0; PANEL_STEP], [0; PANEL_STEP]);
        for (panel, edges) in self.layout.panels.windows(2).enumerate() {
            let values = &self.values[edges[0] as usize..edges[1] as usize];
            self.tiles[panel].extend_from_slice(values.as_bytes());
            for (first, values) in (edges[0] as usize..)
                .step_by(PANEL_STEP)
                .zip(values.chunks(PANEL_STEP))
            {
                for (column, value) in (first..).zip(&mut dithers) {
                    *value = dither(self.row, column);
                }
                for (bits, grids) in Bits::reduced().zip(&self.grids) {
                    let cells = values.iter().zip(&grids[first..]).zip(dithers);
                    for (code, ((&value, grid), dither)) in codes.iter_mut().zip(cells) {
                        *code = grid.code(value.into() as f32, dither, bits);
                    }
                    let tile = &mut self.tiles[bits.get() * panels + panel];
                    pack(&codes[..values.len()], bits, tile);
                }
            }
        }
        self.band_values += self.values.len();
        self.values.fill(T::new_zeroed());
    }

    fn add_sparse_row(&mut self) {
        self.entries.sort_unstable_by_key(|entry| entry.column);
        self.band_values += self.entries.len();
        for entry in self.entries.drain(..) {
            let edges = self
                .layout
                .panels
                .partition_point(|&edge| edge <= entry.column.into());
            self.tiles[edges - 1].extend_from_slice(entry.as_bytes());
        }
    }

    fn end_band(&mut self) -> io::Result<()> {
        for tile in &mut self.tiles {
            let offset = self.layout.tiles[self.layout.tiles.len() - 1];
            self.out.write_all(tile)?;
            self.out
                .write_all(&checksum(tile, self.fingerprint, offset))?;
            self.layout.tiles.push(offset + tile.len() as u64 + 8);
            tile.clear();
        }
        self.layout.bands.push(self.row as u64);
        (self.band_rows, self.band_values) = (0, 0);
        Ok(())
    }

    fn finish(mut self) -> io::Result<Layout> {
        std::mem::replace(&mut self.written, Ok(()))?;
        if self.band_rows > 0 {
            self.end_band()?;
        }
        self.out.flush()?;
        Ok(self.layout)
    }
}

impl<T: Float> RowSink for Writer<'_, T> {
    fn value(&mut self, column: usize, value: f64) {
        if !self.values.is_empty() {
            self.values[column] = T::from_f64(value);
        } else if value != 0.0 {
            let (row, column) = (self.band_rows as u16, column as u32);
            self.entries.push(Entry {
                row,
                column,
                value: T::from_f64(value),
            });
        }
    }

    fn end_row(&mut self) -> ControlFlow<()> {
        match self.values.is_empty() {
            true => self.add_sparse_row(),
            false => self.add_dense_row(),
        }
        (self.row, self.band_rows) = (self.row + 1, self.band_rows + 1);
        if self.written.is_ok()
            && (self.band_rows == MAX_BAND_ROWS || self.band_values >= BAND_VALUES)
        {
            self.written = self.end_band();
        }
        match self.written {
            Ok(()) => ControlFlow::Continue(()),
            Err(_) => ControlFlow::Break(()),
        }
    }
}
