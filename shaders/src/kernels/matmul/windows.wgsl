// A convolution's windows as a matrix. Coordinates in the padding wrap around, and so are too large.

// The top left corner of a window: its position, row and column.
struct Pixel {
    at: u32,
    y: u32,
    x: u32,
}

fn pixel_of(start: u32, line: u32) -> Pixel {
    let image = line / p.places;
    let place = line - image * p.places;
    let row = place / p.places_across;
    let y = row * p.stride_y - p.before_y;
    let x = (place - row * p.places_across) * p.stride_x - p.before_x;
    return Pixel(start + image * p.image_step + y * p.row_step + x * p.column_step, y, x);
}

// A *tap* is a step of `k` as three digits, from the lowest. They count channels, columns and rows.
fn tap_of(step: u32) -> vec3<u32> {
    let rest = step / p.radix0;
    return vec3(step - rest * p.radix0, rest % p.radix1, rest / p.radix1);
}

// The tap one advance further on. Adding digits with their carries saves the loop two divisions.
fn tap_after(tap: vec3<u32>) -> vec3<u32> {
    var sum = tap + vec3(p.advance0, p.advance1, p.advance2);
    sum += select(vec3(0u), vec3(0u - p.radix0, 1u, 0u), sum.x >= p.radix0);
    sum += select(vec3(0u), vec3(0u, 0u - p.radix1, 1u), sum.y >= p.radix1);
    return sum;
}

fn tap_offset(tap: vec3<u32>) -> u32 {
    return tap.x * p.tap_step0 + tap.y * p.tap_step1 + tap.z * p.tap_step2;
}

fn is_inside(pixel: Pixel, tap: vec3<u32>) -> bool {
    let within = tap.{{"zy" if channels_inner else "yx"}};
    return (pixel.y + within.x * p.dilation_y < p.height) & (pixel.x + within.y * p.dilation_x < p.width);
}
