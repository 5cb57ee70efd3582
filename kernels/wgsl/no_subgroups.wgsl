// Stands in for subgroups.wgsl: each invocation is a subgroup of one.

struct Place {
  @builtin(workgroup_id) group: vec3u,
  @builtin(local_invocation_index) thread: u32,
}

fn thread_of(place: Place) -> u32 { return place.thread; }
fn shuffle_width(place: Place) -> u32 { return 1u; }
fn shuffle(value: vec4u, distance: u32) -> vec4u { return value; }
