//! The index of places, against a test of every place.

use super::*;

#[test]
fn areas_are_exact_at_the_poles_and_the_180th_meridian_and_small_ones_need_no_pass() {
    let rng = &mut StdRng::seed_from_u64(2);
    let centres: [(f64, f64); 5] = [(52.5, 13.4), (89.9, 0.0), (-10.0, 179.99), (-70.0, -180.0), (0.0, 0.0)];
    let near = |rng: &mut StdRng, at: usize| {
        let ((lat, lon), spread) = (centres[at % 5], 10_f64.powf(rng.random_range(-4.0..1.5)));
        let [north, east] = [0; 2].map(|_| rng.random_range(-spread..spread));
        json!({"lat": (lat + north).clamp(-90.0, 90.0), "lon": (lon + east + 180.0).rem_euclid(360.0) - 180.0})
    };
    let payload = |rng: &mut StdRng, i: usize| match i % 50 {
        0 => json!({"at": [near(rng, 0), near(rng, 2)]}),
        1 => json!({"at": {"lat": 52.5, "lon": 373.4}}),
        _ => json!({"at": near(rng, i)}),
    };
    let mut fixture = Fixture::roomy(1500, |i| payload(rng, i));
    for round in 0..120 {
        let [a, b, c] = [0; 3].map(|_| near(rng, round));
        let radius = 10_f64.powf(rng.random_range(1.0..7.5));
        fixture.lower(&match round % 3 {
            0 => json!({"key": "at", "geo_radius": {"center": a, "radius": radius}}),
            1 => json!({"key": "at", "geo_bounding_box": {"top_left": a, "bottom_right": b}}),
            _ => json!({"key": "at", "geo_polygon": {"exterior": {"points": [a, b, c, a]}}}),
        });
        fixture.write(10 * round..10 * round + 10, |i| payload(rng, i + 1));
    }
    let circle =
        |radius| json!({"key": "at", "geo_radius": {"center": {"lat": 52.5, "lon": 13.4}, "radius": radius}});
    assert_eq!(shape(&fixture.now(&circle(1e3)).unwrap()), "Labels");
    assert!(fixture.now(&circle(2e7)).is_none() && shape(&fixture.lower(&circle(2e7))) == "Bit");
}
