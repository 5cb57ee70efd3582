//! Compiles a predicate for the stack machines in `kernels/search/mask.cuh` and `kernels/wgsl/masks/combine.wgsl`.

use truenear_core::{Predicate, Words};

/// A set with no more runs of consecutive values than this is quicker to test as ranges than to search.
const RUNS_MAX: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u16)]
pub enum Op {
    Constant,
    Bit,
    Range,
    WideRange,
    OneOf,
    Labels,
    Not,
    And,
    Or,
    StartCount,
    Count,
    Reach,
}

impl Op {
    /// Each with its name in the kernels.
    pub const NAMED: [(&str, Self); 12] = [
        ("CONSTANT", Self::Constant),
        ("BIT", Self::Bit),
        ("RANGE", Self::Range),
        ("WIDE_RANGE", Self::WideRange),
        ("ONE_OF", Self::OneOf),
        ("LABELS", Self::Labels),
        ("NOT", Self::Not),
        ("AND", Self::And),
        ("OR", Self::Or),
        ("START_COUNT", Self::StartCount),
        ("COUNT", Self::Count),
        ("REACH", Self::Reach),
    ];
}

#[derive(Debug, Clone, Copy)]
pub struct Step<'a> {
    pub op: Op,
    pub column: Option<&'a Words>,
    pub list: Option<&'a [u32]>,
    pub low: u64,
    pub high: u64,
    pub counter_bits: u32,
}

#[derive(Debug, Default)]
pub struct Program<'a> {
    pub steps: Vec<Step<'a>>,
    /// Stack entries that it needs, which grow with the logarithm of its size rather than with its nesting.
    pub depth: u32,
}

impl<'a> Step<'a> {
    fn of(op: Op) -> Self {
        Self { op, column: None, list: None, low: 0, high: 0, counter_bits: 0 }
    }
}

impl<'a> Program<'a> {
    pub fn compile(predicate: &'a Predicate) -> Self {
        let constant = |value: bool| Self::leaf(Step { low: value.into(), ..Step::of(Op::Constant) });
        let on = |op, column| Step { column: Some(column), ..Step::of(op) };
        match predicate {
            Predicate::Const(value) => constant(*value),
            Predicate::Bit(bits) => Self::leaf(on(Op::Bit, bits)),
            Predicate::Range { min, max, .. } if min > max => constant(false),
            Predicate::WideRange { min, max, .. } if min > max => constant(false),
            Predicate::Range { column, min, max } => {
                Self::leaf(Step { low: (*min).into(), high: (*max).into(), ..on(Op::Range, column) })
            }
            Predicate::WideRange { column, min, max } => {
                Self::leaf(Step { low: *min, high: *max, ..on(Op::WideRange, column) })
            }
            Predicate::OneOf { column, values } => {
                let runs = values.chunk_by(|a, b| b - a == 1);
                if runs.clone().nth(RUNS_MAX).is_some() {
                    return Self::leaf(Step { list: Some(values), ..on(Op::OneOf, column) });
                }
                let range = |run: &[u32]| {
                    Self::leaf(Step {
                        low: run[0].into(),
                        high: run[run.len() - 1].into(),
                        ..on(Op::Range, column)
                    })
                };
                Self::join(runs.map(range).collect(), None, Step::of(Op::Or))
                    .unwrap_or_else(|| constant(false))
            }
            Predicate::Labels(labels) => Self::leaf(Step { list: Some(labels), ..Step::of(Op::Labels) }),
            Predicate::Shared(inner) => Self::compile(inner),
            Predicate::Not(inner) => Self::compile(inner).then(Step::of(Op::Not)),
            Predicate::All(parts) => {
                Self::fold(parts, None, Step::of(Op::And)).unwrap_or_else(|| constant(true))
            }
            Predicate::Any(parts) => {
                Self::fold(parts, None, Step::of(Op::Or)).unwrap_or_else(|| constant(false))
            }
            Predicate::AtLeast { count, of } if *count as usize > of.len() => constant(false),
            Predicate::AtLeast { count, of } => {
                let counting =
                    |op| Step { counter_bits: (of.len() + 1).next_power_of_two().ilog2(), ..Step::of(op) };
                let counter = Self::fold(of, Some(counting(Op::StartCount)), counting(Op::Count));
                counter.map_or_else(
                    || constant(true),
                    |c| c.then(Step { low: (*count).into(), ..counting(Op::Reach) }),
                )
            }
        }
    }

    fn leaf(step: Step<'a>) -> Self {
        Self { steps: vec![step], depth: 1 }
    }

    fn then(mut self, step: Step<'a>) -> Self {
        self.steps.push(step);
        self
    }

    fn fold(parts: &'a [Predicate], start: Option<Step<'a>>, join: Step<'a>) -> Option<Self> {
        Self::join(parts.iter().map(Self::compile).collect(), start, join)
    }

    /// Runs the deepest part first, while the stack holds nothing else.
    fn join(mut parts: Vec<Self>, start: Option<Step<'a>>, join: Step<'a>) -> Option<Self> {
        parts.sort_by_key(|part| part.depth);
        let mut whole = parts.pop()?;
        let held = start.map_or(1, |start| start.counter_bits);
        whole.steps.extend(start);
        whole.depth = whole.depth.max(held);
        for part in parts {
            whole.depth = whole.depth.max(held + part.depth);
            whole.steps.extend(part.steps);
            whole.steps.push(join);
        }
        Some(whole)
    }
}
