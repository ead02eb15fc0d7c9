//! `wiresum fed`, as real processes.

mod cases;
mod federation;
mod gossip;
mod serve;
mod simulate;
mod switch;

use std::fs::File;
use std::net::{TcpListener, UdpSocket};

use serde_json::Value;

use crate::common::{Running, background, eventually};
use crate::train_folder::{Folder, Sample};

const LABELS: [&str; 3] = ["ant", "bee", "cow"];

/// `all.csv`, `test.csv`, and the rows of the first as `0.csv` and so on, most with one label.
fn folder(clients: usize) -> Folder {
    let table = |seed, rows| {
        Sample::new(seed, rows, 6, 3)
            .csv(&LABELS)
            .replacen("kind", "label", 1)
    };
    let all = table(1, 400);
    let folder = Folder::with(&[("all.csv", &all), ("test.csv", &table(2, 200))]);
    let mut lines: Vec<_> = all.lines().collect();
    lines[1..].sort_unstable();
    for (client, rows) in lines[1..].chunks(400_usize.div_ceil(clients)).enumerate() {
        folder.write(
            &format!("{client}.csv"),
            [&lines[..1], rows].concat().join("\n"),
        );
    }
    folder
}

/// An address on loopback that nothing uses, for TCP or UDP.
fn free_address() -> String {
    // A host of its own keeps the port from other tests, which use 127.0.0.1.
    let host = format!("127.{}.{}.1", fastrand::u8(1..), fastrand::u8(..));
    let address = TcpListener::bind((host, 0)).unwrap().local_addr().unwrap();
    UdpSocket::bind(address).map_or_else(|_| free_address(), |_| address.to_string())
}

/// A process in the background, with its output in files named after it.
struct Party<'a> {
    process: Running,
    folder: &'a Folder,
    name: String,
}

impl<'a> Party<'a> {
    fn start(folder: &'a Folder, name: impl ToString, arguments: &str) -> Party<'a> {
        let name = name.to_string();
        let file = |kind| File::create(folder.path(&format!("{name}.{kind}"))).unwrap();
        let mut command = background(&format!("fed {arguments} --json"));
        command
            .current_dir(folder.path(""))
            .stdout(file("out"))
            .stderr(file("log"));
        Party {
            process: Running(command.spawn().unwrap()),
            folder,
            name,
        }
    }

    fn log(&self) -> String {
        String::from_utf8(self.folder.read(&format!("{}.log", self.name))).unwrap()
    }

    #[track_caller]
    fn logs(&self, words: &str) {
        eventually(words, || self.log().contains(words));
    }

    #[track_caller]
    fn result(mut self) -> Value {
        assert!(self.process.wait().success(), "{}", self.log());
        serde_json::from_slice(&self.folder.read(&format!("{}.out", self.name))).unwrap()
    }

    #[track_caller]
    fn fails(mut self, status: i32, words: &str) {
        let (found, log) = (self.process.wait().code(), self.log());
        assert!(
            found == Some(status) && log.contains(words),
            "{found:?}: {log}"
        );
    }
}
