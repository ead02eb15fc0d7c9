//! Has the C compiler compare our declarations with libibverbs' header.

use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use super::abi::*;

/// Each gives C expressions, with the values that they must have.
macro_rules! offsets {
    ($ours:ty, $theirs:literal, $($field:ident)*) => {
        vec![$((
            format!("offsetof(struct {}, {})", $theirs, stringify!($field)),
            offset_of!($ours, $field),
        ),)*]
    };
}

macro_rules! whole {
    ($ours:ty, $theirs:literal, $($field:ident)*) => {
        [
            offsets!($ours, $theirs, $($field)*),
            vec![(format!("sizeof(struct {})", $theirs), size_of::<$ours>())],
        ].concat()
    };
}

macro_rules! values {
    ($($name:ident)*) => { vec![$((stringify!($name).to_owned(), $name as usize),)*] };
}

fn facts() -> Vec<(String, usize)> {
    let operations = offsets!(Context, "ibv_context", poll_cq req_notify_cq post_send post_recv);
    let operations = operations
        .into_iter()
        .map(|(theirs, ours)| (theirs.replace(", ", ", ops."), ours));
    let room = format!("sizeof(struct ibv_port_attr) <= {}", size_of::<PortAttr>());
    let from_end = |(theirs, ours)| {
        let theirs = format!("offsetof(struct verbs_context, context) - {theirs}");
        (theirs, size_of::<Extensions>() - ours)
    };
    let extensions = offsets!(Extensions, "verbs_context", create_cq_ex query_device_ex);
    [
        operations.chain([(room, 1)]).collect(),
        extensions.into_iter().map(from_end).collect(),
        offsets!(DeviceAttrEx, "ibv_device_attr_ex", completion_timestamp_mask hca_core_clock),
        offsets!(CqEx, "ibv_cq_ex", status wr_id start_poll end_poll),
        offsets!(CqEx, "ibv_cq_ex", read_vendor_err read_byte_len read_completion_ts),
        whole!(CqInitAttrEx, "ibv_cq_init_attr_ex", cqe channel wc_flags),
        offsets!(Context, "ibv_context", device),
        offsets!(PortAttr, "ibv_port_attr", state active_mtu),
        offsets!(CompChannel, "ibv_comp_channel", fd),
        offsets!(Mr, "ibv_mr", lkey),
        offsets!(Qp, "ibv_qp", qp_num),
        whole!(GidEntry, "ibv_gid_entry", gid gid_index port_num gid_type ndev_ifindex),
        whole!(QpCap, "ibv_qp_cap", max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data),
        whole!(QpInitAttr, "ibv_qp_init_attr", send_cq recv_cq cap qp_type),
        whole!(GlobalRoute, "ibv_global_route", dgid sgid_index hop_limit),
        whole!(AhAttr, "ibv_ah_attr", grh is_global port_num),
        whole!(QpAttr, "ibv_qp_attr", qp_state path_mtu rq_psn sq_psn dest_qp_num ah_attr port_num),
        whole!(Sge, "ibv_sge", addr length lkey),
        whole!(SendWr, "ibv_send_wr", wr_id next sg_list num_sge opcode send_flags),
        whole!(RecvWr, "ibv_recv_wr", wr_id next sg_list num_sge),
        whole!(Wc, "ibv_wc", wr_id status vendor_err byte_len),
        values!(
            IBV_GID_TYPE_ROCE_V2 IBV_PORT_ACTIVE IBV_MTU_256 IBV_ACCESS_LOCAL_WRITE IBV_QPT_UC
            IBV_QPS_INIT IBV_QPS_RTR IBV_QPS_RTS IBV_QP_STATE IBV_QP_ACCESS_FLAGS IBV_QP_PKEY_INDEX
            IBV_QP_PORT IBV_QP_AV IBV_QP_PATH_MTU IBV_QP_RQ_PSN IBV_QP_SQ_PSN IBV_QP_DEST_QPN
            IBV_WR_SEND IBV_SEND_SIGNALED IBV_SEND_INLINE IBV_WC_SUCCESS
            IBV_WC_EX_WITH_BYTE_LEN IBV_WC_EX_WITH_COMPLETION_TIMESTAMP
        ),
    ]
    .concat()
}

#[test]
fn declarations_match_the_header() {
    let header = std::path::Path::new("/usr/include/infiniband/verbs.h");
    if !wiresum_testkit::require(header.is_file(), "the package libibverbs-dev") {
        return;
    }
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut source = compiler.stdin.take().unwrap();
    writeln!(source, "#include <infiniband/verbs.h>").unwrap();
    for (theirs, ours) in facts() {
        let claim = format!("({theirs}) == {ours}");
        writeln!(source, "_Static_assert({claim}, \"{claim}\");").unwrap();
    }
    drop(source);
    let output = compiler.wait_with_output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{complaints}");
}
