//! Two kinds of file that the `image` crate's decoders do not handle by themselves.

/// Whether `file` is a JPEG whose scans have no end marker. The decoder would fill the missing part with grey.
pub fn is_truncated_jpeg(file: &[u8]) -> bool {
    let Some(mut rest) = file.strip_prefix(&[0xFF, 0xD8]) else { return false };
    // The segments before the first scan may contain a thumbnail, which has its own end marker.
    while let &[0xFF, marker, high, low, ..] = rest
        && ![0xDA, 0xFF].contains(&marker)
    {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    !rest.windows(2).any(|marker| marker == [0xFF, 0xD9])
}

/// If `file` is a TIFF with a palette of 256 colours, marks it as grey and returns the colour for each level.
pub fn take_tiff_palette(file: &mut [u8]) -> Option<Vec<[u8; 3]>> {
    const INTERPRETATION: usize = 262;
    const COLOUR_MAP: usize = 320;
    let is_big_endian = [b"II*\0", b"MM\0*"].iter().position(|magic| file.starts_with(*magic))? == 1;
    let read_integer = |offset: usize, length: usize| {
        let bytes = file.get(offset..offset + length)?;
        let append_byte = |value: usize, &byte: &u8| value << 8 | usize::from(byte);
        Some(if is_big_endian { bytes.iter().fold(0, append_byte) } else { bytes.iter().rfold(0, append_byte) })
    };
    let ifd_offset: usize = read_integer(4, 4)?;
    let find_entry = |tag| {
        (0..read_integer(ifd_offset, 2)?)
            .map(|index| ifd_offset + 2 + 12 * index)
            .find(|&offset| read_integer(offset, 2) == Some(tag))
    };
    let interpretation_offset = find_entry(INTERPRETATION).filter(|offset| read_integer(offset + 8, 2) == Some(3))?;
    let map_offset =
        read_integer(find_entry(COLOUR_MAP).filter(|offset| read_integer(offset + 4, 4) == Some(3 * 256))? + 8, 4)?;

    let read_level =
        |plane: usize, index: usize| Some((read_integer(map_offset + 2 * (256 * plane + index), 2)? >> 8) as u8);
    let palette = (0..256)
        .map(|index| Some([read_level(0, index)?, read_level(1, index)?, read_level(2, index)?]))
        .collect::<Option<_>>()?;
    file[interpretation_offset + 8 + usize::from(is_big_endian)] = 1;
    Some(palette)
}
