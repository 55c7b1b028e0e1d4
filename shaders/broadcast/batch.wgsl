// Reading pixels from a data set that is stored as bytes, four to a word, in one or more shards.

// The index of the shard's word that contains `byte_offset`, or of its last word if that byte is in another shard.
fn get_shard_word_index(byte_offset: u32, first_word: u32, word_count: u32) -> u32 {
    return min(byte_offset / 4u - first_word, word_count - 1u);
}

// The byte as a value from 0 to 1, or 0 if it is in another shard.
fn read_shard_pixel(word: u32, byte_offset: u32, first_word: u32, word_count: u32) -> f32 {
    let level = (word >> (byte_offset % 4u * 8u)) & 255u;
    return select(0.0, f32(level) / 255.0, byte_offset / 4u - first_word < word_count);
}

// `coordinate` plus `shift` - 4, reflected at the image's edges.
fn shift_coordinate(coordinate: u32, shift: u32, size: u32) -> u32 {
    let last = i32(size) - 1;
    return u32(max(last - abs(last - abs(i32(coordinate + shift) - 4)), 0));
}

// The offset in the stored image that a random crop and flip maps to `offset`. `transform_id` is below 9 x 9 x 2.
fn get_augmented_offset(offset: u32, transform_id: u32, height: u32, width: u32, channels: u32) -> u32 {
    let x = offset / channels % width;
    let source_x = shift_coordinate(select(x, width - 1u - x, transform_id >= 81u), transform_id % 9u, width);
    let source_y = shift_coordinate(offset / channels / width, transform_id / 9u % 9u, height);
    return (source_y * width + source_x) * channels + offset % channels;
}

// The index of the held-out image in a group of ten. Its offset in the group varies, since a set's labels may be
// periodic.
fn get_held_out_index(group_index: u32) -> u32 {
    return group_index * 10u + ((group_index * 2654435761u) >> 16u) % 10u;
}

// The index of the `index`-th retained image. No image is held out after the first `group_count` groups of ten.
fn get_retained_index(index: u32, group_count: u32) -> u32 {
    let image_index = index / 9u * 10u + index % 9u;
    return image_index + u32(index / 9u < group_count && image_index >= get_held_out_index(index / 9u));
}
