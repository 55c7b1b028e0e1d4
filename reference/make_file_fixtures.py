"""Writes tests/fixtures/files/: one image and one data set as Pillow and NumPy save them, and a recording by SigMF.

python reference/make_file_fixtures.py SEMCAST        with Pillow, numpy, sigmf and ffmpeg
"""

import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import sigmf
from PIL import Image

FIXTURES = Path(__file__).parent.parent / "tests/fixtures"
OUTPUT_DIRECTORY = FIXTURES / "files"


def load_cifar_images() -> np.ndarray:
    records = np.fromfile(FIXTURES / "cifar10-records.bin", np.uint8).reshape(-1, 3073)
    return records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)


def write_images() -> None:
    """Each `colour-*` file shows the same 12x16 image, and so does each `grey-*` one."""
    palette = Image.fromarray(load_cifar_images()[1, 8:20, 8:24]).quantize(64)
    colour = palette.convert("RGB")
    grey, exif = colour.convert("L"), Image.Exif()
    exif[0x0112] = 6
    for name in ("colour.png", "colour-upper.BMP", "colour-lzw.tiff", "colour-lossless.webp"):
        colour.save(OUTPUT_DIRECTORY / name, lossless=True, compression="tiff_lzw")
    palette.save(OUTPUT_DIRECTORY / "colour-palette.png")
    colour.save(OUTPUT_DIRECTORY / "colour-renamed.jpg", "PNG")
    colour.convert("RGBA").save(OUTPUT_DIRECTORY / "colour-opaque.png")
    for name, image in {"colour-lossy.jpeg": colour, "colour-lossy-cmyk.jpg": colour.convert("CMYK")}.items():
        image.save(OUTPUT_DIRECTORY / name, quality=100, subsampling=0, progressive=True)
    for name in ("colour-lossy-turned.jpg", "colour-turned.png", "colour-turned.webp", "colour-turned.tif"):
        colour.rotate(90, expand=True).save(
            OUTPUT_DIRECTORY / name, exif=exif, quality=100, subsampling=0, lossless=True
        )
    palette.save(OUTPUT_DIRECTORY / "colour-palette.tif")
    grey.save(OUTPUT_DIRECTORY / "grey.png")
    grey.convert("RGB").save(OUTPUT_DIRECTORY / "grey-as-colour.png")
    for name in ("grey-16.png", "grey-16.tif"):
        Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(OUTPUT_DIRECTORY / name)
    Image.merge("LA", [Image.new("L", grey.size), grey.point(lambda value: 255 - value)]).save(
        OUTPUT_DIRECTORY / "grey-ink.png"
    )


def write_uncommon_images() -> None:
    """More copies of those two images, and files that need special handling."""
    colour, grey = Image.open(OUTPUT_DIRECTORY / "colour.png"), Image.open(OUTPUT_DIRECTORY / "grey.png")
    pixels = np.asarray(grey)
    colour.convert("YCbCr").save(OUTPUT_DIRECTORY / "colour-lossy-ycbcr.tif")
    colour.convert("YCbCr").save(OUTPUT_DIRECTORY / "colour-lossy-ycbcr-jpeg.tif", compression="jpeg", quality=100)
    Image.open(OUTPUT_DIRECTORY / "grey-ink.png").save(OUTPUT_DIRECTORY / "grey-ink.tif")
    Image.fromarray((pixels / 255).astype(np.float32)).save(OUTPUT_DIRECTORY / "grey-float.tif")
    Image.fromarray(pixels.astype(np.float32)).save(OUTPUT_DIRECTORY / "grey-float-255.tif")
    Image.fromarray(pixels.astype(np.int32)).save(OUTPUT_DIRECTORY / "grey-32.tif")
    Image.fromarray(pixels.astype(np.uint16) << 8).save(OUTPUT_DIRECTORY / "grey-16-shifted.png")
    for name, maximum in (("bright", 4095), ("dark", 600)):
        ramp = np.linspace(0, maximum, 16).astype(np.uint16).reshape(4, 4)
        Image.fromarray(ramp).save(OUTPUT_DIRECTORY / f"twelve-bit-{name}.png")
    for extension in ("tif", "png", "webp"):
        frames = [grey.rotate(10 * index) for index in range(3)]
        frames[0].save(OUTPUT_DIRECTORY / f"frames.{extension}", save_all=True, append_images=frames[1:])
    Image.fromarray(load_cifar_images()[1]).save(OUTPUT_DIRECTORY / "transcoded.jpg")
    # Pillow decodes a JPEG file exactly as we do, and ffmpeg does not.
    subprocess.run(
        ["ffmpeg", "-v", "error", "-y", "-i", OUTPUT_DIRECTORY / "transcoded.jpg", OUTPUT_DIRECTORY / "transcoded.png"],
        check=True,
    )
    Image.fromarray(load_cifar_images()[2]).save(OUTPUT_DIRECTORY / "transcoded-other.png")


def write_arrays() -> None:
    """Each holds the 4x5 corners of the twelve photographs, of which the last two are the test set."""
    x, y = load_cifar_images()[:, :4, :5], np.arange(12) % 3
    np.savez(
        OUTPUT_DIRECTORY / "keras.npz",
        x_train=x[:10],
        y_train=y[:10],
        x_test=x[10:],
        y_test=y[10:, None].astype(np.uint8),
    )
    planes, one_hot = np.asfortranarray(x.transpose(0, 3, 1, 2) / 255), np.eye(3, dtype=np.float32)[y]
    test_arrays = {
        "test_images": planes[10:].astype(">f4"),
        "test_labels": one_hot[10:].astype(bool),
        "names": ["a", "b", "c"],
    }
    np.savez_compressed(
        OUTPUT_DIRECTORY / "torch.npz", train_images=planes[:10].copy("F"), train_labels=one_hot[:10], **test_arrays
    )
    np.save(OUTPUT_DIRECTORY / "bare.npy", x.astype(np.int16))


def write_recording() -> None:
    """The built-in model's symbols for two images, with noise, as a radio's 16-bit samples with none of our fields."""
    with tempfile.TemporaryDirectory() as directory:
        digits = np.frombuffer(gzip.open(FIXTURES / "../../data/mnist/t10k-images-idx3-ubyte.gz").read(), np.uint8)
        for index in range(2):
            Image.fromarray(digits[16:].reshape(-1, 28, 28)[index]).save(f"{directory}/{index}.png")
        subprocess.run(
            [sys.argv[1], "encode", "mnist", directory, "--out", OUTPUT_DIRECTORY / "format-1.sigmf-meta"], check=True
        )
    recording = sigmf.fromfile(OUTPUT_DIRECTORY / "format-1.sigmf-meta")
    recording.validate()
    components = recording.read_samples().view(np.float32)
    (1000 * (components + np.random.default_rng(0).normal(0, 0.3, components.shape))).astype(">i2").tofile(
        OUTPUT_DIRECTORY / "radio.sigmf-data"
    )
    radio_recording = sigmf.SigMFFile(
        data_file=OUTPUT_DIRECTORY / "radio.sigmf-data", global_info={"core:datatype": "ci16_be"}
    )
    radio_recording.add_capture(0)
    radio_recording.tofile(OUTPUT_DIRECTORY / "radio.sigmf-meta", overwrite=True)


if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    write_images()
    write_uncommon_images()
    write_arrays()
    write_recording()
