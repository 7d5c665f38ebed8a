// Tiles of `a * b`, one after another, so that a tile's first loads overlap the last one's stores.
//
// Each stage has two barriers. *Full* completes when its bytes have arrived, and *empty* when every
// warp that reads them has finished. Both sides walk the stages in a ring,
// and flip their phase at each lap.

var<workgroup> barriers: array<vec4<u32>, STAGES>;
const EMPTY = 8u;

struct Ring {
    stage: u32,
    phase: u32,
}

fn next(ring: Ring) -> Ring {
    let laps = ring.stage + 1u == STAGES;
    return Ring(select(ring.stage + 1u, 0u, laps), ring.phase ^ u32(laps));
}

// The address of a stage's full barrier. Its empty one lies `EMPTY` further on.
fn full_barrier(stage: u32) -> u32 {
    //> mad.lo.u32 $result, $stage, 16, $barriers;
    return barriers[0].x;
}

fn create_barrier(barrier: u32, arrivals: u32) {
    //> mbarrier.init.shared::cta.b64 [$barrier], $arrivals;
}

fn publish_barriers() {
    //> fence.mbarrier_init.release.cluster;
    //> fence.proxy.async.shared::cta;
}

fn await_barrier(barrier: u32, phase: u32) {
    //> .reg .pred done;
    //> again:
    //> mbarrier.try_wait.parity.shared::cta.b64 done, [$barrier], $phase;
    //> @!done bra again;
}

fn expect_bytes(barrier: u32, bytes: u32) {
    //> mbarrier.arrive.expect_tx.shared::cta.b64 _, [$barrier], $bytes;
}

fn arrive(barrier: u32, signals: bool) {
    //> @$signals mbarrier.arrive.shared::cta.b64 _, [$barrier];
}

// True in one lane of the warp.
fn is_elected() -> bool {
    //> elect.sync _|$result, -1;
    return false;
}

fn give_registers() {
    #if hands_over
        //> setmaxnreg.dec.sync.aligned.u32 {{copying_registers}};
    #endif
}

fn take_registers() {
    #if hands_over
        //> setmaxnreg.inc.sync.aligned.u32 {{multiplying_registers}};
    #endif
}

fn copy_tiles(first: u32) {
    // A new barrier counts the phase before its first as complete, so the first lap doesn't wait.
    var ring = Ring(0u, 1u);
    for (var index = first; index < p.tiles; index += p.workgroups) {
        let tile = tile_of(index);
        let batch = vec2(tile.batch % p.inner_batches, tile.batch / p.inner_batches);
        for (var step = tile.first; step < tile.end; step += DEPTH) {
            let full = full_barrier(ring.stage);
            await_barrier(full + EMPTY, ring.phase);
            // A copy counts its whole size even past an edge.
            expect_bytes(full, 16u * STAGE);
            let address = tiles_address() + ring.stage * (16u * STAGE);
            a_request(address, tile.corner.x, step, batch, full);
            b_request(address + 16u * A_SIZE, tile.corner.y, step, batch, full);
            ring = next(ring);
        }
    }
}

fn multiply_tiles(first: u32, warp: u32, thread: u32) {
    let speaks = thread % 32u == 0u;
    var ring = Ring(0u, 0u);
    for (var index = first; index < p.tiles; index += p.workgroups) {
        let tile = tile_of(index);
        let place = place_of(tile);
        begin_sums(place, tile.corner + warp_corner(warp), thread);
        sums = array<array<vec4<f32>, COLUMNS / 8u>, DOWN>();
        var step = tile.first;
        var previous = 0u;
        loop {
            let full = full_barrier(ring.stage);
            await_barrier(full, ring.phase);
            multiply_stage(ring.stage, warp);
            // This stage's products stay in flight while the one before is handed back.
            await_products(1u);
            arrive(previous, speaks & (step > tile.first));
            previous = full + EMPTY;
            ring = next(ring);
            step += DEPTH;
            continuing {
                break if step >= tile.end;
            }
        }
        await_products(0u);
        arrive(previous, speaks);
        put_sums(place, tile.corner + warp_corner(warp), thread);
    }
}

fn run(group: u32, thread: u32) {
    let warp = warp_of(thread);
    if thread == 0u {
        #filter unroll("stage", STAGES)
            create_barrier(full_barrier(stage), 1u);
            create_barrier(full_barrier(stage) + EMPTY, WARPS);
        #endfilter
        publish_barriers();
        a_prefetch_map();
        b_prefetch_map();
    }
    workgroupBarrier();
    #if chained
        await_inputs();
    #endif
    if warp >= WARPS {
        give_registers();
        if warp == WARPS {
            if is_elected() {
                copy_tiles(group);
            }
        }
    } else {
        take_registers();
        multiply_tiles(group, warp, thread);
    }
}
