// Rows whose `p.parts` parts run in one cluster, and so can wait for each other's summaries with
// their chunks still in registers. A row has a power of two of workgroups, some of them spare.

// Waits for the workgroups of the cluster that haven't returned, and makes their writes visible.
fn cluster_barrier() {
    //> .explicitcluster
    //> .reqnctapercluster {{CLUSTER}}, 1, 1
    //> barrier.cluster.arrive;
    //> barrier.cluster.wait;
}

fn run(group: u32, thread: u32) {
    let slots = 1u << p.slot_bits;
    let row = group >> p.slot_bits;
    let own = group & (slots - 1u);
    if row >= p.rows || own >= p.parts {
        return;
    }
    let part = part_of(row, own);
    let summary = summarize_part(part, thread);
    if thread == 0u {
        summaries[group] = summary;
    }
    cluster_barrier();

    var total = no_summary();
    let other = thread & (slots - 1u);
    if other < p.parts {
        total = summaries[group - own + other];
    }
    write_part(part, thread, conclude(segment_merge(total, thread, 1u, slots)));
}
