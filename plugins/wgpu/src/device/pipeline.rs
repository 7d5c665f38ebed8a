//! Compiles sources into pipelines, and keeps the recent ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use registry_core::DeviceError;
use registry_shaders::{Launch, ParamSpace, Source};
use registry_support::CompileCache;
use registry_wgsl::{Capabilities, Setup, Shader, with_setup};
use wgpu::ShaderRuntimeChecks;

use super::gpu::Gpu;

const CACHED_PIPELINES: usize = 1024;
const CACHED_LAYOUTS: usize = 256;

/// Who wrote a source, which decides whether it keeps WebGPU's safety checks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Author {
    Planner,
    User { setup: Setup, fault_binding: Option<u32> },
}

pub struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    pub layout: Arc<Layout>,
}

/// Pipelines that bind alike share one of these, and so share bind groups.
pub struct Layout {
    pub raw: wgpu::BindGroupLayout,
    /// Never reused.
    pub id: u64,
    /// The size of the uniform block after the storage buffers, if there is one.
    pub uniform_bytes: Option<wgpu::BufferSize>,
}

pub struct Pipelines {
    pipelines: CompileCache<(Arc<Source>, Author), Arc<Pipeline>>,
    layouts: CompileCache<(Vec<bool>, Option<wgpu::BufferSize>), Arc<Layout>>,
    compiled: AtomicU64,
    layouts_made: AtomicU64,
}

impl Pipelines {
    pub fn new() -> Self {
        Self {
            pipelines: CompileCache::new(CACHED_PIPELINES),
            layouts: CompileCache::new(CACHED_LAYOUTS),
            compiled: AtomicU64::new(0),
            layouts_made: AtomicU64::new(0),
        }
    }

    pub fn compiled(&self) -> u64 {
        self.compiled.load(Ordering::Relaxed)
    }

    pub fn get(
        &self,
        gpu: &Gpu,
        launch: &Launch,
        author: &Author,
    ) -> Result<Arc<Pipeline>, DeviceError> {
        let key = (Arc::clone(&launch.source), author.clone());
        self.pipelines.get_or_compile(&key, || {
            log::debug!("compiling {}", launch.source.label);
            let layout = self.layout(gpu, launch)?;
            let raw = compile(gpu, launch, author, &layout)?;
            self.compiled.fetch_add(1, Ordering::Relaxed);
            Ok(Arc::new(Pipeline { raw, layout }))
        })
    }

    fn layout(&self, gpu: &Gpu, launch: &Launch) -> Result<Arc<Layout>, DeviceError> {
        let uniform_bytes = param_bytes(launch, ParamSpace::Uniform).next_multiple_of(16);
        let uniform_bytes = wgpu::BufferSize::new(uniform_bytes.into());
        let key = (launch.source.writable.clone(), uniform_bytes);
        self.layouts.get_or_compile(&key, || self.new_layout(gpu, &key.0, uniform_bytes))
    }

    fn new_layout(
        &self,
        gpu: &Gpu,
        writable: &[bool],
        uniform_bytes: Option<wgpu::BufferSize>,
    ) -> Result<Arc<Layout>, DeviceError> {
        let storage = writable.iter().map(|writable| wgpu::BindingType::Buffer {
            ty: wgpu::BufferBindingType::Storage { read_only: !writable },
            has_dynamic_offset: false,
            min_binding_size: None,
        });
        let uniform = uniform_bytes.map(|size| wgpu::BindingType::Buffer {
            ty: wgpu::BufferBindingType::Uniform,
            has_dynamic_offset: true,
            min_binding_size: Some(size),
        });
        let visibility = wgpu::ShaderStages::COMPUTE;
        let entries: Vec<_> = (0..)
            .zip(storage.chain(uniform))
            .map(|(binding, ty)| wgpu::BindGroupLayoutEntry {
                binding,
                visibility,
                ty,
                count: None,
            })
            .collect();
        let descriptor = wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries };
        let raw = create(gpu, |device| device.create_bind_group_layout(&descriptor))?;
        let id = self.layouts_made.fetch_add(1, Ordering::Relaxed) + 1;
        Ok(Arc::new(Layout { raw, id, uniform_bytes }))
    }
}

/// Makes a part of a pipeline. If that fails and the device is not lost, the kernel is at fault.
fn create<T>(gpu: &Gpu, make: impl FnOnce(&wgpu::Device) -> T) -> Result<T, DeviceError> {
    let made = gpu.catching(make);
    gpu.check()?;
    made.map_err(|error| DeviceError::Compile { line: None, log: error.to_string() })
}

/// The bytes of parameters that a launch passes in `space`.
fn param_bytes(launch: &Launch, space: ParamSpace) -> u32 {
    if launch.source.params == space { 4 * launch.params.len() as u32 } else { 0 }
}

/// wgpu runs on the front end's stack, as does the driver's compiler.
fn compile(
    gpu: &Gpu,
    launch: &Launch,
    author: &Author,
    layout: &Layout,
) -> Result<wgpu::ComputePipeline, DeviceError> {
    let label = launch.source.label.as_str();
    let compile = |module, entry, checks| {
        create(gpu, |device| {
            let module = gpu.shader(label, module, checks)?;
            Ok(create_pipeline(device, &module, entry, launch, author, layout))
        })?
    };
    let wgsl = &launch.source.wgsl;
    let compiled = match author {
        // The planner's kernels stay within their bindings, and their loops end. Division by zero
        // keeps its WGSL meaning, since divisors may be the caller's data.
        #[cfg(not(target_family = "wasm"))]
        Author::Planner => {
            let checks =
                ShaderRuntimeChecks { int_div_checks: true, ..ShaderRuntimeChecks::unchecked() };
            registry_wgsl::with_module(wgsl, |module| compile(module, "main", checks))
        }
        #[cfg(target_family = "wasm")]
        Author::Planner => Ok(create(gpu, |device| {
            create_pipeline(
                device,
                &gpu.shader_of_text(label, wgsl),
                "main",
                launch,
                author,
                layout,
            )
        })),
        // Planning has checked it against the device's capabilities.
        Author::User { setup, fault_binding } => {
            let entry = setup.entry.as_deref().unwrap_or_default();
            let finish = |shader: Shader<'_>| {
                // wgpu and the driver know no lines.
                let line = shader.error(shader.entry_span(), "").line;
                let has_subgroups = gpu.device.features().contains(wgpu::Features::SUBGROUP);
                let module = shader.into_portable(*fault_binding, has_subgroups);
                compile(module, entry, ShaderRuntimeChecks::checked()).map_err(
                    |error| match error {
                        DeviceError::Compile { log, .. } => DeviceError::Compile { line, log },
                        other => other,
                    },
                )
            };
            let all = Capabilities::all();
            with_setup(wgsl, setup, all, |shader| match shader.with_narrow_bit_functions() {
                None => Ok(finish(shader)),
                Some(narrowed) => with_setup(&narrowed, setup, all, finish),
            })?
        }
    };
    compiled?
}

fn create_pipeline(
    device: &wgpu::Device,
    module: &wgpu::ShaderModule,
    entry: &str,
    launch: &Launch,
    author: &Author,
    layout: &Layout,
) -> wgpu::ComputePipeline {
    let label = Some(launch.source.label.as_str());
    let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        label,
        bind_group_layouts: &[Some(&layout.raw)],
        immediate_size: param_bytes(launch, ParamSpace::Immediate),
    });
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: Some(&layout),
        module,
        entry_point: Some(entry),
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: *author != Author::Planner,
        },
        cache: None,
    })
}
