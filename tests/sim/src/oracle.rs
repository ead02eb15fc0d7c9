//! What each call must return, worked out one number at a time with none of the protocol's code.

use std::collections::HashMap;

use half::{bf16, f16};
use wiresum_protocol::Rank;
use wiresum_protocol::encoding::{BLOCK_LEN, Call, Collective, Op, Type};

use crate::scenario::Run;
use crate::values::{InputKind, Inputs};

/// Checks one run's results.
pub(crate) struct Oracle {
    pub inputs: Inputs,
    /// By rank, the calls that it means to make.
    calls: HashMap<Rank, Vec<(Call, InputKind)>>,
    /// By call, the whole result, of which each rank gets its share.
    expected: HashMap<usize, (Call, Vec<u8>)>,
}

impl Oracle {
    pub fn new(run: &Run, seed: u64) -> Oracle {
        let processes = run.processes.iter().rev();
        Oracle {
            inputs: Inputs { seed },
            calls: processes.map(|p| (p.rank, p.calls().collect())).collect(),
            expected: HashMap::new(),
        }
    }

    /// Checks what `rank` of `ranks` got from the call with this index.
    pub fn check(
        &mut self,
        rank: Rank,
        ranks: u16,
        index: usize,
        result: &[u8],
    ) -> Result<(), String> {
        if !self.expected.contains_key(&index) {
            let (call, inputs) = self
                .agreed_call(ranks, index)
                .ok_or("the ranks did not all make this call")?;
            let whole =
                whole_result(call, &inputs, result).map_err(|why| format!("{call}: {why}"))?;
            self.expected.insert(index, (call, whole));
        }
        let (call, whole) = &self.expected[&index];
        let share = match call.collective {
            Collective::Reduce { root, .. } if root != rank.index() => &[],
            Collective::ReduceScatter(_) => {
                let part = whole.len() / usize::from(ranks);
                &whole[rank.index() * part..][..part]
            }
            _ => &whole[..],
        };
        same(result, share).map_err(|why| format!("{call}: {why}"))
    }

    /// The call and each rank's input, if all make the same calls up to this one.
    fn agreed_call(&self, ranks: u16, index: usize) -> Option<(Call, Vec<Vec<u8>>)> {
        let history = |rank| self.calls.get(&rank)?.get(..=index);
        let first = history(Rank(0))?;
        let input = |rank| {
            let own = history(rank)?;
            let (call, values) = own[index];
            let agrees = own.iter().zip(first).all(|(a, b)| a.0 == b.0);
            agrees.then(|| self.inputs.of(rank, index, call, values))
        };
        let inputs = (0..ranks).map(Rank).map(input).collect::<Option<_>>()?;
        Some((first[index].0, inputs))
    }
}

/// A block-scaled sum has no one right value. The `first` that a rank gets must be near enough,
/// and the others must have the same bits.
fn whole_result(call: Call, inputs: &[Vec<u8>], first: &[u8]) -> Result<Vec<u8>, String> {
    Ok(match call.collective {
        Collective::AllReduce(op)
        | Collective::Reduce { op, .. }
        | Collective::ReduceScatter(op) => reduce(call.element, op, inputs),
        Collective::BlockSum => {
            within_bound(call.element, first, inputs).map(|()| first.to_vec())?
        }
        Collective::Broadcast { root } => inputs[root].clone(),
        Collective::AllGather | Collective::Barrier => inputs.concat(),
    })
}

fn same(result: &[u8], expected: &[u8]) -> Result<(), String> {
    if result == expected {
        return Ok(());
    }
    match result.iter().zip(expected).position(|(a, b)| a != b) {
        Some(at) => Err(format!("byte {at} is {}, not {}", result[at], expected[at])),
        None => Err("the length is wrong".to_owned()),
    }
}

/// The bits of the element at `index`.
fn bits(element: Type, vector: &[u8], index: usize) -> u64 {
    match element.width() {
        1 => vector[index].into(),
        2 => u16::from_le_bytes(vector.as_chunks().0[index]).into(),
        4 => u32::from_le_bytes(vector.as_chunks().0[index]).into(),
        _ => u64::from_le_bytes(vector.as_chunks().0[index]),
    }
}

fn reduce(element: Type, op: Op, inputs: &[Vec<u8>]) -> Vec<u8> {
    if matches!(element, Type::F16 | Type::BF16) && inputs.len() > 1 {
        return reduce_halves(element, op, inputs);
    }
    let width = element.width();
    let logical = matches!(op, Op::LogicalAnd | Op::LogicalOr | Op::LogicalXor);
    let reduced = (0..inputs[0].len() / width).map(|index| {
        let column = inputs.iter().map(|input| bits(element, input, index));
        let column = column.map(|x| if logical { u64::from(x != 0) } else { x });
        column.reduce(|a, b| match element {
            Type::F32 | Type::F64 => combine_floats(element, op, a, b),
            _ => combine_integers(element, op, a, b),
        })
    });
    let bytes = |x: u64| x.to_le_bytes().into_iter().take(width);
    reduced.flatten().flat_map(bytes).collect()
}

/// They are combined as `f32`, and rounded once.
fn reduce_halves(element: Type, op: Op, inputs: &[Vec<u8>]) -> Vec<u8> {
    let widen = |&bytes: &[u8; 2]| match element {
        Type::F16 => f16::from_le_bytes(bytes).to_f32().to_le_bytes(),
        _ => bf16::from_le_bytes(bytes).to_f32().to_le_bytes(),
    };
    let narrow = |&bytes: &[u8; 4]| match element {
        Type::F16 => f16::from_f32(f32::from_le_bytes(bytes)).to_le_bytes(),
        _ => bf16::from_f32(f32::from_le_bytes(bytes)).to_le_bytes(),
    };
    let singles = |input: &Vec<u8>| input.as_chunks().0.iter().flat_map(widen).collect();
    let result = reduce(Type::F32, op, &Vec::from_iter(inputs.iter().map(singles)));
    result.as_chunks().0.iter().flat_map(narrow).collect()
}

fn combine_integers(element: Type, op: Op, a: u64, b: u64) -> u64 {
    let value = |x: &u64| match element {
        Type::I8 => i128::from(*x as i8),
        Type::I16 => i128::from(*x as i16),
        Type::I32 => i128::from(*x as i32),
        Type::I64 => i128::from(*x as i64),
        _ => i128::from(*x),
    };
    match op {
        Op::Sum => a.wrapping_add(b),
        Op::Product => a.wrapping_mul(b),
        Op::Min => std::cmp::min_by_key(a, b, value),
        Op::Max => std::cmp::max_by_key(a, b, value),
        Op::BitAnd => a & b,
        Op::BitOr => a | b,
        Op::BitXor => a ^ b,
        Op::LogicalAnd => u64::from(a + b == 2),
        Op::LogicalOr => u64::from(a + b >= 1),
        Op::LogicalXor => u64::from(a + b == 1),
        _ => unimplemented!("the oracle does not know {op:?}"),
    }
}

fn float(element: Type, bits: u64) -> f64 {
    match element {
        Type::F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

/// An `f64` is wide enough that a sum or product of two `f32`, rounded twice, comes out right.
fn combine_floats(element: Type, op: Op, a: u64, b: u64) -> u64 {
    let (a, b) = (float(element, a), float(element, b));
    let a_is_less = a < b || (a == b && a.is_sign_negative());
    let result = match op {
        _ if a.is_nan() || b.is_nan() => f64::NAN,
        Op::Sum => a + b,
        Op::Product => a * b,
        Op::Min | Op::Max if a_is_less == (op == Op::Min) => a,
        _ => b,
    };
    match (element, result.is_nan()) {
        (Type::F32, true) => 0x7fc0_0000,
        (Type::F32, false) => (result as f32).to_bits().into(),
        (_, true) => 0x7ff8 << 48,
        (_, false) => result.to_bits(),
    }
}

fn within_bound(element: Type, result: &[u8], inputs: &[Vec<u8>]) -> Result<(), String> {
    let size = BLOCK_LEN * element.width();
    for (block, result) in result.chunks(size).enumerate() {
        let part = |input: &Vec<u8>| input[block * size..][..result.len()].to_vec();
        let inputs: Vec<_> = inputs.iter().map(part).collect();
        check_block(element, result, &inputs).map_err(|why| format!("block {block}: {why}"))?;
    }
    Ok(())
}

fn check_block(element: Type, result: &[u8], inputs: &[Vec<u8>]) -> Result<(), String> {
    let indices = 0..result.len() / element.width();
    let read = move |vector: &[u8], index| float(element, bits(element, vector, index));
    let column = |index| inputs.iter().map(move |input| read(input, index));
    if !indices.clone().flat_map(column).all(f64::is_finite) {
        return same(result, &reduce(element, Op::Sum, inputs));
    }
    let magnitudes = indices.clone().flat_map(column).map(f64::abs);
    let largest = magnitudes.fold(f64::MIN_POSITIVE, f64::max);
    let (epsilon, tiniest, most) = match element {
        Type::F32 => (f32::EPSILON.into(), float(element, 1), f32::MAX.into()),
        _ => (f64::EPSILON, float(element, 1), f64::MAX),
    };
    // All in units of `largest`, so that nothing overflows.
    let bound = (inputs.len() as f64).powi(2) / 2f64.powi(31) * 1.000_01 + tiniest / largest;
    for index in indices {
        let (got, exact) = (read(result, index), column(index).map(|x| x / largest));
        let exact: f64 = exact.sum();
        let allowed = bound + epsilon * exact.abs();
        let overflows = got.is_infinite() && exact * got.signum() + allowed >= most / largest;
        if !(overflows || (got / largest - exact).abs() <= allowed) {
            return Err(format!("number {index} is {got}, not {}", exact * largest));
        }
    }
    Ok(())
}
