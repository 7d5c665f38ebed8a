// One operand's way into the stages, through the TMA. It fills what lies past an edge with zeros.

fn {{name}}_prefetch_map() {
    //> .reg .u64 map;
    //> mov.u64 map, ${{name}}_map;
    //> cvta.param.u64 map, map;
    //> prefetch.tensormap [map];
    _ = {{name}}_map[0];
}

// Starts a copy to `address`. Its bytes count at `barrier`.
fn {{name}}_copy_box(address: u32, corner: vec4<u32>, barrier: u32) {
    //> .reg .u64 map;
    //> mov.u64 map, ${{name}}_map;
    //> cvta.param.u64 map, map;
    //> cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [$address], [map, $corner], [$barrier];
    _ = {{name}}_map[0];
}

// Starts the copy of each panel of the tile at `address`.
fn {{name}}_request(address: u32, outer: u32, step: u32, batch: vec2<u32>, barrier: u32) {
    let corner = vec2(step, outer).{{"xy" if k_major else "yx"}};
    let matrix = min(batch, vec2(p.{{name}}_last_inner, p.{{name}}_last_outer));
    #filter unroll("panel", panels)
        let to = address + 128u * panel * {{NAME}}_LINES;
        {{name}}_copy_box(to, vec4(corner.x + panel * 8u * PER_CHUNK, corner.y, matrix), barrier);
    #endfilter
}
