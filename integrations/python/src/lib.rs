//! `wiresum._native`: the client library and the trainer, for the Python package.

mod array;
mod error;
mod group;
mod member;
mod shard;
mod train;
mod watch;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<group::Group>()?;
    module.add_class::<shard::Shard>()?;
    module.add_function(wrap_pyfunction!(group::default_user, module)?)?;
    module.add_function(wrap_pyfunction!(train::train, module)?)?;
    module.add_function(wrap_pyfunction!(train::rounding_tolerance, module)?)?;
    let close_all = wrap_pyfunction!(member::close_all, module)?;
    let atexit = module.py().import("atexit")?;
    atexit.call_method1("register", (close_all,)).map(drop)
}
