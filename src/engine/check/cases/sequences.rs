//! Embeddings and attention over sequences.

use super::{Case, DIFFERENTIABLE, Fill, Suite, format_shape, iter_indices, require_shape};
use crate::kernels::causal_attention::SequenceAttention;

/// Scores then differ by several units, so that the running maximum matters.
const ATTENTION_INPUT: Fill = Fill::Differentiable(-2.0..2.0);

pub fn register(suite: &mut Suite) {
    suite.cases.extend([
        build_embedding_case([301, 7, 13]),
        build_embedding_case([37, 211, 5]),
        build_attention_case([2, 3, 37, 7], true),
        build_attention_case([1, 2, 67, 37], true),
        build_attention_case([1, 1, 35, 5], false),
    ]);
    // One head width for each of a GPU's two tiles.
    suite.validations.extend(
        [[2, 3, 37, 7], [1, 2, 67, 37]].map(|shape| (SequenceAttention::NAME, build_attention_case(shape, true))),
    );
    suite.add_benchmark("embedding", "TOKENSxVOCABULARYxWIDTH", |sizes @ [_, row_count, _]| {
        require_shape(row_count <= 1 << 24, "a vocabulary of at most 16777216").map(|()| build_embedding_case(sizes))
    });
    suite.add_benchmark("causal-attention", "BATCHxHEADSxLENGTHxHEAD_WIDTH", |shape @ [_, _, length, head_width]| {
        let (max_length, max_head_width) = (SequenceAttention::MAX_LENGTH, SequenceAttention::MAX_HEAD_WIDTH);
        let requirement = format!("a length of at most {max_length} and a head width of at most {max_head_width}");
        require_shape(length <= max_length && head_width <= max_head_width, &requirement)?;
        Ok(build_attention_case(shape, true))
    });
}

fn build_embedding_case(sizes @ [token_count, row_count, width]: [usize; 3]) -> Case {
    Case::new(
        format!("embedding {}", format_shape(&sizes)),
        &[(&[token_count], Fill::Integer(row_count as u32)), (&[row_count, width], DIFFERENTIABLE)],
        |x| x[0].embedding(&x[1]),
        move |x| x[0].iter().flat_map(|&index| &x[1][index as usize * width..][..width]).copied().collect(),
    )
}

fn build_attention_case(shape @ [batch, heads, length, head_width]: [usize; 4], is_causal: bool) -> Case {
    let head_count = batch * heads;
    let reference = move |inputs: &[Vec<f64>]| {
        let mut result = Vec::new();
        for [head, query] in iter_indices([head_count, length]) {
            let get_vector = |input: usize, token| &inputs[input][(head * length + token) * head_width..][..head_width];
            let (mut sums, mut weight_sum) = (vec![0.0; head_width], 0.0);
            for key in 0..if is_causal { query + 1 } else { length } {
                let product: f64 = get_vector(0, query).iter().zip(get_vector(1, key)).map(|(a, b)| a * b).sum();
                let weight = (product / (head_width as f64).sqrt()).exp();
                sums.iter_mut().zip(get_vector(2, key)).for_each(|(sum, value)| *sum += weight * value);
                weight_sum += weight;
            }
            result.extend(sums.iter().map(|sum| sum / weight_sum));
        }
        result
    };
    Case::new(
        format!("{}-attention {}", if is_causal { "causal" } else { "unmasked" }, format_shape(&shape)),
        &[(&shape, ATTENTION_INPUT), (&shape, ATTENTION_INPUT), (&shape, ATTENTION_INPUT)],
        move |x| x[0].scaled_dot_product_attention(&x[1], &x[2], is_causal),
        reference,
    )
    .with_flops(2 * SequenceAttention { head_count, length, head_width, is_causal }.count_product_flops())
}
