//! The cases, scaled to a size.

use super::workload::{Amount, SMALL, Workload};
use crate::{Attrs, DType};

pub(super) struct Case {
    pub name: String,
    /// What `--op` calls it, with others of its kind.
    pub op: &'static str,
    pub workload: Workload,
    pub amount: Amount,
}

impl Case {
    fn new(op: &'static str, inputs: &[&[usize]], amount: Amount) -> Self {
        let inputs = inputs.iter().map(|shape| shape.to_vec()).collect();
        Self::of(
            op,
            Workload::Op { name: op, dtype: DType::F32, inputs, attrs: Attrs::new() },
            amount,
        )
    }

    fn of(op: &'static str, workload: Workload, amount: Amount) -> Self {
        Self { name: op.to_owned(), op, workload, amount }
    }

    fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Files it under a name other than its op's.
    fn under(self, op: &'static str) -> Self {
        Self { name: op.to_owned(), op, ..self }
    }

    fn with(mut self, key: &'static str, value: impl Into<crate::AttrValue>) -> Self {
        if let Workload::Op { attrs, .. } = &mut self.workload {
            *attrs = std::mem::take(attrs).with(key, value);
        }
        self
    }

    fn in_dtype(mut self, wanted: DType) -> Self {
        if let Workload::Op { dtype, .. } = &mut self.workload {
            *dtype = wanted;
        }
        let name = format!("{}_{wanted}", self.name);
        self.named(name)
    }

    pub fn answers_to(&self, name: &str) -> bool {
        self.op == name || self.name == name
    }

    pub fn shape(&self) -> String {
        match &self.workload {
            Workload::Op { inputs, .. } | Workload::Mlp { inputs } => {
                let spelled = |shape: &Vec<usize>| {
                    shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x")
                };
                inputs.iter().map(spelled).collect::<Vec<_>>().join(" ")
            }
            Workload::Graph { .. } => SMALL.to_string(),
            Workload::RoundTrip { len } | Workload::Transfer { len, .. } => len.to_string(),
        }
    }
}

/// Every case, the copy first, with `2^size` elements in the large ones.
pub(super) fn all(size: u32) -> Vec<Case> {
    let len = 1usize << size;
    let (rows, columns) = (1 << (size / 2), 1 << size.div_ceil(2));
    let passes = |count: usize| Amount::DeviceBytes(count * 4 * len);
    let mut cases = vec![
        Case::new("map", &[&[len]], passes(2)).with("expr", "a").under("copy"),
        Case::new("relu", &[&[len]], passes(2)),
        Case::new("gelu", &[&[len]], passes(2)),
        Case::new("add", &[&[len], &[len]], passes(3)),
        Case::new("map", &[&[len], &[len]], passes(3)).with("expr", "silu(a)*b+a").named("fused"),
        Case::new("sum", &[&[len]], passes(1)),
        Case::new("sum", &[&[rows, columns]], passes(1)).with("axes", 0).named("sum_first_axis"),
        Case::new("argmax", &[&[len.min(1 << 30)]], Amount::DeviceBytes(4 * len.min(1 << 30))),
        Case::new("transpose", &[&[rows, columns]], passes(2)),
        Case::new("matmul", &[&[rows, columns], &[columns]], passes(1)).under("matvec"),
    ];
    for (op, inputs) in [("softmax", 1), ("layer_norm", 3), ("rms_norm", 2)] {
        for row in [128, 4096, 131_072] {
            let shapes: [&[usize]; 3] = [&[len / row, row], &[row], &[row]];
            cases.push(Case::new(op, &shapes[..inputs], passes(2)).named(format!("{op}_{row}")));
        }
    }
    for vocabulary in [50_257, 151_936] {
        let rows = len.div_ceil(vocabulary);
        let amount = Amount::DeviceBytes(2 * 4 * rows * vocabulary);
        cases.push(
            Case::new("softmax", &[&[rows, vocabulary]], amount)
                .named(format!("softmax_{vocabulary}")),
        );
    }
    cases.extend(compute_bound(rows / 4));

    const NODES: usize = 256;
    cases.extend([
        Case::new("relu", &[&[SMALL]], Amount::Items(1)).under("launch"),
        Case::of("graph_node", Workload::Graph { nodes: NODES }, Amount::Items(NODES)),
        Case::of("round_trip", Workload::RoundTrip { len: SMALL }, Amount::Items(1)),
    ]);
    for (op, up) in [("upload", true), ("download", false)] {
        let case = |pinned| {
            Case::of(op, Workload::Transfer { len, up, pinned }, Amount::HostBytes(4 * len))
        };
        cases.extend([case(false), case(true).named(format!("{op}_pinned"))]);
    }
    cases
}

/// The cases that arithmetic limits, around a matrix of order `n`.
fn compute_bound(n: usize) -> Vec<Case> {
    let matmul = |m: usize, k: usize, n: usize| {
        Case::new("matmul", &[&[m, k], &[k, n]], Amount::Flops(2 * m * k * n))
    };
    let (tokens, heads, width) = (n / 2, 16, 64);
    let sequence: &[usize] = &[1, heads, tokens, width];
    let (images, channels, side) = ((n / 256).max(1), 64, 56);
    let conv_flops = 2 * images * channels * channels * 9 * side * side;
    vec![
        matmul(n, n, n),
        matmul(n / 4, n / 4, n / 4).named("matmul_small"),
        matmul(n - 1, n - 1, n - 1).named("matmul_odd"),
        matmul(64, n, n).named("matmul_skinny"),
        matmul(n, n, n).in_dtype(DType::F16),
        matmul(n, n, n).in_dtype(DType::BF16),
        Case::new("attention", &[sequence; 3], Amount::Flops(4 * heads * tokens * tokens * width)),
        Case::new(
            "conv2d",
            &[&[images, channels, side, side], &[channels, channels, 3, 3]],
            Amount::Flops(conv_flops),
        )
        .with("padding", 1),
        Case::of(
            "graph_mlp",
            Workload::Mlp { inputs: vec![vec![n / 4, n / 4], vec![n / 4, n], vec![n, n / 4]] },
            Amount::Flops(n * n * n / 4),
        ),
        Case::new("eigh", &[&[64, 32, 32]], Amount::Items(1)),
    ]
}
