// An invocation makes four channels of `SPAN` outputs, one below the other. Neighbours take whatever
// is adjacent in the input: the next channels, or the next column. Coordinates in the padding wrap
// around, and so are too large.

// Takes the lowest digit, of `count` values, off a number.
fn take(number: ptr<function, u32>, count: u32) -> u32 {
    let rest = *number / count;
    let digit = *number - rest * count;
    *number = rest;
    return digit;
}

fn run(group: u32, thread: u32) {
    var image = group * THREADS + thread;
    if image >= p.cells {
        return;
    }
    #if channels_adjacent
        let vector = take(&image, p.vectors);
    #endif
    let column = take(&image, p.columns);
    let first_row = take(&image, p.bands) * SPAN;
    #if not channels_adjacent
        let vector = take(&image, p.vectors);
    #endif
    let channels = 4u * vector + LANES;
    let sources = x_positions(x_start(image), confine(channels, p.out_columns, X_PACKED){{" / p.multiplier" if multiplies else ""}});
    let top = first_row * p.stride_y - p.before_y;
    let filler = vec4({{"-infinity_f32()" if combine == "greatest" else "0.0"}});

    var totals: array<vec4<f32>, SPAN>;
    var counts: array<u32, SPAN>;
    #filter unroll("i", SPAN)
        totals[i] = filler;
    #endfilter
    for (var tap = 0u; tap < TAPS_ACROSS; tap++) {
        let x = column * p.stride_x + tap * p.dilation_x - p.before_x;
        var rows: array<vec4<f32>, ROWS>;
        #for offset in offsets
        {
            // Padding reads the first pixel, so that no load waits behind a branch.
            let y = top + {{offset}}u;
            let inside = (y < p.height) & (x < p.width);
            let vector = x_gather(sources + select(0u, y * p.x_row + x * p.x_column, inside));
            rows[{{loop.index0}}] = select(filler, vector, inside);
        }
        #endfor
        #for taken in uses
        {
            #if combine == "weigh"
                let at = weight_start(0u) + {{loop.index0}}u * p.weight_row + tap * p.weight_column;
                let weight = weight_load(at, confine(channels, p.out_columns, WEIGHT_PACKED));
            #endif
            #for row in taken
            {
                const i = {{loop.index0}}u;
                let vector = rows[{{row}}];
                #if combine == "weigh"
                    totals[i] = fma(vector, weight, totals[i]);
                #elif combine == "greatest"
                    let known = totals[i];
                    totals[i] = vec4(
                        max_f32(known.x, vector.x), max_f32(known.y, vector.y),
                        max_f32(known.z, vector.z), max_f32(known.w, vector.w)
                    );
                #else
                    totals[i] += vector;
                    counts[i] += u32((top + {{offsets[row]}}u + p.counted_top < p.counted_height) & (x + p.counted_left < p.counted_width));
                #endif
            }
            #endfor
        }
        #endfor
    }

    let place = result_place(image * p.columns + column, 0u);
    #filter unroll("i", SPAN)
        result_store(place, first_row + i, channels, totals[i]{{" / f32(counts[i])" if combine == "mean" else ""}});
    #endfilter
}
