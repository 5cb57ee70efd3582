//! Discovery, feedback, formulas and distance matrices, from their messages and to them.

use qdrant_client::qdrant as pb;
use truenear_core::filter::{Datetime, Key};
use truenear_core::formula::{Curve, Expression, Operator, Variable};
use truenear_core::{cost_of_ids, offload};
use truenear_engine::DistanceMatrix;
use truenear_engine::text::Role;

use super::values::{each, example, id, needed, payload, shard_keys, vector};
use super::{filter, replies};
use crate::error::{Error, Result};
use crate::request::{Example, Feedback, FeedbackStrategy, Matrix, Pair, Rank, Rated};

pub fn discover(pb::DiscoverInput { target, context: given }: pb::DiscoverInput) -> Result<Rank> {
    Ok(Rank::Discover(Some(example(needed("target", target)?)?), context(given.unwrap_or_default())?))
}

pub fn context(pb::ContextInput { pairs }: pb::ContextInput) -> Result<Vec<Pair>> {
    let pair = |pb::ContextInputPair { positive, negative }| {
        Ok(Pair {
            positive: example(needed("positive", positive)?)?,
            negative: example(needed("negative", negative)?)?,
        })
    };
    each(pairs, pair)
}

/// From the members of the older message.
pub fn older_discover(
    target: Option<pb::TargetVector>,
    context: Vec<pb::ContextExamplePair>,
) -> Result<Rank> {
    let read = |given: Option<pb::VectorExample>| match needed("example", given.and_then(|it| it.example))? {
        pb::vector_example::Example::Id(given) => id(given).map(Example::Id),
        pb::vector_example::Example::Vector(given) => vector(given, Role::Query).map(Example::Vector),
    };
    let target = target.map(|it| read(it.target.map(|pb::target_vector::Target::Single(one)| one)));
    let pair =
        |it: pb::ContextExamplePair| Ok(Pair { positive: read(it.positive)?, negative: read(it.negative)? });
    Ok(Rank::Discover(target.transpose()?, each(context, pair)?))
}

pub fn feedback(
    pb::RelevanceFeedbackInput { target, feedback, strategy }: pb::RelevanceFeedbackInput,
) -> Result<Rank> {
    let pb::feedback_strategy::Variant::Naive(pb::NaiveFeedbackStrategy { a, b, c }) =
        needed("strategy", strategy.and_then(|strategy| strategy.variant))?;
    let rated = |it: pb::FeedbackItem| {
        Ok(Rated { example: example(needed("example", it.example)?)?, score: it.score })
    };
    Ok(Rank::Feedback(Feedback {
        target: example(needed("target", target)?)?,
        feedback: each(feedback, rated)?,
        strategy: FeedbackStrategy::Naive { a, b, c },
    }))
}

pub fn formula(pb::Formula { expression: given, defaults }: pb::Formula) -> Result<Rank> {
    Ok(Rank::Formula(expression(needed("expression", given)?)?, Some(payload(&defaults))))
}

/// The decoder bounds the depth.
fn expression(given: pb::Expression) -> Result<Expression> {
    use pb::expression::Variant as Kind;
    let operation = |operator, operands| Ok(Expression::Operation(operator, each(operands, expression)?));
    let of_two = |operator, operands: [Option<Box<pb::Expression>>; 2]| {
        operation(operator, operands.into_iter().flatten().map(|operand| *operand).collect())
    };
    let decay = |curve, pb::DecayParamsExpression { x, target, scale, midpoint }| {
        let (x, target) = (expression(*needed("x", x)?)?, target.map(|it| expression(*it)).transpose()?);
        Ok(Expression::decay(curve, x, target, scale.map(f64::from), midpoint.map(f64::from)))
    };
    match needed("expression", given.variant)? {
        Kind::Constant(value) => Ok(Expression::Constant(value.into())),
        Kind::Variable(name) => Ok(Expression::Variable(Variable::parse(&name)?)),
        Kind::Condition(condition) => filter::condition(condition).map(Expression::condition),
        Kind::GeoDistance(it) => Ok(Expression::Distance(filter::place(it.origin)?, Key::parse(&it.to)?)),
        Kind::Datetime(text) => Datetime::parse(&text).map(Expression::instant).ok_or_else(|| {
            Error::malformed("`datetime`", "expected a datetime such as 2024-05-17T09:30:00Z")
        }),
        Kind::DatetimeKey(key) => Ok(Expression::Datetime(Key::parse(&key)?)),
        Kind::Sum(it) => operation(Operator::Sum, it.sum),
        Kind::Mult(it) => operation(Operator::Mult, it.mult),
        Kind::Max(it) => operation(Operator::Max, it.max),
        Kind::Min(it) => operation(Operator::Min, it.min),
        Kind::Neg(operand) => operation(Operator::Neg, vec![*operand]),
        Kind::Abs(operand) => operation(Operator::Abs, vec![*operand]),
        Kind::Sqrt(operand) => operation(Operator::Sqrt, vec![*operand]),
        Kind::Exp(operand) => operation(Operator::Exp, vec![*operand]),
        Kind::Log10(operand) => operation(Operator::Log10, vec![*operand]),
        Kind::Ln(operand) => operation(Operator::Ln, vec![*operand]),
        Kind::Acosh(operand) => operation(Operator::Acosh, vec![*operand]),
        Kind::Pow(it) => of_two(Operator::Pow, [it.base, it.exponent]),
        Kind::Div(it) => {
            of_two(Operator::Div { by_zero: it.by_zero_default.map(f64::from) }, [it.left, it.right])
        }
        Kind::LinDecay(it) => decay(Curve::Linear, *it),
        Kind::ExpDecay(it) => decay(Curve::Exponential, *it),
        Kind::GaussDecay(it) => decay(Curve::Gaussian, *it),
    }
}

pub fn matrix(request: pb::SearchMatrixPoints) -> Result<Matrix> {
    Ok(Matrix {
        filter: filter::read(request.filter)?,
        sample: request.sample,
        limit: request.limit,
        using: request.using,
        shard_key: shard_keys(request.shard_key_selector)?,
    })
}

pub fn pairs(matrix: &DistanceMatrix) -> pb::SearchMatrixPairs {
    let id = |place: u32| Some(replies::id(matrix.ids.at(place as usize)));
    let pairs =
        matrix.entries.iter().map(|&(a, b, score)| pb::SearchMatrixPair { a: id(a), b: id(b), score });
    pb::SearchMatrixPairs { pairs: offload(cost_of_ids(4 * matrix.entries.len()), || pairs.collect()) }
}

pub fn offsets(DistanceMatrix { ids, entries }: &DistanceMatrix) -> pb::SearchMatrixOffsets {
    offload(cost_of_ids(entries.len()), || pb::SearchMatrixOffsets {
        offsets_row: entries.iter().map(|entry| entry.0.into()).collect(),
        offsets_col: entries.iter().map(|entry| entry.1.into()).collect(),
        scores: entries.iter().map(|entry| entry.2).collect(),
        ids: ids.iter().map(replies::id).collect(),
    })
}
