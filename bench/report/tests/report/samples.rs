//! The samples follow each tool's layout, with invented figures. Only `loopback.*` is a real run.

pub const OSU: &str = include_str!("../samples/osu.txt");
pub const OSU_TAIL: &str = include_str!("../samples/osu-tail.txt");
pub const NCCL: &str = include_str!("../samples/nccl.txt");
pub const IMB: &str = include_str!("../samples/imb.txt");
pub const CSV: &str = include_str!("../samples/fpga.csv");
pub const ALLREDUCE: &str = include_str!("../samples/allreduce-1.json");
pub const TRAIN: &str = include_str!("../samples/train-1.json");
pub const BREAKDOWN: &str = include_str!("../samples/breakdown.json");
pub const BREAKDOWN_CSV: &str = include_str!("../samples/breakdown.csv");
pub const LOAD: &str = include_str!("../samples/load.csv");
pub const OPEN_LOG: &str = include_str!("../samples/open-loop.hlog");
pub const LOG: &str = include_str!("../samples/loopback.hlog");
pub const LOOPBACK_JSON: &str = include_str!("../samples/loopback.json");
pub const LOOPBACK_CSV: &str = include_str!("../samples/loopback.csv");

pub const ALL: [(&str, &str); 11] = [
    ("osu.txt", OSU),
    ("osu-tail.txt", OSU_TAIL),
    ("nccl.txt", NCCL),
    ("imb.txt", IMB),
    ("fpga.csv", CSV),
    ("ours.json", ALLREDUCE),
    ("train.json", TRAIN),
    ("breakdown.json", BREAKDOWN),
    ("breakdown.csv", BREAKDOWN_CSV),
    ("load.csv", LOAD),
    ("open-loop.hlog", OPEN_LOG),
];
