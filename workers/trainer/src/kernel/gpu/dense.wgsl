// A dense panel. Neighbouring threads read neighbouring columns, of the data and of the state.

// With 32 BITS, rows × `call.width` floats. With fewer, each column's grid as two floats (the value
// of code 0, and the step), and then the rows' codes. Each row starts a word.
@group(0) @binding(4) var<storage, read> values: array<u32>;

const PER_WORD = 32u / BITS;

fn row_start(row: u32) -> u32 {
    return select(2u * call.width, 0u, BITS == 32u) + row * ((call.width + PER_WORD - 1u) / PER_WORD);
}

// What `centred_value` needs to know of a column: what to add, and the step of its codes.
fn grid_of(column: u32, origin: f32) -> vec2<f32> {
    if BITS == 32u {
        return vec2(-origin, 1.0);
    }
    return bitcast<vec2<f32>>(vec2(values[2u * column], values[2u * column + 1u])) - vec2(origin, 0.0);
}

fn centred_value(start: u32, column: u32, grid: vec2<f32>) -> f32 {
    let word = values[start + column / PER_WORD];
    if BITS == 32u {
        return bitcast<f32>(word) + grid.x;
    }
    return f32(extractBits(word, column % PER_WORD * BITS, BITS)) * grid.y + grid.x;
}

fn fields_at(column: u32, output: u32) -> u32 {
    return (output + 1u) * call.width + column;
}

// Where four rows of the forward pass start. The last row stands in for those beyond it.
fn starts(place: u32) -> vec4<u32> {
    let at = min(place + vec4(0u, 1u, 2u, 3u), vec4(call.count - 1u));
    return vec4(
        row_start(input[at.x]), row_start(input[at.y]), row_start(input[at.z]), row_start(input[at.w]),
    );
}

fn four(rows: vec4<u32>, column: u32, grid: vec2<f32>) -> vec4<f32> {
    return vec4(
        centred_value(rows.x, column, grid), centred_value(rows.y, column, grid),
        centred_value(rows.z, column, grid), centred_value(rows.w, column, grid),
    );
}

var<workgroup> sums: array<vec4<f32>, 3u * THREADS>;

// One output. A workgroup takes 4 rows (x) over one segment of the columns (y).
@compute @workgroup_size(THREADS)
fn forward_one(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) me: u32) {
    let rows = starts(4u * group.x);
    let start = group.y * call.segment_length;
    let end = min(start + call.segment_length, call.width);
    var live = vec4(0.0);
    var snapshot = vec4(0.0);
    var norm = vec4(0.0);
    for (var column = start + me; column < end; column += THREADS) {
        let head = state[column];
        let weights = state[fields_at(column, 0u)].xy;
        let centred = four(rows, column, grid_of(column, head.x));
        let scaled = centred * head.z;
        live += centred * weights.x;
        snapshot += centred * weights.y;
        norm += scaled * scaled;
    }
    sums[me] = live;
    sums[THREADS + me] = snapshot;
    sums[2u * THREADS + me] = norm;
    workgroupBarrier();

    // Eight threads for each of the three sums, and then one for each row of each.
    let part = me / 8u * THREADS;
    if me < 24u {
        var sum = vec4(0.0);
        for (var other = me % 8u; other < THREADS; other += 8u) {
            sum += sums[part + other];
        }
        sums[part + me % 8u] = sum;
    }
    workgroupBarrier();
    let place = 4u * group.x + me % 8u;
    if me < 24u && me % 8u < 4u && place < call.count {
        var sum = 0.0;
        for (var other = 0u; other < 8u; other++) {
            sum += sums[part + other][me % 8u];
        }
        shares[share(group.y, place) + me / 8u] = sum;
    }
}

// Both have one more entry a line than they need, which spreads a line's writers over the banks.
var<workgroup> row_tile: array<array<vec4<f32>, 5>, THREADS>;
var<workgroup> weight_tile: array<array<vec2<f32>, 17>, THREADS>;
var<workgroup> scale_tile: array<f32, THREADS>;

// Many outputs. A workgroup takes 16 rows (x) and 16 outputs (z) over one segment (y).
// Each thread loads one column of a tile, and then computes 4 rows of one output.
@compute @workgroup_size(THREADS)
fn forward_many(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) me: u32) {
    let first_row = 16u * group.x;
    let rows = array(
        starts(first_row), starts(first_row + 4u), starts(first_row + 8u), starts(first_row + 12u),
    );
    let lanes = min(16u, OUTPUTS - 16u * group.z);
    let start = group.y * call.segment_length;
    let end = min(start + call.segment_length, call.width);
    let quad = me / 16u;
    let lane = me % 16u;
    var live = vec4(0.0);
    var snapshot = vec4(0.0);
    var norm = vec4(0.0);
    for (var tile = start; tile < end; tile += THREADS) {
        let column = tile + me;
        if column < end {
            let head = state[column];
            let grid = grid_of(column, head.x);
            scale_tile[me] = head.z;
            row_tile[me][0] = four(rows[0], column, grid);
            row_tile[me][1] = four(rows[1], column, grid);
            row_tile[me][2] = four(rows[2], column, grid);
            row_tile[me][3] = four(rows[3], column, grid);
            for (var output = 0u; output < lanes; output++) {
                weight_tile[me][output] = state[fields_at(column, 16u * group.z + output)].xy;
            }
        }
        workgroupBarrier();
        if lane < lanes {
            let length = min(THREADS, end - tile);
            for (var at = 0u; at < length; at++) {
                let centred = row_tile[at][quad];
                let weights = weight_tile[at][lane];
                let scaled = centred * scale_tile[at];
                live += centred * weights.x;
                snapshot += centred * weights.y;
                norm += scaled * scaled;
            }
        }
        workgroupBarrier();
    }
    let output = 16u * group.z + lane;
    for (var row = 0u; row < 4u; row++) {
        let place = first_row + 4u * quad + row;
        if place < call.count && lane < lanes {
            let at = share(group.y, place);
            shares[at + output] = live[row];
            shares[at + OUTPUTS + output] = snapshot[row];
            if output == 0u {
                shares[at + NORM] = norm[row];
            }
        }
    }
}

var<workgroup> start_tile: array<u32, THREADS>;
var<workgroup> change_tile: array<vec4<f32>, THREADS>;

// A thread takes one column (x) and 4 outputs (y) through `call.count` rows of the batch, in order.
// It then steps the weights, unless there are `more` rows to come.
@compute @workgroup_size(THREADS)
fn backward(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) me: u32) {
    let column = min(group.x * THREADS + me, call.width - 1u);
    let outputs = min(4u * group.y + vec4(0u, 1u, 2u, 3u), vec4(OUTPUTS - 1u));
    let head = state[column];
    let grid = grid_of(column, head.x);
    var gradient = vec4(0.0);
    for (var tile = 0u; tile < call.count; tile += THREADS) {
        let length = min(THREADS, call.count - tile);
        if me < length {
            let place = call.first + tile + me;
            start_tile[me] = row_start(input[record(place)]);
            change_tile[me] = vec4(
                change(place, outputs.x), change(place, outputs.y),
                change(place, outputs.z), change(place, outputs.w),
            );
        }
        workgroupBarrier();
        for (var row = 0u; row < length; row++) {
            gradient += centred_value(start_tile[row], column, grid) * change_tile[row];
        }
        workgroupBarrier();
    }
    if group.x * THREADS + me >= call.width {
        return;
    }
    for (var lane = 0u; lane < min(4u, OUTPUTS - 4u * group.y); lane++) {
        let at = fields_at(column, 4u * group.y + lane);
        var fields = state[at];
        fields.z += gradient[lane];
        if call.more == 0u {
            fields = stepped(fields, fields.z, head.z, call.span);
        }
        state[at] = fields;
    }
}
