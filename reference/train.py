"""Trains the MNIST system by the recipes of docs/method.md and prints test-set metrics.

python reference/train.py MNIST_DIRECTORY RECIPE [field=value ...]
"""

import copy
import dataclasses
import math
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from system import (
    TABLE_IV,
    Classifier,
    Encoder,
    Reconstructor,
    Widths,
    compute_psnr,
    compute_ssim,
    draw_awgn_noise,
    load_mnist,
    quantise,
)
from torch import Tensor, nn


@dataclasses.dataclass
class Recipe:
    cycles: int = 660
    kappa: int = 100  # 0: the receivers step on the rollout, together with the encoder
    inner_steps: int = 5
    keep_inner: bool = False  # adopt the inner steps instead of discarding them
    weighting: str = "paper"  # paper | equal | balanced
    samples: int = 1  # 1: the critic is the baseline; more: the mean of an image's samples
    reward: str = "metric"  # metric | loss
    ratio: str = "bit"  # bit | joint
    actor: float = 1.0
    aux: float = 1.0  # 0: no gradient crosses the channel
    sigma: float = 0.1
    clip: float = 0.2
    beta: float = 0.1
    lr: float = 1e-3
    cosine: bool = False
    batch: int = 64
    bits: int = 128
    snr_db: float = 0.0
    seed: int = 0
    widths: Widths = TABLE_IV


FAST = Recipe(cycles=1500, kappa=1, inner_steps=1, keep_inner=True, weighting="balanced", lr=3e-3, cosine=True)
RECIPES = {
    "paper": Recipe(),
    "paper-ew": Recipe(weighting="equal"),
    "fast": dataclasses.replace(FAST, samples=2, reward="loss"),
    "rewards-only": dataclasses.replace(FAST, samples=8, reward="loss", aux=0.0, sigma=0.4),
}


@dataclasses.dataclass
class Rollout:
    """One batch sent by the old policy. Tensors are (samples, batch, ...); noise is shared by the samples."""

    image: Tensor
    label: Tensor
    features: Tensor
    action_noise: Tensor
    action: Tensor
    log_prob: Tensor
    noise: list[Tensor]
    rewards: Tensor  # (samples, batch, receivers)
    value: Tensor


def project_onto_simplex(v: Tensor) -> Tensor:
    ordered = v.sort(descending=True).values
    shift = (ordered.cumsum(0) - 1) / torch.arange(1, len(v) + 1, device=v.device)
    return (v - shift.max()).clamp(min=0)


class Trainer:
    def __init__(self, recipe: Recipe, images: Tensor, labels: Tensor) -> None:
        assert recipe.weighting in ("paper", "equal", "balanced"), recipe.weighting
        assert recipe.reward in ("metric", "loss") and recipe.ratio in ("bit", "joint"), recipe
        self.recipe, self.images, self.labels = recipe, images, labels
        self.encoder, self.receivers, features = self.build_networks()
        self.critic = nn.Sequential(
            nn.Linear(features, recipe.widths.critic), nn.ReLU(), nn.Linear(recipe.widths.critic, 1)
        )
        self.adam = {network: self.create_adam(network) for network in [self.encoder, self.critic, *self.receivers]}
        self.weights = torch.full((len(self.receivers),), 1 / len(self.receivers))
        self.gradient_scale: Tensor | None = None  # running norm of each receiver's gradient
        self.multiplier = 0.0

    def build_networks(self) -> tuple[nn.Module, list[nn.Module], int]:
        """The encoder, the receivers, and the width of the encoder's features."""
        bits, widths = self.recipe.bits, self.recipe.widths
        return (
            Encoder(bits, self.recipe.sigma, widths),
            [Reconstructor(bits, widths), Classifier(bits, widths)],
            widths.features,
        )

    def create_adam(self, network: nn.Module) -> torch.optim.Adam:
        return torch.optim.Adam(network.parameters(), self.recipe.lr, fused=True)

    def sample_batch(self) -> tuple[Tensor, Tensor]:
        index = torch.randint(len(self.images), (self.recipe.batch,))
        return self.images[index], self.labels[index]

    def minimise_loss(self, network: nn.Module, loss: Tensor) -> None:
        self.apply_optimizer_step(network, self.adam[network], torch.autograd.grad(loss, list(network.parameters())))

    def apply_optimizer_step(self, network: nn.Module, adam: torch.optim.Adam, gradient: Sequence[Tensor]) -> None:
        for parameter, tensor in zip(network.parameters(), gradient):
            parameter.grad = tensor
        adam.step()

    def train_receivers(self) -> None:
        """Level 1."""
        for _ in range(self.recipe.kappa):
            image, label = self.sample_batch()
            with torch.no_grad():
                _, mean, sigma = self.encoder(image)
                bits = quantise(mean + sigma * torch.randn_like(mean))
            for receiver in self.receivers:
                output = receiver(bits + draw_awgn_noise(bits, self.recipe.snr_db))
                self.minimise_loss(receiver, receiver.compute_loss(output, image, label).mean())

    def compute_log_prob(self, action: Tensor, mean: Tensor, sigma: Tensor) -> Tensor:
        if self.recipe.samples == 1:
            return -0.5 * ((action - mean) / sigma) ** 2 - sigma.log()
        return torch.special.log_ndtr(quantise(action) * mean / sigma)  # of the bit that was sent

    @torch.no_grad()
    def roll_out(self) -> Rollout:
        image, label = self.sample_batch()
        features, mean, sigma = self.encoder(image)
        action_noise = torch.randn(self.recipe.samples, *mean.shape)
        action = mean + sigma * action_noise
        noise = [draw_awgn_noise(mean, self.recipe.snr_db) for _ in self.receivers]

        def compute_reward(receiver: nn.Module, received: Tensor) -> Tensor:
            output = receiver(received)
            if self.recipe.reward == "metric":
                return receiver.compute_metric(output, image, label)
            return -receiver.compute_loss(output, image, label)

        rewards = torch.stack(
            [
                torch.stack([compute_reward(receiver, bits + z) for receiver, z in zip(self.receivers, noise)], 1)
                for bits in quantise(action)
            ]
        )
        log_prob = self.compute_log_prob(action, mean, sigma)
        value = self.critic(features)[:, 0]
        return Rollout(image, label, features, action_noise, action, log_prob, noise, rewards, value)

    def compute_receiver_losses(self, bits: Tensor, rollout: Rollout) -> list[Tensor]:
        return [
            receiver.compute_loss(receiver(bits + z), rollout.image, rollout.label).mean()
            for receiver, z in zip(self.receivers, rollout.noise)
        ]

    def compute_encoder_loss(self, encoder: nn.Module, weights: Tensor, rollout: Rollout) -> Tensor:
        """L_TX."""
        _, mean, sigma = encoder(rollout.image)
        reward = rollout.rewards @ weights
        advantage = (reward - (rollout.value if self.recipe.samples == 1 else reward.mean(0)))[..., None]
        log_ratio = self.compute_log_prob(rollout.action, mean, sigma) - rollout.log_prob
        if self.recipe.ratio == "joint":
            log_ratio = log_ratio.sum(-1, keepdim=True)
        ratio = log_ratio.clamp(-20, 20).exp()
        clipped = ratio.clamp(1 - self.recipe.clip, 1 + self.recipe.clip)
        loss = -self.recipe.actor * torch.min(ratio * advantage, clipped * advantage).mean()
        if self.recipe.aux:
            bits = quantise(mean + sigma * rollout.action_noise[0])
            loss = loss + self.recipe.aux * (weights @ torch.stack(self.compute_receiver_losses(bits, rollout)))
        return loss

    def balance_weights(self, rollout: Rollout) -> None:
        """Sets the weights so that every receiver's gradient has the same weighted norm."""
        if self.recipe.aux:
            bits = quantise(rollout.action[0]).requires_grad_()
            losses = self.compute_receiver_losses(bits, rollout)
            scale = torch.stack([torch.autograd.grad(loss, bits)[0].norm() for loss in losses])
        else:
            assert self.recipe.samples > 1, "balancing by rewards needs several samples of each image"
            scale = (rollout.rewards - rollout.rewards.mean(0)).std((0, 1))
        self.gradient_scale = scale if self.gradient_scale is None else self.gradient_scale.lerp(scale, 0.01)
        self.weights = F.normalize(1 / (self.gradient_scale + 1e-12), p=1, dim=0)

    def run_cycle(self) -> None:
        self.train_receivers()
        rollout = self.roll_out()
        if self.recipe.weighting == "balanced":
            self.balance_weights(rollout)
        reward = (rollout.rewards @ self.weights).mean(0)

        # Level 2: the first inner step's gradient is also the gradient of F.
        w = self.weights.clone().requires_grad_()
        f_w, *f_theta = torch.autograd.grad(
            self.compute_encoder_loss(self.encoder, w, rollout), [w, *self.encoder.parameters()]
        )
        inner, adam = self.encoder, self.adam[self.encoder]
        if not self.recipe.keep_inner:
            inner, state = copy.deepcopy(inner), copy.deepcopy(adam.state_dict())
            adam = self.create_adam(inner)
            adam.load_state_dict(state)
        self.apply_optimizer_step(inner, adam, f_theta)
        for _ in range(self.recipe.inner_steps - 1):
            loss = self.compute_encoder_loss(inner, self.weights, rollout)
            self.apply_optimizer_step(inner, adam, torch.autograd.grad(loss, list(inner.parameters())))

        # Level 3: grad g = [g_w, f_theta].
        if self.recipe.weighting == "paper":
            g_w = f_w - torch.autograd.grad(self.compute_encoder_loss(inner, w, rollout), w)[0]
            theta_sq = sum((tensor * tensor).sum() for tensor in f_theta)
            g_sq = theta_sq + g_w @ g_w
            self.multiplier = max(float((self.recipe.beta * g_sq - theta_sq - g_w @ f_w) / (g_sq + 1e-12)), 0.0)
            self.weights = project_onto_simplex(self.weights - self.recipe.lr * (f_w + self.multiplier * g_w))
        if self.recipe.kappa == 0:
            losses = self.compute_receiver_losses(quantise(rollout.action[0]), rollout)
            for receiver, loss in zip(self.receivers, losses):
                self.minimise_loss(receiver, loss)
        if not self.recipe.keep_inner:
            self.apply_optimizer_step(
                self.encoder, self.adam[self.encoder], [(1 + self.multiplier) * tensor for tensor in f_theta]
            )
        self.minimise_loss(self.critic, F.mse_loss(self.critic(rollout.features)[:, 0], reward))

    def run(self) -> None:
        for cycle in range(self.recipe.cycles):
            if self.recipe.cosine:
                scale = min(1, (cycle + 1) / 100) * (1 + math.cos(math.pi * cycle / self.recipe.cycles)) / 2
                for adam in self.adam.values():
                    adam.param_groups[0]["lr"] = self.recipe.lr * scale
            self.run_cycle()


@torch.no_grad()
def evaluate(
    encoder: nn.Module, receivers: list[nn.Module], images: Tensor, labels: Tensor, snr_db: float
) -> dict[str, float]:
    bits = quantise(encoder(images)[1])
    reconstruction, logits = (receiver(bits + draw_awgn_noise(bits, snr_db)) for receiver in receivers)
    return {
        "psnr_db": compute_psnr(reconstruction, images).mean().item(),
        "ssim": compute_ssim(reconstruction, images).mean().item(),
        "accuracy": Classifier.compute_metric(logits, images, labels).mean().item(),
    }


def apply_settings(recipe: Recipe, settings: list[str]) -> Recipe:
    recipe = copy.copy(recipe)
    for name, text in (setting.split("=") for setting in settings):
        field_type = type(getattr(recipe, name))
        setattr(recipe, name, text == "true" if field_type is bool else field_type(text))
    return recipe


def main() -> None:
    directory, recipe = Path(sys.argv[1]), apply_settings(RECIPES[sys.argv[2]], sys.argv[3:])
    torch.manual_seed(recipe.seed)
    torch.set_flush_denormal(True)
    trainer = Trainer(recipe, *load_mnist(directory, "train"))
    start = time.process_time()
    trainer.run()
    print(*sys.argv[2:], f"| {time.process_time() - start:.0f} CPU s | w {trainer.weights.numpy().round(3)}", end="")
    for snr_db in (0, 10):
        metrics = evaluate(trainer.encoder, trainer.receivers, *load_mnist(directory, "t10k"), snr_db)
        print(f" | {snr_db} dB:", *(f"{name} {value:.4g}" for name, value in metrics.items()), end="")
    print()


if __name__ == "__main__":
    main()
