//! Converted files, against their sources.

use std::fs::{self, File};
use std::ops::ControlFlow;
use std::os::fd::AsRawFd;
use std::path::Path;

use wiresum_data::{
    Bits, DataFile, Destination, Error, IndexBase, RowShare, RowSink, Schema, Shard, Source,
    convert,
};
use zerocopy::IntoBytes;

use crate::precision::{open, random_rows};
use crate::shards::libsvm;
use crate::{Folder, assert_error, gzip, load, npy, rows_of, stream};

const TABLE: &str = "a,b,label,c\n0,-1.5,cat,10\n0.3,2,dog,11\n1,0,cat,17.5\n";
const SPARSE: &str = "+1 2:0.5 20:-3\n-1\n+1 2:0.75 7:1\n-1 2:2\n";

fn converted(source: &Source) -> Source {
    let output = source.path.with_extension("wiresum");
    convert(source, &output, drop).unwrap();
    Source::new(output)
}

fn precisions() -> impl Iterator<Item = Bits> {
    Bits::reduced().chain([Bits::FULL])
}

#[track_caller]
fn assert_same_shards(source: &Source, converted: &Source, bits: Bits, workers: usize) {
    let [(ours, survey), (theirs, expected)] = [converted, source].map(|file| open(file, bits));
    assert_eq!(survey.fingerprint(), expected.fingerprint());
    assert_eq!(survey.schema(), expected.schema());
    // The fixtures of version 1 hold only the `f32`s of their sources.
    let is_fixture = converted.path.starts_with(env!("CARGO_MANIFEST_DIR"));
    let same =
        |ours: Shard, theirs: Shard| ours == theirs || is_fixture && ours.matrix == theirs.matrix;
    for rank in 0..workers {
        let (columns, share) = (survey.columns(rank, workers), RowShare::new(rank, workers));
        assert_eq!(columns, expected.columns(rank, workers));
        let shard = ours.shard(&survey, columns.clone()).unwrap();
        assert!(same(shard, theirs.shard(&expected, columns).unwrap()));
        let shard = ours.shard_of_rows(&survey, share).unwrap();
        assert!(same(shard, theirs.shard_of_rows(&expected, share).unwrap()));
    }
}

#[test]
fn shards_are_those_of_the_source_for_any_bits_and_workers() {
    let random = |columns, density| libsvm(&random_rows(30, columns, density));
    for text in [
        TABLE,
        SPARSE,
        &random(5, 1.0),
        &random(131, 0.5),
        &random(700, 0.05),
    ] {
        let folder = Folder::new();
        let source = folder.source(text);
        let converted = converted(&source);
        assert_eq!(
            load(&converted).unwrap().labels,
            load(&source).unwrap().labels
        );
        for bits in precisions() {
            for workers in [1, 3, 7] {
                assert_same_shards(&source, &converted, bits, workers);
            }
        }
    }
}

#[test]
fn several_bands_and_many_different_labels_come_back() {
    for column in [2, 40] {
        let row = |row| format!("{row}.5 {}:{}\n", 1 + row % column, row % 1000);
        let folder = Folder::new();
        let source = folder.source((0..70_001).map(row).collect::<String>());
        let converted = converted(&source);
        assert_same_shards(&source, &converted, Bits::FULL, 1);
        assert_same_shards(&source, &converted, Bits::new(5).unwrap(), 3);
        let (_, labels) = DataFile::open(&converted).unwrap().survey().unwrap();
        assert!(
            labels
                .values()
                .unwrap()
                .eq((0..70_001).map(|row| f64::from(row) + 0.5))
        );
    }
}

#[test]
fn files_of_version_1_still_open() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    for (name, text) in [("dense-1.wiresum", TABLE), ("sparse-1.wiresum", SPARSE)] {
        let (folder, fixture) = (Folder::new(), Source::new(fixtures.join(name)));
        let source = folder.source(text);
        assert_eq!(
            load(&fixture).unwrap().labels,
            load(&source).unwrap().labels
        );
        precisions().for_each(|bits| assert_same_shards(&source, &fixture, bits, 2));
    }
}

#[test]
fn columns_line_up_with_a_model_as_the_sources_do() {
    let folder = Folder::new();
    let named = load(&folder.source("C,label,a\n1,x,2\n")).unwrap().schema;
    let mut from_0 = Schema::new(9);
    from_0.index_base = IndexBase::Zero;
    for (text, model) in [
        (TABLE, named.clone()),
        (TABLE, Schema::new(3)),
        (SPARSE, Schema::new(7)),
        (SPARSE, Schema::new(50)),
        (SPARSE, from_0.clone()),
        ("1 1:2 2:3\n", from_0.clone()),
        ("1 0:2 2:3\n", from_0),
    ] {
        let mut source = folder.source(text);
        let converted = converted(&source);
        source.label_column = (text == TABLE).then(|| "label".into());
        assert_eq!(
            stream(&converted, &model).unwrap(),
            stream(&source, &model).unwrap()
        );
    }
    let refused = |text, model, problem| {
        assert_error(stream(&converted(&folder.source(text)), model), &[problem])
    };
    let two = Schema::new(2);
    refused(TABLE, &two, "3 features, but the model has 2");
    refused("label,a\nx,1\n", &named, "needs a column named \"C\"");
    refused(
        "1 0:2 2:3\n",
        &two,
        "index 0, but the model's features start at index 1",
    );
}

#[test]
fn another_index_base_counts_as_for_the_source() {
    for text in [SPARSE, "1 1:0.2 2:3\n0 1:0.9\n1 1:0.4 2:1\n"] {
        let folder = Folder::new();
        let mut source = folder.source(text);
        let mut converted = converted(&source);
        (source.index_base, converted.index_base) = (Some(IndexBase::Zero), Some(IndexBase::Zero));
        precisions().for_each(|bits| assert_same_shards(&source, &converted, bits, 2));
    }
}

fn read_all_precisions(source: &Source) -> Result<(), Error> {
    precisions().try_for_each(|bits| {
        let mut source = source.clone();
        source.bits = bits;
        let mut file = DataFile::open(&source)?;
        let (survey, _) = file.survey()?;
        file.shard(&survey, 0..survey.features()).map(drop)
    })
}

#[test]
fn every_cut_and_every_damaged_byte_is_refused() {
    for text in [TABLE, SPARSE] {
        let folder = Folder::new();
        let intact = fs::read(converted(&folder.source(text)).path).unwrap();
        read_all_precisions(&folder.source(gzip(&intact))).unwrap();
        for at in 1..intact.len() {
            assert_error(
                read_all_precisions(&folder.source(&intact[..at])),
                &["cut short"],
            );
            let mut damaged = intact.clone();
            damaged[at] ^= 1 << (at % 8);
            let expected = if at < 8 { "NUL bytes" } else { "convert" };
            assert_error(read_all_precisions(&folder.source(damaged)), &[expected]);
        }
    }
}

#[test]
fn a_file_in_use_may_be_replaced_but_not_rewritten() {
    let folder = Folder::new();
    let first = converted(&folder.source(TABLE));
    let (file, survey) = open(&first, Bits::FULL);
    converted(&folder.source(SPARSE));
    assert_eq!(
        rows_of(&file.shard(&survey, 0..3).unwrap())[2],
        [1.0, 0.0, 17.5]
    );

    let (file, survey) = open(&first, Bits::FULL);
    File::create(&first.path).unwrap();
    assert_error(
        file.shard(&survey, 0..3),
        &["changed while it was being read"],
    );
}

#[test]
fn a_file_that_is_emptied_in_the_middle_of_a_band_gives_an_error() {
    struct TruncatingSink<'a>(&'a Path);
    impl RowSink for TruncatingSink<'_> {
        fn value(&mut self, _: usize, _: f64) {}
        fn end_row(&mut self) -> ControlFlow<()> {
            File::create(self.0).unwrap();
            ControlFlow::Continue(())
        }
    }
    let folder = Folder::new();
    let source = converted(&folder.source(TABLE));
    let (file, survey) = open(&source, Bits::FULL);
    assert_error(
        file.replay(&survey, 0..3, &mut TruncatingSink(&source.path)),
        &["changed while it was being read"],
    );
}

#[test]
fn a_failed_conversion_leaves_the_old_file_and_nothing_else() {
    let folder = Folder::new();
    let (source, output) = (folder.source("1 1:1\n1 1:x\n"), folder.file("out", "old"));
    assert_error(convert(&source, &output, drop), &["line 2"]);
    assert_error(
        convert(&source, &source.path, drop),
        &["would replace this data file"],
    );
    assert_error(convert(&source, folder.0.path(), drop), &["must be a file"]);
    assert_eq!(fs::read(output).unwrap(), b"old");
    assert_eq!(fs::read_dir(folder.0.path()).unwrap().count(), 2);
}

#[test]
fn the_draft_of_a_killed_conversion_is_removed_by_the_next() {
    let folder = Folder::new();
    let (source, output) = (folder.source(SPARSE), folder.0.path().join("out"));
    let files = || fs::read_dir(folder.0.path()).unwrap();
    let destination = Destination::check(&output, "data").unwrap();
    let draft = destination.begin().unwrap();
    let mut paths = files().map(|entry| entry.unwrap().path());
    let left = paths.find(|path| *path != source.path).unwrap();
    drop(draft);
    fs::write(&left, "half").unwrap();
    convert(&source, &output, drop).unwrap();
    assert!(output.exists() && !left.exists());
    assert_eq!(files().count(), 2);
}

/// The bytes of a file that are in the page cache.
fn resident_bytes(file: &File) -> usize {
    // SAFETY: nothing changes the file, and the mapping is never read.
    let map = unsafe { memmap2::Mmap::map(file) }.unwrap();
    let mut pages = vec![0_u8; map.len().div_ceil(4096)];
    // SAFETY: the range is mapped, and there is a byte for each page of it.
    let status = unsafe { libc::mincore(map.as_ptr() as _, map.len(), pages.as_mut_ptr()) };
    assert_eq!(status, 0);
    // SAFETY: it only reads a constant.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    page * pages.iter().filter(|&&page| page & 1 == 1).count()
}

#[test]
fn a_worker_reads_only_its_columns_and_its_bits_from_the_disk() {
    const ROWS: usize = 8192;
    const COLUMNS: usize = 512;
    let folder = Folder(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let values = random_rows(ROWS, COLUMNS, 1.0).concat();
    let mut source = folder.source(npy("<f4", false, &[ROWS, COLUMNS], values.as_bytes()));
    source.labels = Some(folder.file("labels", "0\n1\n".repeat(ROWS / 2)));
    let converted = converted(&source);
    let on_disk = File::open(&converted.path).unwrap();
    for (bits, rank, workers) in [(32, 0, 1), (32, 1, 3), (4, 0, 1), (3, 2, 5), (1, 1, 2)] {
        // SAFETY: the file is open, and this is only advice.
        unsafe { libc::posix_fadvise(on_disk.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
        if !wiresum_testkit::require(resident_bytes(&on_disk) == 0, "a target folder on a disk") {
            return;
        }
        let (file, survey) = open(&converted, Bits::new(bits).unwrap());
        let (before, columns) = (resident_bytes(&on_disk), survey.columns(rank, workers));
        assert!(before < 512 << 10, "opening read {before} bytes");
        file.shard(&survey, columns.clone()).unwrap();
        let bytes = |columns: usize| ROWS * columns * bits as usize / 8;
        let after = resident_bytes(&on_disk);
        // At each end there may be a part of a panel and of a page.
        let most = before + bytes(columns.len() + 32) + (128 << 10);
        assert!(
            (bytes(columns.len())..most).contains(&after),
            "{bits} bits: {after} bytes"
        );
    }
}
