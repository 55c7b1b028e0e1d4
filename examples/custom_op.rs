//! An operation of your own in WGSL, with its backward pass. It is fused into its neighbours as a built-in one is.
//!
//! cargo run --release --example custom_op

use semcast::tensor::{Backward, Device, Library, Program, Tensor};

/// Snake, x + sin²(a x) / a, for one element. Names must differ from those of other libraries.
const SNAKE: Library = Library::new(
    "
    fn snake(x: f32, a: f32) -> f32 {
        return x + sin(a * x) * sin(a * x) / a;
    }

    fn snake_by_x(dy: f32, x: f32, a: f32) -> f32 {
        return dy * (1.0 + sin(2.0 * a * x));
    }

    fn snake_by_a(dy: f32, x: f32, a: f32) -> f32 {
        return dy * (x * sin(2.0 * a * x) - sin(a * x) * sin(a * x) / a) / a;
    }
    ",
);

/// The arguments broadcast against each other, and their gradients are summed back to their shapes.
pub fn snake(x: &Tensor, a: &Tensor) -> Tensor {
    let rule = |function| move |op: &Backward| SNAKE.call(function, &[op.gradient, &op.inputs[0], &op.inputs[1]]);
    SNAKE.call("snake", &[x, a]).with_gradient(0, rule("snake_by_x")).with_gradient(1, rule("snake_by_a"))
}

fn main() -> semcast::Result<()> {
    println!("the frequency, which was 1.5, is found to be {:.4}", fit(&Device::open(None)?)?);
    Ok(())
}

/// Recovers the frequency from points on a snake, by gradient descent.
pub fn fit(device: &Device) -> semcast::Result<f32> {
    let x = device.state(&[101], &Vec::from_iter((-50..=50).map(|step| step as f32 / 25.0)))?;
    let a = device.state(&[], &[1f32])?;
    let loss = (snake(&x, &a) - snake(&x, &1.5f32.into())).square().mean();

    let mut program = Program::default();
    program.set(&a, a.tensor() - &loss.gradients(&[a.tensor()])[0] * 0.5);
    let plan = device.compile(&program)?;
    plan.schedule().shaders().for_each(|(name, _)| println!("dispatch: {name}"));
    (0..200).for_each(|_| plan.run());
    Ok(a.read()?[0])
}
