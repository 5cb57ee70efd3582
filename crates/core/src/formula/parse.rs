//! Reads a formula's JSON form.

use std::collections::HashMap;

use super::eval::{number_of, seconds_of};
use super::{Curve, Expression, Operator, Value, Variable, unusable};
use crate::filter::parse::{Object, Parsed, Parser, datetime, expected, geo_point, key, list, number};
use crate::filter::{Datetime, Json};
use crate::{FilterError, Quoted, RequestError};

const NAMES: [&str; 19] = [
    "sum",
    "mult",
    "max",
    "min",
    "neg",
    "abs",
    "sqrt",
    "exp",
    "log10",
    "ln",
    "acosh",
    "pow",
    "div",
    "lin_decay",
    "exp_decay",
    "gauss_decay",
    "geo_distance",
    "datetime",
    "datetime_key",
];

impl Expression {
    pub fn parse(json: &str) -> Result<Self, RequestError> {
        read(json, "formula", |json| expression(json, Parser::NATIVE))
    }

    /// The same, with conditions as [`Filter::parse_qdrant`](crate::Filter::parse_qdrant) reads them.
    pub fn parse_qdrant(json: &str) -> Result<Self, RequestError> {
        read(json, "formula", |json| expression(json, Parser::QDRANT))
    }

    pub fn instant(datetime: Datetime) -> Self {
        Self::Constant(datetime.seconds())
    }
}

fn read<T>(json: &str, member: &str, read: impl FnOnce(&Json) -> Parsed<T>) -> Result<T, RequestError> {
    Json::of_filter(json.as_bytes()).and_then(|json| read(&json)).map_err(|error| match error {
        FilterError::Invalid { at, problem } => unusable(format!("{member}{at}: {problem}")),
        FilterError::Syntax(problem) => unusable(format!("`{member}` is not valid JSON: {problem}")),
        past_limit => unusable(format!("it has the limits of a filter, and {past_limit}")),
    })
}

pub(super) fn defaults(json: &str) -> Result<HashMap<Variable, Value>, RequestError> {
    let entry = |name: &str, json: &Json| {
        let value = Value { number: number_of(json), seconds: seconds_of(json), place: json.as_geo_point() };
        let variable = Variable::parse(name)?;
        if matches!(variable, Variable::Score(_)) && value.number.is_none() {
            return Err(expected(&format!("a number for {}", Quoted(name)), json));
        }
        Ok((variable, value))
    };
    read(json, "defaults", |json| match json {
        Json::Object(members) => {
            members.iter().filter(|(_, json)| !json.is_null()).map(|(name, json)| entry(name, json)).collect()
        }
        other => Err(expected("an object", other)),
    })
}

fn expression(json: &Json, parser: Parser) -> Parsed<Expression> {
    match json {
        Json::Number(number) => Ok(Expression::Constant(number.to_f64())),
        Json::Text(name) => Variable::parse(name).map(Expression::Variable),
        Json::Object(members) => match members.iter().find(|(name, _)| NAMES.contains(&name.as_ref())) {
            Some((name, _)) => {
                Object::new(json, &[&[name]])?.required(name, |json| named(name, json, parser))
            }
            None => parser.condition(json, &NAMES).map(Expression::condition),
        },
        other => Err(expected("a number, a variable, a condition or an operation", other)),
    }
}

fn named(name: &str, json: &Json, parser: Parser) -> Parsed<Expression> {
    let operand = |json: &Json| expression(json, parser);
    let float = |json: &Json| number(json).map(|number| number.to_f64());
    let of_one = |operator| Ok(Expression::Operation(operator, vec![operand(json)?]));
    let of_list = |operator| Ok(Expression::Operation(operator, list(json, operand)?));
    let of_two = |operator, object: Object, first, second| {
        let operands = vec![object.required(first, operand)?, object.required(second, operand)?];
        Ok(Expression::Operation(operator, operands))
    };
    let decay = |curve| {
        let object = Object::new(json, &[&["x", "target", "scale", "midpoint"]])?;
        let (x, target) = (object.required("x", operand)?, object.optional("target", operand)?);
        let (scale, midpoint) = (object.optional("scale", float)?, object.optional("midpoint", float)?);
        Ok(Expression::decay(curve, x, target, scale, midpoint))
    };
    match name {
        "sum" => of_list(Operator::Sum),
        "mult" => of_list(Operator::Mult),
        "max" => of_list(Operator::Max),
        "min" => of_list(Operator::Min),
        "neg" => of_one(Operator::Neg),
        "abs" => of_one(Operator::Abs),
        "sqrt" => of_one(Operator::Sqrt),
        "exp" => of_one(Operator::Exp),
        "log10" => of_one(Operator::Log10),
        "ln" => of_one(Operator::Ln),
        "acosh" => of_one(Operator::Acosh),
        "pow" => of_two(Operator::Pow, Object::new(json, &[&["base", "exponent"]])?, "base", "exponent"),
        "div" => {
            let object = Object::new(json, &[&["left", "right", "by_zero_default"]])?;
            of_two(
                Operator::Div { by_zero: object.optional("by_zero_default", float)? },
                object,
                "left",
                "right",
            )
        }
        "lin_decay" => decay(Curve::Linear),
        "exp_decay" => decay(Curve::Exponential),
        "gauss_decay" => decay(Curve::Gaussian),
        "geo_distance" => {
            let object = Object::new(json, &[&["origin", "to"]])?;
            Ok(Expression::Distance(object.required("origin", geo_point)?, object.required("to", key)?))
        }
        "datetime" => datetime(json).map(Expression::instant),
        _ => key(json).map(Expression::Datetime),
    }
}
