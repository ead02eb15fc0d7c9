//! A caller's buffer, lent to a call. Each part owns its bytes, and hands in its output when it is
//! dropped.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use wiresum_protocol::encoding::Lent;

/// What an output holds before the call, so that a byte that is never written shows.
const UNWRITTEN: u8 = 0xa5;

/// The parts of an output, by their offsets.
type Returned = Arc<Mutex<BTreeMap<usize, Vec<u8>>>>;

/// The lender's side.
pub(crate) struct Receipt(Returned);

impl Receipt {
    /// Whether the call has let go of every part.
    pub fn is_returned(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    pub fn output(&self) -> Vec<u8> {
        self.0.lock().unwrap().values().flatten().copied().collect()
    }
}

pub(crate) struct Loan {
    input: Vec<u8>,
    output: Output,
    /// Of its output in the whole.
    offset: usize,
    returned: Returned,
}

enum Output {
    InPlace(Range<usize>),
    Separate(Vec<u8>),
}

impl Loan {
    /// The rank's `share` of the result replaces those bytes of `input`.
    pub fn in_place(input: Vec<u8>, share: Range<usize>) -> (Loan, Receipt) {
        Loan::new(input, Output::InPlace(share))
    }

    pub fn separate(input: Vec<u8>, output_len: usize) -> (Loan, Receipt) {
        Loan::new(input, Output::Separate(vec![UNWRITTEN; output_len]))
    }

    /// The input of an allgather, in which only the part of `rank` means anything.
    pub fn gathered(part: &[u8], rank: usize, ranks: usize) -> Vec<u8> {
        let mut all = vec![UNWRITTEN; ranks * part.len()];
        all[rank * part.len()..][..part.len()].copy_from_slice(part);
        all
    }

    fn new(input: Vec<u8>, output: Output) -> (Loan, Receipt) {
        let returned = Returned::default();
        let receipt = Receipt(Arc::clone(&returned));
        let loan = Loan {
            input,
            output,
            offset: 0,
            returned,
        };
        (loan, receipt)
    }
}

impl Lent for Loan {
    fn input(&self) -> &[u8] {
        &self.input
    }

    fn output(&mut self) -> &mut [u8] {
        match &mut self.output {
            Output::InPlace(share) => &mut self.input[share.clone()],
            Output::Separate(bytes) => bytes,
        }
    }

    fn split_to(&mut self, input: usize, output: usize) -> Box<dyn Lent> {
        let front = match &mut self.output {
            Output::InPlace(share) => {
                let front = share.start.min(input)..share.end.min(input);
                assert_eq!(front.len(), output, "an output is cut apart from its input");
                *share = share.start.saturating_sub(input)..share.end.saturating_sub(input);
                Output::InPlace(front)
            }
            Output::Separate(bytes) => Output::Separate(bytes.drain(..output).collect()),
        };
        self.offset += output;
        Box::new(Loan {
            input: self.input.drain(..input).collect(),
            output: front,
            offset: self.offset - output,
            returned: Arc::clone(&self.returned),
        })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let output = self.output().to_vec();
        if !output.is_empty() {
            self.returned.lock().unwrap().insert(self.offset, output);
        }
    }
}
