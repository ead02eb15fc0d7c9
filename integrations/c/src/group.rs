//! What a `wiresum_group` is: a group, and the calls that it has under way.

use std::collections::VecDeque;
use std::ffi::CString;
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::time::Duration;

use wiresum_collective::{Element, Endpoint, Group, Pending};

use crate::buffer::{slice, slice_mut};
use crate::element::{AnyPending, exact_operation, operation, with_pending};
use crate::fork;
use crate::status::{Failure, guard};

pub(crate) struct Handle {
    pub group: Group,
    pub engine: CString,
    /// Keeps an endpoint on offer to other groups.
    _shared: Option<Arc<Endpoint>>,
    /// In the order of their tickets.
    started: VecDeque<Started>,
    tickets: u64,
    /// Stays set if a call panics, which may leave the group in any state.
    in_call: bool,
    generation: u32,
}

struct Started {
    ticket: u64,
    count: usize,
    call: AnyPending,
}

pub(crate) fn null() -> Failure {
    Failure::invalid("the group is null")
}

pub(crate) fn root_rank(root: c_int) -> Result<usize, Failure> {
    usize::try_from(root)
        .map_err(|_| Failure::invalid(format!("the root is {root}; ranks count from 0")))
}

impl Handle {
    pub fn new(group: Group, shared: Option<Arc<Endpoint>>) -> Handle {
        Handle {
            // A name from the wire has no control character.
            engine: CString::new(group.engine()).unwrap_or_default(),
            group,
            _shared: shared,
            started: VecDeque::new(),
            tickets: 0,
            in_call: false,
            generation: fork::generation(),
        }
    }

    /// A forked child has the group's sockets but not its thread. Its packets would count as the
    /// parent's, and its goodbye would end the parent's job.
    pub fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    /// Runs the body of an exported function that uses a group.
    #[inline]
    pub fn call(
        handle: Option<&mut Handle>,
        body: impl FnOnce(&mut Handle) -> Result<c_int, Failure>,
    ) -> c_int {
        guard(|| {
            let handle = handle.ok_or_else(null)?;
            if handle.is_inherited() {
                return Err(Failure::invalid(
                    "this group belongs to the parent process; join another after a fork",
                ));
            }
            if std::mem::replace(&mut handle.in_call, true) {
                return Err(Failure::bug("an earlier call on this group panicked"));
            }
            let result = body(handle);
            handle.in_call = false;
            result
        })
    }

    pub fn start<T: Element>(&mut self, data: &[T], op: c_int) -> Result<Pending<T>, Failure> {
        Ok(match operation(op)? {
            Some(op) => self.group.start_allreduce(data, op)?,
            None => self.group.start_block_sum(data)?,
        })
    }

    /// Returns the length of this rank's result too.
    pub fn start_reduce<T: Element>(
        &mut self,
        data: &[T],
        op: c_int,
        root: c_int,
    ) -> Result<(Pending<T>, usize), Failure> {
        let (op, root) = (exact_operation(op)?, root_rank(root)?);
        let count = if root == self.group.rank() {
            data.len()
        } else {
            0
        };
        Ok((self.group.start_reduce(data, op, root)?, count))
    }

    /// # Safety
    ///
    /// Unless it is null or misaligned, `all` has `count` elements for each rank.
    pub unsafe fn start_reduce_scatter<T: Element>(
        &mut self,
        all: *const c_void,
        count: usize,
        op: c_int,
    ) -> Result<Pending<T>, Failure> {
        // SAFETY: as the caller promises.
        let all = unsafe { slice(all, count.saturating_mul(self.group.world_size())) }?;
        Ok(self.group.start_reduce_scatter(all, exact_operation(op)?)?)
    }

    /// Returns the ticket for a call whose result has `count` elements.
    pub fn keep(&mut self, call: AnyPending, count: usize) -> u64 {
        self.tickets += 1;
        let ticket = self.tickets;
        self.started.push_back(Started {
            ticket,
            count,
            call,
        });
        ticket
    }

    /// Returns whether the call is done.
    ///
    /// # Safety
    ///
    /// Unless it is null or misaligned, `out` has room for the result, and nobody else uses it.
    pub unsafe fn wait(
        &mut self,
        ticket: u64,
        out: *mut c_void,
        limit: Duration,
    ) -> Result<bool, Failure> {
        let place = self.started.binary_search_by_key(&ticket, |s| s.ticket);
        let found = place.map(|place| (place, self.started.remove(place)));
        let Ok((place, Some(mut started))) = found else {
            return Err(Failure::invalid(format!(
                "no call with ticket {ticket} is under way on this group"
            )));
        };
        let outcome;
        (started.call, outcome) = with_pending!(started.call, |pending| {
            // SAFETY: as the caller promises.
            match unsafe { slice_mut(out, started.count) } {
                Err(failure) => (pending.into(), Err(failure)),
                Ok(out) => match self.group.wait_for(pending, out, limit)? {
                    Some(pending) => (pending.into(), Ok(false)),
                    None => return Ok(true),
                },
            }
        });
        self.started.insert(place, started);
        outcome
    }
}
