//! Cuts a graph into segments, each of which is compiled as a `Graph`.
//!
//! Nodes are recorded until one needs the values of data, as `NonZero` does, or a `Reshape` to a
//! shape that was computed from an input. That ends the segment. The host runs it, runs that one node
//! at once, and begins the next segment, for which the new shapes are known. Most models are one
//! segment.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};

use registry_core::sync::Mutex;
use registry_core::{DType, DeviceError};
use registry_runtime::{Error, Explanation, Graph, Profile, SplitGraph, Tensor};
use rustc_hash::FxHashMap;

use crate::ElementType;
use crate::evaluate::{Drive, Evaluator, Scope};
use crate::operators::Id;
use crate::program::Program;
use crate::stop::{Result, Stop};
use crate::value::{Data, Integers, Value};

/// How many variants a segment keeps, which is how many signatures a `Graph` does.
const VARIANTS: usize = 16;

/// A model's segments, by their body and their first node.
#[derive(Default)]
pub(crate) struct Segments(Mutex<FxHashMap<(usize, usize), Arc<Segment>>>);

struct Segment {
    /// All the variants go through this one graph, so they share scratch memory and folded weights.
    graph: Compiled,
    variants: Arc<Mutex<Variants>>,
}

/// A segment's graph, which is split between two devices if the model has a fallback.
pub(crate) enum Compiled {
    Whole(Graph),
    Split(Box<SplitGraph>),
}

impl Compiled {
    fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>, Error> {
        match self {
            Self::Whole(graph) => graph.run(inputs),
            Self::Split(graph) => graph.run(inputs),
        }
    }

    pub fn explain(&self, inputs: &[&Tensor]) -> Result<Explanation, Error> {
        match self {
            Self::Whole(graph) => graph.explain(inputs, &[]),
            Self::Split(graph) => graph.explain(inputs),
        }
    }

    pub fn profile(&self, inputs: &[&Tensor]) -> Result<Profile, Error> {
        match self {
            Self::Whole(graph) => graph.profile(inputs, &[]),
            Self::Split(graph) => graph.profile(inputs),
        }
    }
}

#[derive(Default)]
struct Variants {
    /// The most recently used is first.
    kept: VecDeque<Arc<Variant>>,
    /// Every variant that is kept or in use, by its number.
    numbered: FxHashMap<usize, Weak<Variant>>,
    made: usize,
}

/// A segment, for one set of shapes and of integers on the host.
struct Variant {
    live: Vec<(Id, ElementType, Known)>,
    /// An empty tensor with the variant's number in its shape. As the graph's first input it makes
    /// each variant a signature of its own, and tells the graph's function which one to record.
    tag: Tensor,
    outcome: OnceLock<Outcome>,
}

/// What is known of a value before the segment runs.
#[derive(PartialEq)]
enum Known {
    Integers(Integers),
    Shape(Vec<usize>),
}

struct Outcome {
    /// The first node that is not part of the segment.
    end: usize,
    /// The values that are live there.
    live: Vec<(Id, Source)>,
}

enum Source {
    Unchanged,
    Host(Value),
    /// The graph's next result.
    Result(ElementType),
}

/// Watches a run, to explain or profile it.
pub(crate) trait Observer {
    /// A segment is about to run on `inputs`. A loop repeats the same `key`.
    fn segment(&self, key: [usize; 2], graph: &Compiled, inputs: &[&Tensor]) -> Result<(), Error>;
    /// The host is about to run a node by itself, on the fallback with this id if there is one.
    fn driven(&self, key: [usize; 2], label: &str, fallback: Option<&str>);
}

pub(crate) struct Driver<'a> {
    pub program: &'a Arc<Program>,
    pub segments: &'a Segments,
    pub observer: Option<&'a dyn Observer>,
}

impl Drive for Driver<'_> {
    fn drive(&self, body: usize, scope: &mut Scope) -> Result<()> {
        let (nodes, mut next) = (&self.program.bodies[body].nodes, 0);
        loop {
            next = self.segment(body, next, scope).map_err(Stop::Named)?;
            let Some(node) = nodes.get(next) else { return Ok(()) };
            let fallback = self.program.preferred.as_ref().map(|_| self.program.device.id());
            self.observer.inspect(|observer| observer.driven([body, next], &node.label, fallback));
            self.evaluator().node(node, scope)?;
            next += 1;
            if next == nodes.len() {
                return Ok(());
            }
        }
    }
}

impl Driver<'_> {
    pub fn evaluator(&self) -> Evaluator<'_> {
        Evaluator { program: self.program, driver: Some(self), is_driven: true, trial: None }
    }

    /// A backend that declines to compile a segment names only an op. Running the nodes one at a time
    /// finds the node.
    fn blame(
        &self,
        error: Error,
        body: usize,
        start: usize,
        variant: &Variant,
        scope: &Scope,
    ) -> Error {
        let declined = matches!(
            error,
            Error::MissingDType { .. } | Error::Device { error: DeviceError::Unsupported(_), .. }
        );
        let Some(Outcome { end, .. }) = variant.outcome.get().filter(|_| declined) else {
            return error;
        };
        let (driver, mut scope) = (Driver { observer: None, ..*self }, scope.clone());
        let mut nodes = self.program.bodies[body].nodes[start..*end].iter();
        match nodes.try_for_each(|node| driver.evaluator().node(node, &mut scope)) {
            Err(Stop::Named(named)) => named,
            _ => error,
        }
    }

    /// Runs the segment that begins at `start`, and gives its end.
    fn segment(&self, body: usize, start: usize, scope: &mut Scope) -> Result<usize, Error> {
        let new = || Arc::new(Segment::new(Arc::clone(self.program), body, start));
        let segment = Arc::clone(self.segments.0.lock().entry((body, start)).or_insert_with(new));
        let variant = segment.variants.lock().find(scope, self.program)?;
        let tensors = scope.values().filter_map(|value| match &value.data {
            Data::Device { tensor, .. } => Some(tensor),
            Data::Host(_) => None,
        });
        let inputs: Vec<&Tensor> = [&variant.tag].into_iter().chain(tensors).collect();
        let blame = |error| self.blame(error, body, start, &variant, scope);
        if let Some(observer) = self.observer {
            observer.segment([body, start], &segment.graph, &inputs).map_err(blame)?;
        }
        let computes =
            |outcome: &Outcome| outcome.live.iter().any(|it| matches!(it.1, Source::Result(_)));
        let results = match variant.outcome.get().is_none_or(computes) {
            true => segment.graph.run(&inputs).map_err(blame)?,
            false => Vec::new(),
        };
        let (outcome, mut results) = (variant.outcome.get(), results.into_iter());
        let outcome = outcome.expect("a new variant is a new signature, so it was recorded");
        let value = |(id, source): &(Id, Source)| match source {
            Source::Unchanged => scope.remove_entry(id),
            Source::Host(value) => Some((*id, value.clone())),
            Source::Result(element) => Some((*id, Value::device(*element, results.next()?))),
        };
        *scope = outcome.live.iter().filter_map(value).collect();
        Ok(outcome.end)
    }
}

impl Segment {
    fn new(program: Arc<Program>, body: usize, start: usize) -> Self {
        let variants = Arc::new(Mutex::new(Variants::default()));
        let shared = Arc::clone(&variants);
        let (device, preferred) = (program.device.clone(), program.preferred.clone());
        let function = move |inputs: &[Tensor]| {
            let variant = shared.lock().numbered.get(&inputs[0].shape()[1]).and_then(Weak::upgrade);
            variant.expect("the caller holds its variant").record(
                &program,
                body,
                start,
                &inputs[1..],
            )
        };
        let graph = match preferred {
            Some(preferred) => {
                Compiled::Split(Box::new(SplitGraph::new(&preferred, &device, function)))
            }
            None => Compiled::Whole(Graph::new(function)),
        };
        Self { graph, variants }
    }
}

impl Variants {
    fn find(&mut self, scope: &Scope, program: &Program) -> Result<Arc<Variant>, Error> {
        let known = |(&id, value): (&Id, &Value)| match &value.data {
            Data::Host(integers) => (id, value.element, Known::Integers(integers.clone())),
            Data::Device { tensor, .. } => {
                (id, value.element, Known::Shape(tensor.shape().to_vec()))
            }
        };
        let live: Vec<_> = scope.iter().map(known).collect();
        let position = self.kept.iter().position(|variant| variant.live == live);
        let variant = match position.and_then(|position| self.kept.remove(position)) {
            Some(variant) => variant,
            None => {
                self.made += 1;
                let tag = program.device.upload_bytes(DType::F32, [0, self.made], &[])?;
                let variant = Arc::new(Variant { live, tag, outcome: OnceLock::new() });
                self.kept.truncate(VARIANTS - 1);
                self.numbered.retain(|_, variant| variant.strong_count() > 0);
                self.numbered.insert(self.made, Arc::downgrade(&variant));
                variant
            }
        };
        self.kept.push_front(Arc::clone(&variant));
        Ok(variant)
    }
}

impl Variant {
    fn record(
        &self,
        program: &Program,
        body: usize,
        start: usize,
        inputs: &[Tensor],
    ) -> Result<Vec<Tensor>, Error> {
        let mut inputs = inputs.iter().cloned();
        let value = |(id, element, known): &(Id, ElementType, Known)| match known {
            Known::Integers(it) => {
                Some((*id, Value { element: *element, data: Data::Host(it.clone()) }))
            }
            Known::Shape(_) => Some((*id, Value::device(*element, inputs.next()?))),
        };
        let mut scope: Scope = self.live.iter().filter_map(value).collect();
        let (evaluator, mut end) = (Evaluator::recording(program), start);
        for node in &program.bodies[body].nodes[start..] {
            match evaluator.node(node, &mut scope) {
                Ok(()) => end += 1,
                Err(Stop::Dynamic) => break,
                Err(stop) => return Err(stop.at(&node.label, &program.device)),
            }
        }
        let mut results = Vec::new();
        let source = |(id, value): (Id, Value)| match value.data {
            _ if self.live.binary_search_by_key(&id, |it| it.0).is_ok() => (id, Source::Unchanged),
            Data::Host(_) => (id, Source::Host(value)),
            Data::Device { tensor, .. } => {
                results.push(tensor);
                (id, Source::Result(value.element))
            }
        };
        let live = scope.into_iter().map(source).collect();
        self.outcome.get_or_init(|| Outcome { end, live });
        Ok(results)
    }
}
