"""The cycle of the `-paper` presets, written for speed.

The data stays on the device, the receivers share one encoding, one backward pass and one fused Adam, and nothing
waits for the host, so a whole step can be a CUDA graph. reference/train.py is the same cycle written to be read.
"""

import copy

import system
import torch
import torch.nn.functional as F
from modes import Mode, Work
from torch import Tensor, nn
from train import Recipe, apply_settings, project_onto_simplex


def build_networks(preset: str, bits: int, receiver_count: int) -> tuple[nn.Module, list[nn.Module], int]:
    """The encoder, the receivers (reconstructors and classifiers in turn), and the number of encoder features."""
    if preset == "mnist-paper":
        receivers = [(system.Reconstructor, system.Classifier)[index % 2](bits) for index in range(receiver_count)]
        return system.Encoder(bits, Recipe.sigma), receivers, system.TABLE_IV.features
    import swin
    import train_swin

    sizes = swin.Swin(bits=bits)
    receivers = [(train_swin.Viewer, train_swin.DenseClassifier)[index % 2](sizes) for index in range(receiver_count)]
    return train_swin.Encoder(sizes), receivers, sizes.count_values()


class Cycle:
    def __init__(self, preset: str, recipe: Recipe, receiver_count: int, mode: Mode) -> None:
        self.recipe, self.device, self.augment = recipe, mode.device, preset == "cifar10-paper"
        # The images are random, as in semcast's benchmark. CIFAR-10's are stored with their padding.
        self.images = torch.rand((50_000, 3, 40, 40) if self.augment else (60_000, 1, 28, 28), device=mode.device)
        self.labels = torch.randint(10, (len(self.images),), device=mode.device)
        encoder, receivers, feature_count = build_networks(preset, recipe.bits, receiver_count)
        self.encoder, self.receivers = encoder.to(mode.device), nn.ModuleList(receivers).to(mode.device)
        self.inner_encoder = copy.deepcopy(self.encoder)
        self.critic = nn.Sequential(nn.Linear(feature_count, 64), nn.ReLU(), nn.Linear(64, 1)).to(mode.device)
        self.weights = torch.full((receiver_count,), 1 / receiver_count, device=mode.device, requires_grad=True)
        self.optimizers = {}
        for network in (self.encoder, self.inner_encoder, self.critic, self.receivers):
            self.optimizers[network] = mode.build_adam(list(network.parameters()), recipe.lr)
            # A step with zero gradients changes no parameter, and makes Adam create its state.
            self.apply_gradients(network, [torch.zeros_like(parameter) for parameter in network.parameters()])
        self.compute_receivers_loss = mode.wrap_forward(self._compute_receivers_loss)
        self.roll_out = mode.wrap_forward(self._roll_out)
        self.compute_encoder_loss = mode.wrap_forward(self._compute_encoder_loss)
        self.compute_critic_loss = mode.wrap_forward(self._compute_critic_loss)

    def apply_gradients(self, network: nn.Module, gradients: list[Tensor]) -> None:
        for parameter, gradient in zip(network.parameters(), gradients):
            parameter.grad = gradient.contiguous()
        self.optimizers[network].step()

    def apply_optimizer_step(self, network: nn.Module, loss: Tensor) -> None:
        self.apply_gradients(network, torch.autograd.grad(loss, list(network.parameters())))

    def get_state(self, network: nn.Module) -> list[Tensor]:
        return [
            tensor for p in network.parameters() for tensor in (p.data, *self.optimizers[network].state[p].values())
        ]

    def sample_batch(self) -> tuple[Tensor, Tensor]:
        index = torch.randint(len(self.images), (self.recipe.batch,), device=self.device)
        if not self.augment:
            return self.images[index], self.labels[index]
        rows, columns = torch.randint(9, (2, len(index), 1), device=self.device) + torch.arange(32, device=self.device)
        columns = torch.where(torch.rand(len(index), 1, device=self.device) < 0.5, columns.flip(1), columns)
        crops = self.images[index[:, None, None], :, rows[:, :, None], columns[:, None, :]]
        return crops.permute(0, 3, 1, 2), self.labels[index]

    def _compute_receivers_loss(self) -> Tensor:
        image, label = self.sample_batch()
        with torch.no_grad():
            _, mean, sigma = self.encoder(image)
            bits = torch.where(mean + sigma * torch.randn_like(mean) >= 0, 1.0, -1.0)
        outputs = (rx(bits + system.draw_awgn_noise(bits, self.recipe.snr_db)) for rx in self.receivers)
        return sum(rx.compute_loss(output, image, label).mean() for rx, output in zip(self.receivers, outputs))

    def _compute_objective(self, rollout: dict[str, Tensor], log_prob: Tensor, outputs: list[Tensor]) -> Tensor:
        """L_TX."""
        advantage = (rollout["rewards"] * self.weights).sum(1, keepdim=True) - rollout["value"]
        ratio = (log_prob - rollout["log_prob"]).clamp(-20, 20).exp()
        actor = torch.min(ratio * advantage, ratio.clamp(1 - self.recipe.clip, 1 + self.recipe.clip) * advantage).mean()
        losses = [
            rx.compute_loss(output, rollout["image"], rollout["label"]).mean()
            for rx, output in zip(self.receivers, outputs)
        ]
        return (self.weights * torch.stack(losses)).sum() - actor

    def _roll_out(self) -> tuple[Tensor, dict[str, Tensor]]:
        """One forward pass gives both F and the rollout."""
        image, label = self.sample_batch()
        features, mean, sigma = self.encoder(image)
        draw = torch.randn_like(mean)
        action = mean + sigma * draw
        noise = torch.stack([system.draw_awgn_noise(mean, self.recipe.snr_db) for _ in self.receivers])
        outputs = [rx(received) for rx, received in zip(self.receivers, system.quantise(action) + noise)]
        log_prob = -0.5 * ((action.detach() - mean) / sigma) ** 2 - sigma.log()
        with torch.no_grad():
            rewards = torch.stack(
                [rx.compute_metric(x.float(), image, label) for rx, x in zip(self.receivers, outputs)], 1
            )
            rollout = {"image": image, "label": label, "draw": draw, "noise": noise, "rewards": rewards}
            rollout |= {"action": action.detach(), "log_prob": log_prob.detach(), "features": features.detach()}
            rollout["value"] = self.critic(features)
        return self._compute_objective(rollout, log_prob, outputs), rollout

    def _compute_encoder_loss(self, rollout: dict[str, Tensor]) -> Tensor:
        _, mean, sigma = self.inner_encoder(rollout["image"])
        received = system.quantise(mean + sigma * rollout["draw"]) + rollout["noise"]
        log_prob = -0.5 * ((rollout["action"] - mean) / sigma) ** 2 - sigma.log()
        return self._compute_objective(rollout, log_prob, [rx(values) for rx, values in zip(self.receivers, received)])

    def _compute_critic_loss(self, rollout: dict[str, Tensor]) -> Tensor:
        return F.mse_loss(self.critic(rollout["features"])[:, 0], (rollout["rewards"] * self.weights.detach()).sum(1))

    def step_receivers(self) -> None:
        self.apply_optimizer_step(self.receivers, self.compute_receivers_loss())

    def step_encoder_and_weights(self) -> None:
        self.receivers.requires_grad_(False)
        loss, rollout = self.roll_out()
        f_w, *f_theta = torch.autograd.grad(loss, [self.weights, *self.encoder.parameters()])
        torch._foreach_copy_(self.get_state(self.inner_encoder), self.get_state(self.encoder))
        self.apply_gradients(self.inner_encoder, f_theta)
        for _ in range(self.recipe.inner_steps - 1):
            self.apply_optimizer_step(self.inner_encoder, self.compute_encoder_loss(rollout))
        self.apply_optimizer_step(self.critic, self.compute_critic_loss(rollout))

        self.inner_encoder.requires_grad_(False)
        g_w = f_w - torch.autograd.grad(self.compute_encoder_loss(rollout), self.weights)[0]
        theta_sq = nn.utils.get_total_norm(f_theta) ** 2
        g_sq = theta_sq + g_w @ g_w
        multiplier = ((self.recipe.beta * g_sq - theta_sq - g_w @ f_w) / (g_sq + 1e-12)).clamp(min=0)
        self.weights.data.copy_(project_onto_simplex(self.weights.data - self.recipe.lr * (f_w + multiplier * g_w)))
        self.apply_gradients(self.encoder, torch._foreach_mul(f_theta, 1 + multiplier))
        self.inner_encoder.requires_grad_(True)
        self.receivers.requires_grad_(True)


def build_work(case: str, mode: Mode) -> Work | None:
    """`case` is a preset, what to time, and settings, such as `mnist-paper cycle batch=16 receivers=6`."""
    preset, activity, *settings = case.split()
    recipe = {"mnist-paper": Recipe(), "cifar10-paper": Recipe(bits=5000, snr_db=5.0, lr=1e-4)}.get(preset)
    if recipe is None or activity not in ("receiver-step", "cycle"):
        return None
    receiver_count = int(dict(setting.split("=") for setting in settings).get("receivers", 2))
    recipe = apply_settings(recipe, [setting for setting in settings if not setting.startswith("receivers=")])
    trainer = Cycle(preset, recipe, receiver_count, mode)
    receiver_step = mode.capture_graph(trainer.step_receivers)
    if activity == "receiver-step":
        return receiver_step
    encoder_step = mode.capture_graph(trainer.step_encoder_and_weights)
    return lambda: [step() for step in [receiver_step] * trainer.recipe.kappa + [encoder_step]]
