//! Op specs that between them reach each tuned kernel, packed and not, in each dtype.

use registry_core::{Attr, DType, OpSpec, OperandSpec};

pub(crate) fn samples() -> Vec<OpSpec> {
    [products(), rows(), attention(), eigh()].concat()
}

fn dense(dtype: DType, shape: &[usize]) -> OperandSpec {
    OperandSpec::contiguous(dtype, shape)
}

fn matmul(dtype: DType, [m, n, k]: [usize; 3], transposed: [bool; 2]) -> OpSpec {
    let matrix = |rows: usize, columns: usize, transposed| {
        let mut matrix = dense(dtype, &[rows, columns]);
        if transposed {
            matrix.strides = vec![1, rows as isize];
        }
        matrix
    };
    let inputs = vec![matrix(m, k, transposed[0]), matrix(k, n, transposed[1])];
    OpSpec::new("matmul", inputs, vec![dense(dtype, &[m, n])])
}

fn products() -> Vec<OpSpec> {
    let mut ops = vec![
        matmul(DType::F32, [4096; 3], [false, false]),
        matmul(DType::F32, [4096; 3], [true, true]),
        matmul(DType::F32, [4095; 3], [false, false]),
        matmul(DType::F32, [1024; 3], [false, false]),
        matmul(DType::F32, [64, 4096, 4096], [false, false]),
        matmul(DType::F32, [2048, 2048, 16_384], [false, false]),
        matmul(DType::F32, [16, 16, 1 << 20], [true, false]),
        matmul(DType::F32, [8, 16_384, 16_384], [false, false]),
        matmul(DType::F16, [640, 640, 64], [true, false]),
        matmul(DType::F16, [68, 72, 4096], [false, true]),
        matmul(DType::BF16, [31, 33, 1001], [false, true]),
    ];
    for transposed in [false, true] {
        ops.extend([
            matmul(DType::F32, [1, 768, 3072], [false, transposed]),
            matmul(DType::F16, [4, 4096, 4096], [false, transposed]),
            matmul(DType::BF16, [101, 7, 100_001], [transposed, false]),
        ]);
    }
    ops
}

fn rows() -> Vec<OpSpec> {
    let mut ops = Vec::new();
    let cases = [
        (DType::F32, 4096),
        (DType::F32, 16_384),
        (DType::F32, 131_072),
        (DType::F16, 127),
        (DType::BF16, 100_001),
    ];
    for (dtype, length) in cases {
        let (x, weight) = (dense(dtype, &[64, length]), dense(dtype, &[length]));
        let along_rows = |name, output: OperandSpec| {
            OpSpec::new(name, vec![x.clone()], vec![output]).with("axis", Attr::Int(1))
        };
        ops.extend(["softmax", "log_softmax"].map(|name| along_rows(name, x.clone())));
        ops.push(along_rows("argmax", dense(DType::I32, &[64])));
        for (name, weights) in [("rms_norm", 1), ("layer_norm", 2)] {
            let inputs = [vec![x.clone()], vec![weight.clone(); weights]].concat();
            ops.push(OpSpec::new(name, inputs, vec![x.clone()]).with("eps", Attr::Float(1e-5)));
        }
    }
    ops
}

fn attention() -> Vec<OpSpec> {
    let cases = [
        (DType::F32, [1, 1024, 64], None),
        (DType::F32, [1024, 1024, 64], None),
        (DType::F16, [1, 4096, 128], Some(DType::Bool)),
        (DType::F16, [64, 100_000, 128], Some(DType::Bool)),
        (DType::BF16, [100, 100, 127], Some(DType::BF16)),
    ];
    let op = |(dtype, [m, n, d], mask): (DType, [usize; 3], Option<DType>)| {
        let (q, cache) = (dense(dtype, &[12, m, d]), dense(dtype, &[4, n, d]));
        let mut inputs = vec![q.clone(), cache.clone(), cache, dense(DType::I32, &[])];
        inputs.extend(mask.map(|dtype| dense(dtype, &[12, m, n])));
        let mut op = OpSpec::new("attention", inputs, vec![q])
            .with("scale", Attr::Float(0.125))
            .with("causal", Attr::Bool(true))
            .with("kv_len", Attr::Input(3));
        op.attrs.extend(mask.map(|_| ("mask".into(), Attr::Input(4))));
        op
    };
    let x = dense(DType::F32, &[16, 2048, 64]);
    let plain = OpSpec::new("attention", vec![x.clone(); 3], vec![x]);
    cases.map(op).into_iter().chain([plain.with("scale", Attr::Float(0.125))]).collect()
}

fn eigh() -> Vec<OpSpec> {
    let op = |(dtype, n)| {
        let matrices = dense(dtype, &[5, n, n]);
        OpSpec::new("eigh", vec![matrices.clone()], vec![dense(dtype, &[5, n]), matrices])
    };
    [(DType::F32, 32), (DType::BF16, 7)].map(op).into()
}
