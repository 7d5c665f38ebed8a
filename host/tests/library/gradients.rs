//! Each backward op against central differences of its forward op, in f64.

use registry_host::{Attrs, Device, Registry, Tensor};

struct Rig(Device, fastrand::Rng);

impl Rig {
    fn new() -> Self {
        Self(
            Registry::builder().default_plugins(false).build().open("cpu").unwrap(),
            fastrand::Rng::with_seed(3),
        )
    }

    fn random(&mut self, shape: &[usize]) -> Tensor {
        let data: Vec<f64> =
            (0..shape.iter().product()).map(|_| 4.0 * self.1.f64() - 2.0).collect();
        self.0.upload(&data, shape).unwrap()
    }

    fn run(&self, op: &str, inputs: &[Tensor], attrs: &Attrs) -> Vec<Tensor> {
        self.0.run(op, &inputs.iter().collect::<Vec<_>>(), attrs).unwrap()
    }

    /// `arrange` gives the backward op's inputs, from the gradient and the forward op's output.
    #[track_caller]
    fn check(
        &mut self,
        op: &str,
        inputs: &[Tensor],
        attrs: &Attrs,
        arrange: impl Fn(Tensor, Tensor) -> Vec<Tensor>,
    ) {
        const STEP: f64 = 1e-6;
        let output = self.run(op, inputs, attrs).remove(0);
        let upstream = self.random(output.shape());
        let weights = upstream.to_vec::<f64>().unwrap();
        let gradients = self.run(&format!("{op}_backward"), &arrange(upstream, output), attrs);
        for (position, gradient) in gradients.iter().enumerate() {
            assert_eq!(gradient.shape(), inputs[position].shape());
            for (element, actual) in gradient.to_vec::<f64>().unwrap().into_iter().enumerate() {
                let loss = |nudge: f64| -> f64 {
                    let (mut inputs, mut data) =
                        (inputs.to_vec(), inputs[position].to_vec::<f64>().unwrap());
                    data[element] += nudge;
                    inputs[position] = self.0.upload(&data, gradient.shape()).unwrap();
                    let values = self.run(op, &inputs, attrs)[0].to_vec::<f64>().unwrap();
                    values.iter().zip(&weights).map(|(value, weight)| value * weight).sum()
                };
                let expected = (loss(STEP) - loss(-STEP)) / (2.0 * STEP);
                assert!(
                    (actual - expected).abs() < 1e-6,
                    "{op} input {position} element {element}: {actual}, not {expected}"
                );
            }
        }
    }
}

#[test]
fn silu_softmax_and_rope() {
    let mut rig = Rig::new();
    let x = [rig.random(&[2, 3, 4])];
    rig.check("silu", &x, &Attrs::new(), |grad, _| vec![grad, x[0].clone()]);
    for axis in [0, -1] {
        rig.check("softmax", &x, &Attrs::new().with("axis", axis), |grad, y| vec![grad, y]);
    }
    for layout in ["half", "interleaved"] {
        rig.check("rope", &x, &Attrs::new().with("layout", layout).with("offset", 5), |grad, _| {
            vec![grad]
        });
    }
}

#[test]
fn rms_norm() {
    let mut rig = Rig::new();
    for weight in [&[4][..], &[3, 4], &[2, 3, 4]] {
        let inputs = [rig.random(&[2, 3, 4]), rig.random(weight)];
        rig.check("rms_norm", &inputs, &Attrs::new().with("eps", 0.1), |grad, _| {
            [&[grad][..], &inputs].concat()
        });
    }
}

#[test]
fn matmul_with_transposes_and_broadcast_batches() {
    let mut rig = Rig::new();
    let cases: [(&[usize], &[usize], bool, bool); 4] = [
        (&[2, 3], &[3, 4], false, false),
        (&[3, 2], &[4, 3], true, true),
        (&[2, 2, 3], &[4, 3], false, true),
        (&[2, 1, 3, 2], &[3, 3, 2], true, false),
    ];
    for (a, b, transpose_a, transpose_b) in cases {
        let inputs = [rig.random(a), rig.random(b)];
        let attrs = Attrs::new().with("transpose_a", transpose_a).with("transpose_b", transpose_b);
        rig.check("matmul", &inputs, &attrs, |grad, _| [&[grad][..], &inputs].concat());
    }
}

#[test]
fn cross_entropy_with_an_ignored_row() {
    let mut rig = Rig::new();
    let inputs = [rig.random(&[4, 5]), rig.0.upload(&[4, -100, 0, 2], [4]).unwrap()];
    for reduction in ["mean", "sum", "none"] {
        let attrs = Attrs::new().with("reduction", reduction);
        rig.check("cross_entropy", &inputs, &attrs, |grad, _| [&inputs[..], &[grad]].concat());
    }
}
