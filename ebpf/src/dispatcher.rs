//! The XDP dispatcher: a small program for each interface, which stores the interface's index and
//! tail-calls the shared program.
//!
//! `bpf/dispatcher.h` says why. It is assembled here, since aya cannot give two objects the same
//! map.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use aya::maps::ProgramArray;
use aya::programs::ProgramFd;

use crate::Error;
use crate::object::Object;
use crate::syscall::{self, BPF_XDP};

const BPF_PROG_LOAD: libc::c_int = 5;
const PROGRAM_TYPE_XDP: u32 = 6;
/// Programs that call each other must agree on taking frames in several buffers.
const HAS_FRAGS: u32 = 1 << 5;
const XDP_PASS: i32 = 2;

/// Opcodes, helpers and registers, from the kernel's `instruction-set.rst`.
const MOVE: u8 = 0xbf;
const SET: u8 = 0xb7;
const ADD: u8 = 0x07;
const STORE_WORD: u8 = 0x62;
const LOAD_WIDE: u8 = 0x18;
const SKIP_IF_EQUAL: u8 = 0x15;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const MAP_LOOKUP: i32 = 1;
const TAIL_CALL: i32 = 12;
const STACK: u8 = 10;
/// As the source of [`LOAD_WIDE`], it makes the value a map's descriptor.
const MAP: u8 = 1;

#[repr(C)]
struct Instruction {
    opcode: u8,
    registers: u8,
    offset: i16,
    value: i32,
}

fn op(opcode: u8, to: u8, from: u8, offset: i16, value: i32) -> Instruction {
    Instruction {
        opcode,
        registers: from << 4 | to,
        offset,
        value,
    }
}

/// The start of `bpf_attr` for loading a program.
#[repr(C)]
#[derive(Default)]
struct ProgLoadAttr {
    kind: u32,
    count: u32,
    instructions: u64,
    licence: u64,
    log: [u64; 2],
    kernel_version: u32,
    flags: u32,
    name: [u8; 16],
    offload: u32,
    attach_type: u32,
}

pub(crate) struct DispatcherLoader {
    name: &'static str,
    ingress_index: OwnedFd,
    target: Arc<OwnedFd>,
}

pub(crate) struct Dispatcher {
    program: OwnedFd,
    /// The kernel empties a program array that no process holds.
    _target: Arc<OwnedFd>,
}

impl AsFd for Dispatcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.program.as_fd()
    }
}

impl DispatcherLoader {
    /// For the loaded `program`, called `name`, of an object that includes `dispatcher.h`.
    pub(crate) fn new(
        object: &mut Object,
        name: &'static str,
        program: &ProgramFd,
    ) -> Result<DispatcherLoader, Error> {
        let (ingress_index, target) = (
            object.share("ingress_index")?,
            object.share("dispatch_target")?,
        );
        let mut programs: ProgramArray<_> = object.take_map("dispatch_target")?;
        programs.set(0, program, 0)?;
        Ok(DispatcherLoader {
            name,
            ingress_index,
            target: Arc::new(target),
        })
    }

    /// Loads the dispatcher of an interface.
    pub(crate) fn load_for(&self, interface: u32) -> Result<Dispatcher, Error> {
        let code = [
            op(MOVE, 6, 1, 0, 0),
            // ingress_index[0] = interface
            op(STORE_WORD, STACK, 0, -4, 0),
            op(LOAD_WIDE, 1, MAP, 0, self.ingress_index.as_raw_fd()),
            op(0, 0, 0, 0, 0),
            op(MOVE, 2, STACK, 0, 0),
            op(ADD, 2, 0, 0, -4),
            op(CALL, 0, 0, 0, MAP_LOOKUP),
            op(SKIP_IF_EQUAL, 0, 0, 1, 0),
            op(STORE_WORD, 0, 0, 0, interface as i32),
            // bpf_tail_call(context, &dispatch_target, 0)
            op(MOVE, 1, 6, 0, 0),
            op(LOAD_WIDE, 2, MAP, 0, self.target.as_raw_fd()),
            op(0, 0, 0, 0, 0),
            op(SET, 3, 0, 0, 0),
            op(CALL, 0, 0, 0, TAIL_CALL),
            op(SET, 0, 0, 0, XDP_PASS),
            op(EXIT, 0, 0, 0, 0),
        ];
        let refused = |error| Error::Kernel(format!("an interface's program: {error}"));
        Ok(Dispatcher {
            program: self.load(&code).map_err(refused)?,
            _target: Arc::clone(&self.target),
        })
    }

    fn load(&self, code: &[Instruction]) -> io::Result<OwnedFd> {
        let mut load = ProgLoadAttr {
            kind: PROGRAM_TYPE_XDP,
            count: code.len() as u32,
            instructions: code.as_ptr() as u64,
            licence: c"Apache-2.0".as_ptr() as u64,
            flags: HAS_FRAGS,
            attach_type: BPF_XDP,
            ..ProgLoadAttr::default()
        };
        let letters = load.name[..15].iter_mut().zip(self.name.bytes());
        letters.for_each(|(to, letter)| *to = letter);
        // SAFETY: `ProgLoadAttr` is laid out as this command wants, and what it points at outlives
        // the call.
        unsafe { syscall::make(BPF_PROG_LOAD, &load) }
    }
}
