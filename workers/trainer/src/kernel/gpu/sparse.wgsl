// A sparse panel. A column's quads lie together, and neighbouring threads take its outputs.
//
// The centres of the common columns form one more row, `call.centres_row`, as in sparse.rs.
//
// Rows of a batch share columns, and floats added in arrival order would differ from run to run.
// So `mark` finds the exponent of each column's largest term, `add` sums the terms as 64-bit
// integers below that exponent, which is exact in any order, and `settle` steps the weights.

// A column and a value.
@group(0) @binding(4) var<storage, read> entries: array<vec2<u32>>;
@group(0) @binding(5) var<storage, read> offsets: array<u32>;
// Columns × outputs × (low word, high word). They are zero between batches.
@group(0) @binding(6) var<storage, read_write> gradients: array<atomic<u32>>;
// Two counts of touched columns, which batches use in turn. Then for each column the stamp of the
// last batch that touched it, above 8 bits of exponent. Then the list of touched columns.
@group(0) @binding(7) var<storage, read_write> marks: array<atomic<u32>>;

// A workgroup's threads are LANES outputs of each of SLOTS entries.
const SLOTS = THREADS / LANES;
// Keeps the factors in `add` and `settle` normal numbers.
const LEAST_EXPONENT = 32u;
const WORD = 4294967296.0;

fn head_at(column: u32) -> u32 {
    return column * (OUTPUTS + 1u);
}

fn centre(row: u32, entry: vec2<u32>, head: vec4<f32>) -> f32 {
    return select(bitcast<f32>(entry.y) - head.x, head.y, row == call.centres_row);
}

fn power_of_two(biased_exponent: u32) -> f32 {
    return bitcast<f32>(biased_exponent << 23u);
}

var<workgroup> column_tile: array<u32, THREADS>;
var<workgroup> value_tile: array<f32, THREADS>;
var<workgroup> sums: array<vec4<f32>, THREADS>;

// A workgroup takes one row (x), every `call.segments`th tile of its entries (y), and LANES
// outputs (z).
@compute @workgroup_size(THREADS)
fn forward(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) me: u32) {
    let row = input[group.x];
    let end = offsets[row + 1u];
    let output = group.z * LANES + me % LANES;
    var scores = vec2(0.0);
    var norm = 0.0;
    for (var tile = offsets[row] + group.y * THREADS; tile < end; tile += call.segments * THREADS) {
        if tile + me < end {
            let entry = entries[tile + me];
            let head = state[head_at(entry.x)];
            let value = centre(row, entry, head);
            // (value − shift)² − shift², as records.rs has it.
            let shrunk = value * head.z * shrink(head.z, abs(head.w));
            norm += shrunk * ((value - 2.0 * head.y) * head.z);
            if LANES == 1u {
                scores += value * state[head_at(entry.x) + 1u].xy;
            } else {
                column_tile[me] = entry.x;
                value_tile[me] = value;
            }
        }
        if LANES > 1u {
            workgroupBarrier();
            let length = select(0u, min(THREADS, end - tile), output < OUTPUTS);
            for (var at = me / LANES; at < length; at += SLOTS) {
                scores += value_tile[at] * state[head_at(column_tile[at]) + 1u + output].xy;
            }
            workgroupBarrier();
        }
    }

    // Sixteen threads add four each. LANES divides 16, so each stays with its output.
    sums[me] = vec4(scores, norm, 0.0);
    workgroupBarrier();
    if me < 16u {
        sums[me] = (sums[me] + sums[me + 16u]) + (sums[me + 32u] + sums[me + 48u]);
    }
    workgroupBarrier();
    if me < LANES && output < OUTPUTS {
        var sum = vec3(0.0);
        for (var other = 0u; other < 16u; other++) {
            let part = sums[other];
            sum += vec3(select(vec2(0.0), part.xy, other % LANES == me), part.z);
        }
        let at = share(group.y, group.x);
        shares[at + output] = sum.x;
        shares[at + OUTPUTS + output] = sum.y;
        if output == 0u {
            shares[at + NORM] = sum.z;
        }
    }
}

// A workgroup takes one row of the batch (x), and a share of its entries (y).
@compute @workgroup_size(THREADS)
fn mark(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) me: u32) {
    if group.x == 0u && group.y == 0u && me == 0u {
        atomicStore(&marks[1u - call.stamp % 2u], 0u);
    }
    let row = input[record(call.first + group.x)];
    let largest = bitcast<f32>(input[record(call.first + group.x) + 1u]);
    let end = offsets[row + 1u];
    for (var at = offsets[row] + group.y * THREADS + me; at < end; at += call.segments * THREADS) {
        let entry = entries[at];
        let term = centre(row, entry, state[head_at(entry.x)]) * largest;
        let exponent = max(LEAST_EXPONENT, (bitcast<u32>(term) >> 23u) & 255u);
        let before = atomicMax(&marks[2u + entry.x], (call.stamp << 8u) | exponent);
        if before >> 8u != call.stamp {
            let place = atomicAdd(&marks[call.stamp % 2u], 1u);
            atomicStore(&marks[2u + call.width + place], entry.x);
        }
    }
}

fn negated(number: vec2<u32>) -> vec2<u32> {
    return vec2(0u - number.x, ~number.y + u32(number.x == 0u));
}

// Workgroups as in `forward`. The largest term of a column takes 37 bits, so 2^26 rows fit.
@compute @workgroup_size(THREADS)
fn add(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) me: u32) {
    let output = group.z * LANES + me % LANES;
    if output >= OUTPUTS {
        return;
    }
    let row = input[record(call.first + group.x)];
    let factor = change(call.first + group.x, output);
    let end = offsets[row + 1u];
    for (var at = offsets[row] + group.y * SLOTS + me / LANES; at < end; at += call.segments * SLOTS) {
        let entry = entries[at];
        let term = centre(row, entry, state[head_at(entry.x)]) * factor;
        let exponent = atomicLoad(&marks[2u + entry.x]) & 255u;
        let size = abs(term) * power_of_two(258u - exponent);
        let words = vec2(u32(fract(size) * WORD), u32(size));
        let number = select(words, negated(words), term < 0.0);
        let sum = 2u * (entry.x * OUTPUTS + output);
        let low = atomicAdd(&gradients[sum], number.x);
        atomicAdd(&gradients[sum + 1u], number.y + u32(low + number.x < low));
    }
}

// A workgroup takes SLOTS of the touched columns (x), and LANES outputs (y).
@compute @workgroup_size(THREADS)
fn settle(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) me: u32) {
    let place = group.x * SLOTS + me / LANES;
    let output = group.y * LANES + me % LANES;
    if place >= atomicLoad(&marks[call.stamp % 2u]) || output >= OUTPUTS {
        return;
    }
    let column = atomicLoad(&marks[2u + call.width + place]);
    let exponent = atomicLoad(&marks[2u + column]) & 255u;
    let sum = 2u * (column * OUTPUTS + output);
    let number = vec2(atomicExchange(&gradients[sum], 0u), atomicExchange(&gradients[sum + 1u], 0u));
    let negative = bitcast<i32>(number.y) < 0;
    let words = select(number, negated(number), negative);
    let size = (f32(words.y) + f32(words.x) / WORD) * power_of_two(exponent - 4u);
    // A term that was no number makes the gradient infinite, and the solver sees divergence.
    let batch = select(select(size, -size, negative), power_of_two(exponent), exponent == 255u);

    let head = state[head_at(column)];
    let at = head_at(column) + 1u + output;
    state[at] = stepped(state[at], batch, head.z, max(abs(head.w), call.span));
}
