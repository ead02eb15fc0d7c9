use std::fmt::Write;

use wiresum_data::{DataFile, DenseMatrix, MAX_FEATURES, Matrix, RowShare, Shard, SparseMatrix};

use crate::{Folder, Rows, rows_of};

fn shards(text: &str, workers: usize) -> Vec<Shard> {
    let mut file = DataFile::open(&Folder::new().source(text)).unwrap();
    let (survey, _) = file.survey().unwrap();
    let shard = |rank| file.shard(&survey, survey.columns(rank, workers)).unwrap();
    (0..workers).map(shard).collect()
}

pub(crate) fn libsvm(rows: &Rows) -> String {
    let mut text = String::new();
    for row in rows {
        text += "\n1";
        // The last column is always named, so that the file has its full width.
        for (index, value) in (1..)
            .zip(row)
            .filter(|&(at, &v)| v != 0.0 || at == row.len())
        {
            write!(text, " {index}:{value}").unwrap();
        }
    }
    text
}

fn nonzeros(shard: &Shard) -> usize {
    let mut count = 0;
    (0..shard.rows).for_each(|row| shard.matrix.for_each_nonzero(row, |_, _| count += 1));
    count
}

#[test]
fn the_shards_of_any_number_of_workers_make_up_the_data() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..100 {
        let (columns, density) = (random.usize(1..80), random.f32().powi(3));
        let (count, workers) = (random.usize(1..30), random.usize(1..=64));
        let mut value = |_| {
            if random.f32() < density {
                random.f32() - 0.5
            } else {
                0.0
            }
        };
        let rows: Rows = (0..count)
            .map(|_| (0..columns).map(&mut value).collect())
            .collect();
        let mut joined: Rows = vec![Vec::new(); count];
        for shard in shards(&libsvm(&rows), workers) {
            assert_eq!(shard.columns.start, joined[0].len());
            joined
                .iter_mut()
                .zip(rows_of(&shard))
                .for_each(|(row, part)| row.extend(part));
        }
        assert_eq!(joined, rows);
    }
}

#[test]
fn skewed_sparse_data_is_split_by_non_zeros() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut text = String::new();
    for _ in 0..20_000 {
        // As with words: each tenfold range of indices is used equally often.
        let mut indices: Vec<_> = (0..50)
            .map(|_| 100_000f64.powf(random.f64()) as u32)
            .collect();
        indices.sort_unstable();
        indices.dedup();
        text += "\n1";
        indices
            .iter()
            .for_each(|index| write!(text, " {index}:1").unwrap());
    }
    let shards = shards(&text, 4);
    let work: Vec<_> = shards
        .iter()
        .map(|shard| nonzeros(shard) + shard.columns.len())
        .collect();
    let (least, most) = (work.iter().min().unwrap(), work.iter().max().unwrap());
    assert!(most * 100 < least * 105, "{work:?}");
    assert!(shards[0].columns.len() < 100);
}

#[test]
fn storage_follows_density() {
    let diagonals = |period: i32| -> Rows {
        let row = |row| {
            (0..200)
                .map(|column| f32::from((row + column) % period == 0))
                .collect()
        };
        (0..50).map(row).collect()
    };
    assert!(matches!(
        shards(&libsvm(&diagonals(2)), 2)[1].matrix,
        Matrix::Dense(_)
    ));
    assert!(matches!(
        shards(&libsvm(&diagonals(20)), 2)[1].matrix,
        Matrix::Sparse(_)
    ));
}

#[test]
fn the_highest_index_allowed_loads_as_a_sparse_shard() {
    let shards = shards(&format!("1 1:1\n-1 {MAX_FEATURES}:2\n"), 2);
    let Matrix::Sparse(last) = &shards[1].matrix else {
        panic!("stored densely")
    };
    assert_eq!(shards[1].columns.end, MAX_FEATURES);
    assert_eq!(last.row(1), (&[last.columns() as u32 - 1][..], &[2.0][..]));
}

#[test]
fn dense_rows_are_aligned_and_padded_with_zeros() {
    let matrix = DenseMatrix::from_fn(3, 17, |_, _| 1.0).unwrap();
    for row in (0..3).map(|row| matrix.padded_row(row)) {
        assert_eq!(row.as_ptr().addr() % 64, 0);
        assert_eq!(row, [&[1.0; 17][..], &[0.0; 15]].concat());
    }
}

#[test]
fn a_matrix_too_large_for_memory_is_an_error() {
    assert!(DenseMatrix::zeros(1 << 40, 1 << 40).is_err());
    assert!(SparseMatrix::with_capacity(1, 1, 1 << 60).is_err());
}

#[test]
#[should_panic(expected = "out of order or out of range")]
fn a_sparse_row_cannot_point_past_its_columns() {
    SparseMatrix::with_capacity(1, 2, 1)
        .unwrap()
        .push_row([(2, 1.0)]);
}

#[test]
fn rows_are_dealt_out_in_turn() {
    for period in [2, 20] {
        let row = |row: u8| (0..60).map(move |at| f32::from(row) * f32::from(at % period == 0));
        let rows: Rows = (1..8).map(|number| row(number).collect()).collect();
        let mut file = DataFile::open(&Folder::new().source(libsvm(&rows))).unwrap();
        let (survey, _) = file.survey().unwrap();
        for (rank, workers) in [(0, 1), (0, 3), (2, 3), (6, 9), (8, 9)] {
            let shard = file.shard_of_rows(&survey, RowShare::new(rank, workers));
            let mine: Rows = rows.iter().skip(rank).step_by(workers).cloned().collect();
            assert_eq!(rows_of(&shard.unwrap()), mine);
        }
    }
}
