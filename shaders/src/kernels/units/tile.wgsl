// The tile of the operand `name` in workgroup memory: where its chunks lie, how they get there, and
// how the matrix units read them. A *step* is what one instruction takes of `k`, and `outer` counts
// along the other axis.

fn {{name}}_place(line: u32, chunk: u32) -> u32 {
    #if instructions == "warpgroup"
        return chunk / 8u * ({{NAME}}_LINES * 8u) + line * 8u + ((chunk ^ line) & 7u);
    #else
        return line * ({{NAME}}_CHUNKS + 1u) + chunk;
    #endif
}

// The place that lies a constant number of `lines` below, written so that most of them are an offset.
fn {{name}}_below(line: u32, chunk: u32, lines: u32) -> u32 {
    #if instructions == "warpgroup"
        return {{name}}_place(line + lines % 8u, chunk) + lines / 8u * 64u;
    #else
        return {{name}}_place(line, chunk) + {{name}}_place(lines, 0u);
    #endif
}

#if copies and instructions == "cooperative"

fn {{name}}_chunk(source: Source) -> vec4<u32> {
    var chunk = vec4<u32>();
    if source.live {
        chunk = {{name}}_data[source.at];
    }
    return chunk;
}

#elif copies

// Starts to copy a chunk to an address in workgroup memory.
fn {{name}}_copy(address: u32, source: Source) {
    {{name}}_copy_or_clear(address, source.at, !source.live);
}

fn {{name}}_copy_or_clear(address: u32, at: u32, clears: bool) {
    //> .reg .u64 source;
    //> mad.wide.u32 source, $at, 16, ${{name}}_data;
    //> cp.async.cg.shared.global [$address], [source], 16, $clears;
    _ = {{name}}_data[0];
}

#endif

#if instructions == "cooperative"

// A fragment of the tile that starts at `tile`.
fn {{name}}_fragment(tile: u32, outer: u32, step: u32) -> {{"Left" if left else "Right"}} {
    #if k_major
        let at = tile + {{name}}_place(outer, step * STEP_CHUNKS);
    #else
        let at = tile + {{name}}_place(step * FRAGMENT, outer / PER_CHUNK);
    #endif
    return {{"coopLoadT" if k_major == left else "coopLoad"}}<{{"Left" if left else "Right"}}>(&tiles[2u * at], 2u * ({{NAME}}_CHUNKS + 1u));
}

#elif instructions == "warp"

// The bytes from the start of a tile to a fragment.
fn {{name}}_offset(outer: u32, step: u32) -> u32 {
    #if k_major
        return 16u * {{name}}_place(outer, 2u * step);
    #else
        return 16u * {{name}}_place(16u * step, outer / 8u);
    #endif
}

// The bytes from a fragment to the line that a lane points at. Each eight lanes have one block, in
// the order in which the multiplication takes them.
fn {{name}}_lane_offset(lane: u32) -> u32 {
    let outer_half = lane / {{"8u % 2u" if left else "16u"}};
    let step_half = lane / {{"16u" if left else "8u % 2u"}};
    #if k_major
        return 16u * {{name}}_place(8u * outer_half + lane % 8u, step_half);
    #else
        return 16u * {{name}}_place(8u * step_half + lane % 8u, outer_half);
    #endif
}

fn {{name}}_fragment(address: u32) -> vec4<u32> {
    #if element == "tf32"
        let bits = load_blocks(address);
        return vec4(round_to_tf32(bits.x), round_to_tf32(bits.y), round_to_tf32(bits.z), round_to_tf32(bits.w));
    #else
        return {{"load_blocks" if k_major else "load_transposed_blocks"}}(address);
    #endif
}

#else

// What to add to a tile's start to describe a step of it. The upper half leads to the next panel.
fn {{name}}_descriptor(outer: u32, step: u32) -> u32 {
    const PANEL = {{NAME}}_LINES * 8u;
    #if k_major
        return outer * 8u + (step / 4u * PANEL + step % 4u * 2u + (1u << 16u));
    #else
        return outer / 64u * PANEL + (step * 128u + (PANEL << 16u));
    #endif
}

#endif
