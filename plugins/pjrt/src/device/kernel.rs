//! What the host dispatches: one module, or the segments of a graph in turn.

use registry_core::ext::GraphSpec;
use registry_core::{DeviceError, Dispatch};
use rustc_hash::FxHashMap;

use super::{Launch, PjrtDevice, Slot};
use crate::hlo::{self, Location, Port, Program, Segment};

/// A prepared op or a compiled graph.
pub struct Kernel(Form);

enum Form {
    Op(Launch),
    /// A segment whose work is all unused has no launch.
    Graph(Vec<(Segment, Option<Launch>)>),
}

impl From<Launch> for Kernel {
    fn from(launch: Launch) -> Self {
        Self(Form::Op(launch))
    }
}

impl PjrtDevice {
    pub(super) fn graph_kernel(&self, graph: &GraphSpec) -> Result<Kernel, DeviceError> {
        // An op that can't be in a graph is refused before anything is compiled.
        graph.ops.iter().try_for_each(|op| hlo::check_claimed(op, self.target))?;
        let compile = |mut segment: Segment| {
            let program =
                Program::of_graph(&std::mem::take(&mut segment.graph), &graph.ops, self.target)?;
            let launch = (program.result_count() > 0).then(|| self.compiled(program));
            Ok((segment, launch.transpose()?))
        };
        let segments = hlo::segments(graph).into_iter().map(compile);
        Ok(Kernel(Form::Graph(segments.collect::<Result<_, DeviceError>>()?)))
    }

    pub(super) fn dispatch(&self, dispatch: &Dispatch<'_, Self>) -> Result<(), DeviceError> {
        let input = |position: usize| dispatch.inputs()[position].buffer();
        let output = |position: usize| dispatch.outputs()[position].buffer();
        let segments = match &dispatch.kernel().0 {
            Form::Graph(segments) => segments,
            Form::Op(launch) => {
                return self.run_op(launch, dispatch.scalars(), |port| match port {
                    Port::Input(position) => input(position),
                    Port::Output(position) => output(position),
                });
            }
        };
        let mut carried = FxHashMap::default();
        for (segment, launch) in segments {
            for &(number, slot) in &segment.created {
                carried.insert(number, Slot::temporary(slot.dtype, slot.len));
            }
            let slot_at = |port| {
                let location = match port {
                    Port::Input(position) => segment.inputs[position],
                    Port::Output(position) => segment.outputs[position],
                };
                match location {
                    Location::Input(position) => input(position),
                    Location::Output(position) => output(position),
                    Location::Carried(number) => &carried[&number],
                }
            };
            launch.as_ref().map_or(Ok(()), |launch| self.run(launch, &[], slot_at))?;
            for number in &segment.released {
                carried.remove(number);
            }
        }
        Ok(())
    }

    /// Runs one op. A custom kernel states its own outputs, so it learns only now if one is the
    /// first part of a longer buffer. Such a result is copied there.
    fn run_op<'a>(
        &self,
        launch: &Launch,
        scalars: &[u64],
        slot_at: impl Fn(Port) -> &'a Slot,
    ) -> Result<(), DeviceError> {
        let parts: Vec<_> = (launch.program.results.iter())
            .map(|&(position, len)| (Port::Output(position), len))
            .filter(|&(port, len)| {
                len < slot_at(port).len && !launch.program.arguments.contains(&port)
            })
            .map(|(port, len)| (port, Slot::temporary(slot_at(port).dtype, len)))
            .collect();
        self.run(launch, scalars, |port| match parts.iter().find(|(of, _)| *of == port) {
            Some((_, part)) => part,
            None => slot_at(port),
        })?;
        parts.iter().filter(|(_, part)| part.len > 0).try_for_each(|(port, part)| {
            let whole = slot_at(*port);
            self.copy(Program::insert(whole.dtype, whole.len, part.len), 0, part, whole)
        })
    }
}
