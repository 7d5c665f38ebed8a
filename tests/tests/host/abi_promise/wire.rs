//! The layout and the JSON of version 1 are those of the frozen copies.

use std::fmt::Debug;

use registry_core::expr::{Binary, Node, Unary};
use registry_core::ext::{GraphSpec, Metrics, NativeQueue};
use registry_core::{
    Attr, BackendEntry, Cause, DType, DeviceError, DeviceType, Driver, Execution, Faults,
    HostConfig, MemKind, OpSpec, OpenRequest, OperandSpec, Place, Primitive, Reason, Reducer,
    Status, UpdateMode,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

fn frozen(name: &str) -> Vec<Value> {
    let wire: Value = serde_json::from_str(include_str!("../../../frozen/wire.json")).unwrap();
    wire[name].as_array().unwrap().clone()
}

/// Reads each frozen sample, and checks that it is written back the same. A record may have gained
/// fields, which the other side ignores.
fn records<T: Serialize + DeserializeOwned>(name: &str) -> Vec<T> {
    let read = |sample: Value| {
        let value: T = serde_json::from_value(sample.clone()).expect(name);
        let written = serde_json::to_value(&value).unwrap();
        assert!(holds(&written, &sample), "{name} was {sample}, and is {written}");
        value
    };
    frozen(name).into_iter().map(read).collect()
}

fn holds(written: &Value, sample: &Value) -> bool {
    match (written, sample) {
        (Value::Object(written), Value::Object(sample)) => sample
            .iter()
            .all(|(key, field)| written.get(key).is_some_and(|found| holds(found, field))),
        (Value::Array(written), Value::Array(sample)) => {
            written.len() == sample.len() && written.iter().zip(sample).all(|(a, b)| holds(a, b))
        }
        _ => written == sample,
    }
}

/// For a type that can't grow, since an old plugin must understand all of it.
fn closed<T: Serialize + DeserializeOwned + Debug>(name: &str) -> Vec<T> {
    let (values, samples) = (records::<T>(name), frozen(name));
    assert_eq!(json!(values), json!(samples));
    // Serde quotes the unknown name, and then each one that it would have taken.
    let refusal = serde_json::from_value::<T>(json!("?")).unwrap_err().to_string();
    assert_eq!(refusal.matches('`').count() / 2 - 1, samples.len(), "{name} has grown: {refusal}");
    values
}

#[test]
fn the_layout_is_the_frozen_one_to_the_letter() {
    let code = |text: &'static str| {
        let lines = text.lines().map(str::trim);
        lines.filter(|line| !line.is_empty() && !line.starts_with("//")).collect::<Vec<_>>()
    };
    let live = code(include_str!("../../../../registry-core/src/abi/v1.rs"));
    assert_eq!(live, code(include_str!("../../../frozen/v1.rs")));
}

#[test]
fn the_primitives_and_their_expressions_neither_change_nor_grow() {
    closed::<Unary>("Unary");
    closed::<Binary>("Binary");
    closed::<Reducer>("Reducer");
    closed::<UpdateMode>("UpdateMode");
    closed::<Place>("Place");
    closed::<Primitive>("Primitive");
    let nodes = [
        Node::Input(1),
        Node::Const(DType::F32, 1f32.to_bits().into()),
        Node::Scalar(DType::I64, 2),
        Node::Index(DType::U32, 3),
        Node::Unary(Unary::Exp, 4),
        Node::Binary(Binary::Sub, 1, 2),
        Node::Fma(1, 2, 3),
        Node::Select(1, 2, 3),
        Node::Cast(DType::F16, 1),
        Node::Bitcast(DType::U32, 1),
        Node::Require(Faults::NOT_CONVERGED, 3, 4),
    ];
    assert_eq!(closed::<Node>("Node"), nodes);
    assert_eq!(json!(Faults::INDEX_OUT_OF_RANGE), 1);
    assert_eq!((registry_core::MAX_RANK, registry_core::MAX_INPUTS), (16, 7));
}

#[test]
fn requests_keep_their_spelling() {
    let names: Vec<&str> = records::<DType>("DType").iter().map(|dtype| dtype.name()).collect();
    assert_eq!(json!(names), json!(frozen("DType")));
    assert_eq!(records::<Attr>("Attr")[2], Attr::Float(1.5));
    records::<OperandSpec>("OperandSpec");
    records::<OpSpec>("OpSpec");
    records::<GraphSpec>("GraphSpec");
    records::<HostConfig>("HostConfig");
    records::<Driver>("Driver");
    records::<OpenRequest>("OpenRequest");
}

#[test]
fn answers_keep_their_spelling() {
    records::<BackendEntry>("BackendEntry");
    records::<DeviceType>("DeviceType");
    records::<Execution>("Execution");
    records::<MemKind>("MemKind");
    records::<Status>("Status");
    records::<Reason>("Reason");
    records::<DeviceError>("DeviceError");
    records::<Metrics>("Metrics");
    records::<NativeQueue>("NativeQueue");
    for cause in records::<Cause>("Cause") {
        assert!(!matches!(cause, Cause::Other { .. }), "{cause:?} is no longer understood");
    }
}
