// Where an invocation stands, when subgroups are granted. Workgroups hold whole subgroups.

struct Place {
  @builtin(workgroup_id) group: vec3u,
  @builtin(subgroup_id) subgroup: u32,
  @builtin(subgroup_size) width: u32,
  @builtin(subgroup_invocation_id) lane: u32,
}

fn thread_of(place: Place) -> u32 { return place.subgroup * place.width + place.lane; }
fn shuffle_width(place: Place) -> u32 { return place.width; }
fn shuffle(value: vec4u, distance: u32) -> vec4u { return subgroupShuffleXor(value, distance); }
