//! A call that its caller waits for, and that can therefore work in the caller's own buffer.

use std::time::Duration;

use wiresum_netio::{CallMemory, lend};
use wiresum_protocol::client::Stats;
use wiresum_protocol::encoding::{Call, Collective, Element};
use wiresum_protocol::{CallId, JobKey};
use zerocopy::IntoBytes;

use crate::driver::{Cause, Driver, Wait};

/// How often a caller that may give up is asked.
const ASK_INTERVAL: Duration = Duration::from_millis(10);

/// Asked now and then during a call. Saying no fails the call, and the job.
pub type KeepWaiting<'a> = Option<&'a mut dyn FnMut(Stats) -> bool>;

/// What a call reads, and where its result goes.
pub enum Operands<'a, T> {
    InPlace(&'a mut [T]),
    Apart(&'a [T], &'a mut [T]),
}

impl<'a, T: Element> Operands<'a, T> {
    pub(crate) fn input(&self) -> &[T] {
        match self {
            Operands::InPlace(both) => both,
            Operands::Apart(input, _) => input,
        }
    }

    pub(crate) fn output(&mut self) -> &mut [T] {
        match self {
            Operands::InPlace(output) | Operands::Apart(_, output) => output,
        }
    }

    /// For `rank`'s part in `call`, whose result has the size of the output.
    pub(crate) fn into_memory(self, call: Call, rank: usize) -> CallMemory<'a> {
        match self {
            Operands::InPlace(both) => CallMemory::InPlace(both.as_mut_bytes()),
            Operands::Apart(mine, all) if call.collective == Collective::AllGather => {
                all[rank * mine.len()..][..mine.len()].copy_from_slice(mine);
                CallMemory::InPlace(all.as_mut_bytes())
            }
            Operands::Apart(input, output) => CallMemory::Apart {
                input: input.as_bytes(),
                output: output.as_mut_bytes(),
            },
        }
    }
}

/// One call of one job.
pub(crate) struct BlockingCall<'a, 'b> {
    pub driver: &'a dyn Driver,
    pub job: JobKey,
    pub wait: Wait<'a>,
    pub keep_waiting: KeepWaiting<'b>,
}

impl BlockingCall<'_, '_> {
    pub fn in_memory(self, call: Call, memory: CallMemory) -> Result<(), Cause> {
        lend(memory, |lent| {
            let mut recall = Recall(Some((self.driver, self.job)));
            let id = self.driver.start_lent(self.job, call, lent);
            let outcome = self.finish(id, &mut []);
            recall.0.take();
            outcome
        })
    }

    #[inline]
    pub fn finish(mut self, id: CallId, out: &mut [u8]) -> Result<(), Cause> {
        self.wait.limit = self.keep_waiting.as_ref().map(|_| ASK_INTERVAL);
        while !self.driver.wait(self.job, id, out, &mut self.wait)? {
            let mut stats = Stats::default();
            (self.driver).with_calls(self.job, &mut |calls| stats = calls.stats());
            if self.keep_waiting.as_mut().is_some_and(|ask| !ask(stats)) {
                self.driver.abandon(self.job);
            }
        }
        Ok(())
    }
}

/// Takes a job's loans back if a panic leaves their call.
struct Recall<'a>(Option<(&'a dyn Driver, JobKey)>);

impl Drop for Recall<'_> {
    fn drop(&mut self) {
        if let Some((driver, job)) = self.0 {
            driver.abandon(job);
        }
    }
}
