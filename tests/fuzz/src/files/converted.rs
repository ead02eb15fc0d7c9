//! Converted files, with their checksums made right, as another program might write them.

use std::fs;

use twox_hash::XxHash3_64;
use wiresum_data::{Bits, DataFile, IndexBase, RowShare, Schema, Source, convert};
use wiresum_trainer::Family;
use wiresum_trainer::model::{Files, Model};

use super::data::{Values, WIDEST};
use super::model::fit;
use super::{DENSE, SPARSE, TABLE, path, taken, write};
use crate::input::Input;
use crate::{Target, assert_printable};

pub const CONVERTED: Target = Target {
    name: "converted",
    run,
    seeds: || {
        let seed = |(choice, text): (u8, &str)| {
            let output = path("converted");
            convert(&Source::new(write("data", text)), &output, drop).unwrap();
            [vec![choice; 3], fs::read(output).unwrap()].concat()
        };
        Vec::from([(0, TABLE), (1, DENSE), (2, SPARSE), (3, DENSE)].map(seed))
    },
};

const HEADER: usize = 40;

/// Its values are finite and in their place, and a model that is trained on it can be read.
fn run(input: &[u8]) -> bool {
    let mut input = Input(input);
    let bits = Bits::new(input.choose(&[32, 4, 32, 1, 8])).unwrap();
    let base = input.choose(&[None, None, Some(IndexBase::Zero), Some(IndexBase::One)]);
    let family = input.choose(&[Family::Softmax, Family::Linear]);
    let mut bytes = input.0.to_vec();
    mend(&mut bytes);
    let mut source = Source::new(write("converted", bytes));
    (source.bits, source.index_base) = (bits, base);
    read(&source, family).is_some()
}

fn read(source: &Source, family: Family) -> Option<()> {
    let mut file = taken(DataFile::open(source))?;
    let (survey, labels) = taken(file.survey())?;
    labels.doubts().into_iter().for_each(assert_printable);
    if let Some(mut numbers) = taken(labels.values()) {
        assert!(numbers.all(f64::is_finite));
    }
    Values::of(&file, &survey)?;
    for model in [survey.schema(), &Schema::new(2)] {
        if let Some(file) = taken(DataFile::open_for(source, model)) {
            taken(file.stream(&mut Values::default()));
        }
    }
    if survey.features() > WIDEST {
        return None;
    }
    taken(file.shard(&survey, survey.columns(1, 3)))?;
    taken(file.shard_of_rows(&survey, RowShare::new(1, 2)))?;
    let mut files = Files::new(source.clone());
    files.output = Some(path("model"));
    fit(&files, family, 0)?;
    Model::open(&path("model")).unwrap();
    Some(())
}

/// Puts right the length and the checksums, as far as their offsets can be found.
fn mend(file: &mut [u8]) -> Option<()> {
    let length = file.len();
    let index_offset = usize::try_from(word(file, 24)?).ok()?;
    let index = file.get(index_offset.max(HEADER)..)?.to_vec();
    put(file, 16, length as u64)?;
    put(file, 32, XxHash3_64::oneshot(&index))?;

    let field = |number: usize| word(&index, 8 * number);
    let label_position = field(3)?.saturating_sub(1);
    let identity = [field(5)?, field(6)?, field(1)?, field(2)?, label_position];
    let fingerprint = XxHash3_64::oneshot(identity.map(u64::to_le_bytes).as_flattened());
    // The index ends with the tiles' edges, of which the first is the end of the header.
    let edges = index
        .as_rchunks()
        .1
        .iter()
        .map(|it| u64::from_le_bytes(*it));
    let edges = Vec::from_iter(edges.map(|edge| edge as usize));
    let first = edges.iter().rposition(|&edge| edge == HEADER)?;
    for tile in edges[first..].windows(2) {
        let end = tile[1].checked_sub(8).filter(|_| tile[1] <= index_offset)?;
        let bytes = file.get(tile[0]..end)?;
        let checksum = XxHash3_64::oneshot_with_seed(fingerprint ^ tile[0] as u64, bytes);
        put(file, end, checksum)?;
    }
    Some(())
}

fn word(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn put(bytes: &mut [u8], at: usize, word: u64) -> Option<()> {
    *bytes.get_mut(at..)?.first_chunk_mut()? = word.to_le_bytes();
    Some(())
}

#[test]
fn mending_gives_the_checksums_of_the_writer() {
    for seed in (CONVERTED.seeds)() {
        let (file, mut damaged) = (&seed[3..], seed[3..].to_vec());
        let last_checksum = word(file, 24).unwrap() as usize - 8;
        for at in [16, 32, last_checksum] {
            damaged[at] ^= 1;
        }
        mend(&mut damaged);
        assert_eq!(damaged, file);
    }
}

#[test]
fn a_value_that_is_not_finite_is_refused_though_its_checksum_is_right() {
    let seeds = (CONVERTED.seeds)();
    for (seed, value) in [(&seeds[1], 0.25_f32), (&seeds[2], 0.75)] {
        let offsets = (0..seed.len()).filter(|&at| seed[at..].starts_with(&value.to_le_bytes()));
        let mut forged = seed.clone();
        forged[offsets.min().unwrap()..][..4].copy_from_slice(&f32::NAN.to_le_bytes());
        assert!(!run(&forged));
    }
}
