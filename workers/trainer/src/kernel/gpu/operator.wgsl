// The products of a block of the design matrix, in f64. `operator.rs` appends the constants.
// Each thread takes four outputs.

enable wgpu_f64;

// The twin of `DispatchArgs` in operator.rs.
struct DispatchArgs {
    lines: u32,
    span: u32,
    segment_length: u32,
    squared: u32,
}

var<immediate> call: DispatchArgs;

// Span × outputs.
@group(0) @binding(0) var<storage, read> input: array<f64>;
// Segments × lines × outputs.
@group(0) @binding(1) var<storage, read_write> output: array<f64>;
// Each value is the sum of WORDS floats.
@group(0) @binding(2) var<storage, read> values: array<f32>;
// Sparse only: each value's place in the span, and where each line starts.
@group(0) @binding(3) var<storage, read> indices: array<u32>;
@group(0) @binding(4) var<storage, read> offsets: array<u32>;

fn term(at: u32, index: u32, outputs: vec4<u32>) -> vec4<f64> {
    var value = f64(values[at * WORDS]);
    if WORDS == 2u {
        value += f64(values[at * WORDS + 1u]);
    }
    if call.squared != 0u {
        value *= value;
    }
    let places = index * OUTPUTS + outputs;
    if OUTPUTS == 1u {
        return vec4(value * input[places.x]);
    }
    return value * vec4(input[places.x], input[places.y], input[places.z], input[places.w]);
}

// The last output stands in for those beyond it.
fn outputs_of(group: u32) -> vec4<u32> {
    return min(4u * group + vec4(0u, 1u, 2u, 3u), vec4(OUTPUTS - 1u));
}

fn store(line: u32, outputs: vec4<u32>, sum: vec4<f64>) {
    let at = line * OUTPUTS + outputs;
    output[at.w] = sum.w;
    output[at.z] = sum.z;
    output[at.y] = sum.y;
    output[at.x] = sum.x;
}

var<workgroup> sums: array<vec4<f64>, THREADS>;

// A workgroup takes one line (x and y), whose values lie together.
@compute @workgroup_size(THREADS)
fn along(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) me: u32) {
    let line = group.y * GRID + group.x;
    if line >= call.lines {
        return;
    }
    var start = line * call.span;
    var end = start + call.span;
    if SPARSE == 1u {
        start = offsets[line];
        end = offsets[line + 1u];
    }
    let outputs = outputs_of(group.z);
    var sum = vec4<f64>();
    for (var at = start + me; at < end; at += THREADS) {
        var index = at - start;
        if SPARSE == 1u {
            index = indices[at];
        }
        sum += term(at, index, outputs);
    }
    sums[me] = sum;
    workgroupBarrier();
    if me < 8u {
        for (var other = me + 8u; other < THREADS; other += 8u) {
            sum += sums[other];
        }
        sums[me] = sum;
    }
    workgroupBarrier();
    if me == 0u {
        for (var other = 1u; other < 8u; other++) {
            sum += sums[other];
        }
        store(line, outputs, sum);
    }
}

// A thread takes one column of a dense block (x) through one segment of its rows (y).
@compute @workgroup_size(THREADS)
fn across(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= call.lines {
        return;
    }
    let outputs = outputs_of(id.z);
    let start = id.y * call.segment_length;
    let end = min(start + call.segment_length, call.span);
    var sum = vec4<f64>();
    for (var row = start; row < end; row++) {
        sum += term(row * call.lines + id.x, row, outputs);
    }
    store(id.y * call.lines + id.x, outputs, sum);
}
