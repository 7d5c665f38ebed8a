// 64 queries against blocks of 64 keys. An invocation has two vectors of queries. It scores them
// against one vector of keys, and sums `VALUE_VECTORS` vectors of the output for each.

const SIDE = 64u;
const WIDTH = SIDE / 4u;
// The spare vector spreads a column over the memory banks.
const PITCH = WIDTH + 1u;
const VALUE_WIDTH = VALUE_VECTORS * WIDTH;
const KEY_PANEL = DEPTH * PITCH;

// `DEPTH` steps of the queries and then of the keys, or else `DEPTH` rows of the values.
var<workgroup> panels: array<vec4<f32>, 2u * KEY_PANEL>;
// For each key of the block, its weight for each query.
var<workgroup> block_weights: array<vec4<f32>, SIDE * PITCH>;

// By query, the four keys' dot products and then their scores.
var<private> scores: array<vec4<f32>, 8>;
var<private> sums: array<array<vec4<f32>, VALUE_VECTORS>, 8>;
// By vector of queries. The weights are those of this invocation's keys alone.
var<private> tops: array<vec4<f32>, 2>;
var<private> weights: array<vec4<f32>, 2>;

struct Place {
    thread: u32,
    head: u32,
    tile: u32,
    slice: u32,
    // This invocation's first vector of queries, and its vector of keys.
    row: u32,
    column: u32,
}

fn spread(block: u32, vector: u32) -> vec4<u32> {
    return vector_indices(block, vector, WIDTH, false);
}

fn multiply_keys(at: Place, block: u32, end: u32) {
    #filter unroll("i", 8)
        scores[i] = vec4(0.0);
    #endfilter
    for (var first = 0u; first < p.d; first += DEPTH) {
        let own = at.thread % DEPTH;
        let live = vec4(first + own < p.d);
        let q_at = q_start(at.head) + min(first + own, p.d - 1u) * p.q_depth;
        let k_at = k_start(at.head) + min(first + own, p.d - 1u) * p.k_depth;
        #filter unroll("turn", KEY_LOADS)
            let vector = at.thread / DEPTH + turn * (THREADS / DEPTH);
            let q = q_load(q_at, confine(spread(at.tile, vector), p.m, false));
            let k = k_load(k_at, confine(spread(block, vector), end, false));
            panels[own * PITCH + vector] = or_zero(q, live);
            panels[KEY_PANEL + own * PITCH + vector] = or_zero(k, live);
        #endfilter
        workgroupBarrier();
        for (var eight = 0u; eight < min(DEPTH, p.d - first); eight += 8u) {
            #filter unroll("step", 8)
                let k = panels[eight * PITCH + at.column + (KEY_PANEL + step * PITCH)];
                #filter unroll("i", 2)
                    let q = panels[eight * PITCH + at.row + (step * PITCH + i)];
                    #filter unroll("lane", 4)
                        scores[4u * i + lane] = fma(vec4(q[lane]), k, scores[4u * i + lane]);
                    #endfilter
                #endfilter
            #endfilter
        }
        workgroupBarrier();
    }
}

// Turns the dot products into weights, and rescales the sums to the new greatest scores.
fn weigh(at: Place, block: u32, key_total: u32) {
    let keys = spread(block, at.column);
    #filter unroll("i", 2)
        let queries = confine(spread(at.tile, at.row + i), p.m, false);
        var top = tops[i];
        #filter unroll("lane", 4)
            let end = visible_keys(queries[lane], key_total);
            scores[4u * i + lane] = scores_of(scores[4u * i + lane], at.head, queries[lane], keys, end);
            top[lane] = max(top[lane], horizontal_max(scores[4u * i + lane]));
        #endfilter
        top = segment_max(top, at.thread, 2u, 32u);
        let shrink = decay_vector(tops[i], top);
        tops[i] = top;
        weights[i] *= shrink;
        #filter unroll("lane", 4)
            #filter unroll("j", VALUE_VECTORS)
                sums[4u * i + lane][j] *= shrink[lane];
            #endfilter
        #endfilter
        #filter unroll("key", 4)
            var by_query: vec4<f32>;
            #filter unroll("lane", 4)
                by_query[lane] = decay(scores[4u * i + lane][key], top[lane]);
            #endfilter
            weights[i] += by_query;
            block_weights[(at.column + key * WIDTH) * PITCH + at.row + i] = by_query;
        #endfilter
    #endfilter
}

fn add_values(at: Place, block: u32, end: u32) {
    let own = at.thread % VALUE_WIDTH;
    let columns = vector_indices(at.slice, own, VALUE_WIDTH, VALUES_PACKED);
    let count = min(SIDE, end - block * SIDE);
    for (var first = 0u; first < count; first += DEPTH) {
        #filter unroll("turn", VALUE_LOADS)
            let row = at.thread / VALUE_WIDTH + turn * (THREADS / VALUE_WIDTH);
            let key = block * SIDE + first + row;
            let v_at = v_start(at.head) + min(key, end - 1u) * p.v_row;
            let v = v_load(v_at, confine(columns, p.e, VALUES_PACKED));
            panels[row * VALUE_WIDTH + own] = or_zero(v, vec4(key < end));
        #endfilter
        workgroupBarrier();
        for (var eight = 0u; eight < min(DEPTH, count - first); eight += 8u) {
            #filter unroll("step", 8)
                #filter unroll("j", VALUE_VECTORS)
                    let v = panels[eight * VALUE_WIDTH + at.column + (step * VALUE_WIDTH + j * WIDTH)];
                    #filter unroll("i", 2)
                        let weight = block_weights[(first + eight) * PITCH + at.row + (step * PITCH + i)];
                        #filter unroll("lane", 4)
                            sums[4u * i + lane][j] = fma(vec4(weight[lane]), v, sums[4u * i + lane][j]);
                        #endfilter
                    #endfilter
                #endfilter
            #endfilter
        }
        workgroupBarrier();
    }
}

fn run(group: u32, thread: u32) {
    // Under a causal mask the last tiles have the most to do, so they start first.
    let tile = p.tiles - 1u - group / p.slices / p.heads;
    // Alternate invocations share their queries, so that pairs read the same vector of either panel.
    let row = (thread / 32u * 2u + thread % 2u) * 2u;
    let at = Place(thread, group / p.slices % p.heads, tile, group % p.slices, row, thread / 2u % WIDTH);

    let key_total = key_count();
    let end = visible_keys(min((tile + 1u) * SIDE, p.m) - 1u, key_total);
    tops = array(vec4(LOWEST), vec4(LOWEST));
    for (var block = 0u; block * SIDE < end; block++) {
        multiply_keys(at, block, end);
        weigh(at, block, key_total);
        add_values(at, block, end);
    }

    #filter unroll("i", 2)
        let queries = spread(tile, row + i);
        let weight = segment_sum(weights[i], thread, 2u, 32u);
        #filter unroll("lane", 4)
            if queries[lane] < p.m {
                let start = out_start(at.head) + queries[lane] * p.out_row;
                #filter unroll("j", VALUE_VECTORS)
                    let vector = at.column + j * WIDTH;
                    let columns = vector_indices(at.slice, vector, VALUE_WIDTH, VALUES_PACKED);
                    out_put(start, columns, weighted_mean(sums[4u * i + lane][j], weight[lane]), p.e);
                #endfilter
            }
        #endfilter
    #endfilter
}
