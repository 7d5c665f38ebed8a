//! CUDA graphs that are one chain of kernels.

use std::ffi::c_void;
use std::ptr::{from_ref, null};
use std::sync::Arc;

use registry_core::DeviceError;

use super::table::{EdgeData, Graphs, Handle, KernelNodeParams};
use super::{Current, Function, Geometry, Queue};

/// The edge along which a kernel may start once the one before it says so, or has ended.
const PROGRAMMATIC: EdgeData = EdgeData { from_port: 1, to_port: 0, kind: 1, reserved: [0; 5] };

/// A kernel's place in its graph.
#[derive(Clone, Copy, Debug)]
pub struct Node(Handle);

/// A graph that is being put together.
pub struct GraphBuilder {
    handle: Handle,
    last: Option<Handle>,
    table: &'static Graphs,
    queue: Arc<Queue>,
}

/// A graph that can be launched. The functions of its nodes must outlive it.
pub struct Graph {
    handle: Handle,
    /// Nodes are named by their handles in the graph that this was made from.
    source: GraphBuilder,
}

fn node_params(
    function: &Function,
    shape: &Geometry,
    params: *mut *mut c_void,
) -> KernelNodeParams {
    KernelNodeParams {
        function: function.handle,
        grid: shape.grid,
        block: shape.block,
        shared_bytes: shape.shared_bytes,
        params,
        extra: std::ptr::null_mut(),
        kernel: Handle::NULL,
        context: Handle::NULL,
    }
}

impl GraphBuilder {
    /// An empty graph, or `Unsupported` on a driver without graphs.
    pub fn new(current: &Current<'_>) -> Result<Self, DeviceError> {
        let queue = current.queue;
        let table = queue.cuda.graphs.as_ref().ok_or_else(|| {
            DeviceError::Unsupported("graphs need a driver for CUDA 11.4 or later".into())
        })?;
        let mut handle = Handle::NULL;
        // SAFETY: it writes one handle, and the flags must be 0.
        queue.check("cuGraphCreate", unsafe { (table.create)(&mut handle, 0) })?;
        Ok(Self { handle, last: None, table, queue: queue.clone() })
    }

    /// Adds a kernel that runs after all those before it. One that `awaits` them itself, with
    /// `griddepcontrol.wait`, may start sooner.
    ///
    /// # Safety
    ///
    /// As for [`Current::launch`].
    pub unsafe fn push(
        &mut self,
        _current: &Current<'_>,
        function: &Function,
        geometry: &Geometry,
        params: *mut *mut c_void,
        awaits: bool,
    ) -> Result<Node, DeviceError> {
        let (params, mut node) = (node_params(function, geometry, params), Handle::NULL);
        let edges = self.queue.cuda.edges.as_ref().filter(|_| awaits);
        let after = self.last.filter(|_| edges.is_none());
        let (count, after) = (after.iter().len(), after.as_ref().map_or(null(), from_ref));
        // SAFETY: `after` holds `count` nodes of this graph, and the driver copies the parameters.
        let code =
            unsafe { (self.table.add_kernel)(&mut node, self.handle, after, count, &params) };
        self.queue.check("cuGraphAddKernelNode", code)?;
        if let (Some(edges), Some(last)) = (edges, self.last) {
            // SAFETY: both nodes are of this graph, and each list has one entry.
            let code = unsafe { (edges.add)(self.handle, &last, &node, &PROGRAMMATIC, 1) };
            self.queue.check("cuGraphAddDependencies", code)?;
        }
        self.last = Some(node);
        Ok(Node(node))
    }

    /// Makes the graph ready to launch.
    pub fn finish(self, _current: &Current<'_>) -> Result<Graph, DeviceError> {
        let mut handle = Handle::NULL;
        // SAFETY: the graph is live, and it writes one handle.
        let code = unsafe { (self.table.instantiate)(&mut handle, self.handle, 0) };
        self.queue.check("cuGraphInstantiate", code)?;
        Ok(Graph { handle, source: self })
    }
}

impl Drop for GraphBuilder {
    fn drop(&mut self) {
        // SAFETY: the graph is ours, and is not used again.
        self.queue.destroy("cuGraphDestroy", |_| unsafe { (self.table.destroy)(self.handle) });
    }
}

impl Graph {
    /// Changes a node's parameters for later launches. Those already queued keep theirs.
    ///
    /// # Safety
    ///
    /// `node` is of this graph, and the rest is as for [`Current::launch`].
    pub unsafe fn update(
        &mut self,
        current: &Current<'_>,
        node: Node,
        function: &Function,
        geometry: &Geometry,
        params: *mut *mut c_void,
    ) -> Result<(), DeviceError> {
        let params = node_params(function, geometry, params);
        // SAFETY: the caller vouches for the node, and the driver copies the parameters.
        let code = unsafe { (self.source.table.set_kernel)(self.handle, node.0, &params) };
        current.queue.check("cuGraphExecKernelNodeSetParams", code)
    }

    /// Queues the whole graph.
    pub fn launch(&mut self, current: &Current<'_>) -> Result<(), DeviceError> {
        // SAFETY: both handles are live.
        let code = unsafe { (self.source.table.launch)(self.handle, current.queue.stream) };
        current.queue.check("cuGraphLaunch", code)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let destroy = self.source.table.destroy_executable;
        // SAFETY: the graph is ours. The driver keeps one that is in flight until it is done.
        self.source.queue.destroy("cuGraphExecDestroy", |_| unsafe { destroy(self.handle) });
    }
}
