//! The part of `<infiniband/verbs.h>` that we use, so that a build needs no header. A structure
//! that the library allocates is declared only as far as it is read. `abi_test` holds every
//! offset and value to the header's.

use std::ffi::{c_int, c_uint, c_void};

pub const IBV_GID_TYPE_ROCE_V2: u32 = 2;
pub const IBV_PORT_ACTIVE: u32 = 4;
pub const IBV_MTU_256: u32 = 1;
pub const IBV_ACCESS_LOCAL_WRITE: c_int = 1;
pub const IBV_QPT_UC: u32 = 3;
pub const IBV_QPS_INIT: u32 = 1;
pub const IBV_QPS_RTR: u32 = 2;
pub const IBV_QPS_RTS: u32 = 3;
pub const IBV_QP_STATE: c_int = 1;
pub const IBV_QP_ACCESS_FLAGS: c_int = 1 << 3;
pub const IBV_QP_PKEY_INDEX: c_int = 1 << 4;
pub const IBV_QP_PORT: c_int = 1 << 5;
pub const IBV_QP_AV: c_int = 1 << 7;
pub const IBV_QP_PATH_MTU: c_int = 1 << 8;
pub const IBV_QP_RQ_PSN: c_int = 1 << 12;
pub const IBV_QP_SQ_PSN: c_int = 1 << 16;
pub const IBV_QP_DEST_QPN: c_int = 1 << 20;
pub const IBV_WR_SEND: u32 = 2;
pub const IBV_SEND_SIGNALED: c_uint = 1 << 1;
pub const IBV_SEND_INLINE: c_uint = 1 << 3;
pub const IBV_WC_SUCCESS: u32 = 0;
pub const IBV_WC_EX_WITH_BYTE_LEN: u64 = 1;
pub const IBV_WC_EX_WITH_COMPLETION_TIMESTAMP: u64 = 1 << 7;

/// What C leaves zero unless it is set.
///
/// # Safety
/// The type holds only integers and raw pointers.
pub unsafe trait Zeroed: Sized {
    fn zeroed() -> Self {
        // SAFETY: the implementer's promise.
        unsafe { std::mem::zeroed() }
    }
}

macro_rules! plain {
    ($($(#[$attribute:meta])* struct $name:ident { $($field:ident: $kind:ty,)* })*) => {$(
        #[derive(Clone, Copy)]
        #[repr(C)]
        $(#[$attribute])*
        pub struct $name { $(pub $field: $kind,)* }

        // SAFETY: the fields below are integers, raw pointers, and structures of those.
        unsafe impl Zeroed for $name {}
    )*};
}

pub enum IbvDevice {}
pub enum Pd {}
pub enum Cq {}

/// The calls of the data path are inline functions in C, which go through this table.
#[repr(C)]
pub struct Context {
    pub device: *mut IbvDevice,
    _before_poll_cq: [usize; 11],
    pub poll_cq: unsafe extern "C" fn(*mut Cq, c_int, *mut Wc) -> c_int,
    pub req_notify_cq: unsafe extern "C" fn(*mut Cq, c_int) -> c_int,
    _before_post_send: [usize; 12],
    pub post_send: PostSend,
    pub post_recv: PostRecv,
}

/// The end of `struct verbs_context`, which lies right before each [`Context`].
#[repr(C)]
pub struct Extensions {
    pub create_cq_ex: Option<unsafe extern "C" fn(*mut Context, *mut CqInitAttrEx) -> *mut Cq>,
    _private: usize,
    pub query_device_ex: Option<QueryDevice>,
    _rest: [usize; 12],
}

/// What a [`Cq`] from `create_cq_ex` is. Polling changes it, so it is never borrowed.
#[repr(C)]
pub struct CqEx {
    _before_mutex: [usize; 4],
    _mutex: libc::pthread_mutex_t,
    _condition: libc::pthread_cond_t,
    _before_status: [u32; 3],
    pub status: u32,
    pub wr_id: u64,
    pub start_poll: unsafe extern "C" fn(*mut CqEx, *mut u32) -> c_int,
    _next_poll: usize,
    pub end_poll: unsafe extern "C" fn(*mut CqEx),
    _read_opcode: usize,
    pub read_vendor_err: unsafe extern "C" fn(*mut CqEx) -> u32,
    pub read_byte_len: unsafe extern "C" fn(*mut CqEx) -> u32,
    _before_read_completion_ts: [usize; 7],
    pub read_completion_ts: unsafe extern "C" fn(*mut CqEx) -> u64,
}

pub type QueryDevice =
    unsafe extern "C" fn(*mut Context, *const c_void, *mut DeviceAttrEx, usize) -> c_int;
pub type PostSend = unsafe extern "C" fn(*mut Qp, *mut SendWr, *mut *mut SendWr) -> c_int;
pub type PostRecv = unsafe extern "C" fn(*mut Qp, *mut RecvWr, *mut *mut RecvWr) -> c_int;

plain! {
    #[repr(align(8))]
    struct RawGid {
        raw: [u8; 16],
    }

    struct GidEntry {
        gid: RawGid,
        gid_index: u32,
        port_num: u32,
        gid_type: u32,
        ndev_ifindex: u32,
    }

    /// Later releases have added fields, so it has room to spare.
    struct PortAttr {
        state: u32,
        max_mtu: u32,
        active_mtu: u32,
        _rest: [u32; 29],
    }

    /// It has room to spare too, in case a provider fills more than it is told to.
    struct DeviceAttrEx {
        _before_completion_timestamp_mask: [u64; 33],
        completion_timestamp_mask: u64,
        hca_core_clock: u64,
        _rest: [u64; 93],
    }

    struct CqInitAttrEx {
        cqe: u32,
        cq_context: *mut c_void,
        channel: *mut CompChannel,
        comp_vector: u32,
        wc_flags: u64,
        _rest: [u64; 2],
    }

    struct CompChannel {
        context: *mut Context,
        fd: c_int,
    }

    struct Mr {
        _before_handle: [usize; 4],
        handle: u32,
        lkey: u32,
    }

    struct Qp {
        _before_handle: [usize; 6],
        handle: u32,
        qp_num: u32,
    }

    struct QpCap {
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
    }

    struct QpInitAttr {
        qp_context: *mut c_void,
        send_cq: *mut Cq,
        recv_cq: *mut Cq,
        srq: *mut c_void,
        cap: QpCap,
        qp_type: u32,
        sq_sig_all: c_int,
    }

    struct GlobalRoute {
        dgid: RawGid,
        flow_label: u32,
        sgid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
    }

    struct AhAttr {
        grh: GlobalRoute,
        dlid: u16,
        sl: u8,
        src_path_bits: u8,
        static_rate: u8,
        is_global: u8,
        port_num: u8,
    }

    struct QpAttr {
        qp_state: u32,
        cur_qp_state: u32,
        path_mtu: u32,
        path_mig_state: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: c_uint,
        cap: QpCap,
        ah_attr: AhAttr,
        alt_ah_attr: AhAttr,
        pkey_index: u16,
        _before_port_num: [u8; 7],
        port_num: u8,
        _rest: [u8; 14],
    }

    struct Sge {
        addr: u64,
        length: u32,
        lkey: u32,
    }

    struct SendWr {
        wr_id: u64,
        next: *mut SendWr,
        sg_list: *mut Sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: c_uint,
        imm_data: u32,
        _rest: [u64; 11],
    }

    struct RecvWr {
        wr_id: u64,
        next: *mut RecvWr,
        sg_list: *mut Sge,
        num_sge: c_int,
    }

    struct Wc {
        wr_id: u64,
        status: u32,
        opcode: u32,
        vendor_err: u32,
        byte_len: u32,
        _rest: [u32; 6],
    }
}
