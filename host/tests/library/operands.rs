//! Numbers as operands, and the advice in errors about operands.

use registry_host::{Attrs, DType, Graph, Operand, Result, Tensor, f16};

use crate::graphs::cpu;

fn with(op: &str, x: &Tensor, number: impl Into<Operand<'static>>) -> Result<Tensor> {
    Ok(x.device().call(op, &[x.into(), number.into()], &Attrs::new())?.remove(0))
}

#[test]
fn a_number_that_a_half_type_cannot_hold_is_not_rounded_to_it() -> Result<()> {
    let halves = |values: [f32; 2]| cpu().upload(&values.map(f16::from_f32), [2]);
    let cases = [
        ("div", [1000.0, 2000.0], 100_000.0, [0.01, 0.02]),
        ("mul", [1e-3, 0.0], 65536.0, [65.5625, 0.0]),
        ("mul", [60000.0, 0.0], 1e-8, [6e-4, 0.0]),
        ("sub", [65504.0, 65504.0], 70000.0, [-4496.0, -4496.0]),
    ];
    for (op, x, number, expected) in cases {
        let (x, graph) = (halves(x)?, Graph::new(move |x| Ok(vec![with(op, &x[0], number)?])));
        for result in [with(op, &x, number)?, graph.run(&[&x])?.remove(0)] {
            assert_eq!(result.to_vec::<f16>()?, expected.map(f16::from_f32), "{op} by {number}");
        }
    }
    let x = halves([0.1, f32::INFINITY])?;
    assert_eq!(with("eq", &x, 0.1)?.to_vec::<bool>()?, [true, false]);
    assert_eq!(with("gt", &x, 1e5)?.to_vec::<bool>()?, [false, true]);
    Ok(())
}

#[test]
fn a_number_beyond_f32_is_kept_or_refused() -> Result<()> {
    let x = cpu().scalar(2f32.powi(100))?;
    assert_eq!(with("div", &x, 2f64.powi(140))?.item::<f32>()?, 2f32.powi(-40));
    assert!(x.map("a / 1e40", &[]).unwrap_err().to_string().contains("beyond the range of f32"));
    Ok(())
}

#[test]
fn an_integer_tensor_refuses_a_number_that_it_cannot_hold() -> Result<()> {
    let x = cpu().scalar(3u8)?;
    assert_eq!(with("add", &x, 4.0)?.item::<u8>()?, 7);
    for refused in [with("add", &x, 256), with("mul", &x, 0.5), with("add", &x, -1)] {
        assert!(refused.unwrap_err().to_string().contains("is not a value of u8"));
    }
    Ok(())
}

#[test]
fn no_advice_turns_a_mask_into_positions_or_into_scores() -> Result<()> {
    let device = cpu();
    let x = device.full(DType::F32, [2, 2], 1.0)?;
    let picked = x.gather(&device.upload(&[true, false], [2])?, 0).unwrap_err().to_string();
    assert!(picked.contains("`where`") && !picked.contains("`cast`"), "{picked}");
    let attended = x.apply("attention", &[&x, &x, &device.upload(&[1, 0], [2])?], &Attrs::new());
    assert!(attended.unwrap_err().to_string().contains("`cast` it to bool"));
    Ok(())
}
