"""Writes tests/fixtures/metrics.safetensors: pairs of images, with scikit-image's SSIM and PSNR.

python reference/make_metric_fixtures.py
"""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from scipy.ndimage import gaussian_filter
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from system import load_mnist

ROOT = Path(__file__).parent.parent


def main() -> None:
    rng = np.random.default_rng(0)
    digits = load_mnist(ROOT / "data/mnist", "t10k")[0][:3].permute(0, 2, 3, 1).numpy()
    smooth_noise = 0.5 + gaussian_filter(rng.normal(size=(2, 17, 43, 3)), (0, 2, 2, 0))
    tensors: dict[str, np.ndarray] = {}
    for name, clean in {"digits": digits, "colour": smooth_noise}.items():
        distorted = gaussian_filter(clean, (0, 1, 1, 0)) + 0.05 * rng.normal(size=clean.shape)
        sent, received = (images.clip(0, 1).astype(np.float32) for images in (clean, distorted))
        pairs = list(zip(sent.astype(np.float64), received.astype(np.float64)))
        ssim = [
            structural_similarity(
                a, b, gaussian_weights=True, use_sample_covariance=False, data_range=1, channel_axis=2
            )
            for a, b in pairs
        ]
        psnr = [peak_signal_noise_ratio(a, b, data_range=1) for a, b in pairs]
        results = {"sent": sent, "received": received, "ssim": np.array(ssim), "psnr_db": np.array(psnr)}
        tensors |= {f"{name}.{key}": np.ascontiguousarray(value, np.float32) for key, value in results.items()}
    save_file(tensors, ROOT / "tests/fixtures/metrics.safetensors")


if __name__ == "__main__":
    main()
