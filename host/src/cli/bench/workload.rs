//! What a case runs, on random data and through the public interface.

use crate::{Attrs, DType, Device, Graph, Result, Tensor};

/// What one step of a case gets through.
#[derive(Clone, Copy)]
pub(super) enum Amount {
    /// The least that must be read and written on the device.
    DeviceBytes(usize),
    HostBytes(usize),
    Flops(usize),
    /// Things that are timed one at a time.
    Items(usize),
}

pub(super) enum Workload {
    /// An op, with its result allocated and made contiguous.
    Op {
        name: &'static str,
        dtype: DType,
        inputs: Vec<Vec<usize>>,
        attrs: Attrs,
    },
    /// A replay of a graph of this many small ops that don't fuse.
    Graph {
        nodes: usize,
    },
    /// A graph of `softmax(gelu(x w) v + x)`, for inputs of these shapes.
    Mlp {
        inputs: Vec<Vec<usize>>,
    },
    /// Upload, `relu` and download.
    RoundTrip {
        len: usize,
    },
    Transfer {
        len: usize,
        up: bool,
        pinned: bool,
    },
}

pub(super) type Step = Box<dyn FnMut() -> Result<()>>;

/// The elements in a small op.
pub(super) const SMALL: usize = 1024;

/// Uniform in -1 to 1.
fn noise(len: usize, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| 2.0 * random.f32() - 1.0).collect()
}

/// A block of noise whose length is prime, repeated on the device.
fn random(device: &Device, dtype: DType, shape: &[usize], seed: u64) -> Result<Tensor> {
    let len: usize = shape.iter().product();
    let block = len.min(1_000_003);
    let repeats = len.div_ceil(block);
    let tiled =
        device.upload(&noise(block, seed), [block])?.cast(dtype)?.broadcast_to([repeats, block])?;
    tiled.reshape([repeats * block])?.slice(0, 0..len)?.reshape(shape)?.map("a", &[])
}

impl Workload {
    /// Makes the data, and gives the step to time.
    pub fn start(&self, device: &Device) -> Result<Step> {
        let device = device.clone();
        Ok(match *self {
            Self::Op { name, dtype, ref inputs, ref attrs } => {
                let inputs =
                    (0..).zip(inputs).map(|(seed, shape)| random(&device, dtype, shape, seed));
                let (inputs, attrs) = (inputs.collect::<Result<Vec<_>>>()?, attrs.clone());
                Box::new(move || {
                    let inputs: smallvec::SmallVec<[&Tensor; 4]> = inputs.iter().collect();
                    device.run(name, &inputs, &attrs)?[0].contiguous().map(drop)
                })
            }
            Self::Graph { nodes } => {
                let x = random(&device, DType::F32, &[SMALL], 0)?;
                let reverse =
                    device.upload(&(0..SMALL as i32).rev().collect::<Vec<_>>(), [SMALL])?;
                let graph = Graph::new(move |x| {
                    Ok(vec![(0..nodes).try_fold(x[0].clone(), |x, _| x.gather(&reverse, 0))?])
                });
                Box::new(move || graph.run(&[&x]).map(drop))
            }
            Self::Mlp { ref inputs } => {
                let inputs =
                    (0..).zip(inputs).map(|(seed, shape)| random(&device, DType::F32, shape, seed));
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                let graph = Graph::new(|x| {
                    Ok(vec![x[0].matmul(&x[1])?.gelu()?.matmul(&x[2])?.add(&x[0])?.softmax(-1)?])
                });
                Box::new(move || graph.run(&[&inputs[0], &inputs[1], &inputs[2]]).map(drop))
            }
            Self::RoundTrip { len } => {
                let data = noise(len, 0);
                Box::new(move || device.upload(&data, [len])?.relu()?.to_vec::<f32>().map(drop))
            }
            Self::Transfer { len, up, pinned } => {
                let tensor = random(&device, DType::F32, &[len], 0)?;
                if pinned {
                    transfer(device.host_memory(4 * len)?, tensor, up)?
                } else {
                    transfer(vec![0; 4 * len], tensor, up)?
                }
            }
        })
    }
}

fn transfer(
    mut host: impl std::ops::DerefMut<Target = [u8]> + 'static,
    tensor: Tensor,
    up: bool,
) -> Result<Step> {
    tensor.read_into(&mut host)?;
    Ok(Box::new(move || match up {
        true => tensor.device().upload_bytes(DType::F32, tensor.shape(), &host).map(drop),
        false => tensor.read_into(&mut host),
    }))
}
