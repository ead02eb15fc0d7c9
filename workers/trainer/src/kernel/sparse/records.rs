//! The inner loops of the sparse kernel, on a table laid out as one record a column.
//!
//! With one output the lanes of a vector are columns. With more, they are a record's fields.
//! All pointers here rest on two facts: every column number is at most `table.columns`, the record
//! of zeros, and a whole vector more of zeros follows that.

use super::columns::Row;
use crate::kernel::simd::{MAX_LANES, Vector};
use crate::kernel::step::UpdateRule;
use crate::kernel::touched::TouchedColumns;
use crate::kernel::weight_table::*;

/// Room for the fields of all outputs, in whole vectors.
pub(crate) fn scratch(outputs: usize) -> Vec<f32> {
    vec![0.0; (4 * outputs).next_multiple_of(MAX_LANES)]
}

/// The last, short run of a list, filled up to a whole vector.
#[inline(always)]
fn padded<V: Vector, T: Copy>(tail: &[T], filler: T) -> [T; MAX_LANES] {
    let mut lanes = [filler; MAX_LANES];
    for (index, lane) in lanes[..V::LANES].iter_mut().enumerate() {
        if index < tail.len() {
            *lane = tail[index];
        }
    }
    lanes
}

/// Writes a row's scores, and returns its norm less that of a row of zeros.
#[inline(always)]
pub(crate) fn score<V: Vector>(
    table: &WeightTable,
    row: Row<'_>,
    rule: &UpdateRule<V>,
    scratch: &mut [f32],
    live: &mut [f32],
    snapshot: &mut [f32],
) -> f32 {
    let mut sums = [V::splat(0.0); 3];
    let whole = row.columns.len() / V::LANES * V::LANES;
    for at in (0..whole).step_by(V::LANES) {
        score_lanes(
            table,
            &row.columns[at..],
            &row.values[at..],
            rule,
            &mut sums,
        );
    }
    if whole < row.columns.len() {
        let columns = padded::<V, _>(&row.columns[whole..], table.columns as u32);
        let values = padded::<V, _>(&row.values[whole..], 0.0);
        score_lanes(table, &columns, &values, rule, &mut sums);
    }
    (live[0], snapshot[0]) = (sums[0].sum(), sums[1].sum());

    if table.outputs > 1 {
        scratch.fill(0.0);
        for (column, value) in row.entries() {
            let record = &table.values()[column * table.column_stride..];
            add_scaled::<V>(
                scratch,
                value - record[ORIGIN],
                &record[field(0, 0)..],
                4 * table.outputs,
            );
        }
        for ((fields, live), snapshot) in scratch.chunks_exact(4).zip(live).zip(snapshot) {
            (*live, *snapshot) = (fields[LIVE], fields[SNAPSHOT]);
        }
    }
    sums[2].sum()
}

#[inline(always)]
fn score_lanes<V: Vector>(
    table: &WeightTable,
    columns: &[u32],
    values: &[f32],
    rule: &UpdateRule<V>,
    sums: &mut [V; 3],
) {
    let (columns, values) = (columns[..V::LANES].as_ptr(), values[..V::LANES].as_ptr());
    let (base, stride) = (table.values().as_ptr(), table.column_stride);
    // SAFETY: both slices hold a whole vector, and each column has a record of two quads or more.
    let (column, output, value) = unsafe {
        (
            V::gather_quads(base, columns, stride),
            V::gather_quads(base.add(field(0, 0)), columns, stride),
            V::load(values),
        )
    };
    let value = value.sub(column[ORIGIN]);
    sums[0] = value.mul_add(output[LIVE], sums[0]);
    sums[1] = value.mul_add(output[SNAPSHOT], sums[1]);

    // (value − shift)² − shift². L2 takes most of a rare column's step back, so it counts for less.
    let span = column[SPAN].max(V::splat(0.0).sub(column[SPAN]));
    let shrunk = value
        .mul(column[SCALE])
        .mul(rule.shrink(column[SCALE], span));
    let beyond = value
        .sub(column[SHIFT].add(column[SHIFT]))
        .mul(column[SCALE]);
    sums[2] = shrunk.mul_add(beyond, sums[2]);
}

/// `target += factor × source`, on `length` values and as many more as fill the last vector.
#[inline(always)]
fn add_scaled<V: Vector>(target: &mut [f32], factor: f32, source: &[f32], length: usize) {
    let length = length.next_multiple_of(V::LANES);
    let (target, source) = (target[..length].as_mut_ptr(), source[..length].as_ptr());
    for at in (0..length).step_by(V::LANES) {
        // SAFETY: both slices are `length` long, which is a number of whole vectors.
        unsafe {
            let sum = V::load(source.add(at)).mul_add(V::splat(factor), V::load(target.add(at)));
            sum.store(target.add(at));
        }
    }
}

/// Adds a row times its change for each output to the batch's gradient.
#[inline(always)]
pub(crate) fn accumulate<V: Vector>(
    table: &mut WeightTable,
    row: Row<'_>,
    changes: impl Iterator<Item = f32>,
    scratch: &mut [f32],
    touched: &mut TouchedColumns,
) {
    scratch.fill(0.0);
    for (fields, change) in scratch.chunks_exact_mut(4).zip(changes) {
        fields[BATCH_GRADIENT] = change;
    }
    let (outputs, stride, only_change) =
        (table.outputs, table.column_stride, scratch[BATCH_GRADIENT]);
    let (values, mut count) = (table.values_mut(), touched.count);
    for (column, value) in row.entries() {
        let record = &mut values[column.wrapping_mul(stride)..];
        let head = &mut record[..field(1, 0)];
        // Without a branch, which would be mispredicted half of the time.
        touched.columns[count] = column as u32;
        count += usize::from(head[SPAN] > 0.0);
        head[SPAN] = -head[SPAN].abs();

        let value = value - head[ORIGIN];
        if outputs == 1 {
            head[field(0, BATCH_GRADIENT)] += value * only_change;
        } else {
            add_scaled::<V>(&mut record[field(0, 0)..], value, scratch, 4 * outputs);
        }
    }
    touched.count = count;
}

/// Steps distinct columns: rare ones over their own spans, and common ones over `rows`.
#[inline(always)]
pub(crate) fn step<V: Vector>(
    table: &mut WeightTable,
    columns: &[u32],
    rule: &UpdateRule<V>,
    rows: usize,
) {
    let runs = columns.chunks_exact(V::LANES);
    let tail = runs.remainder();
    for run in runs {
        step_lanes(table, run, rule, rows);
    }
    if !tail.is_empty() {
        step_lanes(
            table,
            &padded::<V, _>(tail, table.columns as u32),
            rule,
            rows,
        );
    }
}

#[inline(always)]
fn step_lanes<V: Vector>(
    table: &mut WeightTable,
    columns: &[u32],
    rule: &UpdateRule<V>,
    rows: usize,
) {
    let (columns, stride) = (columns[..V::LANES].as_ptr(), table.column_stride);
    let base = table.values_mut().as_mut_ptr();
    // SAFETY: the slice holds a whole vector, and each record has a quad and one for each output.
    unsafe {
        let mut column = V::gather_quads(base, columns, stride);
        column[SPAN] = V::splat(0.0).sub(column[SPAN]);
        V::scatter_quads(column, base, columns, stride);
        let span = column[SPAN].max(V::splat(rows as f32));
        for output in 0..table.outputs {
            let base = base.add(field(output, 0));
            let mut fields = V::gather_quads(base, columns, stride);
            (fields[LIVE], fields[MEAN_GRADIENT]) = rule.apply(
                fields[LIVE],
                fields[BATCH_GRADIENT],
                fields[MEAN_GRADIENT],
                column[SCALE],
                span,
            );
            fields[BATCH_GRADIENT] = V::splat(0.0);
            V::scatter_quads(fields, base, columns, stride);
        }
    }
}
