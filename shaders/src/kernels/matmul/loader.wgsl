// One operand's way into the stages. An invocation moves the same chunk of several lines, one in each
// turn. What lies past an edge becomes zeros.

const {{NAME}}_LINES_A_TURN = THREADS / {{NAME}}_CHUNKS;

// An invocation's first line. Eight invocations store at once, and two padded lines of four chunks
// miss each other's memory banks only if they lie four apart.
fn {{name}}_line(thread: u32) -> u32 {
    let line = thread / {{NAME}}_CHUNKS;
    return select(line, line / 8u * 8u + line % 2u * 4u + line / 2u % 4u, {{NAME}}_CHUNKS == 4u);
}

#if windows

var<private> {{name}}_pixels: array<Pixel, {{NAME}}_TURNS>;
var<private> {{name}}_tap: vec3<u32>;
// The steps of `k` that are left from this invocation's chunk on.
var<private> {{name}}_left: i32;

fn {{name}}_begin(thread: u32, tile: Tile, first_line: u32) {
    let start = {{name}}_start(tile.batch) / PER_CHUNK;
    #filter unroll("turn", turns)
        let line = first_line + {{name}}_line(thread) + turn * {{NAME}}_LINES_A_TURN;
        {{name}}_pixels[turn] = pixel_of(start, min(line, p.{{extent}} - 1u));
    #endfilter
    let chunk = tile.first / PER_CHUNK + thread % {{NAME}}_CHUNKS;
    {{name}}_tap = tap_of(chunk);
    {{name}}_left = i32(tile.end - chunk * PER_CHUNK);
}

fn {{name}}_sources() -> array<Source, {{NAME}}_TURNS> {
    var sources: array<Source, {{NAME}}_TURNS>;
    let offset = tap_offset({{name}}_tap);
    #filter unroll("turn", turns)
        let pixel = {{name}}_pixels[turn];
        sources[turn] = Source(pixel.at + offset, is_inside(pixel, {{name}}_tap) & ({{name}}_left > 0));
    #endfilter
    return sources;
}

fn {{name}}_advance() {
    {{name}}_tap = tap_after({{name}}_tap);
    {{name}}_left -= i32(DEPTH);
}

#else

// This invocation's first chunk, and how many lines and elements of a line are left from it on.
var<private> {{name}}_at: u32;
var<private> {{name}}_left: vec2<i32>;

fn {{name}}_begin(thread: u32, tile: Tile, outer: u32) {
    let own = vec2({{name}}_line(thread), thread % {{NAME}}_CHUNKS * PER_CHUNK);
    let first = vec2(outer, tile.first).{{"xy" if k_major else "yx"}} + own;
    {{name}}_at = ({{name}}_start(tile.batch) + first.y) / PER_CHUNK + first.x * p.{{name}}_pitch;
    {{name}}_left = vec2<i32>(vec2(p.{{extent}}, tile.end).{{"xy" if k_major else "yx"}} - first);
}

fn {{name}}_sources() -> array<Source, {{NAME}}_TURNS> {
    var sources: array<Source, {{NAME}}_TURNS>;
    #filter unroll("turn", turns)
        const lines = turn * {{NAME}}_LINES_A_TURN;
        sources[turn] = Source({{name}}_at + lines * p.{{name}}_pitch, ({{name}}_left.x > i32(lines)) & ({{name}}_left.y > 0));
    #endfilter
    return sources;
}

fn {{name}}_advance() {
    {{name}}_at += {{NAME ~ "_CHUNKS" if k_major else "DEPTH * p." ~ name ~ "_pitch"}};
    {{name}}_left.{{"y" if k_major else "x"}} -= i32(DEPTH);
}

#endif

fn {{name}}_target(thread: u32, turn: u32) -> u32 {
    return {{name}}_below({{name}}_line(thread), thread % {{NAME}}_CHUNKS, turn * {{NAME}}_LINES_A_TURN);
}

// A small tile has fewer chunks than the workgroup has invocations.
fn {{name}}_takes_part(thread: u32) -> bool {
    return {{NAME}}_LINES_A_TURN <= {{NAME}}_LINES || {{name}}_line(thread) < {{NAME}}_LINES;
}

#if is_cooperative

var<private> {{name}}_fetched: array<vec4<u32>, {{NAME}}_TURNS>;

fn {{name}}_fetch() {
    let sources = {{name}}_sources();
    #filter unroll("turn", turns)
        {{name}}_fetched[turn] = {{name}}_chunk(sources[turn]);
    #endfilter
    {{name}}_advance();
}

fn {{name}}_stash(thread: u32, tile: u32) {
    if {{name}}_takes_part(thread) {
        #filter unroll("turn", turns)
            stash(tile + {{name}}_target(thread, turn), {{name}}_fetched[turn]);
        #endfilter
    }
}

#else

// Starts one of several `shares` of the copies to the tile at `address`.
fn {{name}}_request(thread: u32, address: u32, share: u32, shares: u32) {
    let sources = {{name}}_sources();
    if {{name}}_takes_part(thread) {
        #filter unroll("turn", turns)
            if turn * shares / {{NAME}}_TURNS == share {
                {{name}}_copy(address + 16u * {{name}}_target(thread, turn), sources[turn]);
            }
        #endfilter
    }
    if share + 1u == shares {
        {{name}}_advance();
    }
}

#endif
