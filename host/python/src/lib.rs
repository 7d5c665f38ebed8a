//! `registry_host._native`: the Rust half of the Python package.
//!
//! What a loop calls (tensors, devices, graphs and kernels) is here in full. Records and errors
//! cross as JSON, and the Python half gives them their classes.
//!
//! Every call into the host releases the GIL, since any may wait, compile or compute.

mod arrays;
mod bindings;
mod calling;
mod device;
mod dlpack;
mod error;
mod explain;
mod fork;
mod graph;
mod handle;
mod interrupt;
mod kernel;
mod logging;
mod model;
mod monitor;
mod op;
mod pool;
mod process;
mod progress;
mod registry;
mod state;
mod tensor;
mod values;
mod waiting;
mod weights;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        device::Device,
        explain::save_text,
        fork::{after_fork, before_fork},
        graph::Graph,
        handle::Tensor,
        kernel::CustomKernel,
        model::Model,
        monitor::{Monitor, Sampler},
        op::{Op, op_table},
        pool::Pool,
        process::{exiting, forked},
        registry::{Registry, is_fault, listing, select_from},
        state::State,
        weights::metadata,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::logging::start();
        crate::interrupt::install();
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
