//! Our own format, which `wiresum convert` writes and workers load with no parsing.
//!
//! Rows are cut into *bands* and columns into *panels*. A band has a *section* for each precision:
//! the floats, then for dense data the codes of 1 to 8 bits. A section has a *tile* for each panel.
//! So what one worker needs of a band is one stretch of the file, however the columns are split.
//! `docs/files.md` has the layout.

mod fields;
pub(crate) mod index;
pub(crate) mod tiles;

use std::ops::Range;
use std::path::Path;

use zerocopy::{FromBytes, IntoBytes};

use super::csv;
use super::reader::{OpenRequest, Pass, Reader};
use crate::bits::Bits;
use crate::error::{Fault, refuse};
use crate::input::Bytes;
use crate::labels::Labels;
use crate::matrix::packed::PackedMatrix;
use crate::quantiser::grids;
use crate::row_partition::RowShare;
use crate::source::Schema;
use crate::stats::Survey;
use index::{MAGIC, damaged};
use tiles::{Entry, Float, Tile, Tiles, row_bytes, unpack};

pub(super) fn open(
    head: &[u8],
    request: &mut OpenRequest,
) -> Result<Option<Box<dyn Reader>>, Fault> {
    if !head.starts_with(&MAGIC) && !MAGIC.starts_with(head) {
        return Ok(None);
    }
    request.refuse_csv_options("a converted file, whose label is chosen already")?;
    let tiles = Tiles::open(request.input.unpacked()?)?;
    let stored = &tiles.index.survey;
    let mut schema = stored.schema.clone();
    let base = request
        .source
        .index_base
        .or(request.model.map(|model| model.index_base));
    let other_base = base.filter(|&base| !tiles.index.fixed_width && base != schema.index_base);
    let numbering = match (other_base, request.model) {
        (Some(base), _) => {
            let shift = schema.index_base as isize - base as isize;
            if shift < 0 && stored.nonzeros_in(&(0..1)) > 0 {
                let base_is_the_models = request.source.index_base.is_none();
                refuse!(
                    "it has {}",
                    super::libsvm::index_0_problem(base_is_the_models)
                );
            }
            schema.features = schema.features.saturating_add_signed(shift);
            schema.index_base = base;
            Numbering::Shifted(shift)
        }
        (None, Some(model)) if tiles.index.fixed_width => line_up(&schema, model)?,
        (None, Some(_)) => Numbering::Shifted(0),
        (None, None) => Numbering::AsSurveyed,
    };
    Ok(Some(Box::new(Converted {
        tiles,
        schema,
        numbering,
    })))
}

fn line_up(own: &Schema, model: &Schema) -> Result<Numbering, Fault> {
    if let (Some(names), Some(features)) = (&own.feature_names, &model.feature_names) {
        return csv::match_names(names, None, features).map(Numbering::Named);
    }
    if own.feature_names.is_some() || own.names_digest.is_some() {
        csv::check_names_digest(own.names_digest, model)?;
    }
    if own.features != model.features {
        refuse!(
            "its rows have {} features, but the model has {}",
            own.features,
            model.features
        );
    }
    Ok(Numbering::Shifted(0))
}

/// How stored columns become those that a pass asks for.
enum Numbering {
    /// As the stored survey has it.
    AsSurveyed,
    /// This much is added.
    Shifted(isize),
    /// The model's feature for each.
    Named(Vec<Option<usize>>),
}

pub(crate) struct Converted {
    tiles: Tiles,
    schema: Schema,
    numbering: Numbering,
}

impl Reader for Converted {
    fn schema(&self) -> Option<&Schema> {
        Some(&self.schema).filter(|_| self.shift() == 0 || !self.is_as_surveyed())
    }

    fn has_fixed_width(&self) -> bool {
        self.tiles.index.fixed_width
    }

    fn has_labels(&self) -> bool {
        true
    }

    fn read(&self, _: &mut Bytes, pass: &mut Pass) -> Result<(), Fault> {
        let features = self.tiles.index.survey.features();
        let stored = |column: usize| column.saturating_add_signed(-self.shift()).min(features);
        let columns = match self.numbering {
            Numbering::Named(_) => 0..features,
            _ => stored(pass.columns.start)..stored(pass.columns.end),
        };
        self.tiles
            .for_each_band(Bits::FULL, &columns, |rows, tiles| {
                match (self.tiles.index.is_dense(), self.tiles.index.has_f64()) {
                    (true, false) => self.read_dense::<f32>(rows.len(), tiles, &columns, pass),
                    (true, true) => self.read_dense::<f64>(rows.len(), tiles, &columns, pass),
                    (false, false) => self.read_sparse::<f32>(rows.len(), tiles, pass),
                    (false, true) => self.read_sparse::<f64>(rows.len(), tiles, pass),
                }
            })
    }
}

impl Converted {
    /// The hashes of the source's content and of its labels file.
    pub(crate) fn content(&self) -> [u64; 2] {
        let survey = &self.tiles.index.survey;
        [survey.content, survey.labels_content]
    }

    pub(crate) fn labels(&self, path: &Path) -> Labels {
        Labels {
            path: path.to_owned(),
            store: self.tiles.index.labels.clone(),
            first_word: self.tiles.index.first_word.clone(),
            clash: self.tiles.index.clash.clone(),
            is_guessed: false,
        }
    }

    /// The columns of a dense file whose codes are not to be used.
    pub(crate) fn too_fine(&self) -> impl Iterator<Item = usize> {
        self.tiles
            .index
            .too_fine
            .iter()
            .map(|&column| column as usize)
    }

    /// Whether the columns are numbered as in the stored survey, which the codes need too.
    pub(crate) fn is_as_surveyed(&self) -> bool {
        matches!(self.numbering, Numbering::AsSurveyed)
    }

    pub(crate) fn survey(&self) -> Survey {
        self.tiles.index.survey.clone()
    }

    /// Loads stored codes of a dense file. `None` if memory is short.
    pub(crate) fn packed(
        &self,
        bits: Bits,
        share: RowShare,
        columns: &Range<usize>,
    ) -> Option<Result<PackedMatrix, Fault>> {
        let index = &self.tiles.index;
        let grids = grids(&index.extents[columns.clone()], index.survey.rows, bits)?;
        let mut matrix = PackedMatrix::new(bits, share.count(index.survey.rows), grids).ok()?;
        let mut codes = Vec::new();
        let read = self.tiles.for_each_band(bits, columns, |rows, tiles| {
            let (Some(first), Some(last)) = (tiles.first(), tiles.last()) else {
                return Ok(());
            };
            let first = first.columns.start;
            codes.resize(last.columns.end - first + 8, 0);
            for local in share.count(rows.start)..share.count(rows.end) {
                let row = share.row(local) - rows.start;
                for tile in tiles {
                    let length = row_bytes(tile.columns.len(), bits);
                    let codes = &mut codes[tile.columns.start - first..];
                    unpack(&tile.bytes[row * length..][..length], bits, codes);
                }
                matrix.set_row(local, &codes[columns.start - first..][..columns.len()]);
            }
            Ok(())
        });
        Some(read.map(|()| matrix))
    }

    fn shift(&self) -> isize {
        match self.numbering {
            Numbering::AsSurveyed => self.tiles.index.survey.origin as isize,
            Numbering::Shifted(shift) => shift,
            Numbering::Named(_) => 0,
        }
    }

    /// Hands on the value of a stored column, if it is wanted.
    #[inline]
    fn give(&self, column: usize, value: f64, pass: &mut Pass) {
        let column = match &self.numbering {
            Numbering::Named(features) => features[column],
            _ => column.checked_add_signed(self.shift()),
        };
        if let Some(column) = column.filter(|&column| pass.wants(column)) {
            pass.value(column, value);
        }
    }

    fn read_dense<T: Float>(
        &self,
        rows: usize,
        tiles: &[Tile],
        columns: &Range<usize>,
        pass: &mut Pass,
    ) -> Result<(), Fault> {
        let first = tiles
            .first()
            .map_or(columns.start, |tile| tile.columns.start);
        let end = tiles.last().map_or(columns.end, |tile| tile.columns.end);
        let mut values = vec![T::new_zeroed(); end - first];
        for row in 0..rows {
            for tile in tiles {
                let part = &mut values[tile.columns.start - first..tile.columns.end - first];
                let part = part.as_mut_bytes();
                part.copy_from_slice(&tile.bytes[row * part.len()..][..part.len()]);
            }
            let values = &values[columns.start - first..][..columns.len()];
            // A fold has no early exit, so it is vectorised.
            if !values.iter().fold(true, |all, it| all & it.is_usable()) {
                return Err(damaged("a dense tile"));
            }
            if let Numbering::Named(_) = self.numbering {
                (0..)
                    .zip(values)
                    .for_each(|(column, &value)| self.give(column, value.into(), pass));
            } else if !values.is_empty() {
                T::give(
                    values,
                    columns.start.saturating_add_signed(self.shift()),
                    pass,
                );
            }
            pass.end_row()?;
        }
        Ok(())
    }

    fn read_sparse<T: Float>(
        &self,
        rows: usize,
        tiles: &[Tile],
        pass: &mut Pass,
    ) -> Result<(), Fault> {
        let mut entries: Vec<Entry<T>> = Vec::new();
        for tile in tiles {
            let place = |entry: &Entry<T>| (entry.row, entry.column);
            let is_valid = |entry: &Entry<T>| {
                let Entry { row, column, value } = *entry;
                usize::from(row) < rows
                    && tile.columns.contains(&(column as usize))
                    && value.is_usable()
            };
            let sound = |own: &&[Entry<T>]| {
                own.iter().all(is_valid) && own.is_sorted_by(|a, b| place(a) < place(b))
            };
            let own = <[Entry<T>]>::ref_from_bytes(tile.bytes).ok().filter(sound);
            entries.extend(own.ok_or_else(|| damaged("a sparse tile"))?);
        }
        // This merges the tiles, and keeps the columns in order.
        entries.sort_by_key(|entry| entry.row);
        let mut entries = entries.into_iter().peekable();
        for row in 0..rows {
            while let Some(entry) = entries.next_if(|entry| usize::from(entry.row) == row) {
                let Entry { column, value, .. } = entry;
                self.give(column as usize, value.into(), pass);
            }
            pass.end_row()?;
        }
        Ok(())
    }
}
