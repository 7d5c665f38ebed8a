// One query, one part of its keys, and one slice of the output, `TEAM` quads wide. Each team takes
// four keys at a time and keeps its own sums, so the teams meet only at the end.

const TEAMS = THREADS / TEAM;

// Each team's greatest score and sum of weights.
var<workgroup> team_weights: array<vec2<f32>, TEAMS>;
var<workgroup> team_values: array<vec4<f32>, THREADS>;

fn dot_products(q_at: u32, k_at: vec4<u32>, thread: u32) -> vec4<f32> {
    var dots = vec4(0.0);
    for (var turn = 0u; turn * 4u * TEAM < p.d; turn++) {
        let steps = quad_indices(turn, thread % TEAM, TEAM, KEYS_PACKED);
        let safe_steps = confine(steps, p.d, KEYS_PACKED);
        let q = q_quad(q_at, safe_steps);
        for (var lane = 0u; lane < 4u; lane++) {
            let products = q * k_quad(k_at[lane], safe_steps);
            dots[lane] += quad_sum(or_zero(products, before(steps, p.d, KEYS_PACKED)));
        }
    }
    return team_sum(dots, thread, 1u, TEAM);
}

fn run(group: u32, thread: u32) {
    let part = group % p.parts;
    let slice = group / p.parts % p.slices;
    let item = group / p.parts / p.slices;
    let head = item / p.m;
    let query = item % p.m;
    let columns = quad_indices(slice, thread % TEAM, TEAM, VALUES_PACKED);
    let safe_columns = confine(columns, p.e, VALUES_PACKED);
    let q_at = q_start(head) + query * p.q_row;
    let k_at = k_start(head);
    let v_at = v_start(head);

    // The parts share out the keys in use, not the whole cache.
    let visible = visible_keys(query, key_count());
    let part_length = (visible + p.parts - 1u) / p.parts;
    let end = min((part + 1u) * part_length, visible);

    var top = LOWEST;
    var weight = 0.0;
    var sum = vec4(0.0);
    for (var first = part * part_length; first < end; first += 4u * TEAMS) {
        let keys = first + quad_indices(0u, thread / TEAM, TEAMS, false);
        let safe_keys = confine(keys, end, false);
        var values: array<vec4<f32>, 4>;
        for (var lane = 0u; lane < 4u; lane++) {
            values[lane] = v_quad(v_at + safe_keys[lane] * p.v_row, safe_columns);
        }
        let dots = dot_products(q_at, k_at + safe_keys * p.k_row, thread);
        let scores = scores_of(dots, head, query, keys, end);

        let new_top = max(top, quad_max(scores));
        let weights = decay_quad(scores, vec4(new_top));
        let shrink = decay(top, new_top);
        top = new_top;
        weight = fma(weight, shrink, quad_sum(weights));
        sum *= shrink;
        for (var lane = 0u; lane < 4u; lane++) {
            sum = select(sum, fma(vec4(weights[lane]), values[lane], sum), keys[lane] < end);
        }
    }

    if thread % TEAM == 0u {
        team_weights[thread / TEAM] = vec2(top, weight);
    }
    team_values[thread] = sum;
    workgroupBarrier();
    if thread >= TEAM {
        return;
    }
    for (var team = 1u; team < TEAMS; team++) {
        top = max(top, team_weights[team].x);
    }
    weight = 0.0;
    sum = vec4(0.0);
    for (var team = 0u; team < TEAMS; team++) {
        let shrink = decay(team_weights[team].x, top);
        weight = fma(team_weights[team].y, shrink, weight);
        sum = fma(team_values[team * TEAM + thread], vec4(shrink), sum);
    }
    let start = out_start(head) + query * p.out_row + part * p.out_part;
    out_put(start, columns, weighted_mean(sum, weight), p.e);
    if thread == 0u && slice == 0u {
        note_part(item * p.parts + part, vec2(top, weight));
    }
}
