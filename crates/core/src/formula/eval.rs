//! What a formula gives for one point. It is worked out in float64, and rounded once.

use std::sync::Arc;

use super::{Curve, Expression, Formula, Operator, Value, Variable};
use crate::filter::{Datetime, Json, Key, Number};
use crate::{Filter, Quoted};

/// What a formula may ask about a point.
pub struct Inputs<'a> {
    /// One for each prefetch, if that found the point.
    pub scores: &'a [Option<f32>],
    pub payload: &'a Json<'a>,
    /// Tests one of the formula's conditions.
    pub passes: &'a dyn Fn(&Arc<Filter>) -> bool,
}

/// A value, or why there is none.
type Evaluated = Result<f64, String>;

pub(super) fn number_of(json: &Json) -> Option<f64> {
    json.as_number().map(Number::to_f64)
}

pub(super) fn seconds_of(json: &Json) -> Option<f64> {
    json.as_datetime().map(Datetime::seconds)
}

impl Formula {
    /// The point's score, or why it has none.
    pub fn score(&self, point: &Inputs) -> Result<f32, String> {
        let score = self.value(&self.expression, point)?;
        // Adding zero makes the two zeros equal.
        Some(score as f32 + 0.0)
            .filter(|score| score.is_finite())
            .ok_or_else(|| format!("its score, {score:e}, is not a finite float32"))
    }

    fn value(&self, expression: &Expression, point: &Inputs) -> Evaluated {
        match expression {
            Expression::Constant(value) => Ok(*value),
            Expression::Variable(variable @ Variable::Score(place)) => {
                let score = point.scores.get(*place).copied().flatten().map(f64::from);
                Ok(score.or_else(|| self.defaults.get(variable)?.number).unwrap_or(0.0))
            }
            Expression::Variable(Variable::Payload(key)) => {
                self.under(key, point, "one number", |all| only(all).and_then(number_of), |it| it.number)
            }
            Expression::Datetime(key) => {
                self.under(key, point, "one datetime", |all| only(all).and_then(seconds_of), |it| it.seconds)
            }
            Expression::Distance(origin, key) => {
                let nearest = |all: &[&Json]| {
                    all.iter()
                        .try_fold(f64::MAX, |least, it| Some(least.min(origin.metres_to(it.as_geo_point()?))))
                };
                self.under(key, point, "a place", nearest, |it| Some(origin.metres_to(it.place?)))
            }
            Expression::Condition(filter) => Ok(u8::from((point.passes)(filter)).into()),
            Expression::Operation(operator, operands) => {
                operator.apply(operands.iter().map(|operand| self.value(operand, point)))
            }
        }
    }

    /// Reads the values under a key, or its default if there are only nulls.
    fn under(
        &self,
        key: &Key,
        point: &Inputs,
        kind: &str,
        read: impl FnOnce(&[&Json]) -> Option<f64>,
        read_default: impl FnOnce(&Value) -> Option<f64>,
    ) -> Evaluated {
        let mut values = Vec::new();
        key.each_element(point.payload, |value| values.extend(Some(value).filter(|it| !it.is_null())));
        let name = || Quoted(&key.to_string()).to_string();
        if !values.is_empty() {
            return read(&values).ok_or_else(|| format!("what it has under {} is not {kind}", name()));
        }
        let default = self.defaults.get(&Variable::Payload(key.clone()));
        let default = default
            .ok_or_else(|| format!("it has nothing under {}; give that key a value in `defaults`", name()))?;
        read_default(default).ok_or_else(|| format!("the value of {} in `defaults` is not {kind}", name()))
    }
}

fn only<'a>(values: &[&'a Json<'a>]) -> Option<&'a Json<'a>> {
    if let [value] = values { Some(value) } else { None }
}

impl Operator {
    /// A product stops at a zero, and so does a quotient at a zero dividend. So a condition can guard what follows it.
    fn apply(self, mut operands: impl Iterator<Item = Evaluated>) -> Evaluated {
        let mut next = || operands.next().expect("operands were counted");
        let finite = |value: f64, call: std::fmt::Arguments| {
            if value.is_finite() { Ok(value) } else { Err(format!("{call} is not a finite number")) }
        };
        let call =
            |name: &str, function: fn(f64) -> f64, x: f64| finite(function(x), format_args!("{name}({x:?})"));
        match self {
            Self::Sum => operands.sum(),
            Self::Mult => {
                let mut product = 1.0;
                for factor in operands {
                    match factor? {
                        0.0 => return Ok(0.0),
                        factor => product *= factor,
                    }
                }
                Ok(product)
            }
            Self::Max => operands.try_fold(f64::NEG_INFINITY, |most, it| Ok(most.max(it?))),
            Self::Min => operands.try_fold(f64::INFINITY, |least, it| Ok(least.min(it?))),
            Self::Neg => Ok(-next()?),
            Self::Abs => Ok(next()?.abs()),
            Self::Sqrt => call("sqrt", f64::sqrt, next()?),
            Self::Exp => call("exp", f64::exp, next()?),
            Self::Log10 => call("log10", f64::log10, next()?),
            Self::Ln => call("ln", f64::ln, next()?),
            Self::Acosh => call("acosh", f64::acosh, next()?),
            Self::Pow => {
                let (base, exponent) = (next()?, next()?);
                finite(base.powf(exponent), format_args!("pow({base:?}, {exponent:?})"))
            }
            Self::Div { by_zero } => match next()? {
                0.0 => Ok(0.0),
                left => match (next()?, by_zero) {
                    (0.0, Some(default)) => Ok(default),
                    (right, _) => finite(left / right, format_args!("{left:?} / {right:?}")),
                },
            },
            Self::Decay { curve, scale, midpoint } => {
                let scales = (next()? - next()?).abs() / scale;
                Ok(match curve {
                    Curve::Linear => (1.0 - (1.0 - midpoint) * scales).max(0.0),
                    Curve::Exponential => midpoint.powf(scales),
                    Curve::Gaussian => midpoint.powf(scales * scales),
                })
            }
        }
    }
}
