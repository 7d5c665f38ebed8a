// A subgroup's ids in a workgroup of several axes, whose size may come from an override.
enable subgroups;

override rows: u32;

struct Ids {
    @builtin(global_invocation_id) global: vec3u,
    @builtin(subgroup_invocation_id) lane: u32,
    @builtin(workgroup_id) group: vec3u,
}

@group(0) @binding(0) var<storage, read_write> cells: array<array<array<vec4u, 10>, 6>>;

fn record(global: vec3u, local: vec3u, group: vec3u, place: u32, lane: u32) {
    let digits = vec3u(1u, 10u, 100u);
    let own = subgroupShuffle(place, lane);
    cells[global.z][global.y][global.x] = vec4u(dot(local, digits), dot(group, digits), place, own);
}

@compute @workgroup_size(5, rows, 2)
fn overridden(
    ids: Ids,
    @builtin(local_invocation_id) local: vec3u,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) size: u32,
) {
    record(ids.global, local, ids.group, subgroup * size + ids.lane, ids.lane);
}

@compute @workgroup_size(5, 6, 2)
fn fixed(@builtin(local_invocation_index) index: u32, @builtin(local_invocation_id) local: vec3u, ids: Ids) {
    record(ids.global, local, ids.group, index, ids.lane);
}
