//! Score formulas: arithmetic on a point's scores in its prefetches, and on its payload.

mod eval;
mod parse;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

pub use self::eval::Inputs;
use crate::filter::{Condition, GeoPoint, Json, Key};
use crate::limits::{FORMULA_PARTS_MAX, NESTING_MAX};
use crate::{Filter, FilterError, Quoted, RequestError};

#[derive(Debug, Clone)]
pub enum Expression {
    Constant(f64),
    Variable(Variable),
    /// The datetime under a key, in seconds since 1970.
    Datetime(Key),
    /// In metres, to the nearest place under a key.
    Distance(GeoPoint, Key),
    /// 1 if the point passes, and else 0.
    Condition(Arc<Filter>),
    Operation(Operator, Vec<Expression>),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Variable {
    /// The point's score in the prefetch at this place.
    Score(usize),
    /// The number under a key.
    Payload(Key),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Operator {
    Sum,
    Mult,
    Max,
    Min,
    Neg,
    Abs,
    Sqrt,
    Exp,
    Log10,
    Ln,
    Acosh,
    /// Of a base and an exponent.
    Pow,
    Div {
        by_zero: Option<f64>,
    },
    /// Of a value and its target. It is 1 where they are equal, and `midpoint` where they are `scale` apart.
    Decay {
        curve: Curve,
        scale: f64,
        midpoint: f64,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Curve {
    Linear,
    Exponential,
    Gaussian,
}

/// A valid expression, with the defaults of its variables.
#[derive(Debug)]
pub struct Formula {
    expression: Expression,
    defaults: HashMap<Variable, Value>,
    conditions: Vec<Arc<Filter>>,
    /// The top-level members of a payload that it reads.
    roots: Vec<String>,
}

/// A default, as each kind of value that it may be.
#[derive(Debug)]
struct Value {
    number: Option<f64>,
    seconds: Option<f64>,
    place: Option<GeoPoint>,
}

fn unusable(problem: impl ToString) -> RequestError {
    RequestError::Unusable { what: "the formula", problem: problem.to_string() }
}

impl Variable {
    /// Reads `$score`, `$score[1]` or a payload key.
    pub fn parse(text: &str) -> Result<Self, FilterError> {
        let Some(rest) = text.strip_prefix("$score") else { return Key::parse(text).map(Self::Payload) };
        let digits = if rest.is_empty() {
            Some("0")
        } else {
            rest.strip_prefix('[').and_then(|it| it.strip_suffix(']'))
        };
        let place = digits.filter(|digits| !digits.starts_with('+')).and_then(|digits| digits.parse().ok());
        place.map(Self::Score).ok_or_else(|| {
            FilterError::invalid(format!("{} is neither `$score` nor one such as `$score[1]`", Quoted(text)))
        })
    }
}

impl Expression {
    pub fn condition(condition: Condition) -> Self {
        Self::Condition(Arc::new(Filter { must: vec![condition], ..Filter::default() }))
    }

    /// What is not given has its usual value.
    pub fn decay(
        curve: Curve,
        x: Self,
        target: Option<Self>,
        scale: Option<f64>,
        midpoint: Option<f64>,
    ) -> Self {
        let decay = Operator::Decay { curve, scale: scale.unwrap_or(1.0), midpoint: midpoint.unwrap_or(0.5) };
        Self::Operation(decay, vec![x, target.unwrap_or(Self::Constant(0.0))])
    }

    /// The filters of its conditions, at any depth.
    pub fn conditions_mut(&mut self) -> Vec<&mut Arc<Filter>> {
        match self {
            Self::Condition(filter) => vec![filter],
            Self::Operation(_, operands) => operands.iter_mut().flat_map(Self::conditions_mut).collect(),
            _ => Vec::new(),
        }
    }
}

impl Operator {
    fn check(self, operands: usize) -> Result<(), &'static str> {
        let require = |holds: bool, problem| if holds { Ok(()) } else { Err(problem) };
        match self {
            Self::Sum | Self::Mult => Ok(()),
            Self::Max | Self::Min => require(operands > 0, "`max` and `min` need an operand"),
            Self::Pow | Self::Div { .. } => require(operands == 2, "`pow` and `div` need two operands"),
            Self::Decay { curve, scale, midpoint } => {
                require(operands == 2, "a decay needs a value and a target")?;
                require(scale > 0.0 && scale.is_finite(), "a decay's `scale` must be positive")?;
                if curve == Curve::Linear {
                    require(
                        (0.0..=1.0).contains(&midpoint),
                        "a linear decay's `midpoint` must be from 0 to 1",
                    )
                } else {
                    require(
                        0.0 < midpoint && midpoint < 1.0,
                        "a decay's `midpoint` must be above 0 and below 1",
                    )
                }
            }
            _ => require(operands == 1, "a function needs one operand"),
        }
    }
}

impl Formula {
    /// `defaults` is the JSON text of an object, with a value for each variable that a point may lack.
    pub fn new(expression: Expression, defaults: Option<&str>) -> Result<Self, RequestError> {
        let (mut conditions, mut roots) = (Vec::new(), Vec::new());
        let (mut pending, mut parts) = (vec![(&expression, 1)], 0);
        while let Some((part, depth)) = pending.pop() {
            parts += 1;
            RequestError::check_limit("the number of parts in the formula", parts, FORMULA_PARTS_MAX)?;
            RequestError::check_limit("the depth of the formula", depth, NESTING_MAX)?;
            match part {
                Expression::Constant(_) | Expression::Variable(Variable::Score(_)) => {}
                Expression::Variable(Variable::Payload(key))
                | Expression::Datetime(key)
                | Expression::Distance(_, key) => roots.push(key.root().to_owned()),
                Expression::Condition(filter) => conditions.push(filter.clone()),
                Expression::Operation(operator, operands) => {
                    operator.check(operands.len()).map_err(unusable)?;
                    pending.extend(operands.iter().map(|operand| (operand, depth + 1)));
                }
            }
        }
        // Together they have the limits of one filter.
        let must = conditions.iter().flat_map(|filter| filter.conditions()).cloned().collect();
        Filter { must, ..Filter::default() }
            .validate()
            .map_err(|error| unusable(format!("a condition: {error}")))?;
        roots.sort_unstable();
        roots.dedup();
        let defaults = defaults.map(parse::defaults).transpose()?.unwrap_or_default();
        Ok(Self { expression, defaults, conditions, roots })
    }

    pub fn conditions(&self) -> &[Arc<Filter>] {
        &self.conditions
    }

    pub fn reads_payloads(&self) -> bool {
        !self.roots.is_empty()
    }

    /// The part of a stored payload that it reads.
    pub fn read<'a>(&self, payload: &'a [u8]) -> Json<'a> {
        Json::of_stored(payload, &|name| self.roots.binary_search_by(|root| root.as_str().cmp(name)).is_ok())
    }
}
