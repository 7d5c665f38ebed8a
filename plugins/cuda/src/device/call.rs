//! One launch with its arguments laid out in advance. Every source of kernels builds these.

use std::ffi::c_void;
use std::sync::Arc;

use registry_core::DeviceError;
use registry_shaders::{Resource, ScalarParam, TensorMap};

use crate::driver::{Current, EncodedMap, Function, Geometry, Graph, GraphBuilder, Node};

/// The launches that carry out one op.
#[derive(Clone, Default)]
pub struct Program {
    /// The bytes of each [`Resource::Scratch`].
    pub scratch: Vec<u64>,
    pub calls: Vec<Call>,
    /// Whether each kernel waits for the one before it, so that it may be started early.
    pub awaits: bool,
}

/// One parameter of a kernel.
#[derive(Clone, Debug)]
pub enum Param {
    /// The address `offset` bytes into a buffer that is known only at dispatch.
    Address { resource: Resource, offset: u64 },
    /// The tensor map of what lies at such an address.
    TensorMap(TensorMap),
    /// A value of any size, some of whose words may come from the dispatch's scalars.
    Words { words: Vec<u32>, scalars: Vec<ScalarParam> },
}

impl Param {
    pub fn u64(value: u64) -> Self {
        Self::Words { words: vec![value as u32, (value >> 32) as u32], scalars: Vec::new() }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Address { .. } => 8,
            Self::TensorMap(_) => size_of::<EncodedMap>(),
            Self::Words { words, .. } => 4 * words.len(),
        }
    }
}

/// Where a buffer's address goes.
#[derive(Clone, Copy)]
struct AddressSlot {
    cell: usize,
    resource: Resource,
    offset: u64,
}

/// A tensor map, which is encoded again whenever its address has changed.
#[derive(Clone, Copy)]
struct MapSlot {
    /// The map's first cell.
    cell: usize,
    /// The cell after the map, which is no parameter and holds the tensor's address.
    address_cell: usize,
    /// The address in the map. Both are 0 in a graph's node that has yet to be pointed.
    encoded: u64,
    layout: TensorMap,
}

/// A kernel, its grid and its arguments. A dispatch changes only addresses and scalars, in place.
#[derive(Clone)]
pub struct Call {
    function: Arc<Function>,
    geometry: Geometry,
    /// The parameters' values, each starting on a cell.
    cells: Vec<u64>,
    /// The first cell of each parameter.
    starts: Vec<usize>,
    /// Room for the pointer to each parameter that the driver takes.
    pointers: Vec<usize>,
    addresses: Vec<AddressSlot>,
    maps: Vec<MapSlot>,
    /// Their words count from the start of `cells`.
    scalars: Vec<ScalarParam>,
}

impl Call {
    /// # Safety
    ///
    /// There is one of `params` for each of the kernel's parameters, of that size or longer.
    pub unsafe fn new(function: Arc<Function>, geometry: Geometry, params: Vec<Param>) -> Self {
        let (mut cells, mut starts) = (Vec::new(), Vec::new());
        let (mut addresses, mut maps, mut all_scalars) = (Vec::new(), Vec::new(), Vec::new());
        for param in params {
            let cell = cells.len();
            starts.push(cell);
            cells.resize(cell + param.bytes().div_ceil(8), 0u64);
            match param {
                Param::Address { resource, offset } => {
                    addresses.push(AddressSlot { cell, resource, offset });
                }
                Param::TensorMap(layout @ TensorMap { resource, offset, .. }) => {
                    let address_cell = cells.len();
                    cells.push(0);
                    addresses.push(AddressSlot { cell: address_cell, resource, offset });
                    maps.push(MapSlot { cell, address_cell, encoded: 0, layout });
                }
                Param::Words { words, scalars } => {
                    bytemuck::cast_slice_mut(&mut cells[cell..])[..words.len()]
                        .copy_from_slice(&words);
                    let inside = scalars.into_iter().filter(|scalar| scalar.word < words.len());
                    all_scalars.extend(
                        inside.map(|scalar| ScalarParam { word: 2 * cell + scalar.word, ..scalar }),
                    );
                }
            }
        }
        let pointers = vec![0; starts.len()];
        Self { function, geometry, cells, starts, pointers, addresses, maps, scalars: all_scalars }
    }

    /// The buffers whose addresses it still needs.
    pub fn resources(&self) -> impl Iterator<Item = Resource> {
        self.addresses.iter().map(|slot| slot.resource)
    }

    /// Fills in the buffers' addresses, and says whether any changed.
    #[inline]
    pub fn point(&mut self, address_of: impl Fn(Resource) -> u64) -> bool {
        let mut changed = false;
        for slot in &self.addresses {
            let address = address_of(slot.resource) + slot.offset;
            changed |= std::mem::replace(&mut self.cells[slot.cell], address) != address;
        }
        changed
    }

    /// Fixes each buffer at an address for good, or leaves it to be pointed under another name.
    pub fn rebind(&mut self, place_of: impl Fn(Resource) -> Place) {
        self.addresses.retain_mut(|slot| match place_of(slot.resource) {
            Place::Fixed(address) => {
                self.cells[slot.cell] = address + slot.offset;
                false
            }
            Place::Open(resource) => {
                slot.resource = resource;
                true
            }
        });
    }

    #[inline]
    pub fn set_scalars(&mut self, values: &[u64]) {
        let words: &mut [u32] = bytemuck::cast_slice_mut(&mut self.cells);
        for param in &self.scalars {
            let bits = values.get(param.scalar).copied().unwrap_or_default();
            words[param.word] = if param.high { (bits >> 32) as u32 } else { bits as u32 };
        }
    }

    /// The driver's view of the parameters, good until `self` is next changed or moved.
    #[inline]
    fn params(&mut self, current: &Current<'_>) -> Result<*mut *mut c_void, DeviceError> {
        for map in &mut self.maps {
            let address = self.cells[map.address_cell];
            if address != map.encoded {
                let EncodedMap(cells) = current.tensor_map(address, &map.layout)?;
                self.cells[map.cell..map.address_cell].copy_from_slice(&cells);
                map.encoded = address;
            }
        }
        if self.pointers.is_empty() {
            return Ok(std::ptr::null_mut());
        }
        let cells = self.cells.as_mut_ptr();
        for (pointer, &start) in self.pointers.iter_mut().zip(&self.starts) {
            *pointer = cells.wrapping_add(start).expose_provenance();
        }
        Ok(self.pointers.as_mut_ptr().cast())
    }

    #[inline]
    pub fn launch(&mut self, current: &Current<'_>) -> Result<(), DeviceError> {
        let params = self.params(current)?;
        // SAFETY: `new` was promised that the parameters suit the kernel.
        unsafe { current.launch(&self.function, &self.geometry, params) }
    }

    pub fn add_to(
        &mut self,
        current: &Current<'_>,
        graph: &mut GraphBuilder,
        awaits: bool,
    ) -> Result<Node, DeviceError> {
        let params = self.params(current)?;
        // SAFETY: as for `launch`.
        unsafe { graph.push(current, &self.function, &self.geometry, params, awaits) }
    }

    /// Gives `node` the current arguments.
    ///
    /// # Safety
    ///
    /// `node` came from `add_to`, with the builder of this graph.
    pub unsafe fn update(
        &mut self,
        current: &Current<'_>,
        graph: &mut Graph,
        node: Node,
    ) -> Result<(), DeviceError> {
        let params = self.params(current)?;
        // SAFETY: as for `launch`, and the caller vouches for the node.
        unsafe { graph.update(current, node, &self.function, &self.geometry, params) }
    }
}

/// Where a graph keeps a buffer.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// At this address, on every replay.
    Fixed(u64),
    /// In this operand of the replay.
    Open(Resource),
}
