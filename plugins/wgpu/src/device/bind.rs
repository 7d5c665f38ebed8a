//! Makes bind groups, and keeps the recent ones.

use std::num::NonZeroUsize;

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::kernel::Stage;
use super::memory::Block;

const CACHED_GROUPS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// A bind group keeps its buffers alive, so the cache is cleared whenever the pool drops one.
pub struct BindGroups {
    device: wgpu::Device,
    uniforms: wgpu::Buffer,
    cache: LruCache<Box<[u64]>, wgpu::BindGroup, FxBuildHasher>,
    /// Reused, so that a hit allocates nothing.
    key: Vec<u64>,
}

impl BindGroups {
    /// Uniform parameters are bound at a dynamic offset into `uniforms`.
    pub fn new(device: wgpu::Device, uniforms: wgpu::Buffer) -> Self {
        let cache = LruCache::with_hasher(CACHED_GROUPS, FxBuildHasher);
        Self { device, uniforms, cache, key: Vec::new() }
    }

    /// The group that binds a stage to `blocks`, one for each of its bindings.
    pub fn get(&mut self, stage: &Stage, blocks: &[&Block]) -> wgpu::BindGroup {
        self.key.clear();
        self.key.push(stage.pipeline.layout.id);
        for (binding, block) in stage.launch.bindings.iter().zip(blocks) {
            self.key.extend([block.id, binding.offset, binding.size]);
        }
        if let Some(group) = self.cache.get(self.key.as_slice()) {
            return group.clone();
        }
        let group = self.create(stage, blocks);
        self.cache.put(self.key.as_slice().into(), group.clone());
        group
    }

    fn create(&self, stage: &Stage, blocks: &[&Block]) -> wgpu::BindGroup {
        let layout = &stage.pipeline.layout;
        let storage = stage.launch.bindings.iter().zip(blocks).map(|(binding, block)| {
            let size = wgpu::BufferSize::new(binding.size);
            wgpu::BufferBinding { buffer: &block.raw, offset: binding.offset, size }
        });
        let uniform = layout.uniform_bytes.map(|size| wgpu::BufferBinding {
            buffer: &self.uniforms,
            offset: 0,
            size: Some(size),
        });
        let entries: Vec<_> = (0..)
            .zip(storage.chain(uniform).map(wgpu::BindingResource::Buffer))
            .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource })
            .collect();
        let descriptor =
            wgpu::BindGroupDescriptor { label: None, layout: &layout.raw, entries: &entries };
        self.device.create_bind_group(&descriptor)
    }

    pub fn clear(&mut self) {
        self.cache.clear();
    }
}
