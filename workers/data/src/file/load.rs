//! Loading a shard, in the storage that suits it.

use std::ops::Range;

use super::DataFile;
use crate::bits::Bits;
use crate::double_float::{Digits, tolerance_for};
use crate::error::{Error, Fault};
use crate::formats::Pass;
use crate::matrix::Shard;
use crate::matrix::packed::PackedMatrix;
use crate::quantiser::ExtentSink;
use crate::row_partition::RowShare;
use crate::shard_builder::{DenseBuilder, SparseBuilder};
use crate::sink::RowSink;
use crate::stats::Survey;

/// The part of a surveyed file that is to be loaded.
struct ShardLoader<'a> {
    file: &'a DataFile,
    survey: &'a Survey,
    share: RowShare,
    columns: Range<usize>,
}

impl DataFile {
    /// The whole data set's density decides how values are rounded, so that all shards agree.
    pub(super) fn load(
        &self,
        survey: &Survey,
        share: RowShare,
        columns: Range<usize>,
    ) -> Result<Shard, Error> {
        let part = ShardLoader {
            file: self,
            survey,
            share,
            columns,
        };
        part.refuse_underflow()?;
        match self.source.bits {
            Bits::FULL => part.floats(),
            bits if survey.is_dense() => part.packed(bits),
            bits => {
                let mut shard = part.floats()?;
                part.extents_to_round()?
                    .round_nonzeros(bits, share, &mut shard);
                Ok(shard)
            }
        }
    }
}

impl ShardLoader<'_> {
    fn floats(&self) -> Result<Shard, Error> {
        let ShardLoader {
            survey, columns, ..
        } = self;
        let rows = self.share.count(survey.rows);
        let (dense_bytes, sparse_bytes) = survey.sizes(columns);
        let source = &self.file.source;
        let tolerance = match source.bits {
            Bits::FULL => tolerance_for(survey.stored_values(), source.rounding_tolerance),
            _ => f64::INFINITY,
        };
        if survey.prefers_dense(columns) {
            let fill = DenseBuilder::new(rows, columns.len(), tolerance);
            let mut fill = fill.ok_or_else(|| self.too_large(dense_bytes))?;
            self.read(self.share, &mut fill)?;
            return fill
                .finish(columns.start)
                .ok_or_else(|| self.too_large(2 * dense_bytes));
        }
        let most = survey.nonzeros_in(columns) as usize;
        let fill = SparseBuilder::new(
            rows,
            columns.len(),
            self.share.expect(most),
            most,
            tolerance,
        );
        let mut fill = fill.ok_or_else(|| self.too_large(sparse_bytes))?;
        self.read(self.share, &mut fill)?;
        fill.finish(columns.start)
            .ok_or_else(|| self.too_large(sparse_bytes + 4 * most as u64))
    }

    fn packed(&self, bits: Bits) -> Result<Shard, Error> {
        let row_bytes = PackedMatrix::row_bytes(bits, self.columns.len());
        let too_large = || self.too_large(self.survey.rows as u64 * row_bytes as u64);
        let stored = self.file.converted();
        if let Some(stored) = stored.filter(|stored| stored.is_as_surveyed()) {
            let mut too_fine = stored.too_fine().filter(|it| self.columns.contains(it));
            self.refuse_too_fine(too_fine.next())?;
            let matrix = stored.packed(bits, self.share, &self.columns);
            let matrix = matrix
                .ok_or_else(too_large)?
                .map_err(|fault| self.file.error(fault))?;
            return Ok(Shard::new(self.columns.start, matrix));
        }
        let packer = self.extents_to_round()?.packer(bits, self.share);
        let mut packer = packer.ok_or_else(too_large)?;
        self.read(self.share, &mut packer)?;
        Ok(packer.finish())
    }

    /// Under any penalty worth the name, a column too small for an `f32` counts for nothing anyway.
    fn refuse_underflow(&self) -> Result<(), Error> {
        let is_tolerated = self.file.source.rounding_tolerance >= f32::MIN_POSITIVE.into();
        if self.survey.digits != Digits::BelowF32 || is_tolerated {
            return Ok(());
        }
        self.refuse_column(
            self.extents()?.too_small().next(),
            "is too small for a 32-bit float (1.2e-38) in every row; scale it up",
        )
    }

    fn refuse_too_fine(&self, column: Option<usize>) -> Result<(), Error> {
        self.refuse_column(
            column,
            "varies too little for its distance from zero to be rounded by --bits; subtract its \
             smallest value, or leave --bits out",
        )
    }

    fn refuse_column(&self, column: Option<usize>, problem: &str) -> Result<(), Error> {
        column.map_or(Ok(()), |column| {
            let column = self.survey.schema.describe(column);
            Err(self
                .file
                .error(Fault::Invalid(format!("{column} {problem}"))))
        })
    }

    fn extents_to_round(&self) -> Result<ExtentSink, Error> {
        let extents = self.extents()?;
        self.refuse_too_fine(extents.too_fine(self.survey.is_dense()).next())?;
        Ok(extents)
    }

    fn extents(&self) -> Result<ExtentSink, Error> {
        let what = || Fault::OutOfMemory(format!("the ranges of {} columns", self.columns.len()));
        let extents = ExtentSink::new(self.columns.clone());
        let mut extents = extents.ok_or_else(|| self.file.error(what()))?;
        self.read(RowShare::ALL, &mut extents)?;
        Ok(extents)
    }

    fn read(&self, share: RowShare, sink: &mut dyn RowSink) -> Result<(), Error> {
        let (file, columns) = (self.file, self.survey.as_read(&self.columns));
        let content = match share {
            RowShare::ALL => file.pass(&mut Pass::new(columns, sink, None)),
            _ => file.pass(&mut Pass::new(columns, &mut share.filter(sink), None)),
        };
        file.check_unchanged(self.survey, content)
    }

    /// `bytes` is what these columns of all rows would take.
    fn too_large(&self, bytes: u64) -> Error {
        let rows = self.share.count(self.survey.rows);
        self.file.error(Fault::OutOfMemory(format!(
            "{rows} rows of {} columns ({} MB); spread the job over more hosts",
            self.columns.len(),
            (bytes / self.survey.rows as u64 * rows as u64).div_ceil(1_000_000)
        )))
    }
}
