// A kernel's sums on their way through its epilogue to the output, which is a stack of matrices.

// Where a matrix starts in the output, and in each operand of the epilogue.
struct Place {
    out: u32,
    #for operand in operands
        {{operand.name}}: u32,
    #endfor
}

// What the operands hold for one vector of the output.
struct Terms {
    #for operand in operands
        {{operand.name}}: {{operand.name}}_Stored,
    #else
        nothing: u32,
    #endfor
}

// The place of a matrix, in an output that has been moved on by `offset`.
fn result_place(matrix: u32, offset: u32) -> Place {
    return Place(
        out_start(matrix) + offset,
        #for operand in operands
            {{operand.name}}_start(matrix),
        #endfor
    );
}

// The row and the columns may lie past the edge, here and below.
fn result_terms(place: Place, row: u32, columns: vec4<u32>) -> Terms {
    var terms: Terms;
    #for operand in operands
        terms.{{operand.name}} = {{operand.name}}_stored({{operand.name}}_positions(
            place.{{operand.name}}
            #if operand.by_row
                + min(row, p.out_rows - 1u) * p.{{operand.name}}_row
            #endif
            , confine(columns, p.out_columns, {{"true" if operand.packed else "false"}})
        ));
    #endfor
    return terms;
}

#if activation
fn activate(x: f32) -> f32 {
    #if activation == "relu"
        return max_f32(x, 0.0);
    #elif activation == "clip"
        return min_f32(max_f32(x, bitcast<f32>(p.least)), bitcast<f32>(p.most));
    #else
        return {{activation}}_{{precision}}(x);
    #endif
}
#endif

fn result_put(place: Place, row: u32, columns: vec4<u32>, sum: vec4<f32>, terms: Terms) {
    var value = sum;
    #if bias
        value = opaque_vector(opaque_vector(value) + bias_widen(terms.bias));
    #endif
    #if early_residual
        value = opaque_vector(opaque_vector(value) + residual_widen(terms.residual));
    #endif
    #if activation
        value = vec4(activate(value.x), activate(value.y), activate(value.z), activate(value.w));
    #endif
    #if factor
        value = opaque_vector(value) * factor_widen(terms.factor);
    #endif
    #if late_residual
        value = opaque_vector(value) + residual_widen(terms.residual);
    #endif
    out_put(place.out + row * p.out_row, columns, value, select(0u, p.out_columns, row < p.out_rows));
}

fn result_store(place: Place, row: u32, columns: vec4<u32>, sum: vec4<f32>) {
    result_put(place, row, columns, sum, result_terms(place, row, columns));
}
