//! GPT-2, one token at a time, as one graph.

use std::error::Error;
use std::path::Path;

use registry_host::files::TensorFile;
use registry_host::{Attrs, DType, Device, Graph, Result, Tensor};
use serde::Deserialize;

/// The part of `config.json` that shapes the model.
#[derive(Clone, Deserialize)]
pub struct Config {
    pub n_positions: usize,
    pub eos_token_id: Option<i32>,
    n_layer: usize,
    n_head: usize,
    n_embd: usize,
    layer_norm_epsilon: f64,
}

/// The weight and bias of a linear layer or a norm.
struct Affine(Tensor, Tensor);

struct Block {
    attention_norm: Affine,
    to_qkv: Affine,
    from_heads: Affine,
    mlp_norm: Affine,
    expand: Affine,
    contract: Affine,
}

struct Weights {
    config: Config,
    tokens: Tensor,
    positions: Tensor,
    blocks: Vec<Block>,
    final_norm: Affine,
}

/// A model part of the way through a text.
pub struct Gpt2 {
    pub config: Config,
    pub graph: Graph,
    /// The position, then each block's keys and values.
    state: Vec<Tensor>,
}

/// What the model expects next.
pub struct Prediction {
    pub logits: Tensor,
    /// The likeliest token, ready to be fed back in.
    pub token: Tensor,
}

impl Gpt2 {
    /// Loads `config.json` and `model.safetensors`, with room for a text of `length` tokens.
    pub fn load(folder: &Path, device: &Device, length: usize) -> Result<Self, Box<dyn Error>> {
        let path = folder.join("config.json");
        let config =
            std::fs::read(&path).map_err(|error| format!("{}: {error}", path.display()))?;
        let config: Config = serde_json::from_slice(&config)?;
        if length > config.n_positions {
            return Err(format!(
                "{length} tokens are more than the model's {}",
                config.n_positions
            )
            .into());
        }
        let weights = Weights::load(&folder.join("model.safetensors"), device, &config)?;
        let mut state = vec![device.scalar(0i32)?];
        for _ in 0..2 * config.n_layer {
            state.push(
                device.zeros(DType::F32, [config.n_head, length, config.n_embd / config.n_head])?,
            );
        }
        let graph = Graph::with_state(move |token, state| weights.decode(&token[0], state));
        Ok(Self { config, graph, state })
    }

    /// Appends a token, an `i32` tensor of shape `[1]`.
    pub fn feed(&mut self, token: &Tensor) -> Result<Prediction> {
        let outputs = self.graph.step(&[token], &mut self.state)?;
        Ok(Prediction { logits: outputs[0].clone(), token: outputs[1].clone() })
    }
}

impl Affine {
    fn linear(&self, x: &Tensor) -> Result<Tensor> {
        x.matmul(&self.0)?.add(&self.1)
    }
}

impl Weights {
    fn load(path: &Path, device: &Device, config: &Config) -> Result<Self> {
        let mut file = TensorFile::open(path)?;
        let prefix =
            if file.names().iter().any(|name| name == "wte.weight") { "" } else { "transformer." };
        let mut load = |name: &str| file.load_as(&format!("{prefix}{name}"), device, DType::F32);
        let (tokens, positions) = (load("wte.weight")?, load("wpe.weight")?);
        let mut affine = |name: &str| {
            Result::<_>::Ok(Affine(
                load(&format!("{name}.weight"))?,
                load(&format!("{name}.bias"))?,
            ))
        };
        let mut blocks = Vec::new();
        for layer in 0..config.n_layer {
            let mut part = |name: &str| affine(&format!("h.{layer}.{name}"));
            blocks.push(Block {
                attention_norm: part("ln_1")?,
                to_qkv: part("attn.c_attn")?,
                from_heads: part("attn.c_proj")?,
                mlp_norm: part("ln_2")?,
                expand: part("mlp.c_fc")?,
                contract: part("mlp.c_proj")?,
            });
        }
        Ok(Self { config: config.clone(), tokens, positions, blocks, final_norm: affine("ln_f")? })
    }

    fn norm(&self, x: &Tensor, by: &Affine) -> Result<Tensor> {
        x.layer_norm(&by.0, &by.1, self.config.layer_norm_epsilon)
    }

    /// One step. The position is a tensor, so this is recorded and compiled only once.
    fn decode(&self, token: &Tensor, state: &mut [Tensor]) -> Result<Vec<Tensor>> {
        let (heads, width) = (self.config.n_head, self.config.n_embd);
        let position = state[0].clone();
        let length = position.map("a + 1", &[])?;
        let mut x = self.tokens.gather(token, 0)?.add(&self.positions.gather(&position, 0)?)?;

        for (block, cache) in self.blocks.iter().zip(state[1..].chunks_mut(2)) {
            let qkv = block.to_qkv.linear(&self.norm(&x, &block.attention_norm)?)?;
            let part = |n: usize| {
                qkv.slice(1, n * width..(n + 1) * width)?.reshape([heads, 1, width / heads])
            };
            cache[0].update_slice(&part(1)?, 1, &position)?;
            cache[1].update_slice(&part(2)?, 1, &position)?;
            let attended = part(0)?.apply(
                "attention",
                &[&cache[0], &cache[1]],
                &Attrs::new().with("kv_len", &length),
            )?;
            x = x.add(&block.from_heads.linear(&attended.reshape([1, width])?)?)?;

            let hidden = block.expand.linear(&self.norm(&x, &block.mlp_norm)?)?;
            let hidden = hidden.apply("gelu", &[], &Attrs::new().with("approximate", "tanh"))?;
            x = x.add(&block.contract.linear(&hidden)?)?;
        }
        state[0] = length;
        let logits = self.norm(&x, &self.final_norm)?.matmul(&self.tokens.transpose(&[1, 0])?)?;
        let token = logits.argmax(-1)?;
        Ok(vec![logits, token])
    }
}
