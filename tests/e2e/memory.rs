//! A worker's peak memory, on the shapes of data that tempt a reader to hold too much.
//!
//! A child's peak starts from that of its parent. So these tests are a program of their own, and
//! write their files piece by piece.

#[allow(dead_code, reason = "shared with the other program")]
#[path = "common.rs"]
mod common;
#[allow(dead_code, reason = "shared with the other program")]
#[path = "train_folder.rs"]
mod train_folder;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::Stdio;

use common::{assert_fails, background};
use train_folder::{Folder, npy_header};

const MB: usize = 1_000_000;
/// What a worker may take besides twice what it must hold.
const ALLOWANCE: usize = 50 * MB;

fn write_pieces<P: AsRef<[u8]>>(folder: &Folder, name: &str, pieces: impl Iterator<Item = P>) {
    let mut file = BufWriter::new(File::create(folder.path(name)).unwrap());
    pieces.for_each(|piece| file.write_all(piece.as_ref()).unwrap());
    file.flush().unwrap();
}

/// Asserts that no process of the run was ever larger than the allowance plus twice `held` bytes.
#[track_caller]
fn assert_peak(folder: &Folder, arguments: &str, held: usize) {
    let mut command = background(arguments);
    let child = command
        .current_dir(folder.path(""))
        .stdout(Stdio::null())
        .spawn();
    let id = child.map(|child| child.id()).unwrap() as i32;
    let mut status = 0;
    // SAFETY: zeros are a valid `rusage`, and `wait4` writes only to the two places it is given.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        assert_eq!(libc::wait4(id, &mut status, 0, &mut usage), id);
        usage
    };
    assert_eq!(status, 0);
    let (peak, bound) = (usage.ru_maxrss as usize * 1024, ALLOWANCE + 2 * held);
    println!("{arguments}: {} MB of {} MB", peak / MB, bound / MB);
    assert!(peak < bound);
}

/// An array of bytes in `x`, with labels in `y`.
fn wide_array(folder: &Folder, fortran_order: bool, rows: usize, columns: usize) {
    let header = npy_header("|u1", fortran_order, &format!("{rows}, {columns}"));
    let data = (0..columns).map(|column| vec![1 + column as u8 % 7; rows]);
    write_pieces(folder, "x", [header].into_iter().chain(data));
    folder.write("y", "0\n1\n".repeat(rows / 2));
}

#[test]
fn a_worker_holds_only_its_columns_of_a_dense_array() {
    let folder = Folder::with(&[]);
    for fortran_order in [false, true] {
        wide_array(&folder, fortran_order, 10_000, 4096);
        assert_peak(
            &folder,
            "train x --labels y -n 8 --epochs 0",
            10_000 * 512 * 4,
        );
    }
}

#[test]
fn rank_0_saves_and_tests_a_model_that_it_could_not_hold() {
    let (classes, features, workers) = (20, 1_600_000, 8);
    let folder = Folder::with(&[]);
    let rows = (1..=classes).map(|class| format!("{class} {}:1\n", class * features / classes));
    write_pieces(&folder, "data", rows);
    let options = format!("-n {workers} --model softmax --epochs 0 --test data --output model");
    assert_peak(
        &folder,
        &format!("train data {options}"),
        classes * features / workers * 8,
    );
    assert!(folder.path("model").metadata().unwrap().len() > 128 * MB as u64);
}

#[test]
fn lines_of_any_length_and_files_of_any_height_stream_through() {
    let folder = Folder::with(&[("small", "0 1:1\n1 2:1\n")]);
    let pairs = (1..4_000_000)
        .rev()
        .map(|index| format!(" {index}:0.123456789"));
    write_pieces(&folder, "long", ["1".into()].into_iter().chain(pairs));
    write_pieces(&folder, "tall", (0..4_000_000).map(|_| "1 1:1 2:0.5\n"));
    for file in ["long", "tall"] {
        assert_peak(
            &folder,
            &format!("train small --test {file} --output model"),
            0,
        );
        assert_peak(&folder, &format!("predict model {file}"), 0);
    }
}

#[test]
fn a_shard_that_does_not_fit_in_memory_is_an_error() {
    let folder = Folder::with(&[]);
    wide_array(&folder, false, 10_000, 4096);
    let script = "ulimit -d 100000; exec $0 train x --labels y";
    assert_fails(
        &mut folder.as_ranks("-n 1", script),
        1,
        "not enough memory for 10000 rows",
    );
}
