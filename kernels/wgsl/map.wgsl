// One step of the map's descent: a thread sums one point's gradient from its own lists, and moves it by Adam.
// The order of the sum is fixed, so a device repeats its result. crates/map/src/schedule.rs gives the loss.
//
// starts: [3 * points + 1], by point and then by kind of pair. partners: only those of this shard's points.
// places, moved: [points]. moments: [points], the mean gradient and then its mean square.
// A list holds little over a thousand partners, which is far from any driver's bound on loops.

struct Step {
    pulls: vec3<f32>,
    rate: f32,
    reaches: vec3<f32>,
    epsilon: f32,
    decays: vec2<f32>,
}

struct Shard {
    first_point: u32,
    end_point: u32,
    first_partner: u32,
}

@group(0) @binding(0) var<uniform> now: Step;
@group(0) @binding(1) var<uniform> shard: Shard;
@group(0) @binding(2) var<storage, read> starts: array<u32>;
@group(0) @binding(3) var<storage, read> partners: array<u32>;
@group(0) @binding(4) var<storage, read> places: array<vec2<f32>>;
@group(0) @binding(5) var<storage, read_write> moved: array<vec2<f32>>;
@group(0) @binding(6) var<storage, read_write> moments: array<vec4<f32>>;

fn gradient_from(list: u32, here: vec2<f32>, pull: f32, reach: f32) -> vec2<f32> {
    var total = vec2(0.0);
    if pull != 0.0 {
        let end = starts[list + 1u] - shard.first_partner;
        for (var at = starts[list] - shard.first_partner; at < end; at++) {
            let apart = here - places[partners[at]];
            let spread = reach + dot(apart, apart);
            total += pull / (spread * spread) * apart;
        }
    }
    return total;
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) thread: vec3<u32>) {
    let point = shard.first_point + thread.x;
    if point >= shard.end_point {
        return;
    }
    let here = places[point];
    let gradient = gradient_from(3u * point, here, now.pulls.x, now.reaches.x)
        + gradient_from(3u * point + 1u, here, now.pulls.y, now.reaches.y)
        + gradient_from(3u * point + 2u, here, now.pulls.z, now.reaches.z);
    let before = moments[point];
    let after = before + (1.0 - now.decays.xxyy) * (vec4(gradient, gradient * gradient) - before);
    moments[point] = after;
    moved[point] = here - now.rate * after.xy / (sqrt(after.zw) + now.epsilon);
}
