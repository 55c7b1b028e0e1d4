"""Writes tests/fixtures/cycle-*.safetensors: a warm trainer's state, and what one more cycle does in PyTorch.

python reference/make_cycle_fixtures.py [CASE ...]

The trainer of train.py runs unchanged, but torch's generators are replaced by semcast's. A fixture holds the f64
results, for the first seed at which f32 agrees with them: a sign or a ReLU that rounding flips would hide the rest.
"""

import dataclasses
import json
import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

import draws
import torch
from safetensors.torch import save_file
from system import Widths, load_mnist
from torch import Tensor, nn
from train import RECIPES, Recipe, Rollout, Trainer

ROOT = Path(__file__).parent.parent
IMAGE_COUNT = 500
WARM_CYCLES = 30
SMALL_WIDTHS = Widths(channels=(4, 6), features=12, dequantised=10, classifier=8, critic=6)
CASES = {
    "paper": dataclasses.replace(RECIPES["paper"], kappa=2, beta=2.0),
    "joint": dataclasses.replace(RECIPES["paper-ew"], kappa=1, inner_steps=3, ratio="joint", actor=0.1, aux=0.5),
    "fast": RECIPES["fast"],
    "together": dataclasses.replace(RECIPES["fast"], kappa=0),
    "rewards-only": dataclasses.replace(RECIPES["rewards-only"], samples=3, inner_steps=2),
    "kept": dataclasses.replace(RECIPES["paper"], kappa=1, inner_steps=2, keep_inner=True, samples=2, beta=2.0),
}


def generate_semcast_draws(recipe: Recipe, cycle: int) -> Iterator[Tensor]:
    """Every random tensor of a cycle, in the order in which Trainer asks for them."""
    steps = [(0, cycle * recipe.kappa + k, 1) for k in range(recipe.kappa)] + [(1, cycle, recipe.samples)]
    for level, step, samples in steps:
        yield torch.from_numpy(draws.draw_integers(IMAGE_COUNT, recipe.seed, [level, 0], step, recipe.batch))
        for streams, sample_count in [([level, 1], samples), ([level, 2, 0, 0, 0], 1), ([level, 2, 1, 0, 0], 1)]:
            values = draws.draw_normal(recipe.seed, streams, step, recipe.batch * sample_count * recipe.bits)
            by_image = torch.from_numpy(values).view(recipe.batch, sample_count, recipe.bits)
            yield by_image.transpose(0, 1).to(torch.get_default_dtype())


class RecordingTrainer(Trainer):
    """Records what a cycle computes, and uses semcast's random numbers."""

    def record_cycle(self, cycle: int) -> dict[str, Tensor]:
        self.recorded: dict[str, Tensor] = {}
        self.encoder_steps = 0
        if self.recipe.cosine:
            scale = min(1, (cycle + 1) / 100) * (1 + math.cos(math.pi * cycle / self.recipe.cycles)) / 2
            for adam in self.adam.values():
                adam.param_groups[0]["lr"] = self.recipe.lr * scale
        source = generate_semcast_draws(self.recipe, cycle)
        with mock.patch.multiple(
            torch,
            randint=lambda *_: next(source),
            randn=lambda *_: next(source),
            randn_like=lambda _: next(source)[0],
        ):
            self.run_cycle()
        if self.recipe.weighting == "paper":
            self.recorded["lambda"] = torch.tensor(self.multiplier)
        if not self.recipe.aux:  # an image's advantages sum to zero, so the loss is only rounding
            del self.recorded["encoder_loss"]
        return self.recorded

    def compute_encoder_loss(self, encoder: nn.Module, weights: Tensor, rollout: Rollout) -> Tensor:
        loss = super().compute_encoder_loss(encoder, weights, rollout)
        if "encoder_loss" not in self.recorded:
            self.recorded["encoder_loss"] = loss.detach()
            self.recorded["reward"] = (rollout.rewards @ weights.detach()).mean()
            self.recorded["losses"] = torch.stack(
                self.compute_receiver_losses(rollout.action[0].sign(), rollout)
            ).detach()
        elif weights.requires_grad:
            self.recorded["g"] = self.recorded["encoder_loss"] - loss.detach()
        return loss

    def apply_optimizer_step(self, network: nn.Module, adam: torch.optim.Adam, gradient: Sequence[Tensor]) -> None:
        if isinstance(network, type(self.encoder)) and self.encoder_steps < self.recipe.inner_steps:
            for (name, _), tensor in zip(network.named_parameters(), gradient):
                self.recorded[f"gradient.{self.encoder_steps}.{name}"] = tensor.clone()
            self.encoder_steps += 1
        super().apply_optimizer_step(network, adam, gradient)

    def named_networks(self) -> dict[str, nn.Module]:
        named = {
            "encoder": self.encoder,
            "receivers.viewer": self.receivers[0],
            "receivers.classifier": self.receivers[1],
        }
        return {**named, "critic": self.critic} if self.recipe.samples == 1 else dict(named)

    def named_parameters(self) -> Iterator[tuple[str, nn.Module, Tensor]]:
        for prefix, network in self.named_networks().items():
            for name, parameter in network.named_parameters():
                yield (
                    f"{prefix}.{name}".replace("critic.0", "critic.hidden").replace("critic.2", "critic.value"),
                    network,
                    parameter,
                )

    def copy_trained_tensors(self) -> dict[str, Tensor]:
        values = {name: parameter for name, _, parameter in self.named_parameters()} | {"train.weights": self.weights}
        return {name: value.detach().clone() for name, value in values.items()}

    def build_checkpoint(self) -> dict[str, Tensor]:
        """The state under the names of a semcast checkpoint."""
        state = self.copy_trained_tensors()
        for name, network, parameter in self.named_parameters():
            for moment in ("exp_avg", "exp_avg_sq"):
                state[f"adam.{name}.{moment}"] = self.adam[network].state[parameter][moment].clone()
        for prefix, network in self.named_networks().items():
            steps = int(self.adam[network].state[next(network.parameters())]["step"])
            state[f"adam.{prefix}.corrections"] = torch.tensor([1 - 0.9**steps, 1 - 0.999**steps])
        state["train.cycle"] = torch.tensor(WARM_CYCLES, dtype=torch.uint32)
        state["train.receiver_steps"] = torch.tensor(WARM_CYCLES * self.recipe.kappa, dtype=torch.uint32)
        return state if self.gradient_scale is None else state | {"train.pulls": self.gradient_scale.clone()}

    def convert_to_f64(self) -> None:
        """Continues in f64 from the same f32 values."""
        for network, adam in self.adam.items():
            network.double()
            for state in adam.state.values():
                state.update({moment: state[moment].double() for moment in ("exp_avg", "exp_avg_sq")})
        self.images, self.weights = self.images.double(), self.weights.double()
        self.gradient_scale = None if self.gradient_scale is None else self.gradient_scale.double()


def run_warm_cycle(recipe: Recipe, data: list[Tensor], use_f64: bool) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    torch.set_default_dtype(torch.float32)
    torch.manual_seed(recipe.seed)
    trainer = RecordingTrainer(recipe, *data)
    for cycle in range(WARM_CYCLES):
        trainer.record_cycle(cycle)
    start = trainer.build_checkpoint()
    if use_f64:
        torch.set_default_dtype(torch.float64)
        trainer.convert_to_f64()
    recorded = trainer.record_cycle(WARM_CYCLES)
    return start, recorded | {
        f"change.{name}": value - start[name] for name, value in trainer.copy_trained_tensors().items()
    }


def is_consistent(f32_results: dict[str, Tensor], f64_results: dict[str, Tensor]) -> bool:
    """Whether the results agree to a third of the test's tolerances, and lambda is positive if the recipe has one."""
    tolerances = {name: 3e-4 if name.startswith("change") or name == "g" else 3e-5 for name in f64_results}
    close = all(
        (f32_results[name] - f64_results[name]).norm() <= tolerances[name] * f64_results[name].norm()
        for name in f64_results
    )
    return close and bool(f64_results.get("lambda", 1) > 0)


def format_settings(recipe: Recipe) -> list[str]:
    """The recipe as `--set` arguments over mnist-paper."""
    fields = dataclasses.asdict(recipe)
    widths = fields.pop("widths")
    keys = {"link.bits": fields.pop("bits"), "train.critic_width": widths.pop("critic")}
    snr_db = fields.pop("snr_db")
    keys |= {f"receivers.{name}.snr_db": snr_db for name in ("viewer", "classifier")}
    keys |= {f"train.{name}": value for name, value in fields.items()}
    keys |= {f"model.conv.{name}": value for name, value in widths.items()}
    return [f"{key}={json.dumps(value)}" for key, value in keys.items()]


def main() -> None:
    torch.set_num_threads(1)
    data = [tensor[:IMAGE_COUNT] for tensor in load_mnist(ROOT / "data/mnist", "train")]
    for case in sys.argv[1:] or CASES:
        for seed in range(100):
            recipe = dataclasses.replace(CASES[case], batch=8, bits=14, snr_db=3.0, widths=SMALL_WIDTHS, seed=seed)
            (start, f32_results), (_, f64_results) = (
                run_warm_cycle(recipe, data, use_f64) for use_f64 in (False, True)
            )
            if is_consistent(f32_results, f64_results):
                break
        else:
            raise SystemExit(f"f32 and f64 never agree on {case}")
        tensors = start | {f"expected.{name}": value.float().contiguous() for name, value in f64_results.items()}
        save_file(
            tensors,
            ROOT / f"tests/fixtures/cycle-{case}.safetensors",
            {"settings": json.dumps(format_settings(recipe))},
        )
        print(case, "at seed", seed)


if __name__ == "__main__":
    main()
