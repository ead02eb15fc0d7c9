// What the dense and the sparse shaders share. `shaders.rs` appends the constants.
//
// No loop may run long: lavapipe silently ends a thread's loops after 65,535 turns in all.

// The twin of `DispatchArgs` in shaders.rs.
struct DispatchArgs {
    learning_rate: f32,
    l2: f32,
    l1: f32,
    row_share: f32,
    variance_reduced: f32,
    look_ahead: f32,
    span: f32,
    width: u32,
    segments: u32,
    segment_length: u32,
    centres_row: u32,
    first: u32,
    count: u32,
    more: u32,
    stamp: u32,
}

var<immediate> call: DispatchArgs;

// For each column a quad (origin, shift, scale, span), and for each output one more:
// (live, snapshot, batch gradient, mean gradient).
@group(0) @binding(0) var<storage, read_write> state: array<vec4<f32>>;
// The rows of a forward pass. From BATCH_AT on, a record for each row of a backward pass:
// its number, its largest change, and its changes.
@group(0) @binding(1) var<storage, read> input: array<u32>;
// Segments × rows × PER_ROW.
@group(0) @binding(2) var<storage, read_write> shares: array<f32>;
// Rows × PER_ROW: the live scores, the snapshot's scores, and the norm.
@group(0) @binding(3) var<storage, read_write> partials: array<f32>;

const PER_ROW = 2u * OUTPUTS + 1u;
const NORM = 2u * OUTPUTS;

fn record(place: u32) -> u32 {
    return BATCH_AT + place * (OUTPUTS + 2u);
}

fn change(place: u32, output: u32) -> f32 {
    return bitcast<f32>(input[record(place) + 2u + output]);
}

fn share(segment: u32, place: u32) -> u32 {
    return (segment * call.count + place) * PER_ROW;
}

// This and the next are `UpdateRule` of step.rs. The scale is never squared, which could overflow.
fn shrink(scale: f32, span: f32) -> f32 {
    return 1.0 / (call.learning_rate * span * (scale * call.l2 * scale) + 1.0);
}

fn stepped(fields: vec4<f32>, batch: f32, scale: f32, span: f32) -> vec4<f32> {
    let factor = shrink(scale, span);
    let stochastic = batch * select(1.0, factor, call.look_ahead != 0.0);
    let mean_term = fields.w + batch * call.look_ahead * call.row_share;
    let gradient = stochastic + span * call.variance_reduced * mean_term;
    let moved = fields.x - gradient * scale * call.learning_rate * scale;
    let threshold = call.learning_rate * span * call.l1 * scale * scale;
    let cut = (moved - sign(moved) * threshold) * factor;
    // An explicit zero, which no fused rounding can spoil.
    let weight = select(cut, 0.0, abs(moved) <= threshold);
    return vec4(weight, fields.y, 0.0, fields.w + batch * call.row_share);
}

// Adds a panel's segments in a fixed order, onto those of the panels before it if there are `more`.
@compute @workgroup_size(THREADS)
fn total(@builtin(global_invocation_id) id: vec3<u32>) {
    let values = call.count * PER_ROW;
    if id.x >= values {
        return;
    }
    var sum = select(0.0, partials[id.x], call.more != 0u);
    for (var segment = 0u; segment < call.segments; segment++) {
        sum += shares[segment * values + id.x];
    }
    partials[id.x] = sum;
}
