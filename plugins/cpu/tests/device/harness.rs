//! Strided operands on the host, and a way to run one op on them.

use fastrand::Rng;
use registry_backend_cpu::{CpuFactory, InstructionSet};
use registry_core::expr::{self, Expr, Node};
use registry_core::{
    Attr, BackendFactory, DType, Device, DeviceError, Dispatch, HostServices, OpSpec, OpenRequest,
    Operand, OperandSpec, Primitive,
};

pub type Cpu = <CpuFactory as BackendFactory>::Device;

/// Elements after each output, which must keep their values.
const GUARDS: usize = 3;

pub fn open(threads: usize, memory_limit: Option<u64>) -> Cpu {
    let mut request = OpenRequest::default();
    request.threads = Some(threads);
    request.memory_limit = memory_limit;
    CpuFactory::new(&HostServices::default()).unwrap().open(&request).unwrap()
}

/// A device for each instruction set that this processor has, and that set's name.
pub fn each_instruction_set(threads: usize) -> Vec<(&'static str, Cpu)> {
    let mut request = OpenRequest::default();
    request.threads = Some(threads);
    let open = |set: InstructionSet| {
        let factory = CpuFactory::new(&HostServices::default()).unwrap().with_instructions(set);
        (set.name(), factory.open(&request).unwrap())
    };
    InstructionSet::available().into_iter().map(open).collect()
}

pub fn named(name: &str) -> OpSpec {
    OpSpec::new(name, Vec::new(), Vec::new())
}

/// An integer that every float type holds, as it does the product of two.
pub fn small(rng: &mut Rng) -> f64 {
    rng.i8(-8..8).into()
}

pub fn encode(dtype: DType, value: f64) -> u64 {
    expr::cast(DType::F64, dtype, value.to_bits())
}

pub fn decode(dtype: DType, bits: u64) -> f64 {
    f64::from_bits(expr::cast(dtype, DType::F64, bits))
}

/// The coordinates of each element, in row-major order.
pub fn coordinates(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..shape.iter().product()).map(move |mut number: usize| {
        let mut place = vec![0; shape.len()];
        for axis in (0..shape.len()).rev() {
            (place[axis], number) = (number % shape[axis], number / shape[axis]);
        }
        place
    })
}

/// A shape of up to `most` elements, with lengths on both sides of vector and tile sizes.
pub fn random_shape(rng: &mut Rng, rank: usize, mut most: usize) -> Vec<usize> {
    let mut axis = |_| {
        let len = [1, 2, 3, 7, 8, 9, 33, 64, 67, 130, 2049, 4500][rng.usize(..12)].min(most);
        most /= len;
        len
    };
    let mut shape: Vec<usize> = (0..rank).map(&mut axis).collect();
    rng.shuffle(&mut shape);
    shape
}

#[derive(Clone)]
pub struct Array {
    pub spec: OperandSpec,
    /// The raw bits of the whole buffer.
    pub bits: Vec<u64>,
}

impl Array {
    pub fn packed(dtype: DType, shape: &[usize], bits: impl IntoIterator<Item = u64>) -> Self {
        Self { spec: OperandSpec::contiguous(dtype, shape), bits: bits.into_iter().collect() }
    }

    pub fn dense(
        rng: &mut Rng,
        dtype: DType,
        shape: &[usize],
        value: impl Fn(&mut Rng) -> f64,
    ) -> Self {
        Self::packed(
            dtype,
            shape,
            (0..shape.iter().product()).map(|_: usize| encode(dtype, value(rng))),
        )
    }

    /// The same elements, repeated by NumPy's rule.
    pub fn broadcast(mut self, shape: &[usize]) -> Self {
        let own = self.spec.shape.iter().zip(&self.spec.strides);
        let own = own.map(|(&len, &stride)| if len == 1 { 0 } else { stride });
        self.spec.strides =
            vec![0; shape.len() - self.spec.shape.len()].into_iter().chain(own).collect();
        self.spec.shape = shape.to_vec();
        self
    }

    /// In row-major order.
    pub fn values(&self) -> Vec<f64> {
        coordinates(&self.spec.shape).map(|place| self.value(&place)).collect()
    }

    /// Contiguous, or else permuted, gapped, reversed and broadcast at random.
    pub fn random(
        rng: &mut Rng,
        dtype: DType,
        shape: &[usize],
        value: impl Fn(&mut Rng) -> f64,
    ) -> Self {
        let mut spec = OperandSpec::contiguous(dtype, shape);
        if rng.u8(..3) > 0 {
            let mut order: Vec<usize> = (0..shape.len()).collect();
            rng.shuffle(&mut order);
            (spec.offset, spec.buffer_len) = (0, 1);
            for axis in order {
                let factor: isize = [1, 1, 1, 1, 1, 2, -1, 0][rng.usize(..8)];
                spec.strides[axis] = factor * spec.buffer_len as isize;
                spec.offset += if factor < 0 { spec.buffer_len * (shape[axis] - 1) } else { 0 };
                spec.buffer_len *= (factor.unsigned_abs() * shape[axis]).max(1);
            }
            spec.offset += 1;
            spec.buffer_len += 1;
        }
        Self { bits: (0..spec.buffer_len).map(|_| encode(dtype, value(rng))).collect(), spec }
    }

    pub fn at(&self, place: &[usize]) -> u64 {
        let steps = place.iter().zip(&self.spec.strides).map(|(&at, stride)| at as isize * stride);
        self.bits[self.spec.offset.strict_add_signed(steps.sum())]
    }

    pub fn value(&self, place: &[usize]) -> f64 {
        decode(self.spec.dtype, self.at(place))
    }
}

pub struct Outcome {
    pub bits: Vec<u64>,
    pub fault: Option<DeviceError>,
}

pub fn primitive(primitive: Primitive) -> OpSpec {
    let mut op = OpSpec::new(primitive.name(), Vec::new(), Vec::new());
    op.primitive = Some(primitive);
    op
}

pub fn map(nodes: &[Node]) -> OpSpec {
    primitive(Primitive::Map { expr: Expr { nodes: nodes.to_vec() } })
}

fn upload(device: &Cpu, array: &Array, guard: u64) -> <Cpu as Device>::Buffer {
    let size = array.spec.dtype.size();
    let mut bytes = Vec::new();
    for bits in array.bits.iter().chain(&[guard; GUARDS]) {
        bytes.extend_from_slice(&bits.to_le_bytes()[..size]);
    }
    let buffer = device.alloc(array.spec.dtype, bytes.len() / size).unwrap();
    device.write(&buffer, 0, &bytes).unwrap();
    buffer
}

/// Runs `op` into a poisoned output, or in place of the input that `output` names.
pub fn run(
    device: &Cpu,
    mut op: OpSpec,
    inputs: &[Array],
    output: OperandSpec,
    scalars: &[u64],
) -> Outcome {
    op.inputs = inputs.iter().map(|input| input.spec.clone()).collect();
    op.outputs = vec![output.clone()];
    let (size, len) = (output.dtype.size(), output.len());
    let poison = u64::MAX >> (64 - 8 * size);
    let poisoned = Array::packed(output.dtype, &output.shape, vec![poison; len]);
    let buffers: Vec<_> =
        inputs.iter().chain([&poisoned]).map(|it| upload(device, it, poison)).collect();
    let target = &buffers[output.in_place.unwrap_or(inputs.len())];
    let specs = op.inputs.iter().zip(&buffers).chain([(&output, target)]);
    let operands: Vec<_> =
        specs.map(|(it, buffer)| Operand::new(buffer, it.offset, &it.shape, &it.strides)).collect();
    let (reads, writes) = operands.split_at(inputs.len());
    let kernel = device.prepare(&op).unwrap().kernel;
    // SAFETY: the buffers and views were made from the op spec.
    device.submit(&[unsafe { Dispatch::new(&kernel, reads, writes, scalars) }]).unwrap();

    let fault = device.wait(None).err();
    let mut bytes = vec![0; (len + GUARDS) * size];
    device.read(target, 0, &mut bytes).unwrap();
    let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    let mut bits: Vec<u64> = bytes.chunks(size).map(word).collect();
    assert_eq!(bits.split_off(len), [poison; GUARDS], "written past the end by {op:?}");
    Outcome { bits, fault }
}

/// The output of an op that raises no fault.
pub fn compute(
    device: &Cpu,
    op: OpSpec,
    inputs: &[Array],
    dtype: DType,
    shape: &[usize],
) -> Vec<u64> {
    let outcome = run(device, op, inputs, OperandSpec::contiguous(dtype, shape), &[]);
    assert_eq!(outcome.fault, None);
    outcome.bits
}

/// The inputs of `op`, with its weights packed by the device if it has the attribute `packed`.
pub fn packed(device: &Cpu, op: &OpSpec, inputs: &[Array]) -> Vec<Array> {
    let mut inputs = inputs.to_vec();
    if op.flag("packed") {
        let mut pack = named("pack_weights").with("for", Attr::Text(op.name.clone()));
        pack.attrs.extend(op.attrs.get("groups").map(|groups| ("groups".into(), groups.clone())));
        pack.attrs.extend(op.flag("b_signed").then(|| ("signed".into(), Attr::Bool(true))));
        let (mut weights, OperandSpec { dtype, shape, .. }) = (inputs[1].clone(), &inputs[1].spec);
        // A product's batch axes are not packed.
        let batch = if op.name == "conv" { 0 } else { shape.len() - 2 };
        weights.spec.shape.drain(..batch);
        weights.spec.strides.drain(..batch);
        inputs[1] = Array::packed(
            *dtype,
            shape,
            compute(device, pack, &[weights], *dtype, &shape[batch..]),
        );
    }
    inputs
}

/// The gap between 1 and the next value of a float type.
pub fn epsilon(dtype: DType) -> f64 {
    decode(dtype, encode(dtype, 1.0) + 1) - 1.0
}

#[track_caller]
pub fn assert_near(got: f64, want: f64, tolerance: f64, case: impl std::fmt::Debug) {
    let near = got == want || (got - want).abs() <= tolerance || (got.is_nan() && want.is_nan());
    assert!(near, "got {got:e}, wanted {want:e}, in {case:?}");
}
