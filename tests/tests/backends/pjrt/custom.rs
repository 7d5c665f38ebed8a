//! Users' StableHLO modules.

use registry_core::{DType, DeviceError, OpSpec};

use super::rig::{Rig, dense, read};

const SOURCE: &str = "\
// As jax.jit(f).lower(x).as_text() writes it.
module @jit_f attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<2x3xf32>) -> (tensor<3x2xf32> {jax.result_info = \"result[0]\"}, tensor<i32>) {
    %0 = stablehlo.transpose %arg0, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
    %1 = stablehlo.constant dense<7> : tensor<i32>
    return %0, %1 : tensor<3x2xf32>, tensor<i32>
  }
}";

fn kernel(source: &str, shape: &[usize]) -> OpSpec {
    let mut op = OpSpec::new("stablehlo", vec![dense(DType::F32, shape)], vec![]);
    op.attachment = Some(source.as_bytes().into());
    op
}

#[test]
fn outputs_are_read_from_the_module_with_or_without_its_wrapper() {
    let rig = Rig::cpu();
    let bare = SOURCE.lines().skip(2).take(5).collect::<Vec<_>>().join("\n");
    for source in [SOURCE, &bare] {
        let mut op = kernel(source, &[2, 3]);
        let prepared = rig.0.prepare(&op).unwrap();
        assert_eq!(prepared.outputs, [dense(DType::F32, &[3, 2]), dense(DType::I32, &[])]);
        op.outputs = prepared.outputs;
        let x = rig.upload(DType::F32, &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0]);
        let (y, seven) = (rig.0.alloc(DType::F32, 6).unwrap(), rig.0.alloc(DType::I32, 1).unwrap());
        rig.launch(&prepared.kernel, &op, &[&x], &[&y, &seven], &[]).unwrap();
        assert_eq!(read::<f32>(&y), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
        assert_eq!(read::<i32>(&seven), [7]);
    }
}

#[test]
fn an_operand_of_the_right_size_and_wrong_shape_is_refused() {
    let message = "@main takes (tensor<2x3xf32>), but was given (tensor<3x2xf32>)";
    let refused = Rig::cpu().0.prepare(&kernel(SOURCE, &[3, 2])).err();
    assert_eq!(refused, Some(DeviceError::Invalid(message.into())));
}

#[test]
fn a_main_in_an_inner_module_does_not_pass_for_the_real_one() {
    let inner = "module @inner { func.func @main(%x: tensor<f32>) -> tensor<f32> { \
                 return %x : tensor<f32> } }\n";
    let source = SOURCE.replace("  func.func public", &format!("{inner}func.func public"));
    let refused = Rig::cpu().0.prepare(&kernel(&source, &[])).err();
    assert!(matches!(refused, Some(DeviceError::Compile { .. })), "{refused:?}");
}

#[test]
fn a_compile_error_has_the_line_and_the_log() {
    let rig = Rig::cpu();
    for (right, wrong, at, word) in [
        ("stablehlo.constant", "stablehlo.ILLEGAL_ADDRESS", 5, "ILLEGAL_ADDRESS"),
        ("[1, 0]", "[1, 1]", 4, "permutation"),
    ] {
        match rig.0.prepare(&kernel(&SOURCE.replace(right, wrong), &[2, 3])).err() {
            Some(DeviceError::Compile { line, log }) => {
                assert!(line == Some(at) && log.contains(word), "{line:?}: {log}")
            }
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn any_line_ends_will_do_and_operands_may_be_the_start_of_longer_buffers() {
    let rig = Rig::cpu();
    for line_end in ["\r", "\r\n"] {
        let source = format!("\u{feff}{}", SOURCE.replace('\n', line_end));
        let mut op = kernel(&source, &[2, 3]);
        op.inputs[0].buffer_len = 7;
        let prepared = rig.0.prepare(&op).unwrap();
        op.outputs = prepared.outputs;
        let x = rig.upload(DType::F32, &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);
        let (y, seven) = (rig.upload(DType::F32, &[9f32; 8]), rig.upload(DType::I32, &[9; 2]));
        rig.launch(&prepared.kernel, &op, &[&x], &[&y, &seven], &[]).unwrap();
        assert_eq!(read::<f32>(&y), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0, 9.0, 9.0]);
        assert_eq!(read::<i32>(&seven), [7, 9]);

        let refused = rig.0.prepare(&kernel(&source.replace("[1, 0]", "[1, 1]"), &[2, 3])).err();
        assert!(matches!(refused, Some(DeviceError::Compile { line: Some(4), .. })), "{refused:?}");
    }
}
