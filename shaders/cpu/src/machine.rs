//! Runs one batch at a time, on one thread.

use std::ops::ControlFlow::{self, Break, Continue};

use registry_core::DeviceError;
use registry_wgsl_lower::{Arg, Builtin, Symbol};

use crate::compile::{Exit, Given, Kernel};
use crate::step::{Context, MAX_WARPS, Masks, Region, Registers, SetBits, Slot, Step, WARP};

/// The steps, counted once for each of their warps, between two looks at whether to stop.
const STEPS_BETWEEN_POLLS: usize = 1 << 16;
const ALIGNMENT: usize = 64;

/// What a launch gives its kernel.
pub struct Arguments<'a> {
    /// The storage buffers, by binding.
    pub buffers: &'a [Region],
    /// The one uniform or immediate variable.
    pub parameters: &'a [u32],
    pub workgroups: [u32; 3],
}

/// The lanes that wait at the start of a block.
#[derive(Clone)]
struct Waiting {
    warps: u32,
    /// Zero for the other warps.
    masks: Masks,
}

pub struct Machine<'a> {
    kernel: &'a Kernel,
    workgroups: [u32; 3],
    context: Context,
    /// The registers, the workgroup memory and the stacks, which the context points into.
    _memory: Vec<u8>,
    workgroup_memory: *mut u8,
    /// The registers that hold a workgroup's position, by axis.
    workgroup_id: [Option<Slot>; 3],
    /// The lanes of a batch of this many workgroups.
    launched: (usize, Waiting),
    /// By block.
    waiting: Vec<Waiting>,
    /// The blocks at which lanes wait, the nearest last.
    agenda: Vec<usize>,
    steps_since_poll: usize,
}

impl Waiting {
    const NONE: Self = Self { warps: 0, masks: [0; MAX_WARPS] };
}

impl<'a> Machine<'a> {
    /// # Safety
    ///
    /// As for [`Launch::new`](crate::Launch::new).
    pub unsafe fn new(kernel: &'a Kernel, arguments: &Arguments<'a>) -> Result<Self, DeviceError> {
        let batch = &kernel.batch;
        let workgroup_bytes = batch.groups * batch.workgroup_bytes;
        let stack_bytes = batch.warps() * WARP * batch.stack_bytes;
        let bytes = ALIGNMENT + kernel.register_bytes + workgroup_bytes + stack_bytes;
        let mut memory = Vec::<u8>::new();
        let lacking = |_| DeviceError::OutOfMemory { requested: bytes as u64, free: None };
        memory.try_reserve_exact(bytes).map_err(lacking)?;
        memory.resize(bytes, 0);
        let registers = memory.as_mut_ptr().map_addr(|at| at.next_multiple_of(ALIGNMENT));
        let workgroup_memory = registers.wrapping_add(kernel.register_bytes);

        let buffer = |binding: u32| {
            let absent = Region { start: registers, bytes: 0 };
            arguments.buffers.get(binding as usize).copied().unwrap_or(absent)
        };
        let region = |start: *const u8, bytes: usize| Region {
            start: start.cast_mut(),
            bytes: bytes as u32,
        };
        let regions = kernel.regions.iter().map(|&symbol| match symbol {
            Symbol::Arg(Arg::Pointer { binding } | Arg::Length { binding }) => buffer(binding),
            Symbol::Arg(Arg::Block { .. }) => {
                region(arguments.parameters.as_ptr().cast(), size_of_val(arguments.parameters))
            }
            Symbol::Workgroup => region(workgroup_memory, workgroup_bytes),
            Symbol::Stack => region(workgroup_memory.wrapping_add(workgroup_bytes), stack_bytes),
            Symbol::Table(at) => region(kernel.tables[at].as_ptr(), kernel.tables[at].len()),
        });
        let mut machine = Self {
            kernel,
            workgroups: arguments.workgroups,
            context: Context {
                registers: Registers(registers),
                masks: [0; MAX_WARPS],
                left: [0; MAX_WARPS],
                leaving: 0,
                staying: 0,
                regions: regions.collect(),
            },
            _memory: memory,
            workgroup_memory,
            workgroup_id: [None; 3],
            launched: (0, Waiting::NONE),
            waiting: vec![Waiting::NONE; kernel.blocks.len()],
            agenda: Vec::new(),
            steps_since_poll: 0,
        };
        for &(given, slot, is_wide) in &kernel.given {
            let [x, y, z] = batch.workgroup_size.map(|size| size as usize);
            match given {
                Given::Constant(bits) if is_wide => machine.lanes(slot).fill(bits),
                Given::Constant(bits) => machine.lanes(slot).fill(bits as u32),
                Given::Length(binding) => {
                    machine.lanes(slot).fill(u64::from(buffer(binding).bytes))
                }
                Given::WorkgroupStart => {
                    machine.fill(slot, |lane| lane / batch.pitch * batch.workgroup_bytes)
                }
                Given::StackStart => machine.fill(slot, |lane| lane * batch.stack_bytes),
                Given::Builtin(Builtin::Lane) => machine.fill(slot, |lane| lane % WARP),
                Given::Builtin(Builtin::LocalId(axis)) => {
                    let (below, size) = [(1, x), (x, y), (x * y, z)][usize::from(axis)];
                    let ids = (0..size).flat_map(|id| std::iter::repeat_n(id as u32, below));
                    let (first, others) = machine.lanes(slot).split_at_mut(batch.pitch);
                    first.iter_mut().zip(ids.cycle()).for_each(|(lane, id)| *lane = id);
                    for group in others.chunks_mut(batch.pitch) {
                        group.copy_from_slice(&first[..group.len()]);
                    }
                }
                Given::Builtin(Builtin::Workgroups(axis)) => {
                    machine.lanes(slot).fill(arguments.workgroups[usize::from(axis)]);
                }
                Given::Builtin(Builtin::WorkgroupId(axis)) => {
                    machine.workgroup_id[usize::from(axis)] = Some(slot);
                }
            }
        }
        machine.execute(&kernel.prologue, 1);
        Ok(machine)
    }

    /// All the lanes of one of the kernel's registers, which has the width of `T`.
    fn lanes<T>(&mut self, slot: Slot) -> &mut [T] {
        let warps = if slot.pitch == 0 { 1 } else { self.kernel.batch.warps() };
        let start = self.context.registers.lanes::<T>(slot, 0).cast();
        // SAFETY: allocation gave the register so much room, and `T` is an integer.
        unsafe { std::slice::from_raw_parts_mut(start, warps * WARP) }
    }

    fn fill(&mut self, slot: Slot, value: impl Fn(usize) -> usize) {
        let varies = usize::from(slot.pitch != 0);
        for (lane, place) in self.lanes::<u32>(slot).iter_mut().enumerate() {
            *place = value(lane * varies) as u32;
        }
    }

    #[inline]
    fn execute(&mut self, steps: &[Step], warps: u32) {
        for step in steps {
            // SAFETY: the compiler chose the handlers for this processor and for their registers'
            // widths, and the registers have room for the warps of a batch. The launch's maker
            // vouches for the buffers, and a valid shader writes to no parameter or table.
            unsafe {
                (step.handler)(step, &mut self.context, if step.is_uniform { 1 } else { warps })
            };
        }
        self.steps_since_poll += (steps.len() + 1) * warps.count_ones() as usize;
    }

    /// Runs `count` workgroups from the one numbered `first`, along x and then y and z. It breaks off
    /// if `must_stop` says so, and the machine is then of no more use.
    pub fn run(
        &mut self,
        first: u64,
        count: usize,
        must_stop: &dyn Fn() -> bool,
    ) -> ControlFlow<()> {
        let kernel = self.kernel;
        let (mut at, mut warps) = (0, self.begin(first, count));
        while let Some(block) = kernel.blocks.get(at) {
            self.execute(&kernel.steps[block.steps.clone()], warps);
            if self.steps_since_poll >= STEPS_BETWEEN_POLLS {
                self.steps_since_poll = 0;
                if must_stop() {
                    return Break(());
                }
            }
            at = match block.exit {
                Exit::Next => at + 1,
                Exit::Jump(target) => target,
                Exit::UniformBranch(slot, value, target) => {
                    let jumps = (self.lanes::<u32>(slot)[0] != 0) == value;
                    if jumps == (target > at) {
                        self.execute(&kernel.steps[block.parting.clone()], warps);
                    }
                    if jumps { target } else { at + 1 }
                }
                Exit::Branch { staying, leaving } => {
                    self.part(&kernel.steps[block.parting.clone()]);
                    self.park(self.context.leaving, leaving);
                    warps = self.context.staying;
                    staying
                }
            };
            if let Some(&nearest) = self.agenda.last().filter(|&&it| it <= at || warps == 0) {
                if nearest < at {
                    for warp in SetBits(warps) {
                        self.context.left[warp] = std::mem::take(&mut self.context.masks[warp]);
                    }
                    self.park(std::mem::take(&mut warps), at);
                }
                (at, warps) = (nearest, self.resume(warps, nearest));
            }
        }
        Continue(())
    }

    /// Readies the registers, masks and workgroup memory for a batch, and gives its warps.
    fn begin(&mut self, first: u64, count: usize) -> u32 {
        let batch = &self.kernel.batch;
        assert!((1..=batch.groups).contains(&count));
        let [width, height, _] = self.workgroups;
        let (row, x) = (first / u64::from(width), first % u64::from(width));
        let start = [x, row % u64::from(height), row / u64::from(height)].map(|at| at as u32);
        for (axis, slot) in self.workgroup_id.into_iter().enumerate() {
            let Some(slot) = slot else { continue };
            let pitch = if slot.pitch == 0 { WARP } else { batch.pitch };
            let [mut x, mut y, mut z] = start;
            for lanes in self.lanes(slot).chunks_mut(pitch).take(count) {
                lanes.fill([x, y, z][axis]);
                (x, y) = if x + 1 < width { (x + 1, y) } else { (0, y + 1) };
                (y, z) = if y < height { (y, z) } else { (0, z + 1) };
            }
        }
        // SAFETY: there is memory for `batch.groups` workgroups.
        unsafe { self.workgroup_memory.write_bytes(0, count * batch.workgroup_bytes) };
        if self.launched.0 != count {
            let mut lanes = Waiting::NONE;
            for first in (0..count).map(|group| group * batch.pitch) {
                for lane in first..first + batch.invocations() {
                    lanes.masks[lane / WARP] |= 1 << (lane % WARP);
                    lanes.warps |= 1 << (lane / WARP);
                }
            }
            self.launched = (count, lanes);
        }
        self.context.masks = self.launched.1.masks;
        self.launched.1.warps
    }

    /// Runs steps on the lanes that the latest branch has made inactive.
    #[inline]
    fn part(&mut self, steps: &[Step]) {
        if !steps.is_empty() && self.context.leaving != 0 {
            std::mem::swap(&mut self.context.masks, &mut self.context.left);
            self.execute(steps, self.context.leaving);
            std::mem::swap(&mut self.context.masks, &mut self.context.left);
        }
    }

    /// Makes the lanes that have left these warps wait at `block`.
    #[inline]
    fn park(&mut self, warps: u32, block: usize) {
        let waiting = &mut self.waiting[block];
        if waiting.warps == 0 && warps != 0 {
            let further = self.agenda.iter().rposition(|&other| other > block);
            self.agenda.insert(further.map_or(0, |position| position + 1), block);
        }
        for warp in SetBits(warps) {
            waiting.masks[warp] |= self.context.left[warp];
        }
        waiting.warps |= warps;
    }

    /// Makes the lanes that wait at `block`, which is the nearest, active beside those of `warps`.
    #[inline]
    fn resume(&mut self, warps: u32, block: usize) -> u32 {
        self.agenda.pop();
        let waiting = &mut self.waiting[block];
        for warp in SetBits(waiting.warps) {
            self.context.masks[warp] |= std::mem::take(&mut waiting.masks[warp]);
        }
        warps | std::mem::take(&mut waiting.warps)
    }
}
