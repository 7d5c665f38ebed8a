//! The form in which a kernel is analysed: steps whose registers have no slots yet.

use registry_wgsl_lower::{Builtin, Label, Op, Symbol, Test, Ty};
use smallvec::SmallVec;

use crate::handlers::{InstructionSet, arithmetic};
use crate::step::{Handler, Place};

/// A register's number.
pub type Register = usize;

pub struct Node {
    pub action: Action,
    pub result: Option<Register>,
    pub inputs: SmallVec<[Register; 5]>,
}

#[derive(Clone, Copy)]
pub enum Action {
    Run(Work),
    /// Other nodes may write its result too, which is not so for a `Run`.
    Move,
    /// A move by the lanes that the next `JumpIf` sends [onward](super::flow::Flow::onward).
    Part,
    Label(Label),
    Jump(Label),
    /// Jumps where the test of `split` has this value. A uniform test is its one input.
    JumpIf {
        value: bool,
        label: Label,
        split: Handler,
    },
}

#[derive(Clone, Copy)]
pub struct Work {
    pub handler: Handler,
    /// The handler for uniform inputs, if those give a uniform result.
    pub uniform: Option<Handler>,
    pub place: Place,
    pub reach: Reach,
    pub form: Option<Form>,
}

/// What a step computes, where it may be fused with another.
#[derive(Clone, Copy)]
pub enum Form {
    Binary(Op, Ty),
    Compare(Test, Ty),
    /// Of 32-bit values.
    Select,
}

/// What a step depends on or changes, beside its inputs and its result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Nothing that changes during a launch.
    Nothing,
    /// It reads memory or other lanes.
    Reads,
    Writes,
    /// It reads what another workgroup may be writing, and may write it too.
    Synchronises,
}

/// What the machine fills a register with before any step reads it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Given {
    Constant(u64),
    Builtin(Builtin),
    /// The size of the storage buffer at this binding.
    Length(u32),
    /// Where the lane's own part of the batch's workgroup memory starts.
    WorkgroupStart,
    /// Likewise for the stacks.
    StackStart,
}

#[derive(Clone, Copy)]
pub struct RegisterInfo {
    /// Whether its lanes are 64 bits.
    pub is_wide: bool,
    pub given: Option<Given>,
}

#[derive(Default)]
pub struct Function {
    pub nodes: Vec<Node>,
    pub registers: Vec<RegisterInfo>,
    /// The block of memory that each region number stands for.
    pub regions: Vec<Symbol>,
    /// Whether it matters which lanes share a warp.
    pub uses_subgroups: bool,
}

impl Work {
    /// A step that never gives a uniform result.
    pub fn varying(handler: Handler, place: Place, reach: Reach) -> Self {
        Self { handler, uniform: None, place, reach, form: None }
    }

    /// A function of each lane's own inputs.
    pub fn lanewise(handler: Handler) -> Self {
        Self { uniform: Some(handler), ..Self::varying(handler, Place::default(), Reach::Nothing) }
    }

    pub fn select(set: InstructionSet, is_wide: bool) -> Self {
        let form = (!is_wide).then_some(Form::Select);
        Self { form, ..Self::lanewise(arithmetic::select(set, is_wide)) }
    }
}

impl Node {
    pub fn reach(&self) -> Reach {
        if let Action::Run(work) = self.action { work.reach } else { Reach::Nothing }
    }

    pub fn target(&self) -> Option<Label> {
        match self.action {
            Action::Jump(label) | Action::JumpIf { label, .. } => Some(label),
            _ => None,
        }
    }
}
