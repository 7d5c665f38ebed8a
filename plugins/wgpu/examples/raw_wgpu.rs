//! wgpu with nothing on top, doing the work of the `registry-host bench` cases `launch`,
//! `graph_node` and `round_trip`. Buffers and bind groups are made once. Prints JSON seconds.

use std::error::Error;
use std::time::Instant;

use wgpu::BufferUsages as Usage;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SMALL: u32 = 1024;
const BYTES: u64 = 4 * SMALL as u64;
/// The launches in one submission.
const BATCH: usize = 256;
const SAMPLES: usize = 7;

const WGSL: &str = "
@group(0) @binding(0) var<storage, read_write> out: array<f32>;
@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read> indices: array<u32>;

@compute @workgroup_size(256) fn relu(@builtin(global_invocation_id) id: vec3<u32>) {
    out[id.x] = max(x[id.x], 0.0);
}

@compute @workgroup_size(256) fn gather(@builtin(global_invocation_id) id: vec3<u32>) {
    out[id.x] = x[indices[id.x]];
}";

struct Gpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
}

struct Kernel {
    pipeline: wgpu::ComputePipeline,
    /// Successive launches take turns with these.
    groups: Vec<wgpu::BindGroup>,
}

impl Gpu {
    fn open() -> Result<Self> {
        let options = wgpu::RequestAdapterOptions {
            power_preference: wgpu::PowerPreference::HighPerformance,
            ..Default::default()
        };
        let adapter = pollster::block_on(wgpu::Instance::default().request_adapter(&options))?;
        let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
        Ok(Self { device, queue })
    }

    fn buffer(&self, usage: Usage) -> wgpu::Buffer {
        let usage = usage | Usage::COPY_DST;
        self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: BYTES,
            usage,
            mapped_at_creation: false,
        })
    }

    fn kernel(&self, entry: &str, bindings: &[&[&wgpu::Buffer]]) -> Kernel {
        let source = wgpu::ShaderSource::Wgsl(WGSL.into());
        let module =
            self.device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &module,
            entry_point: Some(entry),
            compilation_options: Default::default(),
            cache: None,
        });
        let layout = pipeline.get_bind_group_layout(0);
        let group = |buffers: &&[&wgpu::Buffer]| {
            let entries: Vec<_> = (0..)
                .zip(*buffers)
                .map(|(binding, buffer)| wgpu::BindGroupEntry {
                    binding,
                    resource: buffer.as_entire_binding(),
                })
                .collect();
            self.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &layout,
                entries: &entries,
            })
        };
        Kernel { groups: bindings.iter().map(group).collect(), pipeline }
    }

    fn record(&self, kernel: &Kernel, launches: usize) -> wgpu::CommandEncoder {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&kernel.pipeline);
        for group in kernel.groups.iter().cycle().take(launches) {
            pass.set_bind_group(0, group, &[]);
            pass.dispatch_workgroups(SMALL / 256, 1, 1);
        }
        drop(pass);
        encoder
    }

    fn wait(&self) -> Result<()> {
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        Ok(())
    }

    /// The first sample only warms up.
    fn median(&self, steps: u32, mut step: impl FnMut() -> Result<()>) -> Result<f64> {
        let mut times = Vec::new();
        for _ in 0..=SAMPLES {
            let start = Instant::now();
            (0..steps).try_for_each(|_| step())?;
            self.wait()?;
            times.push(start.elapsed().as_secs_f64() / f64::from(steps));
        }
        times[1..].sort_by(f64::total_cmp);
        Ok(times[1 + SAMPLES / 2])
    }

    fn per_launch(&self, kernel: &Kernel) -> Result<f64> {
        let batch = self.median(16, || {
            self.queue.submit([self.record(kernel, BATCH).finish()]);
            Ok(())
        })?;
        Ok(batch / BATCH as f64)
    }
}

fn main() -> Result<()> {
    let gpu = Gpu::open()?;
    let [x, y, indices] = [(); 3].map(|()| gpu.buffer(Usage::STORAGE | Usage::COPY_SRC));
    let staging = gpu.buffer(Usage::MAP_READ);
    let data: Vec<f32> = (0..SMALL).map(|i| (i as f32).sin()).collect();
    let reverse: Vec<u32> = (0..SMALL).rev().collect();
    gpu.queue.write_buffer(&x, 0, bytemuck::cast_slice(&data));
    gpu.queue.write_buffer(&indices, 0, bytemuck::cast_slice(&reverse));

    let relu = gpu.kernel("relu", &[&[&y, &x]]);
    let launch = gpu.per_launch(&relu)?;
    let graph_node =
        gpu.per_launch(&gpu.kernel("gather", &[&[&y, &x, &indices], &[&x, &y, &indices]]))?;

    let mut answer: Vec<f32> = Vec::new();
    let round_trip = gpu.median(128, || {
        gpu.queue.write_buffer(&x, 0, bytemuck::cast_slice(&data));
        let mut encoder = gpu.record(&relu, 1);
        encoder.copy_buffer_to_buffer(&y, 0, &staging, 0, BYTES);
        gpu.queue.submit([encoder.finish()]);
        // A failed mapping is an error from `get_mapped_range`.
        staging.map_async(wgpu::MapMode::Read, .., drop);
        gpu.wait()?;
        answer = bytemuck::cast_slice(&staging.get_mapped_range(..)?).to_vec();
        staging.unmap();
        Ok(())
    })?;
    if !answer.into_iter().eq(data.iter().map(|value| value.max(0.0))) {
        return Err("relu gave a wrong answer".into());
    }
    println!(r#"{{"launch": {launch}, "graph_node": {graph_node}, "round_trip": {round_trip}}}"#);
    Ok(())
}
