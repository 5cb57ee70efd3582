// Stands in for subgroups.wgsl: each invocation is a subgroup of one.

struct Invocation {
  @builtin(workgroup_id) group: vec3u,
  @builtin(local_invocation_index) thread: u32,
}

fn thread_of(invocation: Invocation) -> u32 { return invocation.thread; }
fn shuffle_width(invocation: Invocation) -> u32 { return 1u; }
fn shuffle(value: vec4u, distance: u32) -> vec4u { return value; }
