// A warp's sums, and their way out. The matrix units scatter a row over the warp, so the sums pass
// through workgroup memory a *strip* at a time, and leave as vectors of neighbours. The `DEEP` warps
// that have shared out `k` add their strips here.

const STRIP_VECTORS = STRIP / 4u;
const STRIP_SIZE = FRAGMENT * STRIP_PITCH;
const STRIP_COUNT = DOWN * STRIPS_ACROSS;
const SHARERS = WARP * DEEP;

var<workgroup> strips: array<vec4<f32>, WARPS * STRIP_SIZE>;

#if instructions == "cooperative"

var<private> sums: array<array<Product, COLUMNS / FRAGMENT>, DOWN>;

fn strip_place(row: u32, vector: u32) -> u32 {
    return row * STRIP_PITCH + vector;
}

#else

// Blocks of 16 rows by 8 columns. Lane `l` has columns `2 * (l % 4)` and the next, of row `l / 4` and
// then of the row eight below.
var<private> sums: array<array<vec4<f32>, COLUMNS / 8u>, DOWN>;

// Rows that would share their memory banks have their pairs of vectors in different orders.
fn strip_place(row: u32, vector: u32) -> u32 {
    return row * STRIP_PITCH + (vector ^ (row * STRIP_VECTORS / 8u * 2u % STRIP_VECTORS));
}

fn strips_address() -> u32 {
    //> mov.u32 $result, $strips;
    return u32(strips[0].x);
}

fn store_pair(address: u32, pair: vec2<f32>) {
    //> st.shared.v2.f32 [$address], $pair;
}

#endif

fn strip_barrier() {
    {{"workgroupBarrier" if DEEP > 1 or instructions == "cooperative" else "warp_barrier"}}();
}

// The row and the first column of one of an invocation's vectors, within a strip.
fn strip_cell(thread: u32, turn: u32) -> vec2<u32> {
    let cell = thread % SHARERS;
    #if turned
        return vec2(cell / STRIP * 4u + turn * (SHARERS * 4u / STRIP), cell % STRIP);
    #else
        return vec2(cell / STRIP_VECTORS + turn * (SHARERS / STRIP_VECTORS), cell % STRIP_VECTORS * 4u);
    #endif
}

// Where that vector belongs among the results: a row, and the first of four columns.
fn strip_target(corner: vec2<u32>, strip: u32, thread: u32, turn: u32) -> vec2<u32> {
    let at = corner + strip_cell(thread, turn) + vec2(strip / STRIPS_ACROSS * ROW_GAP, strip % STRIPS_ACROSS * STRIP);
    return at.{{"yx" if turned else "xy"}};
}

fn strip_vector(start: u32, cell: vec2<u32>) -> vec4<f32> {
    #if turned
        var vector: vec4<f32>;
        #filter unroll("lane", 4)
            vector[lane] = strips[start + strip_place(cell.x + lane, cell.y / 4u)][cell.y % 4u];
        #endfilter
        return vector;
    #else
        return strips[start + strip_place(cell.x, cell.y / 4u)];
    #endif
}

fn strip_terms(place: Place, corner: vec2<u32>, strip: u32, thread: u32) -> array<Terms, STRIP_TURNS> {
    var terms: array<Terms, STRIP_TURNS>;
    #filter unroll("turn", STRIP_TURNS)
        let at = strip_target(corner, strip, thread, turn);
        terms[turn] = result_terms(place, at.x, at.y + LANES);
    #endfilter
    return terms;
}

fn put_strip(place: Place, corner: vec2<u32>, strip: u32, thread: u32, terms: array<Terms, STRIP_TURNS>) {
    if SHARERS > FRAGMENT * STRIP_VECTORS && thread % SHARERS >= FRAGMENT * STRIP_VECTORS {
        return;
    }
    var vectors: array<vec4<f32>, STRIP_TURNS>;
    #filter unroll("turn", STRIP_TURNS)
        #filter unroll("part", DEEP)
            let vector = strip_vector((thread / SHARERS * DEEP + part) * STRIP_SIZE, strip_cell(thread, turn));
            vectors[turn] = select(vectors[turn] + vector, vector, part == 0u);
        #endfilter
    #endfilter
    #filter unroll("turn", STRIP_TURNS)
        let at = strip_target(corner, strip, thread, turn);
        result_put(place, at.x, at.y + LANES, vectors[turn], terms[turn]);
    #endfilter
}

// What the epilogue needs for each strip. It is asked for `AHEAD` strips before it is needed.
var<private> strips_terms: array<array<Terms, STRIP_TURNS>, STRIP_COUNT>;

// Asks for the first strips' terms. The warp's first sum belongs at the row and the column `corner`.
fn begin_sums(place: Place, corner: vec2<u32>, thread: u32) {
    #filter unroll("strip", AHEAD)
        strips_terms[strip] = strip_terms(place, corner, strip, thread);
    #endfilter
}

// Stores the sums of a warp that has called `begin_sums`.
fn put_sums(place: Place, corner: vec2<u32>, thread: u32) {
    let own = thread / WARP * STRIP_SIZE;
    #filter unroll("strip", DOWN * STRIPS_ACROSS)
        const i = strip / STRIPS_ACROSS;
        const first = strip % STRIPS_ACROSS * STRIP;
        #if instructions == "cooperative"
            #filter unroll("j", STRIP // FRAGMENT)
                coopStoreT(sums[i][first / FRAGMENT + j], &strips[own + j * FRAGMENT / 4u], STRIP_PITCH);
            #endfilter
        #else
            #filter unroll("j", STRIP // 8)
                let at = own + strip_place(thread % 32u / 4u, 2u * j + thread % 4u / 2u);
                let address = strips_address() + 16u * at + 8u * (thread % 2u);
                store_pair(address, sums[i][first / 8u + j].xy);
                store_pair(address + 128u * STRIP_PITCH, sums[i][first / 8u + j].zw);
            #endfilter
        #endif
        strip_barrier();
        if strip + AHEAD < STRIP_COUNT {
            strips_terms[(strip + AHEAD) % STRIP_COUNT] = strip_terms(place, corner, strip + AHEAD, thread);
        }
        put_strip(place, corner, strip, thread, strips_terms[strip]);
        strip_barrier();
    #endfilter
}
