//! The gradient of an embedding table.

use super::{DEFAULT_WORKGROUP_SIZE, Index, Kernel, Port, Target, wgsl};

const MIN_SPLIT_LENGTH: usize = 128;

/// Reads `token_count` indices and their `[token_count, width]` gradient. Also returns the split count of the output,
/// which is `[split_count, row_count, width]` and is to be summed along its first axis.
pub fn build_embedding_backward(
    token_count: usize,
    [row_count, width]: [usize; 2],
    target: &Target,
) -> (Kernel, usize) {
    // With a token for each row, the splits' tables take about as much memory as the gradient that is read.
    let split_length = row_count.clamp(MIN_SPLIT_LENGTH, 4 * Target::MAX_LOOP_ITERATIONS);
    let split_count = token_count.div_ceil(split_length);
    // Every group scans all indices, so there are only enough groups to fill the adapter and to bound a thread's loop.
    let groups_to_fill = target.count_saturating_workgroups() * DEFAULT_WORKGROUP_SIZE / (split_count * width);
    let group_count =
        groups_to_fill.clamp(row_count.div_ceil(Target::MAX_LOOP_ITERATIONS), row_count).next_power_of_two();

    let [token, split, row, channel] =
        [("token", token_count), ("split", split_count), ("row", row_count), ("channel", width)]
            .map(|(name, extent)| Index::variable(name, extent));
    let loads = vec![
        Port::new("load_index", &["token"], token.clone()),
        Port::new("load_dy", &["token", "channel"], token * width + channel.clone()).with_single_use(),
    ];
    let address = Index::join([split, row, channel], &[split_count, row_count, width]);
    let store = Port { is_read_write: true, ..Port::new("store", &["split", "row", "channel"], address) };
    let name = format!("embedding-backward {token_count}x{row_count}x{width}");
    let workgroup_count = (split_count * group_count * width).div_ceil(DEFAULT_WORKGROUP_SIZE);
    let kernel = Kernel {
        sizes: vec![
            ("TOKEN_COUNT", token_count),
            ("ROW_COUNT", row_count),
            ("WIDTH", width),
            ("SPLIT_LENGTH", split_length),
            ("GROUP_COUNT", group_count),
        ],
        flops: (token_count * width) as u64,
        ..Kernel::new(name, &[wgsl::EMBEDDING], workgroup_count, loads, store)
    };
    (kernel, split_count)
}
