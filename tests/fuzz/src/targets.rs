//! The list of targets.

use crate::{Target, federation, files, grpc, http, packets};

pub const TARGETS: &[Target] = &[
    packets::DATAGRAM,
    packets::FRAME,
    packets::STATUS,
    packets::NATIVE,
    packets::SWITCHML,
    packets::MPITOFINO,
    grpc::TARGET,
    http::TARGET,
    files::LIBSVM,
    files::CSV,
    files::ARRAY,
    files::CONVERTED,
    files::MODEL,
    files::CHECKPOINT,
    files::REPORT,
    federation::LEDGER,
    federation::OTHERS,
];
