//! A second reading of the filter language, straight from JSON, for the inputs that the tests make.

use std::cmp::Ordering;

use serde_json::Value;
use truenear_core::filter::Slice;

/// What a filter can ask about a point besides its payload.
pub struct Facts {
    pub id: Value,
    pub has_vector: bool,
}

pub fn passes(filter: &Value, payload: &Value, facts: &Facts) -> bool {
    let tally = |clause: &Value| {
        let conditions = clause.as_array().map_or(&[][..], Vec::as_slice);
        (conditions.iter().filter(|condition| holds(condition, payload, facts)).count(), conditions.len())
    };
    let (must, should) = (tally(&filter["must"]), tally(&filter["should"]));
    let counted = &filter["min_should"];
    must.0 == must.1
        && (should.0 > 0 || should.1 == 0)
        && tally(&filter["must_not"]).0 == 0
        && tally(&counted["conditions"]).0 as u64 >= counted["min_count"].as_u64().unwrap_or(0)
}

fn holds(condition: &Value, payload: &Value, facts: &Facts) -> bool {
    let Some((name, argument)) = condition.as_object().unwrap().iter().find(|(name, _)| *name != "key")
    else {
        return true;
    };
    let key = condition["key"].as_str().or(argument["key"].as_str()).unwrap_or_default();
    let found = lookup(payload, key);
    let mut values = found.iter().flat_map(|value| elements(value));
    let size = |value: &Value| if value.is_null() { 0 } else { elements(value).len() };
    match name.as_str() {
        "has_id" => elements(argument).contains(&facts.id),
        "slice" => {
            let hash = Slice::hash_of(&serde_json::from_value(facts.id.clone()).unwrap());
            argument["index"] == hash % argument["total"].as_u64().unwrap()
        }
        "has_vector" => argument == "" && facts.has_vector,
        "is_empty" => found.iter().all(|value| size(value) == 0),
        "is_null" => values.any(Value::is_null),
        "nested" => lookup(payload, &format!("{}[]", key.trim_end_matches("[]")))
            .into_iter()
            .any(|object| object.is_object() && passes(&argument["filter"], object, facts)),
        "match" => values.any(|value| matches(argument, value)),
        "range" => values.any(|value| within(argument, value)),
        "values_count" if found.is_empty() => within(argument, &0.into()),
        "values_count" => found.iter().any(|value| within(argument, &size(value).into())),
        "geo_bounding_box" => values.filter_map(place).any(|place| in_box(argument, place)),
        "geo_radius" => values.filter_map(place).any(|place| in_circle(argument, place)),
        "geo_polygon" => values.filter_map(place).any(|place| in_triangle(argument, place)),
        _ => passes(condition, payload, facts),
    }
}

fn elements(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn lookup<'a>(payload: &'a Value, key: &str) -> Vec<&'a Value> {
    key.split(['.', '[']).fold(vec![payload], |found, step| match step.strip_suffix(']') {
        None => found.into_iter().filter_map(|value| value.get(step)).collect(),
        Some("") => found.into_iter().filter_map(Value::as_array).flatten().collect(),
        Some(at) => found.into_iter().filter_map(|value| value.get(at.parse::<usize>().unwrap())).collect(),
    })
}

fn matches(test: &Value, value: &Value) -> bool {
    let (name, argument) = test.as_object().unwrap().iter().next().unwrap();
    let words = |text: &Value| -> Vec<String> {
        let text = text.as_str().unwrap_or_default().to_lowercase();
        text.replace(|c: char| !c.is_alphanumeric(), " ").split_whitespace().map(String::from).collect()
    };
    match name.as_str() {
        "value" | "any" => return elements(argument).contains(value),
        "except" => return !value.is_null() && !elements(argument).contains(value),
        "prefix" => return value.as_str().is_some_and(|text| text.starts_with(argument.as_str().unwrap())),
        "substring" => return value.as_str().is_some_and(|text| text.contains(argument.as_str().unwrap())),
        _ => {}
    }
    let (wanted, present) = (words(argument), words(value));
    !wanted.is_empty()
        && match name.as_str() {
            "text" => wanted.iter().all(|word| present.contains(word)),
            "text_any" => wanted.iter().any(|word| present.contains(word)),
            _ => present.windows(wanted.len()).any(|run| run == wanted),
        }
}

fn within(range: &Value, value: &Value) -> bool {
    let bounds = range.as_object().unwrap();
    (value.is_number() || !bounds.is_empty())
        && bounds.iter().all(|(side, bound)| {
            compare(value, bound).is_some_and(|order| match side.as_str() {
                "gt" => order.is_gt(),
                "gte" => order.is_ge(),
                "lt" => order.is_lt(),
                _ => order.is_le(),
            })
        })
}

fn compare(value: &Value, bound: &Value) -> Option<Ordering> {
    if bound.is_string() {
        return Some(instant(value)?.cmp(&instant(bound)?));
    }
    // The whole part, then the float itself: an integer's float matters only where the parts tie.
    let parts = |number: &Value| {
        let float = number.as_f64()?;
        Some((number.as_number()?.as_i128().unwrap_or(float.floor() as i128), float))
    };
    parts(value)?.partial_cmp(&parts(bound)?)
}

/// The generated datetimes are all in UTC, so they order as their digits do.
fn instant(value: &Value) -> Option<String> {
    let text = value.as_str().filter(|text| text.get(4..5) == Some("-"))?;
    Some(format!("{:0<20}", text.replace(|c: char| !c.is_ascii_digit(), "")))
}

fn place(value: &Value) -> Option<(f64, f64)> {
    Some((value.get("lat")?.as_f64()?, value.get("lon")?.as_f64()?))
}

fn in_box(shape: &Value, (lat, lon): (f64, f64)) -> bool {
    let ((top, left), (bottom, right)) =
        (place(&shape["top_left"]).unwrap(), place(&shape["bottom_right"]).unwrap());
    let east = |lon: f64| (lon - left).rem_euclid(360.0);
    bottom < lat && lat < top && 0.0 < east(lon) && east(lon) < east(right)
}

fn in_circle(shape: &Value, point: (f64, f64)) -> bool {
    let [(lat_a, lon_a), (lat_b, lon_b)] =
        [point, place(&shape["center"]).unwrap()].map(|(lat, lon)| (lat.to_radians(), lon.to_radians()));
    let cosine = lat_a.sin() * lat_b.sin() + lat_a.cos() * lat_b.cos() * (lon_a - lon_b).cos();
    cosine.clamp(-1.0, 1.0).acos() * 6_371_008.8 < shape["radius"].as_f64().unwrap()
}

fn in_triangle(shape: &Value, (lat, lon): (f64, f64)) -> bool {
    let turns = |ring: &Value| -> Vec<f64> {
        let corners: Vec<_> = elements(&ring["points"]).iter().filter_map(place).collect();
        let turn = |side: &[(f64, f64)]| {
            (side[0].0 - lat) * (side[1].1 - lon) - (side[0].1 - lon) * (side[1].0 - lat)
        };
        corners.windows(2).map(turn).collect()
    };
    let outer = turns(&shape["exterior"]);
    let clear_of =
        |hole| turns(hole).iter().any(|&turn| turn > 0.0) && turns(hole).iter().any(|&turn| turn < 0.0);
    (outer.iter().all(|&turn| turn > 0.0) || outer.iter().all(|&turn| turn < 0.0))
        && elements(&shape["interiors"]).iter().all(clear_of)
}
