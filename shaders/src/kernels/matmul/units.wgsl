// Which part of a product a workgroup and its warps compute.

struct Tile {
    batch: u32,
    part: u32,
    // Its first row and column.
    corner: vec2<u32>,
    // The steps of `k` that it sums.
    first: u32,
    end: u32,
}

fn tile_of(index: u32) -> Tile {
    let layer = index / (p.tiles_down * p.tiles_across);
    let in_layer = index - layer * (p.tiles_down * p.tiles_across);
    let band = in_layer / (BAND * p.tiles_across) * BAND;
    let in_band = in_layer - band * p.tiles_across;
    let height = min(p.tiles_down - band, BAND);
    let column = in_band / height;
    let corner = vec2((band + in_band - column * height) * TILE_ROWS, column * TILE_COLUMNS);
    let batch = layer / p.parts;
    let part = layer - batch * p.parts;
    return Tile(batch, part, corner, part * p.part_length, min((part + 1u) * p.part_length, p.k));
}

fn stage_count(tile: Tile) -> u32 {
    return (tile.end - tile.first + DEPTH - 1u) / DEPTH;
}

// The first row and column of a warp's sums, within the tile.
fn warp_corner(warp: u32) -> vec2<u32> {
    #if instructions == "warpgroup"
        return vec2(warp / 4u * (64u * DOWN) + warp % 4u * 16u, 0u);
    #else
        return vec2(warp / DEEP / WARPS_ACROSS * (FRAGMENT * DOWN), warp / DEEP % WARPS_ACROSS * COLUMNS);
    #endif
}

fn place_of(tile: Tile) -> Place {
    return result_place(tile.batch, tile.part * p.out_part);
}

#if instructions == "warpgroup"
// Starts to add the product of a stage to the sums of a warpgroup.
fn multiply_stage(stage: u32, warp: u32) {
    let b = tiles_descriptor() + stage * STAGE + A_SIZE;
    let a = b - A_SIZE + warp / 4u * (a_descriptor(64u * DOWN, 0u) - a_descriptor(0u, 0u));
    begin_products();
    #filter unroll("step", STEPS)
        #filter unroll("i", DOWN)
            multiply_async(&sums[i], a + a_descriptor(64u * i, step), b + b_descriptor(0u, step), 1u);
        #endfilter
    #endfilter
    commit_products();
}
#endif
