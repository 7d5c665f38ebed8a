// Struct layout, uniforms, immediates, array lengths and the built-in inputs.

struct Item { position: vec3f, id: u32, pair: vec2f, @align(16) basis: mat2x3f }
struct List { count: u32, items: array<Item> }
struct Settings { scale: f32, rows: array<vec4u, 300> }
struct Immediates { offset: u32, words: vec4u }
struct Ids { @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u }

@group(0) @binding(0) var<storage, read> input: List;
@group(0) @binding(1) var<storage, read_write> output: array<Item>;
@group(0) @binding(2) var<uniform> settings: Settings;
@group(0) @binding(3) var<storage, read> unused: array<f32>;
var<immediate> immediates: Immediates;

@compute @workgroup_size(4, 3, 2)
fn main(
    ids: Ids,
    @builtin(local_invocation_index) index: u32,
    @builtin(local_invocation_id) local: vec3u,
    @builtin(global_invocation_id) global: vec3u,
) {
    let i = ((ids.group.z * ids.groups.y + ids.group.y) * ids.groups.x + ids.group.x) * 24u + index;
    var item = input.items[i];
    item.position = vec3f(global) * settings.scale + vec3f(local);
    item.id += settings.rows[i][i % 4u] + immediates.words[i % 4u] + immediates.offset + input.count;
    item.pair.y = f32(arrayLength(&input.items) + arrayLength(&output));
    output[i] = item;
    output[i].basis[1].z = 8.0;
}
