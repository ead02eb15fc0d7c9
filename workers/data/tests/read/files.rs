use std::io::Write;
use std::os::fd::AsRawFd;

use wiresum_data::{DataFile, Source};

use crate::{Folder, assert_error, assert_refused, gzip, load, npy, read, rows_of};

const TEXT: &str = "1 1:1 2:2\n-1 2:3\n";
const ROWS: [[f32; 2]; 2] = [[1.0, 2.0], [0.0, 3.0]];

#[test]
fn gzip_is_recognised_by_content_and_read_through_all_its_members() {
    assert_eq!(read(gzip(TEXT)).rows, ROWS);
    assert_eq!(
        read([gzip(&TEXT[..7]), gzip(&TEXT[7..])].concat()).rows,
        ROWS
    );
}

#[test]
fn gzip_that_is_cut_short_or_damaged_is_refused() {
    let whole = gzip(TEXT.repeat(20_000));
    for length in [2, 5, whole.len() / 2, whole.len() - 1] {
        assert_refused(&whole[..length], &["gzip", "cut short or damaged"]);
    }
    let mut wrong_checksum = whole.clone();
    wrong_checksum[whole.len() - 6] ^= 1;
    assert_refused(wrong_checksum, &["gzip"]);
}

#[cfg(feature = "bzip2")]
fn bzip2(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[test]
#[cfg(feature = "bzip2")]
fn bzip2_is_recognised_by_content_and_read_through_all_its_streams() {
    assert_eq!(read(bzip2(TEXT)).rows, ROWS);
    assert_eq!(
        read([bzip2(&TEXT[..7]), bzip2(&TEXT[7..])].concat()).rows,
        ROWS
    );
}

#[test]
#[cfg(feature = "bzip2")]
fn bzip2_that_is_cut_short_or_damaged_is_refused() {
    let whole = bzip2(TEXT.repeat(20_000));
    for length in [3, 11, whole.len() / 2, whole.len() - 1] {
        assert_refused(&whole[..length], &["bzip2", "cut short or damaged"]);
    }
    let mut wrong_checksum = whole.clone();
    wrong_checksum[whole.len() - 2] ^= 1;
    assert_refused(wrong_checksum, &["bzip2", "cut short or damaged"]);
}

#[test]
fn text_that_starts_like_bzip2_or_is_shorter_than_a_magic_is_text() {
    assert_eq!(read("BZ_score,b,y\n1,2,1\n0,3,0\n").rows, ROWS);
    assert_eq!(read("1,2").rows, [[2.0]]);
}

#[test]
fn what_is_no_data_file_is_refused_with_what_it_is() {
    assert_refused("", &["empty"]);
    assert_refused("\n\n# nothing\n", &["no rows"]);
    assert_refused(gzip(b"BZh91AY&SY\x01"), &["bunzip2"]);
    assert_refused(gzip(gzip(TEXT)), &["gunzip"]);
    assert_refused(b"\xfd7zXZ\0\0\x04", &["unxz"]);
    assert_refused(b"\x28\xb5\x2f\xfd\x24", &["unzstd"]);
    assert_refused(b"PK\x03\x04\x14\x00", &[".npz"]);
    assert_refused(b"\x7fELF\x02\x01\x01\x00", &["NUL"]);
    let folder = Folder::new();
    assert_error(load(&Source::new(folder.0.path())), &["folder"]);
    assert_error(
        load(&Source::new(folder.0.path().join("lost"))),
        &["lost: No such file"],
    );
    assert_error(load(&Source::new("/dev/null")), &["device"]);
}

#[test]
fn a_pipe_can_be_read_twice() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&gzip(TEXT)).unwrap();
    drop(writer);
    let source = Source::new(format!("/dev/fd/{}", reader.as_raw_fd()));
    assert_eq!(load(&source).unwrap().rows, ROWS);
}

#[test]
fn a_file_that_changes_between_the_passes_is_refused() {
    let sparse = "1 1:1 200:2\n-1 2:3\n";
    for (before, after) in [
        (TEXT, "1 1:1 2:2\n-1 2:4\n"),
        (TEXT, "1 1:1 2:2\n-1 2:3\n1 1:1\n"),
        (TEXT, "1 1:1 2:2\n"),
        (TEXT, ""),
        (sparse, "1 1:1 2:1 3:1 4:1\n-1 900:3\n"),
        (sparse, "1 1:1 1:2\n-1 2:3\n"),
        (sparse, "1\n1\n1\n"),
    ] {
        let folder = Folder::new();
        let mut file = DataFile::open(&folder.source(before)).unwrap();
        let (survey, _) = file.survey().unwrap();
        folder.source(after);
        assert_error(file.shard(&survey, survey.columns(0, 1)), &["changed"]);
    }
}

#[test]
fn a_file_whose_name_is_reused_between_the_passes_is_read_as_it_was() {
    let folder = Folder::new();
    let source = folder.source(TEXT);
    let mut file = DataFile::open(&source).unwrap();
    let (survey, _) = file.survey().unwrap();
    std::fs::rename(folder.file("new", "1 1:9\n"), &source.path).unwrap();
    assert_eq!(rows_of(&file.shard(&survey, 0..2).unwrap()), ROWS);
}

#[test]
fn the_fingerprint_follows_the_content_and_not_its_packing() {
    let fingerprint = |content: &[u8]| {
        let file = DataFile::open(&Folder::new().source(content));
        file.unwrap().survey().unwrap().0.fingerprint()
    };
    assert_eq!(fingerprint(TEXT.as_bytes()), fingerprint(&gzip(TEXT)));
    assert_ne!(
        fingerprint(TEXT.as_bytes()),
        fingerprint(TEXT.replace('3', "4").as_bytes())
    );
}

#[test]
fn a_damaged_file_gives_whole_rows_or_an_error_that_is_safe_to_print() {
    let array = npy("<f4", true, &[2, 2, 2], &[0x3f; 32]);
    let samples: [&[u8]; 5] = [
        b"# c\n1 qid:1 1:0.5 3:2\n-1 2:1e3\n",
        b"Title\n,y,\"a\",b\n0,cat,1.5,2\n1,dog,3,4\n",
        b"1;2,5\n0;3\n",
        b"\0\0\x08\x02\0\0\0\x02\0\0\0\x02abcd",
        &array,
    ];
    let (folder, mut random) = (Folder::new(), fastrand::Rng::with_seed(1));
    let labels = folder.file("labels", "0\n1\n");
    for round in 0..5000 {
        let mut bytes = samples[round % samples.len()].to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..=bytes.len());
            let byte = *random.choice(b",;:\"\n\t #09e-(')\0\x1b\xff").unwrap();
            match random.u8(..7) {
                0 => bytes.truncate(at),
                1..=3 => bytes.insert(at, byte),
                _ => bytes
                    .iter_mut()
                    .skip(at)
                    .take(1)
                    .for_each(|old| *old = byte),
            }
        }
        let mut source = folder.source(&bytes);
        source.labels = (round % samples.len() >= 3).then(|| labels.clone());
        match load(&source) {
            Ok(table) => assert_eq!(table.rows.len(), table.labels.len()),
            Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
        }
    }
}

#[test]
fn the_reference_sets_have_their_published_shapes() {
    let Some(folder) = wiresum_testkit::reference_data() else {
        return;
    };
    for (name, shape) in [
        ("a9a", (32_561, 123)),
        ("reuters.test", (600, 9930)),
        ("news20.t", (3993, 62_060)),
        ("randhie.csv", (20_190, 9)),
    ] {
        let mut file = DataFile::open(&Source::new(folder.join(name))).unwrap();
        let (survey, _) = file.survey().unwrap();
        assert_eq!((survey.rows(), survey.features()), shape, "{name}");
    }
}
