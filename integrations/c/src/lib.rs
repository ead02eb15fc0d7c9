//! The C ABI. `include/wiresum.h` is its reference, and states what callers promise.

#![allow(
    clippy::missing_safety_doc,
    reason = "the header has the contract of each function"
)]

mod buffer;
mod element;
mod fork;
mod group;
mod join;
mod status;

use std::ffi::{c_char, c_int, c_void};
use std::time::Duration;

use wiresum_collective::{Collective, Operands, with_buffers};

use buffer::{required, slice, slice_mut};
use element::{exact_operation, operation, with_type};
use group::{Handle, root_rank};
use join::RawOptions;
use status::{OK, PENDING, guard};

#[unsafe(no_mangle)]
unsafe extern "C" fn wiresum_join(options: *const RawOptions, group: *mut *mut Handle) -> c_int {
    guard(|| {
        let group = required(group, "the place for the group")?;
        // SAFETY: the caller gives a place to write to, and options as the header describes them.
        unsafe {
            group.write(std::ptr::null_mut());
            group.write(Box::into_raw(Box::new(join::join(options)?)));
        }
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
extern "C" fn wiresum_default_user() -> *const c_char {
    join::default_user()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wiresum_leave(group: *mut Handle) {
    guard(|| {
        // SAFETY: it is null, or came from `wiresum_join`.
        if unsafe { group.as_ref() }.is_some_and(|handle| !handle.is_inherited()) {
            // SAFETY: it came from `wiresum_join`, and the caller gives it up.
            drop(unsafe { Box::from_raw(group) });
        }
        Ok(OK)
    });
}

#[unsafe(no_mangle)]
extern "C" fn wiresum_rank(handle: Option<&Handle>) -> c_int {
    guard(|| Ok(handle.ok_or_else(group::null)?.group.rank() as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn wiresum_world_size(handle: Option<&Handle>) -> c_int {
    guard(|| Ok(handle.ok_or_else(group::null)?.group.world_size() as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn wiresum_engine(handle: Option<&Handle>) -> *const c_char {
    handle.map_or(c"", |handle| &handle.engine).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn wiresum_combines_floats_in_switch(handle: Option<&Handle>) -> c_int {
    guard(|| {
        Ok(handle
            .ok_or_else(group::null)?
            .group
            .combines_floats_in_switch()
            .into())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wiresum_allreduce(
    handle: Option<&mut Handle>,
    data: *mut c_void,
    count: usize,
    element: c_int,
    op: c_int,
) -> c_int {
    Handle::call(handle, |handle| {
        with_type!(element, |T| {
            // SAFETY: the caller lends `count` elements for the call.
            let data = unsafe { slice_mut::<T>(data, count) }?;
            let collective = operation(op)?.map_or(Collective::BlockSum, Collective::AllReduce);
            handle
                .group
                .call(collective, Operands::InPlace(data), None)?;
        });
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wiresum_reduce(
    handle: Option<&mut Handle>,
    data: *mut c_void,
    count: usize,
    element: c_int,
    op: c_int,
    root: c_int,
) -> c_int {
    Handle::call(handle, |handle| {
        let (op, root) = (exact_operation(op)?, root_rank(root)?);
        with_type!(element, |T| {
            // SAFETY: the caller lends `count` elements, and the root lends them to be written too.
            let operands = unsafe {
                match root == handle.group.rank() {
                    true => Operands::InPlace(slice_mut::<T>(data, count)?),
                    false => Operands::Apart(slice(data, count)?, &mut []),
                }
            };
            handle
                .group
                .call(Collective::Reduce { op, root }, operands, None)?;
        });
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wiresum_reduce_scatter(
    handle: Option<&mut Handle>,
    all: *const c_void,
    mine: *mut c_void,
    count: usize,
    element: c_int,
    op: c_int,
) -> c_int {
    Handle::call(handle, |Handle { group, .. }| {
        let (op, total) = (
            exact_operation(op)?,
            count.saturating_mul(group.world_size()),
        );
        with_type!(element, |T| {
            let (mine, all) = (buffer::check::<T>(mine, count)?, buffer::check(all, total)?);
            // SAFETY: the caller lends every rank's elements, and room for its own.
            unsafe { with_buffers(all, mine, |all, mine| group.reduce_scatter(all, mine, op)) }?;
        });
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wiresum_broadcast(
    handle: Option<&mut Handle>,
    data: *mut c_void,
    count: usize,
    element: c_int,
    root: c_int,
) -> c_int {
    Handle::call(handle, |handle| {
        let root = root_rank(root)?;
        with_type!(element, |T| {
            // SAFETY: the caller lends `count` elements for the call.
            let data = unsafe { slice_mut::<T>(data, count) }?;
            handle.group.broadcast(data, root)?;
        });
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wiresum_allgather(
    handle: Option<&mut Handle>,
    mine: *const c_void,
    all: *mut c_void,
    count: usize,
    element: c_int,
) -> c_int {
    Handle::call(handle, |Handle { group, .. }| {
        let total = count.saturating_mul(group.world_size());
        with_type!(element, |T| {
            let (all, mine) = (buffer::check::<T>(all, total)?, buffer::check(mine, count)?);
            // SAFETY: the caller lends `count` elements, and room for every rank's.
            unsafe { with_buffers(mine, all, |mine, all| group.allgather(mine, all)) }?;
        });
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
extern "C" fn wiresum_barrier(handle: Option<&mut Handle>) -> c_int {
    Handle::call(handle, |handle| {
        handle.group.barrier()?;
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
extern "C" fn wiresum_assert_same(handle: Option<&mut Handle>, value: u64) -> c_int {
    Handle::call(handle, |handle| {
        handle.group.assert_same(value)?;
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wiresum_start_allreduce(
    handle: Option<&mut Handle>,
    data: *const c_void,
    count: usize,
    element: c_int,
    op: c_int,
    ticket: *mut u64,
) -> c_int {
    Handle::call(handle, |handle| {
        let ticket = required(ticket, "the place for the ticket")?;
        let call = with_type!(element, |T| {
            // SAFETY: the caller lends `count` elements for the call.
            let data = unsafe { slice::<T>(data, count) }?;
            handle.start(data, op)?.into()
        });
        // SAFETY: the caller gives a place to write to.
        unsafe { ticket.write(handle.keep(call, count)) };
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wiresum_start_reduce(
    handle: Option<&mut Handle>,
    data: *const c_void,
    count: usize,
    element: c_int,
    op: c_int,
    root: c_int,
    ticket: *mut u64,
) -> c_int {
    Handle::call(handle, |handle| {
        let ticket = required(ticket, "the place for the ticket")?;
        let (call, count) = with_type!(element, |T| {
            // SAFETY: the caller lends `count` elements for the call.
            let data = unsafe { slice::<T>(data, count) }?;
            let (pending, count) = handle.start_reduce(data, op, root)?;
            (pending.into(), count)
        });
        // SAFETY: the caller gives a place to write to.
        unsafe { ticket.write(handle.keep(call, count)) };
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wiresum_start_reduce_scatter(
    handle: Option<&mut Handle>,
    all: *const c_void,
    count: usize,
    element: c_int,
    op: c_int,
    ticket: *mut u64,
) -> c_int {
    Handle::call(handle, |handle| {
        let ticket = required(ticket, "the place for the ticket")?;
        let call = with_type!(element, |T| {
            // SAFETY: the caller lends every rank's elements for the call.
            unsafe { handle.start_reduce_scatter::<T>(all, count, op) }?.into()
        });
        // SAFETY: the caller gives a place to write to.
        unsafe { ticket.write(handle.keep(call, count)) };
        Ok(OK)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wiresum_wait(
    handle: Option<&mut Handle>,
    ticket: u64,
    out: *mut c_void,
    microseconds: i64,
) -> c_int {
    Handle::call(handle, |handle| {
        let limit = u64::try_from(microseconds).map_or(Duration::MAX, Duration::from_micros);
        // SAFETY: the caller lends room for the result.
        let done = unsafe { handle.wait(ticket, out, limit) }?;
        Ok(if done { OK } else { PENDING })
    })
}

#[unsafe(no_mangle)]
extern "C" fn wiresum_error() -> *const c_char {
    status::last_message()
}

#[unsafe(no_mangle)]
extern "C" fn wiresum_error_rank() -> c_int {
    status::last_rank()
}
