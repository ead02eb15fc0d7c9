//! `wiresum.Group`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use wiresum_collective::{
    Collective, Config, Element, Op, Operands, Options, parse_timeout, with_buffers,
};

use crate::array::{Array, Kind, with_element};
use crate::error::{of_collective, usage};
use crate::member::{GroupGuard, Member};

const OPS: [(&str, Op); 10] = [
    ("sum", Op::Sum),
    ("prod", Op::Product),
    ("min", Op::Min),
    ("max", Op::Max),
    ("band", Op::BitAnd),
    ("bor", Op::BitOr),
    ("bxor", Op::BitXor),
    ("land", Op::LogicalAnd),
    ("lor", Op::LogicalOr),
    ("lxor", Op::LogicalXor),
];

const NO_SWITCH: &str = "no switch is named: set WIRESUM_SWITCH to the HOST:PORT of a running \
    `wiresum switch`, or start this program with `wiresum run -n N --`";

/// The user of a job that names none: WIRESUM_USER, or else the login name.
#[pyfunction]
pub(crate) fn default_user() -> String {
    Config::new("", "", 0, 1).resolved_user()
}

/// One rank's handle on a job. It joins when made, and waits until all ranks have.
///
/// What is not given comes from the WIRESUM_* variables, and then from torchrun, mpirun or srun.
/// Every rank must make the same calls in the same order, and then gets the same bits.
#[pyclass(frozen, weakref, module = "wiresum")]
pub(crate) struct Group {
    pub(crate) member: Arc<Member>,
}

#[pymethods]
impl Group {
    #[new]
    #[pyo3(signature = (
        *, switch=None, job=None, user=None, rank=None, world_size=None,
        transport=None, iface=None, timeout=None, key_file=None, call_timeout=None,
    ))]
    #[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        py: Python<'_>,
        switch: Option<String>,
        job: Option<String>,
        user: Option<String>,
        rank: Option<i64>,
        world_size: Option<i64>,
        transport: Option<&str>,
        iface: Option<String>,
        timeout: Option<f64>,
        key_file: Option<PathBuf>,
        call_timeout: Option<f64>,
    ) -> PyResult<Group> {
        if switch.is_none() && std::env::var_os("WIRESUM_SWITCH").is_none_or(|s| s.is_empty()) {
            return Err(usage(NO_SWITCH));
        }
        let mut options = Options::default();
        (options.switch, options.job) = (switch, job);
        (options.interface, options.key_file) = (iface, key_file);
        options.rank = rank.map(|rank| count("rank", rank)).transpose()?;
        options.world_size = world_size
            .map(|size| count("world_size", size))
            .transpose()?;
        options.transport = transport
            .map(|name| Ok(name.parse()?))
            .transpose()
            .map_err(of_collective)?;
        let timeout = timeout.map(|seconds| parse_timeout(&seconds.to_string()));
        options.timeout = timeout.transpose().map_err(of_collective)?;
        let call_timeout = call_timeout.map(call_timeout_of).transpose()?;
        let config = options.resolve().map_err(of_collective)?;
        let mut config = config.ok_or_else(|| usage(NO_SWITCH))?;
        config.user = user;
        let member = Member::join(py, config)?;
        *member.call_timeout(py) = call_timeout;
        Ok(Group { member })
    }

    /// This process's number, from 0.
    #[getter]
    fn rank(&self) -> usize {
        self.member.config.rank
    }

    /// The number of ranks.
    #[getter]
    fn world_size(&self) -> usize {
        self.member.config.world_size
    }

    /// The name of the switch's engine.
    #[getter]
    fn engine(&self) -> &str {
        &self.member.engine
    }

    /// Whether the switch sums and multiplies floats. Behind stacked switches and with SwitchML
    /// each rank does, with the same bits, and receives world_size times the bytes for it.
    #[getter]
    fn combines_floats_in_switch(&self) -> bool {
        self.member.combines_floats_in_switch
    }

    /// The seconds after which a call that makes no progress fails, or None for no limit.
    #[getter]
    fn call_timeout(&self, py: Python<'_>) -> Option<f64> {
        let timeout = *self.member.call_timeout(py);
        timeout.map(|timeout| timeout.as_secs_f64())
    }

    #[setter]
    fn set_call_timeout(&self, py: Python<'_>, seconds: Option<f64>) -> PyResult<()> {
        *self.member.call_timeout(py) = seconds.map(call_timeout_of).transpose()?;
        Ok(())
    }

    /// Whether the group was closed, interrupted or timed out, or belongs to a parent process.
    #[getter]
    fn closed(&self) -> bool {
        self.member.is_closed()
    }

    /// Replaces `array` with `op` over all ranks' arrays, element by element.
    ///
    /// Integers wrap, and floats are combined in rank order. With precision="block", a sum of
    /// float32 or float64 is approximate, and takes 4 bytes an element on any switch.
    #[pyo3(signature = (array, op="sum", precision="exact"))]
    fn allreduce(&self, array: &Bound<'_, PyAny>, op: &str, precision: &str) -> PyResult<()> {
        let (py, array) = (array.py(), &mut Array::writable(array)?);
        let call = match (precision, operation(op, array.kind)?) {
            ("exact", op) => Collective::AllReduce(op),
            ("block", Op::Sum) => Collective::BlockSum,
            ("block", _) => return Err(usage("precision=\"block\" is only for sums of floats")),
            _ => {
                return Err(usage(format!(
                    "there is no precision {precision:?}; use \"exact\" or \"block\""
                )));
            }
        };
        self.member.using(py, |guard| {
            with_element!(array.kind, in_place(guard, call, array))
        })
    }

    /// As `allreduce`, but only rank `root` gets the result. The others' arrays are only read.
    #[pyo3(signature = (array, op="sum", root=0))]
    fn reduce(&self, array: &Bound<'_, PyAny>, op: &str, root: i64) -> PyResult<()> {
        let (py, root) = (array.py(), count("root", root)?);
        let array = &mut match root == self.rank() {
            true => Array::writable(array)?,
            false => Array::readable(array)?,
        };
        let op = operation(op, array.kind)?;
        self.member.using(py, |guard| {
            with_element!(array.kind, reduce(guard, array, op, root))
        })
    }

    /// Cuts the result of `allreduce` along its first axis into equal parts in rank order, and
    /// returns this rank's: in `out`, or else in a new array.
    #[pyo3(signature = (array, op="sum", out=None))]
    fn reduce_scatter<'py>(
        &self,
        array: &Bound<'py, PyAny>,
        op: &str,
        out: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (all, ranks) = (&Array::readable(array)?, self.world_size());
        let shape = match all.shape() {
            [first, rest @ ..] if first % ranks == 0 => [&[first / ranks], rest].concat(),
            shape => {
                return Err(usage(format!(
                    "the array's first axis must be a multiple of the world size, {ranks}, but \
                     its shape is {shape:?}"
                )));
            }
        };
        let call = Collective::ReduceScatter(operation(op, all.kind)?);
        self.copying(call, (array, all), out, shape)
    }

    /// Replaces `array` with that of rank `root`.
    #[pyo3(signature = (array, root=0))]
    fn broadcast(&self, array: &Bound<'_, PyAny>, root: i64) -> PyResult<()> {
        let (py, array) = (array.py(), &mut Array::writable(array)?);
        let call = Collective::Broadcast {
            root: count("root", root)?,
        };
        self.member.using(py, |guard| {
            with_element!(array.kind, in_place(guard, call, array))
        })
    }

    /// Returns every rank's `array`, stacked in rank order: in `out`, or else in a new array.
    #[pyo3(signature = (array, out=None))]
    fn allgather<'py>(
        &self,
        array: &Bound<'py, PyAny>,
        out: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let mine = &Array::readable(array)?;
        let shape = [&[self.world_size()], mine.shape()].concat();
        self.copying(Collective::AllGather, (array, mine), out, shape)
    }

    /// Returns once every rank has called it.
    fn barrier(&self, py: Python<'_>) -> PyResult<()> {
        self.member.using(py, |guard| {
            guard.call::<u8>(Collective::Barrier, Operands::InPlace(&mut []))
        })
    }

    /// Leaves the job. A call that another thread is in fails. Closing again does nothing.
    fn close(&self, py: Python<'_>) {
        self.member.close(py);
    }

    fn __enter__(this: Bound<'_, Group>) -> Bound<'_, Group> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) {
        self.close(py);
    }

    fn __repr__(&self) -> String {
        let config = &self.member.config;
        format!(
            "<wiresum.Group: rank {} of {}, job {:?} on {}{}>",
            config.rank,
            config.world_size,
            config.job,
            config.switch,
            if self.closed() { ", closed" } else { "" }
        )
    }
}

impl Group {
    /// Returns the result in `out`, or else in a new array of `shape`.
    fn copying<'py>(
        &self,
        call: Collective,
        (object, input): (&Bound<'py, PyAny>, &Array),
        out: Option<Bound<'py, PyAny>>,
        shape: Vec<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let needed: usize = shape.iter().product();
        let out = out.map_or_else(|| empty_like(object, shape), Ok)?;
        let result = &mut Array::writable(&out)?;
        if result.kind != input.kind || result.len() != needed {
            return Err(usage(format!(
                "out must have the array's dtype and {needed} elements; it has {}",
                result.len()
            )));
        }
        self.member.using(object.py(), |guard| {
            with_element!(input.kind, copying(guard, call, input, result))
        })?;
        Ok(out)
    }
}

fn empty_like<'py>(array: &Bound<'py, PyAny>, shape: Vec<usize>) -> PyResult<Bound<'py, PyAny>> {
    let numpy = array.py().import("numpy")?;
    let dtype = numpy.call_method1("asarray", (array,))?.getattr("dtype")?;
    numpy.call_method1("empty", (shape, dtype))
}

fn in_place<T: Element>(
    guard: &mut GroupGuard<'_>,
    call: Collective,
    array: &mut Array,
) -> PyResult<()> {
    // SAFETY: this is the call's only slice.
    guard.call(
        call,
        Operands::InPlace(unsafe { array.elements_mut::<T>() }),
    )
}

fn reduce<T: Element>(
    guard: &mut GroupGuard<'_>,
    array: &mut Array,
    op: Op,
    root: usize,
) -> PyResult<()> {
    let call = Collective::Reduce { op, root };
    match root == guard.group.rank() {
        true => in_place::<T>(guard, call, array),
        false => guard.call(call, Operands::Apart(array.elements::<T>(), &mut [])),
    }
}

/// For the calls whose result has another length than their input.
fn copying<T: Element>(
    guard: &mut GroupGuard<'_>,
    call: Collective,
    input: &Array,
    out: &mut Array,
) -> PyResult<()> {
    let work = |input: &[T], out: &mut [T]| guard.call(call, Operands::Apart(input, out));
    // SAFETY: the arrays keep their memory, `out` is writable, and no slice of either is held.
    unsafe { with_buffers(input.place(), out.place(), work) }
}

fn operation(name: &str, kind: Kind) -> PyResult<Op> {
    let Some(&(_, op)) = OPS.iter().find(|(known, _)| *known == name) else {
        let names = OPS.map(|(name, _)| name).join(", ");
        return Err(usage(format!(
            "there is no op {name:?}; use one of {names}"
        )));
    };
    // As in NumPy, truth values stay truth values.
    Ok(match (kind, op) {
        (Kind::Bool, Op::Sum | Op::Max | Op::BitOr) => Op::LogicalOr,
        (Kind::Bool, Op::Product | Op::Min | Op::BitAnd) => Op::LogicalAnd,
        (Kind::Bool, Op::BitXor) => Op::LogicalXor,
        _ => op,
    })
}

fn call_timeout_of(seconds: f64) -> PyResult<Duration> {
    let timeout = Duration::try_from_secs_f64(seconds).ok();
    timeout.filter(|_| seconds > 0.0).ok_or_else(|| {
        usage(format!(
            "call_timeout is {seconds}; give seconds above 0, or None for no limit"
        ))
    })
}

fn count(name: &str, value: i64) -> PyResult<usize> {
    usize::try_from(value).map_err(|_| usage(format!("{name} is {value}; it cannot be negative")))
}
