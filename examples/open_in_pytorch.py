"""Opens a run's model in PyTorch, and measures it with the noise and fading that `semcast eval` draws.

python examples/open_in_pytorch.py [RUN] [--data PATH] [--snr DB] [--channel KIND] [--limit N] [--json]

It needs Python 3.11, torch, numpy and safetensors; torchvision for Swin networks; and pillow for image files.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "reference"))

import draws  # noqa: E402
from stored_model import Settings, StoredModel  # noqa: E402
from system import compute_psnr, compute_ssim, load_mnist  # noqa: E402

BATCH_SIZE = 250
EVALUATION_STREAM = 2
IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"}


def read_image_directory(directory: Path, model: StoredModel) -> tuple[NDArray[np.uint8], list[int] | None]:
    """Every image under `directory`. They have labels if each is in a directory named for a class of the model."""
    from PIL import Image, ImageOps

    paths = sorted(path for path in directory.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    if not paths:
        raise ValueError(f"{directory} has no image files")
    images = [ImageOps.exif_transpose(Image.open(path)) for path in paths]
    for path, image in zip(paths, images):
        if image.size[::-1] != model.image_shape[:2] or image.mode != ("L" if model.image_shape[2] == 1 else "RGB"):
            raise ValueError(f"{path} is {image.mode} of {image.size}, but the model takes 8-bit {model.image_shape}")
    names = model.metadata.get("class_names") or list(map(str, range(model.metadata["data"]["classes"])))
    has_labels = all(path.parent.name in names for path in paths)
    return np.stack(images), [names.index(path.parent.name) for path in paths] if has_labels else None


def load_test_images(path: Path | None, model: StoredModel) -> tuple[Tensor, Tensor | None]:
    """`[count, channels, height, width]` values between 0 and 1, and their labels if they have any."""
    if path is None:
        if "path" in model.config["data"] or model.config["data"]["name"] != "mnist":
            raise ValueError("the run was not trained on the built-in MNIST, so give its test images with --data")
        return load_mnist(ROOT / "data/mnist", "t10k")
    if path.is_dir():
        pixels, labels = read_image_directory(path, model)
    elif path.suffix == ".bin":
        records = np.fromfile(path, np.uint8).reshape(-1, 3073)
        pixels, labels = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0].tolist()
    else:
        arrays = np.load(path)
        if "x_test" not in arrays or arrays["x_test"].dtype != np.uint8:
            raise ValueError(f"{path} has no uint8 array `x_test`")
        pixels, labels = arrays["x_test"], arrays["y_test"].ravel().tolist() if "y_test" in arrays else None
    images = torch.from_numpy(np.ascontiguousarray(pixels.reshape(*pixels.shape[:3], -1))).permute(0, 3, 1, 2) / 255
    return images, None if labels is None else torch.tensor(labels)


def send_bits(
    bits: Tensor, receiver: Settings, snr_db: float, seed: int, streams: list[int], first_index: int
) -> Tensor:
    """The soft values that arrive for the images from `first_index` on. Two bits make a complex symbol."""
    image_indices, symbol_count = np.arange(first_index, first_index + len(bits))[:, None], bits.shape[1] // 2

    def draw_normal(stream: int, count: int) -> Tensor:
        return torch.from_numpy(draws.draw_normal(seed, [*streams, stream], image_indices, count)).float()

    n0 = 10 ** (-snr_db / 10)
    noise = n0**0.5 * draw_normal(0, bits.shape[1])
    if receiver["channel"] == "awgn":
        return bits + noise
    if receiver["channel"] not in ("rayleigh", "rician"):
        raise ValueError(f"the channel {receiver['channel']!r} cannot be simulated, so give --channel")
    k, coherence = receiver["rician_k"] if receiver["channel"] == "rician" else 0, receiver["coherence"]
    scattered = torch.complex(*(draw_normal(stream, -(-symbol_count // coherence)) for stream in (1, 2)))
    h = ((k / (k + 1)) ** 0.5 + scattered * (0.5 / (k + 1)) ** 0.5).repeat_interleave(coherence, 1)[:, :symbol_count]
    x, n = (torch.view_as_complex(values.reshape(len(bits), -1, 2).contiguous()) for values in (bits, noise))
    y = h * x + n
    return torch.view_as_real(
        y * h.conj() * (1 + n0) / (h.abs() ** 2 + n0) if receiver["channel_known"] else y
    ).flatten(1)


def score_outputs(receiver: Settings, outputs: Tensor, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
    if receiver["task"] == "reconstruct":
        return {"psnr_db": compute_psnr(outputs, images).clamp(max=100), "ssim": compute_ssim(outputs, images)}
    if groups := receiver.get("groups"):
        group_by_label = {label: index for index, members in enumerate(groups.values()) for label in members}
        labels = torch.tensor([group_by_label[label] for label in labels.tolist()])
    return {"accuracy": outputs.argmax(1) == labels}


@torch.no_grad()
def evaluate_model(model: StoredModel, arguments: argparse.Namespace) -> list[Settings]:
    """A row for each receiver, in the form of `semcast eval --json`."""
    images, labels = load_test_images(arguments.data, model)
    if (shape := (*images.shape[2:], images.shape[1])) != model.image_shape:
        raise ValueError(f"the model takes images of {model.image_shape}, but these are {shape}")
    image_batches = images[: arguments.limit].split(BATCH_SIZE)
    label_batches = (torch.zeros(len(images)) if labels is None else labels)[: arguments.limit].split(BATCH_SIZE)
    bit_batches = [model.encode(batch) for batch in image_batches]
    rows = []
    for receiver_index, (name, receiver) in enumerate(model.config["receivers"].items()):
        if receiver["task"] == "classify" and labels is None:
            print(f"{name} is not measured, because the images have no labels of its classes", file=sys.stderr)
            continue
        receiver = receiver | {"channel": arguments.channel or receiver["channel"]}
        streams, scores = [EVALUATION_STREAM, receiver_index, 0], []
        for index, (bits, *batch) in enumerate(zip(bit_batches, image_batches, label_batches)):
            received = send_bits(bits, receiver, arguments.snr, arguments.seed, streams, index * BATCH_SIZE)
            scores.append(score_outputs(receiver, model.decode(name, received, arguments.snr), *batch))
        means = {key: torch.cat([batch[key] for batch in scores]).double().mean().item() for key in scores[0]}
        rows.append({"receiver": name, "channel": receiver["channel"], "snr_db": arguments.snr} | means)
    return rows


def parse_arguments(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, nargs="?", default=ROOT / "data/models/mnist")
    parser.add_argument("--data", type=Path, help="test images: an .npz with x_test, test_batch.bin, or a directory")
    parser.add_argument("--snr", type=float, default=0.0)
    parser.add_argument("--channel", choices=["awgn", "rayleigh", "rician"], help="default: each receiver's own")
    parser.add_argument("--limit", type=int, help="measure only the first N images")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true")
    return parser.parse_args(arguments)


def main() -> None:
    arguments = parse_arguments()
    try:
        rows = evaluate_model(StoredModel(arguments.run), arguments)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    if arguments.json:
        print(json.dumps(rows, indent=2))
        return
    for row in rows:
        scores = f"{row['accuracy']:.2%}" if "accuracy" in row else f"{row['psnr_db']:.2f} dB, SSIM {row['ssim']:.3f}"
        print(f"{row['receiver']} over {row['channel']} at {row['snr_db']:g} dB: {scores}")


if __name__ == "__main__":
    main()
