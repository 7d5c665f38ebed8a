//! Running one op: find its cached plan, or make one, and queue it.

use std::sync::Arc;

use registry_core::DeviceError;
use registry_ir::{Layout, Module, Role, Value, Values};
use smallvec::SmallVec;

use super::{Device, Key, Plan};
use crate::storage::{Placed, Storage};
use crate::{Error, Result};

/// One piece of work that a device is asked for.
pub(crate) trait Request {
    /// What errors call it.
    fn name(&self) -> &str;

    /// Adds all that its plan depends on, apart from its operands.
    fn write_key(&self, key: &mut Key);

    /// Adds it to a module, and gives its outputs.
    fn add_to(&self, device: &Device, module: &mut Module, operands: &[Value]) -> Result<Values>;

    /// Adds what the caller needs to know to a backend's refusal of one of its steps.
    fn explain_refusal(&self, why: &str) -> String {
        format!("can't run `{}`: {why}", self.name())
    }
}

/// Copies one operand to a buffer that it fills.
pub(crate) struct Duplicate {
    pub only_if_strided: bool,
}

impl Request for Duplicate {
    fn name(&self) -> &str {
        "copy"
    }

    fn write_key(&self, key: &mut Key) {
        key.word(self.only_if_strided.into());
    }

    fn add_to(&self, _: &Device, module: &mut Module, operands: &[Value]) -> Result<Values> {
        Ok([module.copy(operands[0], self.only_if_strided)].into_iter().collect())
    }
}

enum Found {
    Plan(Arc<Plan>),
    /// The result is this view of the first operand. It is not cached, since it is cheap to work out
    /// again, and a loop of slices would evict everything else.
    View(Layout),
}

impl Device {
    /// Queues a request, and gives what `wrap` makes of each result. Its first `state` operands are
    /// overwritten by its outputs, and there are then no results.
    #[inline]
    pub(crate) fn launch<T>(
        &self,
        request: &impl Request,
        operands: &[(&Arc<Storage>, &Layout)],
        state: usize,
        wrap: impl Fn(Arc<Storage>, Layout) -> T,
    ) -> Result<SmallVec<[T; 1]>> {
        let mut key = Key::default();
        request.write_key(&mut key);
        key.word(state as u64);
        let mut inputs = SmallVec::<[&Arc<Storage>; 8]>::new();
        for &(storage, layout) in operands {
            key.operand(storage.slot(), layout);
            inputs.push(storage);
        }
        let mut results = SmallVec::new();
        let found = match self.local().plans.get(key.words()) {
            Some(plan) => Found::Plan(plan),
            None => self.plan(request, operands, state, &key)?,
        };
        match found {
            Found::View(layout) => results.push(wrap(Arc::clone(inputs[0]), layout)),
            Found::Plan(plan) => {
                let buffers = plan.buffers(self, &inputs, &[])?;
                plan.run(self, &buffers)?;
                for (storage, layout) in buffers.results() {
                    results.push(wrap(Arc::clone(storage), layout.clone()));
                }
            }
        }
        Ok(results)
    }

    #[cold]
    fn plan(
        &self,
        request: &dyn Request,
        operands: &[(&Arc<Storage>, &Layout)],
        state: usize,
        key: &Key,
    ) -> Result<Found> {
        let mut module = Module::default();
        let input = |(position, &(storage, layout)): (usize, &(&Arc<Storage>, &Layout))| {
            let role = if position < state { Role::State } else { Role::Argument };
            module.input(role, storage.buffer.dtype(), layout.clone(), storage.buffer.capacity())
        };
        let values: Values = operands.iter().enumerate().map(input).collect();
        let explain = |error: Error| match error.device_error() {
            Some(DeviceError::Unsupported(why)) => {
                self.error(DeviceError::Unsupported(request.explain_refusal(why)))
            }
            _ => error,
        };
        let outputs = request.add_to(self, &mut module, &values).map_err(explain)?;
        if state > 0 {
            module
                .check_state(request.name(), &values[..state], &outputs)
                .map_err(|it| self.refused(it))?;
            module.updates = values.into_iter().zip(outputs).collect();
        } else if let ([node], [(_, first), ..]) = (&module.nodes[..], operands)
            && let Some(layout) = module.view(node, first)
        {
            return Ok(Found::View(layout));
        } else {
            module.results = outputs.into_vec();
        }
        let plan = Arc::new(Plan::of_module(self, module).map_err(explain)?);
        self.local().plans.insert(key.words().into(), Arc::clone(&plan));
        Ok(Found::Plan(plan))
    }

    /// A copy of a view, in a buffer that it fills.
    pub(crate) fn duplicate(&self, storage: &Arc<Storage>, layout: &Layout) -> Result<Placed> {
        let request = Duplicate { only_if_strided: false };
        Ok(self
            .launch(&request, &[(storage, layout)], 0, |copy, layout| (copy, layout))?
            .swap_remove(0))
    }

    /// A view as a graph takes it. A slice of a larger tensor is copied, or each offset would be a
    /// signature of its own. What it repeats by broadcasting is copied once.
    pub(crate) fn unsliced(&self, storage: &Arc<Storage>, layout: &Layout) -> Result<Placed> {
        let repeats = |axis: &usize| layout.strides[*axis] == 0 && layout.shape[*axis] > 1;
        let mut once = layout.clone();
        (0..layout.rank()).filter(repeats).for_each(|axis| once.shape[axis] = 1);
        if once.offset == 0 && once.len() >= storage.buffer.capacity() {
            return Ok((Arc::clone(storage), layout.clone()));
        }
        let (copy, mut copied) = self.duplicate(storage, &once)?;
        for axis in (0..layout.rank()).filter(repeats) {
            (copied.shape[axis], copied.strides[axis]) = (layout.shape[axis], 0);
        }
        Ok((copy, copied))
    }

    /// The buffer of a view if the view fills it, and otherwise that of a copy.
    pub(crate) fn filled(&self, storage: &Arc<Storage>, layout: &Layout) -> Result<Arc<Storage>> {
        if layout.fills(storage.buffer.capacity()) {
            return Ok(Arc::clone(storage));
        }
        Ok(self.duplicate(storage, layout)?.0)
    }

    /// Runs a module once, and gives each result in a buffer that it fills.
    pub(crate) fn evaluate(
        &self,
        module: Module,
        inputs: &[&Arc<Storage>],
    ) -> Result<Vec<Arc<Storage>>> {
        let plan = Plan::of_module(self, module)?;
        let buffers = plan.buffers(self, inputs, &[])?;
        plan.run(self, &buffers)?;
        buffers.results().map(|(storage, layout)| self.filled(storage, layout)).collect()
    }
}
