"""Checks that examples/open_in_pytorch.py reproduces the metrics of `semcast eval` for every built-in architecture.

python reference/check_architectures.py SEMCAST [CASE]...

semcast trains each model for one cycle. PyTorch then perturbs every weight, so that none keeps a neutral initial value,
and saves the model again. The test set is labelled by the predictions of PyTorch's classifier, so that an accuracy
changes with any prediction that differs.
"""

import dataclasses
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from stored_model import StoredModel

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))

from open_in_pytorch import evaluate_model, parse_arguments  # noqa: E402

CLASS_COUNT, TRAINING_COUNT, TEST_COUNT, SNR_DB = 4, 16, 48, 7
TOLERANCES = {"psnr_db": 1e-3, "ssim": 1e-4, "accuracy": 1e-6}
COMMON_SETTINGS = """
base = "mnist"
data.validation = false
link.bits = 50
train = { cycles = 1, batch = 4, kappa = 0, weighting = "equal", scheme = "SCHEME" }
"""
SWIN = "model.networks = 'swin'\nmodel.swin = { widths = [4, 8], heads = [1, 2], classifier = [6, 5], "


@dataclasses.dataclass(frozen=True)
class Case:
    settings: str
    shape: tuple[int, int, int]
    scheme: str = "end-to-end"
    dtype: torch.dtype = torch.float32


CASES = {
    "dense": Case(
        """model.dense = { convolutions = [3], encoder = [12, 9], viewer = [9], classifier = [8, 7] }
        receivers.viewer = { channel = "rician", rician_k = 2, coherence = 4 }
        receivers.pairs = { task = "classify", groups = { odd = [1, 3], even = [0, 2] }, channel = "rayleigh" }""",
        (13, 14, 3),
        dtype=torch.bfloat16,
    ),
    "conv": Case(
        """model.networks = "conv"
        model.conv = { channels = [3, 5], features = 9, dequantised = 8, classifier = 7 }
        receivers.viewer = { channel = "rayleigh", channel_known = false }""",
        (13, 14, 3),
        dtype=torch.float16,
    ),
    "jscc": Case("model.jscc = { channels = [3, 5, 4, 6], classifier = [7, 6] }", (14, 11, 1), "jscc", torch.float64),
    "deep-jscc": Case(
        "model = { dense = { encoder = [9], viewer = [9] }, deep_jscc.rank = 2 }", (12, 12, 1), "deep-jscc"
    ),
    "swin-dense": Case(SWIN + "depths = [0, 2], window = 2, mapping = 'dense', token_values = 3 }", (13, 14, 1)),
    "swin-tokens": Case(SWIN + "depths = [2, 0], window = 4, mapping = 'tokens' }", (12, 18, 3)),
}


def run_semcast(*arguments: object) -> str:
    process = subprocess.run([sys.argv[1], *map(str, arguments)], capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"semcast {arguments[0]} failed: {process.stderr}")
    return process.stdout


def compare_rows(*arguments: object) -> list[str]:
    """The metrics that differ between semcast and the example, when both get `arguments`."""
    expected_rows = json.loads(run_semcast("eval", *arguments, "--json"))
    parsed = parse_arguments(list(map(str, arguments)))
    return [
        f"{expected['receiver']} {key}: {actual[key]} in PyTorch, {expected[key]} in semcast"
        for expected, actual in zip(expected_rows, evaluate_model(StoredModel(parsed.run), parsed), strict=True)
        for key, tolerance in TOLERANCES.items()
        if key in expected and not abs(actual[key] - expected[key]) <= tolerance
    ]


@torch.no_grad()
def check_case(case: Case, directory: Path) -> list[str]:
    run, data, settings = directory / "run", directory / "set.npz", directory / "settings.toml"
    images = np.random.default_rng(0).integers(256, size=(TRAINING_COUNT + TEST_COUNT, *case.shape), dtype=np.uint8)
    labels = np.arange(len(images)) % CLASS_COUNT
    training, test_images = (
        {"x_train": images[:TRAINING_COUNT], "y_train": labels[:TRAINING_COUNT]},
        images[TRAINING_COUNT:],
    )
    np.savez(data, **training, x_test=test_images, y_test=labels[TRAINING_COUNT:])
    settings.write_text(COMMON_SETTINGS.replace("SCHEME", case.scheme) + case.settings)
    run_semcast("train", settings, "--data", data, "--out", run)

    torch.manual_seed(0)
    model = StoredModel(run)
    for parameter in model.parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    bits = model.encode(torch.from_numpy(test_images).permute(0, 3, 1, 2) / 255)
    if hasattr(classifier := model.receivers["classifier"], "logits"):
        # Centred logits make the predictions vary with the image.
        classifier.logits.bias -= model.decode("classifier", bits, SNR_DB).mean(0)
    save_file(model.to(case.dtype).state_dict(), run / "model.safetensors", {"format": "pt"})
    predictions = model.float().decode("classifier", bits, SNR_DB).argmax(1).numpy()
    np.savez(directory / "relabelled.npz", **training, x_test=test_images, y_test=predictions)
    return compare_rows(run, "--data", directory / "relabelled.npz", "--snr", SNR_DB)


def main() -> None:
    built_in_model = Path(__file__).parent.parent / "data/models/mnist"
    failure_count = 0
    for name in sys.argv[2:] or ["mnist", *CASES]:
        with tempfile.TemporaryDirectory() as directory:
            if name == "mnist":
                differences = compare_rows(built_in_model, "--snr", 0, "--limit", 300, "--channel", "rayleigh")
            else:
                differences = check_case(CASES[name], Path(directory))
        print(f"{name}: {'; '.join(differences) or 'equal'}", flush=True)
        failure_count += bool(differences)
    sys.exit(failure_count > 0)


if __name__ == "__main__":
    main()
