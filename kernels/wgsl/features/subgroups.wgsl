// An invocation's position and shuffles, on a device with subgroups. Workgroups hold whole subgroups.

struct Invocation {
  @builtin(workgroup_id) group: vec3u,
  @builtin(subgroup_id) subgroup: u32,
  @builtin(subgroup_size) width: u32,
  @builtin(subgroup_invocation_id) lane: u32,
}

fn thread_of(invocation: Invocation) -> u32 { return invocation.subgroup * invocation.width + invocation.lane; }
fn shuffle_width(invocation: Invocation) -> u32 { return invocation.width; }
fn shuffle(value: vec4u, distance: u32) -> vec4u { return subgroupShuffleXor(value, distance); }
