//! Greedy text generation with GPT-2 on any device, with a KV cache and one compiled graph.
//!
//! ```text
//! cargo run --release --example gpt2 -- "The meaning of life is" --device cuda
//! ```

mod hub;
mod model;
mod tokenizer;

use std::error::Error;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use model::Gpt2;
use registry_host::{Registry, Tensor, files};
use tokenizer::Tokenizer;

#[derive(Parser)]
struct Options {
    /// The text to continue
    #[arg(default_value = "The meaning of life is")]
    prompt: String,
    /// A model on the Hugging Face hub, or a folder with its files
    #[arg(long, default_value = "distilbert/distilgpt2")]
    model: String,
    /// Where to run, as for `registry-host run`
    #[arg(long, default_value = "auto")]
    device: String,
    /// How many tokens to add
    #[arg(long, default_value_t = 40)]
    tokens: usize,
    /// Read the prompt as comma-separated token ids, and print ids
    #[arg(long)]
    ids: bool,
    /// Save the logits behind each new token to this .npy file
    #[arg(long, value_name = "FILE")]
    logits: Option<PathBuf>,
    /// Print the device, tokens, text and speed as JSON
    #[arg(long)]
    json: bool,
}

fn main() -> ExitCode {
    registry_host::worker_entry();
    generate(&Options::parse()).map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn generate(options: &Options) -> Result<(), Box<dyn Error>> {
    let folder = hub::folder_of(&options.model)?;
    let tokenizer = if options.ids { None } else { Some(Tokenizer::load(&folder)?) };
    let prompt: Vec<i32> = match &tokenizer {
        Some(tokenizer) => tokenizer.encode(&options.prompt),
        None => options.prompt.split(',').map(|id| id.trim().parse()).collect::<Result<_, _>>()?,
    };
    let device = Registry::builder().user_environment(true).build().open(&options.device)?;
    let mut model = Gpt2::load(&folder, &device, prompt.len().saturating_add(options.tokens))?;

    let mut prediction = None;
    for &token in &prompt {
        prediction = Some(model.feed(&device.upload(&[token], [1])?)?);
    }
    let mut prediction = prediction.ok_or("the prompt is empty")?;
    device.wait()?;

    let mut out = std::io::stdout();
    let (mut tokens, mut logits, mut text) = (Vec::new(), Vec::new(), Vec::new());
    if !options.json {
        write!(out, "{}", options.prompt)?;
    }
    let start = Instant::now();
    while tokens.len() < options.tokens
        && tokens.last().is_none_or(|&last| Some(last) != model.config.eos_token_id)
    {
        let token: i32 = prediction.token.item()?;
        logits.extend(options.logits.is_some().then(|| prediction.logits.clone()));
        prediction = model.feed(&prediction.token)?;
        let piece = tokenizer
            .as_ref()
            .map_or_else(|| format!(",{token}").into_bytes(), |it| it.decode(token));
        if !options.json {
            out.write_all(&piece).and_then(|()| out.flush())?;
        }
        tokens.push(token);
        text.extend(piece);
    }
    device.wait()?;
    let speed = tokens.len() as f64 / start.elapsed().as_secs_f64();

    if let Some(path) = &options.logits {
        files::save(path, &[("logits", &Tensor::concat(&logits.iter().collect::<Vec<_>>(), 0)?)])?;
    }
    if options.json {
        let report = serde_json::json!({
            "device": device.id(),
            "prompt": prompt,
            "tokens": tokens,
            "text": String::from_utf8_lossy(&text),
            "tokens_per_second": speed,
            "graphs_compiled": model.graph.compiled_signatures(),
        });
        writeln!(out, "{report}")?;
    } else {
        writeln!(out)?;
        eprintln!("{speed:.1} tokens a second on {}", device.id());
    }
    Ok(())
}
