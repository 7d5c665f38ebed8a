//! What holds of every plan, checked without a device.

use std::collections::HashSet;

use naga::valid::{Capabilities, ValidationFlags, Validator};
use registry_core::expr::{Expr, Node, Unary};
use registry_core::{DType, DeviceError, Faults, OpSpec, OperandSpec, Primitive, Reducer};
use registry_shaders::{Launch, LaunchList, MatrixUnits, Resource, Target, plan, samples};

const WIDE_BASELINE: Target = Target { f64: true, i64: true, ..Target::BASELINE };

fn dense(shape: &[usize]) -> OperandSpec {
    OperandSpec::contiguous(DType::F32, shape)
}

fn copy(input: OperandSpec) -> OpSpec {
    let expr = Expr { nodes: vec![Node::Input(0)] };
    let output = OperandSpec::contiguous(input.dtype, &input.shape);
    OpSpec::of_primitive(Primitive::Map { expr }, vec![input], output)
}

fn sum(input: OperandSpec) -> OpSpec {
    let expr = Expr { nodes: vec![Node::Input(0)] };
    let output = dense(&input.shape[..input.shape.len() - 1]);
    OpSpec::of_primitive(
        Primitive::Reduce { expr, reducer: Reducer::Sum, axes: 1 },
        vec![input],
        output,
    )
}

fn transposed(rows: usize, columns: usize) -> OperandSpec {
    let mut operand = dense(&[rows, columns]);
    operand.strides = vec![1, rows as isize];
    operand
}

fn assert_within_limits(op: &OpSpec, plan: &LaunchList, target: &Target) {
    let bytes = |operand: &OperandSpec| (operand.buffer_len * operand.dtype.size()) as u64;
    for launch in &plan.launches {
        assert!((0..3).all(|i| (1..=target.max_workgroups[i]).contains(&launch.workgroups[i])));
        for (binding, &writable) in launch.bindings.iter().zip(&launch.source.writable) {
            let allocated = match binding.resource {
                Resource::Input(index) => bytes(&op.inputs[index]),
                Resource::Output(index) => bytes(&op.outputs[index]),
                Resource::Scratch(index) => plan.scratch[index],
                Resource::Faults => 4,
            };
            assert!(binding.offset + binding.size <= allocated.next_multiple_of(16), "{op:?}");
            assert!((4..=target.max_binding_bytes).contains(&binding.size), "{op:?}");
            assert_eq!(binding.offset % target.binding_alignment, 0);
            let uses = launch.bindings.iter().filter(|other| other.resource == binding.resource);
            assert!(!writable || uses.count() == 1, "{op:?}");
        }
    }
}

#[test]
fn every_sample_is_valid_wgsl_within_the_limits() {
    let mut seen = HashSet::new();
    let mut failures = Vec::new();
    let matrix_units = Some(MatrixUnits::Cooperative { side: 16 });
    let cooperative = Target { matrix_units, opt_in_bytes: 0, ..Target::cuda(80, 108) };
    for target in [WIDE_BASELINE, Target::cuda(86, 46), Target::cuda(90, 132), cooperative] {
        for op in samples() {
            let plan = plan(&op, &target).unwrap();
            assert_within_limits(&op, &plan, &target);
            for launch in plan.launches.iter().filter(|launch| seen.insert(launch.source.clone())) {
                let wgsl = &launch.source.wgsl;
                let mut validator = Validator::new(ValidationFlags::all(), Capabilities::all());
                failures.extend(match naga::front::wgsl::parse_str(wgsl) {
                    Ok(module) => validator.validate(&module).err().map(|e| e.emit_to_string(wgsl)),
                    Err(error) => Some(error.emit_to_string(wgsl)),
                });
            }
        }
    }
    assert!(failures.is_empty(), "{} are invalid, such as {}", failures.len(), failures[0]);
}

#[test]
fn narrow_dtypes_need_no_feature() {
    let mut planned = 0;
    for plan in samples().iter().filter_map(|op| plan(op, &Target::BASELINE).ok()) {
        let module = naga::front::wgsl::parse_str(&plan.launches[0].source.wgsl).unwrap();
        Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module).unwrap();
        planned += 1;
    }
    assert!(planned > 150, "{planned}");
}

#[test]
fn a_thousand_lengths_share_a_few_sources() {
    let families: [fn(usize) -> OpSpec; 5] = [
        |n| copy(dense(&[n])),
        |n| sum(dense(&[n])),
        |n| sum(dense(&[7, n])),
        |n| sum(transposed(n, 100)),
        |n| copy(transposed(n, 40)),
    ];
    for family in families {
        let plans =
            (1..=1000).map(|i| plan(&family(i + i * i * i / 100), &Target::cuda(90, 132)).unwrap());
        let sources: HashSet<_> = plans.flat_map(|plan| plan.launches).map(|l| l.source).collect();
        assert!(sources.len() <= 8, "{} for {:?}", sources.len(), family(9));
    }
}

#[test]
fn small_tensors_take_one_launch() {
    for op in [copy(dense(&[30_000])), sum(dense(&[30_000])), sum(transposed(100, 300))] {
        assert_eq!(plan(&op, &Target::cuda(90, 132)).unwrap().launches.len(), 1);
    }
}

#[test]
fn tensors_past_32_bits_are_cut_to_fit() {
    let target = Target::cuda(90, 132);
    let (long, square) = (dense(&[(1 << 33) + 5]), transposed(70_001, 70_003));
    for op in [copy(long.clone()), sum(long), copy(square.clone()), sum(square)] {
        let plan = plan(&op, &target).unwrap();
        assert_within_limits(&op, &plan, &target);
        assert!((9..1000).contains(&plan.launches.len()), "{}", plan.launches.len());
    }
}

#[test]
fn refusals_name_their_cause() {
    let mut op = copy(OperandSpec::contiguous(DType::F64, &[4]));
    let unsupported = |text: &str| Some(DeviceError::Unsupported(text.into()));
    assert_eq!(plan(&op, &Target::BASELINE).err(), unsupported("this device has no f64"));

    let nodes = vec![Node::Input(0), Node::Unary(Unary::Exp, 0)];
    op.primitive = Some(Primitive::Map { expr: Expr { nodes } });
    assert!(plan(&op, &WIDE_BASELINE).unwrap_err().to_string().contains("`exp` of f64"));

    let mut op = copy(dense(&[4]));
    op.inputs[0].offset = 1;
    assert!(plan(&op, &WIDE_BASELINE).unwrap_err().to_string().contains("outside its buffer"));

    let mut endless = dense(&[1 << 60]);
    (endless.strides[0], endless.buffer_len) = (0, 1);
    assert!(plan(&sum(endless), &WIDE_BASELINE).unwrap_err().to_string().contains("2^44"));
}

#[test]
fn faults_get_their_own_pass_when_bindings_run_out() {
    let mut nodes: Vec<Node> = (0..7).map(Node::Input).collect();
    nodes.extend([Node::Cast(DType::Bool, 6), Node::Require(Faults::NOT_CONVERGED, 7, 0)]);
    let primitive = Primitive::Map { expr: Expr { nodes } };
    let op = OpSpec::of_primitive(primitive, vec![dense(&[9]); 7], dense(&[9]));
    let plan = plan(&op, &Target::BASELINE).unwrap();
    let last_bound = |launch: &Launch| (launch.bindings.len(), launch.bindings[7].resource);
    let passes: Vec<_> = plan.launches.iter().map(last_bound).collect();
    assert_eq!(passes, [(8, Resource::Faults), (8, Resource::Input(6))]);
    naga::front::wgsl::parse_str(&plan.launches[0].source.wgsl).unwrap();
}
