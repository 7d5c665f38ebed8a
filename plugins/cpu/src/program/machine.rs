//! Runs a program on tiles, on one thread.

use smallvec::SmallVec;

use super::{Program, SourceKind, Step, UniformValue};
use crate::device::CpuDevice;
use crate::layout::{Axis, View};
use crate::loops::{self, Patch};
use crate::memory::{ALIGNMENT, Address, Scratch};

/// Part of two axes of the operands.
pub struct Tile<'a> {
    /// Where its first element is in each operand.
    pub offsets: &'a [isize],
    /// What its rows and its columns step along.
    pub axes: [&'a Axis; 2],
    pub shape: [usize; 2],
}

impl Tile<'_> {
    #[inline]
    pub fn patch(&self, operand: usize, base: Address) -> Patch {
        Patch {
            start: base.offset(self.offsets[operand]),
            row_step: self.axes[0].steps[operand],
            column_step: self.axes[1].steps[operand],
        }
    }
}

pub struct Machine<'a> {
    device: &'a CpuDevice,
    program: &'a Program,
    inputs: &'a [View<'a>],
    scratch: Scratch,
    /// The bytes from one register to the next.
    pitch: usize,
    /// Where each register's values are: in its own memory, or in an input that needed no copy.
    values: SmallVec<[Address; 16]>,
    /// The offset and shape of the tile that each source last gave, which a broadcast repeats.
    loaded: SmallVec<[(isize, [usize; 2]); 4]>,
}

impl<'a> Machine<'a> {
    /// A machine for tiles of up to `len` elements, with `spare` bytes for the caller's use.
    pub fn new(
        device: &'a CpuDevice,
        program: &'a Program,
        inputs: &'a [View<'a>],
        scalars: &[u64],
        len: usize,
        spare: usize,
    ) -> Self {
        // The extra line keeps registers from all starting in one cache set.
        let pitch = (len * program.width).next_multiple_of(ALIGNMENT) + ALIGNMENT;
        let scratch = Scratch::new(pitch * program.registers + spare);
        let values = (0..program.registers).map(|at| scratch.start().add(at * pitch)).collect();
        let loaded = SmallVec::from_elem((0, [0; 2]), program.sources.len());
        let machine = Self { device, program, inputs, scratch, pitch, values, loaded };
        for uniform in &program.uniforms {
            let bits = match uniform.value {
                UniformValue::Bits(bits) => bits,
                UniformValue::Scalar(at) => scalars[at],
            };
            let register = machine.values[uniform.register];
            // SAFETY: a register holds `len` values of the widest dtype.
            unsafe {
                match uniform.size {
                    1 => register.slice_mut(len).fill(bits as u8),
                    2 => register.slice_mut(len).fill(bits as u16),
                    4 => register.slice_mut(len).fill(bits as u32),
                    _ => register.slice_mut(len).fill(bits),
                }
            }
        }
        for step in &program.setup {
            // SAFETY: these steps use only registers.
            unsafe { machine.run(step, None, len) };
        }
        machine
    }

    pub fn spare(&self) -> Address {
        self.scratch.start().add(self.pitch * self.program.registers)
    }

    /// Evaluates a tile, and gives the address of its packed results, which is `into` if that saved
    /// a copy. They last until the next call.
    ///
    /// # Safety
    ///
    /// The tile lies within the inputs, has the axes of every earlier one, and no more elements
    /// than the machine was made for. `into` has room for the results, and overlaps no input.
    pub unsafe fn evaluate(&mut self, tile: &Tile<'_>, into: Option<Address>) -> Address {
        let (program, len) = (self.program, tile.shape[0] * tile.shape[1]);
        // SAFETY: the caller's promises.
        unsafe {
            self.load(tile);
            let Some((last, earlier)) = program.steps.split_last() else {
                return self.values[program.result];
            };
            for step in earlier {
                self.run(step, None, len);
            }
            let gives_result = matches!(last, Step::Apply { out, .. } if *out == program.result);
            let into = into.filter(|_| gives_result);
            self.run(last, into, len);
            into.unwrap_or(self.values[program.result])
        }
    }

    /// # Safety
    ///
    /// As for [`evaluate`](Self::evaluate).
    unsafe fn load(&mut self, tile: &Tile<'_>) {
        for (at, source) in self.program.sources.iter().enumerate() {
            let wanted = (tile.offsets[at], tile.shape);
            if std::mem::replace(&mut self.loaded[at], wanted) == wanted {
                continue;
            }
            let (size, own) = (source.size, self.scratch.start().add(source.register * self.pitch));
            self.values[source.register] = match source.kind {
                SourceKind::Input(input) => {
                    let patch = tile.patch(at, self.inputs[input].start);
                    if patch.is_packed(size, tile.shape) {
                        patch.start
                    } else {
                        let packed = Patch::packed(own, size, tile.shape[1]);
                        // SAFETY: the tile is in the input, and fits a register.
                        unsafe { self.device.copy_patch(size, patch, packed, tile.shape) };
                        own
                    }
                }
                SourceKind::Index(_) => {
                    let steps = tile.axes.map(|axis| axis.steps[at]);
                    // SAFETY: the tile fits a register.
                    unsafe { loops::count_up(size, wanted.0, steps, own, tile.shape) };
                    own
                }
            };
        }
    }

    /// # Safety
    ///
    /// The step's registers, and `into`, hold `len` values.
    #[inline]
    unsafe fn run(&self, step: &Step, into: Option<Address>, len: usize) {
        let values = self.values.as_slice();
        match *step {
            Step::Apply { function, args: [a, b, c], out } => {
                let (out, args) = (into.unwrap_or(values[out]), [values[a], values[b], values[c]]);
                // SAFETY: the types were checked, and no step writes a register that it reads.
                unsafe { function.run(self.device.instructions.arch, out, args, len) };
            }
            Step::Require { faults, test } => {
                // SAFETY: the register holds `len` bools.
                if unsafe { values[test].slice::<u8>(len) }.contains(&0) {
                    self.device.raise(faults);
                }
            }
        }
    }
}
