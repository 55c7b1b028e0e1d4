// The entry point of every dispatch. A dispatch runs one or more independent kernels, each on its own range of
// workgroups, so that small kernels share the cost of a launch.

@diagnostic(off, derivative_uniformity)
@compute @workgroup_size({{ threads }})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(local_invocation_index) thread: u32,
    #if uses_subgroups
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) subgroup_size: u32,
    #endif
) {
    #if not uses_subgroups
    let subgroup = 0u;
    let subgroup_size = 0u;
    #endif
    // A grid dimension holds at most 65,535 workgroups, so the count is folded into two. The last row may overshoot.
    let workgroup = FIRST_WORKGROUP + id.y * GRID_WIDTH + id.x;
    // Counting the kernels that end before this workgroup takes no branch, so the switch is the only jump.
    var kernel = 0u;
    #for suffix in suffixes
    kernel += u32(workgroup >= END{{ suffix }});
    #endfor
    switch kernel {
        #for suffix in suffixes
        case {{ loop.index0 }}u: {
            run_workgroup{{ suffix }}(Invocation(workgroup - START{{ suffix }}, thread, subgroup, subgroup_size));
        }
        #endfor
        default: {}
    }
}
