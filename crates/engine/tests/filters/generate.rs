//! Random payloads and filters, drawn from small domains so that they meet.

use rand::prelude::*;
use serde_json::{Map, Value, json};

/// Each key mostly holds its own kind of value, so that columns get layers and odd values stay few.
const KEYS: [(&str, Kind); 8] = [
    ("word", Kind::Word),
    ("tags", Kind::Word),
    ("int", Kind::Int),
    ("float", Kind::Float),
    ("edge", Kind::Edge),
    ("when", Kind::Datetime),
    ("text", Kind::Text),
    ("place", Kind::Place),
];
const WORDS: [&str; 9] = ["red", "Red", "fox", "été", "ÉTÉ", "owl", "7", "reddish", ""];

#[derive(Clone, Copy)]
enum Kind {
    Word,
    Int,
    Float,
    /// Numbers around those where a representation ends.
    Edge,
    Datetime,
    Text,
    Place,
}

pub struct Generator {
    pub rng: StdRng,
    pub id_end: u64,
}

impl Generator {
    pub fn new(seed: u64, id_end: u64) -> Self {
        Self { rng: StdRng::seed_from_u64(seed), id_end }
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.rng.random_range(0..end)
    }

    fn pick<T: Clone>(&mut self, from: &[T]) -> T {
        from[self.below(from.len())].clone()
    }

    fn several<T>(&mut self, most: usize, mut one: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.below(most + 1)).map(|_| one(self)).collect()
    }

    pub fn id(&mut self) -> Value {
        let id = self.rng.random_range(0..self.id_end);
        if id % 10 == 0 { json!(id.to_string()) } else { json!(id) }
    }

    /// Small whole components make every score exact, and ties common.
    pub fn vector(&mut self) -> Vec<f32> {
        (0..crate::world::DIMENSION).map(|_| self.below(5) as f32 - 2.0).collect()
    }

    pub fn payload(&mut self) -> Value {
        if self.below(20) == 0 {
            return json!({});
        }
        let mut payload = self.object(80);
        payload["inner"] = self.object(15);
        payload["items"] = self.several(3, |this| this.object(25)).into();
        payload
    }

    /// An object that has each key with this chance.
    pub fn object(&mut self, percent: usize) -> Value {
        let mut object = Map::new();
        for (key, kind) in KEYS {
            let value = match self.below(100) {
                _ if self.below(100) >= percent => continue,
                0 => Value::Null,
                1..=3 => self.odd(),
                4..=5 => self.several(3, Self::odd).into(),
                6 => self.several(40, |this| this.value(kind)).into(),
                roll if roll < 12 || key == "tags" => self.several(4, |this| this.value(kind)).into(),
                _ => self.value(kind),
            };
            object.insert(key.to_owned(), value);
        }
        object.into()
    }

    fn odd(&mut self) -> Value {
        let (_, kind) = self.pick(&KEYS);
        match self.below(3) {
            0 => {
                self.pick(&[json!(null), json!(true), json!(false), json!({}), json!([]), json!([1, "red"])])
            }
            _ => self.value(kind),
        }
    }

    fn value(&mut self, kind: Kind) -> Value {
        match kind {
            Kind::Word if self.below(3) == 0 => json!(format!("w{}", self.below(60))),
            Kind::Word => json!(self.pick(&WORDS)),
            Kind::Int => json!(self.below(40) as i64 - 10),
            Kind::Float => json!((self.below(80) as f64 - 20.0) / self.pick(&[2.0, 10.0])),
            Kind::Edge => {
                let edge = (1_i128 << self.pick(&[24, 31, 32, 53, 63, 64])) * self.pick(&[1, 1, -1]);
                let text = format!("{}{}", edge + self.pick(&[-1, 0, 1]), self.pick(&["", "", ".0", ".5"]));
                text.parse().unwrap()
            }
            Kind::Datetime => {
                let year = self.pick(&[1969, 1970, 2024, 2024, 2024, 2107]);
                let time = self.pick(&["", "T00:00:00Z", " 09:30", "T09:30:00.000001Z", "T23:59:59+00:00"]);
                json!(format!("{year}-01-0{}{time}", 1 + self.below(3)))
            }
            Kind::Text => json!(self.several(4, |this| this.pick(&WORDS)).join(self.pick(&[" ", ", ", "_"]))),
            Kind::Place => json!({"lat": self.below(9) * 10, "lon": self.below(9) as i64 * 40 - 160}),
        }
    }

    pub fn filter(&mut self) -> Value {
        match self.below(3) {
            0 => self.clauses(2, false),
            _ => json!({self.pick(&["must", "must", "must_not"]): [self.condition(1, false)]}),
        }
    }

    fn clauses(&mut self, depth: usize, nested: bool) -> Value {
        let mut filter = json!({});
        for (clause, most) in [("must", 2), ("should", 4), ("must_not", 2), ("min_should", 5)] {
            if self.below(5) < 2 {
                let conditions = self.several(most, |this| this.condition(depth, nested));
                filter[clause] = match clause {
                    "min_should" => json!({"conditions": conditions, "min_count": self.below(3)}),
                    _ => conditions.into(),
                };
            }
        }
        filter
    }

    fn condition(&mut self, depth: usize, nested: bool) -> Value {
        let (name, own_kind) = self.pick(&KEYS);
        let kind = if self.below(8) == 0 { self.pick(&KEYS).1 } else { own_kind };
        let key = match self.below(14) {
            0 => format!("{}.{name}", self.pick(&["inner", "items", "items[0]"])),
            1 => format!("items[].{name}"),
            2 => format!("{name}{}", self.pick(&["[]", "[1]"])),
            _ => name.to_owned(),
        };
        match self.below(18) {
            0..=1 if depth > 0 => self.clauses(depth - 1, nested),
            2..=3 if depth > 0 => {
                let key = self.pick(&["items", "items", "items[]", "inner"]);
                json!({"nested": {"key": key, "filter": self.clauses(depth - 1, true)}})
            }
            4 if !nested => json!({"has_id": self.several(60, Self::id)}),
            5 if !nested => json!({"has_vector": self.pick(&["", "", "other"])}),
            8 if !nested => json!({"slice": {"total": 2 + self.below(2), "index": self.below(2)}}),
            6 => json!({self.pick(&["is_empty", "is_null"]): {"key": key}}),
            7 => json!({"key": key, "values_count": self.range(|this| this.below(4).into())}),
            _ => {
                let (test, argument) = self.test(kind);
                json!({"key": key, test: argument})
            }
        }
    }

    fn test(&mut self, kind: Kind) -> (&'static str, Value) {
        match kind {
            Kind::Place => self.area(),
            Kind::Text => ("match", json!({self.pick(&["text", "text_any", "phrase"]): self.value(kind)})),
            Kind::Word if self.below(3) == 0 => (
                "match",
                json!({self.pick(&["prefix", "substring"]): self.pick(&["", "red", "ed", "é", "w1", "2"])}),
            ),
            Kind::Word => ("match", self.terms(kind)),
            _ if self.below(3) == 0 => ("match", self.terms(kind)),
            _ => ("range", self.range(|this| this.value(kind))),
        }
    }

    fn terms(&mut self, kind: Kind) -> Value {
        let term = |this: &mut Self| match this.value(kind) {
            _ if this.below(20) == 0 => json!(this.below(2) == 0),
            float if float.is_f64() => json!(float.as_f64().unwrap() as i64),
            term => term,
        };
        match self.pick(&["value", "any", "except"]) {
            "value" => json!({"value": term(self)}),
            list => json!({list: self.several(12, term)}),
        }
    }

    fn range(&mut self, mut bound: impl FnMut(&mut Self) -> Value) -> Value {
        let sides = self.several(3, |this| this.pick(&["gt", "gte", "lt", "lte"]));
        Value::Object(sides.into_iter().map(|side| (side.to_owned(), bound(self))).collect())
    }

    fn area(&mut self) -> (&'static str, Value) {
        let [a, b] = [(); 2].map(|()| self.value(Kind::Place));
        let triangle = |this: &mut Self| {
            let (west, east) = (-40 * (1 + this.below(4) as i64), 40 * (1 + this.below(4)));
            let apex = json!({"lat": 50 + 10 * this.below(4), "lon": 40 * this.below(3)});
            let base = 10 * this.below(4);
            json!({"points": [apex, {"lat": base, "lon": west}, {"lat": base, "lon": east}, apex]})
        };
        match self.below(3) {
            0 => ("geo_bounding_box", json!({"top_left": a, "bottom_right": b})),
            1 => ("geo_radius", json!({"center": a, "radius": self.rng.random_range(1e5..1e7)})),
            _ => ("geo_polygon", json!({"exterior": triangle(self), "interiors": self.several(1, triangle)})),
        }
    }
}
