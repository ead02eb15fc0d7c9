//! The two ends of a converted file: the header, and the index of all that is not a feature value.

use std::fmt::Display;
use std::fs::File;
use std::os::unix::fs::FileExt;

use twox_hash::XxHash3_64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::fields::{FieldReader, FieldWriter};
use crate::double_float::Digits;
use crate::error::{Fault, refuse};
use crate::histogram::Histogram;
use crate::labels::{Label, LabelStorage};
use crate::limits::{MAX_FEATURES, MAX_ROWS};
use crate::matrix::grid::Extent;
use crate::memory::zeroed;
use crate::source::{IndexBase, Schema};
use crate::stats::Survey;
use crate::text;

pub(super) const MAGIC: [u8; 8] = *b"\x89WIRESUM";

/// The latest. Version 1 has only `f32`s, and is written where those hold all of the source.
const VERSION: u64 = 2;
/// The most rows in a band, which lets 16 bits number them.
pub(crate) const MAX_BAND_ROWS: usize = 1 << 16;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Header {
    magic: [u8; 8],
    version: u64,
    /// Of the whole file, which ends with the index.
    length: u64,
    index_offset: u64,
    index_checksum: u64,
}

impl Header {
    pub(crate) const BYTES: u64 = size_of::<Header>() as u64;

    pub(crate) fn new(version: u64, index_offset: u64, index: &[u8]) -> Header {
        Header {
            magic: MAGIC,
            version,
            length: index_offset + index.len() as u64,
            index_offset,
            index_checksum: XxHash3_64::oneshot(index),
        }
    }

    fn read(file: &File, length: u64) -> Result<Header, Fault> {
        let mut header = Header::new_zeroed();
        if length < Header::BYTES {
            refuse!("the converted file is cut short at {length} bytes; copy or convert it again");
        }
        file.read_exact_at(header.as_mut_bytes(), 0)?;
        if !(1..=VERSION).contains(&header.version) {
            refuse!(
                "it is a converted file of version {}, but this wiresum reads up to {VERSION}; \
                 upgrade, or convert the data again",
                header.version
            );
        }
        if header.length != length {
            let problem = if length < header.length {
                "is cut short"
            } else {
                "is too long"
            };
            refuse!(
                "the converted file {problem}: it has {length} bytes, and its header says {}; \
                 copy or convert it again",
                header.length
            );
        }
        Ok(header)
    }
}

/// Where the tiles are. See the [module's description](super).
#[derive(Default)]
pub(crate) struct Layout {
    /// The first column of each panel, and the end of the last. The same for the next two.
    pub(crate) panels: Vec<u64>,
    pub(crate) bands: Vec<u64>,
    pub(crate) tiles: Vec<u64>,
}

pub(crate) struct Index {
    /// That of the source, so that training splits and checks both files alike.
    pub(crate) survey: Survey,
    pub(crate) fixed_width: bool,
    pub(crate) labels: LabelStorage,
    /// Where the source has its first label that is no number.
    pub(crate) first_word: Option<String>,
    pub(crate) clash: Option<[String; 2]>,
    /// The columns of dense data that `--bits` refuses.
    pub(crate) too_fine: Vec<u64>,
    /// One a column, if the data is dense.
    pub(crate) extents: Vec<Extent>,
    pub(crate) layout: Layout,
}

impl Index {
    pub(crate) fn is_dense(&self) -> bool {
        !self.extents.is_empty()
    }

    /// Whether the values that are not rounded are `f64`s.
    pub(crate) fn has_f64(&self) -> bool {
        self.survey.digits != Digits::F32
    }

    /// The earliest that can hold it.
    pub(crate) fn version(&self) -> u64 {
        let mut digits = self.survey.digits;
        if let LabelStorage::Values(values) = &self.labels {
            digits.add(values);
        }
        1 + u64::from(
            digits != Digits::F32
                || self.clash.is_some()
                || self.survey.schema.names_digest.is_some(),
        )
    }

    /// The precisions that are stored.
    pub(crate) fn sections(&self) -> usize {
        if self.is_dense() { 9 } else { 1 }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let (survey, schema, layout) = (&self.survey, &self.survey.schema, &self.layout);
        let mut fields = FieldWriter::default();
        for number in [
            survey.rows as u64,
            schema.features as u64,
            schema.index_base as u64,
            schema
                .label_position
                .map_or(0, |position| position as u64 + 1),
            survey.origin as u64,
            survey.content,
            survey.labels_content,
            self.fixed_width.into(),
        ] {
            fields.number(number);
        }
        let version = self.version();
        if version >= 2 {
            fields.number(survey.digits as u64);
            fields.list(&self.too_fine);
            fields.list(schema.names_digest.as_slice());
            fields.texts(self.clash.iter().flatten().map(String::as_str));
        }
        fields.texts(schema.feature_names.iter().flatten().map(String::as_str));
        fields.texts(schema.label_name.as_deref().into_iter());
        fields.list(&survey.histogram.bins);
        fields.texts(self.first_word.as_deref().into_iter());
        match &self.labels {
            LabelStorage::Classes { distinct, rows } => {
                fields.texts(distinct.iter().map(Label::text));
                fields.list(rows);
            }
            LabelStorage::Values(values) => {
                fields.texts([].into_iter());
                match version {
                    1 => fields.list(&Vec::from_iter(values.iter().map(|&value| value as f32))),
                    _ => fields.list(values),
                }
            }
        }
        fields.list(&self.extents);
        for edges in [&layout.panels, &layout.bands, &layout.tiles] {
            fields.list(edges);
        }
        fields.0
    }

    pub(crate) fn read(file: &File, length: u64) -> Result<Index, Fault> {
        let header = Header::read(file, length)?;
        let size = length.checked_sub(header.index_offset);
        let size = size.ok_or_else(|| damaged("its header"))?;
        let too_large = || Fault::OutOfMemory(format!("its index of {size} bytes"));
        let mut bytes = zeroed(size as usize).ok_or_else(too_large)?;
        file.read_exact_at(&mut bytes, header.index_offset)?;
        let intact = XxHash3_64::oneshot(&bytes) == header.index_checksum;
        let index = intact
            .then(|| Index::decode(header.version, FieldReader(&bytes)))
            .flatten();
        let index = index.filter(|index| index.is_sound(header.index_offset));
        index.ok_or_else(|| damaged("its index"))
    }

    fn decode(version: u64, mut fields: FieldReader) -> Option<Index> {
        let (rows, features) = (fields.count()?, fields.count()?);
        let index_base = *[IndexBase::Zero, IndexBase::One].get(fields.count()?)?;
        let (label_position, origin) = (fields.count()?.checked_sub(1), fields.count()?);
        let (content, labels_content) = (fields.number()?, fields.number()?);
        let fixed_width = fields.number()? != 0;
        let (mut digits, mut too_fine, mut clash) = (Digits::F32, Vec::new(), None);
        let mut names_digest = None;
        if version >= 2 {
            digits = *[Digits::F32, Digits::F64, Digits::BelowF32].get(fields.count()?)?;
            (too_fine, names_digest) = (fields.list()?, fields.list()?.pop());
            clash = fields.texts()?.try_into().ok();
        }
        let schema = Schema {
            features,
            index_base,
            feature_names: Some(fields.texts()?).filter(|names| !names.is_empty()),
            names_digest,
            label_name: fields.texts()?.pop(),
            label_position,
        };
        let histogram = Histogram {
            bins: fields.list()?,
        };
        let (first_word, distinct) = (fields.texts()?.pop(), fields.texts()?);
        let labels = match distinct.is_empty() {
            true if version == 1 => {
                LabelStorage::Values(fields.list::<f32>()?.into_iter().map(f64::from).collect())
            }
            true => LabelStorage::Values(fields.list()?),
            false => LabelStorage::Classes {
                distinct: distinct.into_iter().map(Label::new).collect(),
                rows: fields.list()?,
            },
        };
        Some(Index {
            survey: Survey {
                rows,
                schema,
                histogram,
                digits,
                origin,
                content,
                labels_content,
            },
            fixed_width,
            labels,
            first_word,
            clash,
            too_fine,
            extents: fields.list()?,
            layout: Layout {
                panels: fields.list()?,
                bands: fields.list()?,
                tiles: fields.list()?,
            },
        })
    }

    /// Whether the parts fit each other, as the checksum cannot show for another program's file.
    fn is_sound(&self, index_offset: u64) -> bool {
        let Layout {
            panels,
            bands,
            tiles,
        } = &self.layout;
        let (rows, features) = (self.survey.rows, self.survey.features());
        let runs = |edges: &[u64], from: u64, to: u64| {
            edges.is_sorted_by(|a, b| a < b)
                && edges.first() == Some(&from)
                && edges.last() == Some(&to)
        };
        let names = self.survey.schema.feature_names.as_ref();
        let mut counts = self.survey.histogram.bins.iter();
        let nonzeros = counts.try_fold(0u64, |sum, &count| sum.checked_add(count));
        let label_position = self.survey.schema.label_position;
        let is_range =
            |it: &Extent| it.least <= it.most && it.least.is_finite() && it.most.is_finite();
        (1..=MAX_ROWS).contains(&rows)
            && (1..=MAX_FEATURES).contains(&features)
            && self.survey.origin <= 1
            && self.labels.rows() == rows
            && self.has_sound_labels()
            && label_position.is_none_or(|position| position <= features)
            && self.extents.iter().all(is_range)
            && names.is_none_or(|names| names.len() == features)
            && nonzeros.is_some_and(|nonzeros| nonzeros <= index_offset)
            && self.extents.len() == if self.survey.is_dense() { features } else { 0 }
            && runs(panels, 0, features as u64)
            && runs(bands, 0, rows as u64)
            && bands.is_sorted_by(|a, b| b - a <= MAX_BAND_ROWS as u64)
            && runs(tiles, Header::BYTES, index_offset)
            && tiles.len() - 1 == (bands.len() - 1) * self.sections() * (panels.len() - 1)
    }

    fn has_sound_labels(&self) -> bool {
        let is_plain = |text: &str| !text.contains(char::is_control);
        let is_usable = |label: &Label| match label.number() {
            Some(number) => text::in_range(number).is_some(),
            None => self.first_word.is_some() && is_plain(label.text()),
        };
        self.first_word.as_deref().is_none_or(is_plain)
            && match &self.labels {
                LabelStorage::Classes { distinct, rows } => {
                    let exists = |&class: &u16| usize::from(class) < distinct.len();
                    distinct.iter().all(is_usable) && rows.iter().all(exists)
                }
                LabelStorage::Values(values) => {
                    values.iter().all(|&value| text::in_range(value).is_some())
                }
            }
    }
}

pub(super) fn damaged(place: impl Display) -> Fault {
    Fault::Invalid(format!(
        "the converted file is damaged ({place} fails its check); copy or convert it again"
    ))
}
