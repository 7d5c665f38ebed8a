// A tile of `a * b`. While one stage is multiplied, later ones are on their way from memory.

#if instructions == "cooperative"

fn multiply_stage(stage: u32, warp: u32) {
    let corner = warp_corner(warp);
    #filter unroll("own_step", STEPS)
        let step = warp % DEEP * STEPS + own_step;
        var b: array<Right, COLUMNS / FRAGMENT>;
        #filter unroll("j", COLUMNS // FRAGMENT)
            b[j] = b_fragment(stage + A_SIZE, corner.y + j * FRAGMENT, step);
        #endfilter
        #filter unroll("i", DOWN)
            let a = a_fragment(stage, corner.x + i * FRAGMENT, step);
            #filter unroll("j", COLUMNS // FRAGMENT)
                sums[i][j] = coopMultiplyAdd(a, b[j], sums[i][j]);
            #endfilter
        #endfilter
    #endfilter
}

fn multiply(thread: u32, warp: u32, count: u32) {
    a_fetch();
    b_fetch();
    for (var done = 0u; done < count; done++) {
        let stage = done % 2u * STAGE;
        a_stash(thread, stage);
        b_stash(thread, stage + A_SIZE);
        workgroupBarrier();
        a_fetch();
        b_fetch();
        multiply_stage(stage, warp);
    }
}

#else

// The stage that is filled next.
var<private> writing: u32;

fn after(stage: u32) -> u32 {
    return select(stage + 1u, 0u, stage + 1u == STAGES);
}

// Starts one of several `shares` of the next stage's copies. Stages past the end are filled with zeros.
fn request(thread: u32, share: u32, shares: u32) {
    let address = tiles_address() + writing * (16u * STAGE);
    a_request(thread, address, share, shares);
    b_request(thread, address + 16u * A_SIZE, share, shares);
    if share + 1u == shares {
        commit_copies();
        writing = after(writing);
    }
}

// Starts the first `count` stages. A loop keeps the code short, and the bound hides it from unrolling.
fn fill(thread: u32, count: u32) {
    for (var stage = p.zero; stage < count; stage++) {
        request(thread, 0u, 1u);
    }
}

#endif

#if instructions == "warp"

// Two sets of fragments, so that the next step's are read while this step's are multiplied.
var<private> a_fragments: array<array<vec4<u32>, DOWN>, 2>;
var<private> b_fragments: array<array<vec4<u32>, COLUMNS / 16u>, 2>;

// `readers` are the addresses at which this lane reads its first fragments of `a` and `b`.
fn read_step(readers: vec2<u32>, step: u32) {
    #filter unroll("i", DOWN)
        a_fragments[step % 2u][i] = a_fragment(readers.x + a_offset(16u * i, step));
    #endfilter
    #filter unroll("j", COLUMNS // 16)
        b_fragments[step % 2u][j] = b_fragment(readers.y + b_offset(16u * j, step));
    #endfilter
}

fn multiply_step(step: u32) {
    #filter unroll("i", DOWN)
        #filter unroll("j", COLUMNS // 16)
            let a = a_fragments[step % 2u][i];
            let b = b_fragments[step % 2u][j];
            sums[i][2u * j] = multiply_add(a, b.xy, sums[i][2u * j]);
            sums[i][2u * j + 1u] = multiply_add(a, b.zw, sums[i][2u * j + 1u]);
        #endfilter
    #endfilter
}

// Waits for the oldest stage. The barrier also frees the stage that was read before it.
fn await_stage() {
    await_copies(STAGES - 2u);
    workgroupBarrier();
}

fn multiply(thread: u32, warp: u32, count: u32) {
    let corner = warp_corner(warp);
    let first_step = warp % DEEP * STEPS;
    let readers = tiles_address() + vec2(
        a_offset(corner.x, first_step) + a_lane_offset(thread % 32u),
        b_offset(corner.y, first_step) + b_lane_offset(thread % 32u) + 16u * A_SIZE,
    );
    fill(thread, STAGES - 1u);
    await_stage();
    read_step(readers, 0u);
    var reading = 0u;
    for (var done = 0u; done < count; done++) {
        #filter unroll("step", STEPS)
            if step + 1u < STEPS {
                read_step(readers + reading * (16u * STAGE), step + 1u);
                request(thread, step, STEPS - 1u);
            } else {
                await_stage();
                reading = after(reading);
                read_step(readers + reading * (16u * STAGE), 0u);
            }
            multiply_step(step);
        #endfilter
    }
    await_copies(0u);
}

#elif instructions == "warpgroup"

// The stages whose products are left running while the next is awaited, where there are stages to spare.
const RUNNING = u32(STAGES > 3u);

fn multiply(thread: u32, warp: u32, count: u32) {
    fill(thread, STAGES - 1u - RUNNING);
    var reading = 0u;
    var done = 0u;
    loop {
        await_copies(STAGES - 2u - RUNNING);
        publish_tiles();
        workgroupBarrier();
        multiply_stage(reading, warp);
        request(thread, 0u, 1u);
        await_products(RUNNING);
        reading = after(reading);
        done++;
        continuing {
            break if done == count;
        }
    }
    await_products(0u);
    await_copies(0u);
}

#endif

fn run(group: u32, thread: u32) {
    let tile = tile_of(group);
    let warp = warp_of(thread);
    a_begin(thread, tile, tile.corner.x);
    b_begin(thread, tile, tile.corner.y);
    #if chained
        await_inputs();
    #endif
    multiply(thread, warp, stage_count(tile));
    let place = place_of(tile);
    begin_sums(place, tile.corner + warp_corner(warp), thread);
    put_sums(place, tile.corner + warp_corner(warp), thread);
}
