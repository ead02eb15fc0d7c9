//! Rounding to 1 to 8 bits.

use wiresum_data::{Bits, DataFile, Matrix, RowShare, Shard, Source, Survey};

use crate::shards::libsvm;
use crate::{Folder, Rows, rows_of};

pub(crate) fn open(source: &Source, bits: Bits) -> (DataFile, Survey) {
    let mut source = source.clone();
    source.bits = bits;
    let mut file = DataFile::open(&source).unwrap();
    let (survey, _) = file.survey().unwrap();
    (file, survey)
}

fn whole(source: &Source, bits: Bits) -> Shard {
    let (file, survey) = open(source, bits);
    file.shard(&survey, 0..survey.features()).unwrap()
}

/// Columns that are positive, signed, negative and far from zero, in turn.
pub(crate) fn random_rows(rows: usize, columns: usize, density: f32) -> Rows {
    let mut random = fastrand::Rng::with_seed(7);
    let mut value = |column: usize| match random.f32() < density {
        true => random.f32() + [0.0, -0.3, -1.0, 100.0][column % 4],
        false => 0.0,
    };
    (0..rows)
        .map(|_| (0..columns).map(&mut value).collect())
        .collect()
}

#[test]
fn rounding_is_unbiased_and_goes_to_a_neighbour_at_every_precision() {
    const ROWS: usize = 20_000;
    // After the two ends, each column repeats one value, so that errors cannot cancel by chance.
    let mut rows = vec![vec![0.37, -0.81, 0.05, 1.93]; ROWS];
    (rows[0], rows[1]) = (vec![-1.0; 4], vec![2.0; 4]);
    let folder = Folder::new();
    let source = folder.source(libsvm(&rows));
    for bits in Bits::reduced() {
        let rounded = rows_of(&whole(&source, bits));
        assert_eq!(rounded[..2], rows[..2]);
        let step = 3.0 / f64::from((1 << bits.get()) - 1);
        for (column, &value) in rows[2].iter().enumerate() {
            let errors = rounded[2..]
                .iter()
                .map(|row| f64::from(row[column] - value) / step);
            assert!(errors.clone().all(|error| error.abs() < 1.0));
            let mean = errors.sum::<f64>() / ROWS as f64;
            assert!(
                mean.abs() < 4.0 * 0.5 / (ROWS as f64).sqrt(),
                "{bits} bits: {mean}"
            );
        }
    }
}

#[test]
fn zeros_stay_zero_unless_one_bit_has_to_span_both_signs() {
    for density in [0.6, 0.1] {
        let (folder, rows) = (Folder::new(), random_rows(300, 8, density));
        let source = folder.source(libsvm(&rows));
        for bits in Bits::reduced() {
            let shard = whole(&source, bits);
            let packed = matches!(shard.matrix, Matrix::Packed(_));
            assert_eq!((packed, shard.bits), (density > 0.25, bits));
            let rounded = rows_of(&shard);
            for column in 0..8 {
                let zeros = rows
                    .iter()
                    .zip(&rounded)
                    .filter(|(row, _)| row[column] == 0.0);
                let kept = zeros.clone().all(|(_, row)| row[column] == 0.0);
                assert_eq!(kept, !(packed && bits.get() == 1 && column % 4 == 1));
                let mut levels: Vec<_> = rounded.iter().map(|row| row[column].to_bits()).collect();
                levels.sort_unstable();
                levels.dedup();
                assert!(levels.len() <= (1 << bits.get()) + usize::from(!packed));
            }
        }
    }
}

#[test]
fn constant_empty_and_extreme_columns_are_exact() {
    let rows = vec![
        vec![7.5, 0.0, f32::MAX, 1e-44],
        vec![7.5, 0.0, f32::MIN, 0.0],
    ];
    let folder = Folder::new();
    for bits in Bits::reduced() {
        assert_eq!(rows_of(&whole(&folder.source(libsvm(&rows)), bits)), rows);
    }
}

#[test]
fn every_split_holds_the_same_rounded_values() {
    for (density, bits) in [(0.9, 1), (0.9, 3), (0.9, 8), (0.1, 2)] {
        let (folder, bits) = (Folder::new(), Bits::new(bits).unwrap());
        let source = folder.source(libsvm(&random_rows(40, 600, density)));
        let (expected, (file, survey)) = (rows_of(&whole(&source, bits)), open(&source, bits));
        for rank in 0..7 {
            let columns = survey.columns(rank, 7);
            let mine = expected.iter().map(|row| row[columns.clone()].to_vec());
            let shard = file.shard(&survey, columns.clone()).unwrap();
            assert_eq!(rows_of(&shard), mine.collect::<Rows>());
            let mine = expected.iter().skip(rank).step_by(7).cloned();
            let shard = file.shard_of_rows(&survey, RowShare::new(rank, 7)).unwrap();
            assert_eq!(rows_of(&shard), mine.collect::<Rows>());
        }
    }
}
