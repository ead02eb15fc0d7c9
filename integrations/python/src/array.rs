//! An array's own memory, through the buffer protocol, checked so that it can be used as a slice.

use std::ptr::NonNull;

use pyo3::buffer::{ElementType, PyUntypedBuffer};
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;
use wiresum_collective::Element;

use crate::error::usage;

/// The buffer protocol has no letter for bfloat16. So its bits come as this structured type of
/// NumPy's, which `torch/_tensors.py` makes too, and which has the format below.
const BFLOAT16_FIELDS: [(&str, &str); 1] = [("bfloat16", "u2")];
const BFLOAT16_FORMAT: &[u8] = b"T{H:bfloat16:}";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Bool,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    BF16,
    F32,
    F64,
}

/// Calls a generic function with the element type that stands for a [`Kind`].
macro_rules! with_element {
    ($kind:expr, $function:ident $arguments:tt) => {{
        use $crate::array::Kind;
        match $kind {
            Kind::I8 => $function::<i8> $arguments,
            Kind::U8 | Kind::Bool => $function::<u8> $arguments,
            Kind::I16 => $function::<i16> $arguments,
            Kind::U16 => $function::<u16> $arguments,
            Kind::I32 => $function::<i32> $arguments,
            Kind::U32 => $function::<u32> $arguments,
            Kind::I64 => $function::<i64> $arguments,
            Kind::U64 => $function::<u64> $arguments,
            Kind::F16 => $function::<wiresum_collective::f16> $arguments,
            Kind::BF16 => $function::<wiresum_collective::bf16> $arguments,
            Kind::F32 => $function::<f32> $arguments,
            Kind::F64 => $function::<f64> $arguments,
        }
    }};
}
pub(crate) use with_element;

/// C-contiguous, aligned numbers in this machine's byte order. While it lives, their owner can
/// neither free nor move them.
pub(crate) struct Array {
    buffer: PyUntypedBuffer,
    pub(crate) kind: Kind,
    /// It has no dimensions, and `buffer` is a view of it with one.
    scalar: bool,
    is_writable: bool,
}

impl Array {
    pub(crate) fn readable(object: &Bound<'_, PyAny>) -> PyResult<Array> {
        let (buffer, scalar) = match PyUntypedBuffer::get(object) {
            Ok(buffer) => (buffer, false),
            Err(_) => match view_of_bfloat16(object) {
                Some(view) => return Array::readable(&view),
                None => (
                    view_of_scalar(object).ok_or_else(|| unsupported(object))?,
                    true,
                ),
            },
        };
        let kind = kind(&buffer).ok_or_else(|| unsupported(object))?;
        let foreign: &[u8] = if cfg!(target_endian = "little") {
            b">!"
        } else {
            b"<"
        };
        let order = buffer.format().to_bytes().first();
        let problem = if order.is_some_and(|order| foreign.contains(order)) {
            "is byte-swapped; convert it with array.astype(array.dtype.newbyteorder('='))"
        } else if !buffer.is_c_contiguous() {
            "is not C-contiguous; use a copy from numpy.ascontiguousarray"
        } else if buffer.len_bytes() > 0 && buffer.buf_ptr().addr() % buffer.item_size() != 0 {
            "is not aligned to the size of its elements; use a copy"
        } else {
            // The view of a NumPy scalar, as against an array, is of a writable copy.
            let is_copy = scalar
                && PyMemoryView::from(object)?
                    .getattr("readonly")?
                    .is_truthy()?;
            return Ok(Array {
                is_writable: !buffer.readonly() && !is_copy,
                buffer,
                kind,
                scalar,
            });
        };
        Err(usage(format!("the array {problem}")))
    }

    pub(crate) fn writable(object: &Bound<'_, PyAny>) -> PyResult<Array> {
        let array = Array::readable(object)?;
        match array.is_writable {
            true => Ok(array),
            false => Err(usage(
                "the array is read-only, but the result is written to it; use a copy",
            )),
        }
    }

    /// For arrays that the package's own Python code has converted.
    pub(crate) fn of_kind(object: &Bound<'_, PyAny>, kind: Kind) -> PyResult<Array> {
        let array = Array::readable(object)?;
        (array.kind == kind)
            .then_some(array)
            .ok_or_else(|| unsupported(object))
    }

    pub(crate) fn len(&self) -> usize {
        self.buffer.item_count()
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.buffer.shape()[usize::from(self.scalar)..]
    }

    pub(crate) fn elements<T: Element>(&self) -> &[T] {
        // SAFETY: see `start`. As with any NumPy call that releases the GIL, the program must not
        // write to the array from another thread meanwhile.
        unsafe { std::slice::from_raw_parts(self.start(), self.len()) }
    }

    /// # Safety
    /// The caller must hold no other slice of the same memory, as from another view of it.
    pub(crate) unsafe fn elements_mut<T: Element>(&mut self) -> &mut [T] {
        assert!(self.is_writable);
        // SAFETY: as for `elements`, and the owner allows writing.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.len()) }
    }

    /// For memory that may be another array's too.
    pub(crate) fn place<T: Element>(&self) -> NonNull<[T]> {
        let start = NonNull::new(self.start()).unwrap_or(NonNull::dangling());
        NonNull::slice_from_raw_parts(start, self.len())
    }

    /// Aligned, not null, and followed by `len` elements, for which any bits are valid.
    fn start<T: Element>(&self) -> *mut T {
        assert_eq!(size_of::<T>(), self.buffer.item_size());
        match self.len() {
            0 => std::ptr::dangling_mut(),
            _ => self.buffer.buf_ptr().cast(),
        }
    }
}

/// Of an array from `ml_dtypes`, which has no buffer of its own.
fn view_of_bfloat16<'py>(object: &Bound<'py, PyAny>) -> Option<Bound<'py, PyAny>> {
    let dtype = object.getattr("dtype").ok()?;
    let is_native = dtype.getattr("isnative").ok()?.is_truthy().ok()?;
    let is_bfloat16 = is_native && dtype.str().ok()? == "bfloat16";
    is_bfloat16.then(|| object.call_method1("view", (BFLOAT16_FIELDS,)).ok())?
}

/// pyo3 refuses a buffer that has no dimensions.
fn view_of_scalar(object: &Bound<'_, PyAny>) -> Option<PyUntypedBuffer> {
    let dimensions: usize = object.getattr("ndim").ok()?.extract().ok()?;
    let view = (dimensions == 0).then(|| object.get_item(object.py().None()))?;
    PyUntypedBuffer::get(&view.ok()?).ok()
}

fn kind(buffer: &PyUntypedBuffer) -> Option<Kind> {
    use ElementType::{Bool, Float, SignedInteger, UnsignedInteger};
    Some(
        match (
            ElementType::from_format(buffer.format()),
            buffer.item_size(),
        ) {
            (Bool, 1) => Kind::Bool,
            (SignedInteger { .. }, 1) => Kind::I8,
            (SignedInteger { .. }, 2) => Kind::I16,
            (SignedInteger { .. }, 4) => Kind::I32,
            (SignedInteger { .. }, 8) => Kind::I64,
            (UnsignedInteger { .. }, 1) => Kind::U8,
            (UnsignedInteger { .. }, 2) => Kind::U16,
            (UnsignedInteger { .. }, 4) => Kind::U32,
            (UnsignedInteger { .. }, 8) => Kind::U64,
            (Float { .. }, 2) => Kind::F16,
            (Float { .. }, 4) => Kind::F32,
            (Float { .. }, 8) => Kind::F64,
            _ if buffer.format().to_bytes() == BFLOAT16_FORMAT => Kind::BF16,
            _ => return None,
        },
    )
}

fn unsupported(object: &Bound<'_, PyAny>) -> PyErr {
    let name = object.get_type().name().map(|name| name.to_string());
    let elements = object.getattr("dtype").map(|dtype| format!(" of {dtype}"));
    usage(format!(
        "cannot send this {}{}; pass a NumPy array of integers, floats of up to 64 bits, or bool",
        name.unwrap_or_default(),
        elements.unwrap_or_default()
    ))
}
