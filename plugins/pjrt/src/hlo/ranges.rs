//! Programs that stand in for what PJRT can't do to part of a buffer.

use registry_core::DType;
use registry_core::ext::Slot;

use super::module::{Module, Word};
use super::program::{Memory, Program};

impl Program {
    /// Fills its output with zeros.
    pub fn zeros(dtype: DType, len: usize) -> Self {
        let module = Module::default();
        let mut memory = Memory::new(&module, &[Slot::new(dtype, len)], &[], &[0]);
        memory.write(0, module.bits(dtype, 0).splat(&[len]));
        memory.finish()
    }

    /// Copies to its output the `part` elements of its input that begin at its one scalar.
    pub fn extract(dtype: DType, whole: usize, part: usize) -> Self {
        let module = Module::default();
        let slots = [Slot::new(dtype, whole), Slot::new(dtype, part)];
        let mut memory = Memory::new(&module, &slots, &[0], &[1]);
        let range = memory.read(0, whole).dynamic_slice(&[module.word(Word::Scalar(0))], &[part]);
        memory.write(1, range);
        memory.finish()
    }

    /// Copies its input into its output, in place, from its one scalar on.
    pub fn insert(dtype: DType, whole: usize, part: usize) -> Self {
        let module = Module::default();
        let slots = [Slot::new(dtype, part), Slot::new(dtype, whole)];
        let mut memory = Memory::new(&module, &slots, &[0], &[1]);
        let (range, target) = (memory.read(0, part), memory.read(1, whole));
        memory.write(1, target.overwrite(&[module.word(Word::Scalar(0))], range));
        memory.finish()
    }
}
