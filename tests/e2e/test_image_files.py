"""Image files as people have them. The model must see in each what it sees in a plain PNG of its pixels."""

import io
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from chat_apis import CHAT
from comparison.pictures import image_file, scene
from harness import Server
from plans import process_bytes
from seeing import exif, kl, picture_tokens, png, refusal, showing, turned

PIXELS = scene(96, 64)
RGB = Image.fromarray(PIXELS)
OPACITY = (np.arange(64 * 96).reshape(64, 96, 1) * 7 % 300).clip(0, 255).astype(np.uint8)
RGBA = Image.fromarray(np.concatenate([PIXELS, OPACITY], axis=-1))
PALETTE = RGB.quantize(40)
SECOND_FRAME = {"save_all": True, "append_images": [Image.fromarray(scene(96, 64, seed=1))]}
NEAR = 1e-3  # two builds of a lossy decoder may round differently


@pytest.fixture(scope="module")
def server(seeing_gguf):
    """It leaves PIXELS at their size."""
    with Server(*seeing_gguf, "-t", 1, "--image-min-tokens", 1, "--image-max-tokens", 256) as running:
        yield running


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def own_png(pixels, interlaced=False, size=None):
    """The kinds that Pillow cannot write: 16 bits in colour, interlaced, or with a false size."""
    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    passes = [pixels[y::down, x::across] for y, x, down, across in adam7] if interlaced else [pixels]
    rows = b"".join(b"\0" + row.tobytes() for part in passes for row in part)
    kind = {1: 0, 2: 4, 3: 2, 4: 6}[pixels.shape[2]]
    header = struct.pack(
        ">IIBBBBB", *(size or pixels.shape[1::-1]), 8 * pixels.itemsize, kind, 0, 0, interlaced
    )
    parts = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + parts


def in_16_bits(image):
    return (np.atleast_3d(image).astype(np.uint16) * 257).astype(">u2")


def on_white(image):
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def as_pillow_reads(file):
    return image_file(on_white(Image.open(io.BytesIO(file))))


EXACT = {
    "png with transparency": image_file(RGBA),
    "png in grey": image_file(RGB.convert("L")),
    "png in grey with transparency": image_file(RGBA.convert("LA")),
    "png in black and white": image_file(RGB.convert("1")),
    "png with a palette": image_file(PALETTE),
    "png with a palette of 4 bits": image_file(RGB.quantize(16), bits=4),
    "png with a transparent entry": image_file(PALETTE, transparency=3),
    "png with a transparent colour": image_file(
        PALETTE.convert("RGB"), transparency=PALETTE.convert("RGB").getpixel((0, 0))
    ),
    "png that is interlaced": own_png(PIXELS, interlaced=True),
    "png that is animated": image_file(RGB, **SECOND_FRAME),
    "png with bytes after its end": image_file(RGB) + b"and more",
    "webp that is lossless": image_file(RGB, "WEBP", lossless=True),
    "webp with transparency": image_file(RGBA, "WEBP", lossless=True),
    "webp that is animated": image_file(RGB, "WEBP", lossless=True, **SECOND_FRAME),
    "gif": image_file(PALETTE, "GIF", interlace=False),
    "gif that is interlaced": image_file(PALETTE, "GIF", interlace=True),
    "gif with transparency": image_file(PALETTE, "GIF", transparency=3),
    "gif that is animated": image_file(PALETTE, "GIF", **SECOND_FRAME),
}
BLACK_INK = Image.fromarray(scene(96, 64, seed=2)[..., 0] // 2)
LOSSY = {
    "jpeg": image_file(RGB, "JPEG"),
    "jpeg in full colour": image_file(RGB, "JPEG", subsampling=0, quality=98),
    "jpeg that is progressive": image_file(RGB, "JPEG", progressive=True),
    "jpeg in grey": image_file(RGB.convert("L"), "JPEG"),
    "jpeg in cmyk": image_file(Image.merge("CMYK", [*RGB.split(), BLACK_INK]), "JPEG"),
    "jpeg with a second picture": image_file(RGB, "MPO", **SECOND_FRAME),
    "webp": image_file(RGB, "WEBP"),
    "webp with transparency": image_file(RGBA, "WEBP"),
}


@pytest.mark.parametrize("kind", EXACT)
def test_a_lossless_file_is_its_pixels_on_white(server, kind):
    assert kl(server, [[EXACT[kind]]], [[as_pillow_reads(EXACT[kind])]]) == 0


@pytest.mark.parametrize("kind", LOSSY)
def test_a_lossy_file_is_what_pillow_makes_of_it(server, kind):
    assert kl(server, [[LOSSY[kind]]], [[as_pillow_reads(LOSSY[kind])]]) < NEAR


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_sixteen_bits_are_scaled_to_eight(server, mode):
    image = RGBA.convert(mode)
    assert kl(server, [[own_png(in_16_bits(image))]], [[image_file(on_white(image))]]) == 0


def test_the_model_tells_those_pictures_apart(server):
    others = [on_white(RGBA), RGB.convert("L"), *(turned(PIXELS, way) for way in range(2, 9))]
    assert min(kl(server, [[image_file(RGB)]], [[image_file(other)]]) for other in others) > 10 * NEAR


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_upright(server, orientation):
    pixels = scene(110, 75)  # which is resized too
    stored = turned(pixels, orientation)
    for kind in ("PNG", "WEBP"):
        file = image_file(stored, kind, exif=exif(orientation), lossless=True)
        assert kl(server, [[file]], [[image_file(pixels)]]) < 1e-5
    photograph = image_file(stored, "JPEG", exif=exif(orientation))
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(photograph)))
    assert kl(server, [[photograph]], [[image_file(np.array(upright))]]) < NEAR


def test_a_jpeg_that_lacks_only_its_end_marker_is_read(server):
    assert kl(server, [[LOSSY["jpeg"][:-2]]], [[LOSSY["jpeg"]]]) == 0


# The counts are those of transformers.
@pytest.mark.parametrize(
    ("flags", "counts"),
    [
        (
            "",
            {
                (640, 480): 300,
                (500, 333): 160,
                (239, 239): 81,
                (1, 1): 64,
                (2000, 10): 114,
                (4000, 3000): 4015,
            },
        ),
        ("--image-min-tokens 1024", {(640, 480): 1036, (1280, 1024): 1280}),
        ("--image-max-tokens 100", {(640, 480): 88, (100, 100): 64}),
        ("--image-max-tokens 16", {(640, 480): 12, (8, 8): 16}),
        ("-c 512", {(4000, 3000): 234}),
    ],
)
def test_the_flags_and_the_context_bound_an_images_tokens(serve, seeing_gguf, flags, counts):
    server = serve(*seeing_gguf, "-t", 1, *flags.split())
    assert {
        size: picture_tokens(server, showing(image_file(Image.new("L", size)))) for size in counts
    } == counts


def test_a_thin_picture_stays_within_the_limit_although_its_side_is_rounded_up(serve, seeing_gguf):
    server = serve(*seeing_gguf, "-t", 1, "--image-max-tokens", 16)
    body = showing(png(4000, 20))
    assert picture_tokens(server, body) == 16
    assert server.post(CHAT, **body, max_tokens=1)["usage"]["completion_tokens"] == 1


def patched(file, marker, offset, data):
    at = file.index(marker) + offset
    return file[:at] + data + file[at + len(data) :]


HUGE = {
    "60000 by 50000": own_png(PIXELS, size=(60000, 50000)),
    "50000 by 60000": patched(LOSSY["jpeg"], b"\xff\xc0", 5, struct.pack(">HH", 60000, 50000)),
    "9000 by 8000": patched(
        LOSSY["jpeg that is progressive"], b"\xff\xc2", 5, struct.pack(">HH", 8000, 9000)
    ),
    "65535 by 65535": patched(EXACT["gif"], b"GIF8", 6, b"\xff" * 4),
    "16384 by 16384": patched(EXACT["webp that is lossless"], b"VP8L", 9, struct.pack("<I", 2**28 - 1)),
}


def test_an_oversized_picture_is_refused_from_its_header(serve, seeing_gguf):
    server = serve(*seeing_gguf, "-t", 1)
    for size, file in HUGE.items():
        assert f"has {size} pixels, and the limit is" in refusal(server, showing(file))
    assert process_bytes(server, "VmHWM") < 100e6


def test_a_jpeg_beyond_the_limit_is_scaled_as_it_is_decoded(serve, seeing_gguf):
    server = serve(*seeing_gguf, "-t", 1, "-c", 128, "--memory-limit", "384M")
    large = RGB.resize((3264, 2176), Image.Resampling.BICUBIC)
    assert "the limit is" in refusal(server, showing(image_file(large, compress_level=1)))
    small = large.resize((816, 544), Image.Resampling.BICUBIC)
    assert kl(server, [[image_file(large, "JPEG", quality=95)]], [[image_file(small)]]) < NEAR


WHOLE = {"PNG": image_file(RGB), "JPEG": LOSSY["jpeg"], "WebP": LOSSY["webp"], "GIF": EXACT["gif"]}
UNREADABLE = {
    "is empty": b"",
    "is a BMP file": image_file(RGB, "BMP"),
    "is a TIFF file": image_file(RGB, "TIFF"),
    "is a HEIC file": b"\0\0\0\x18ftypheic" + bytes(100),
    "is an SVG file": b'<?xml version="1.0"?><svg width="1" height="1"/>',
    "is a web page": b"<!doctype html><title>Not found</title>",
    "of an unknown format": bytes(100),
    "over 200 times the other": image_file(Image.new("L", (402, 2))),
    "is neither base64 nor an address": "a picture, please",
    **{f"is a damaged {name} file": file[: len(file) // 2] for name, file in WHOLE.items()},
    "is a damaged JPEG": LOSSY["jpeg that is progressive"][:-500],
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_an_unreadable_picture_is_refused_with_its_field_and_the_cause(server, cause):
    message = refusal(server, showing(UNREADABLE[cause]))
    assert cause in message and '"messages[0].content[0].image_url"' in message


@pytest.mark.parametrize("count", [4, pytest.param(100, marks=pytest.mark.full)])
def test_a_file_with_random_damage_is_read_or_refused(server, count):
    rng, statuses = random.Random(count), set()
    files = [*EXACT.values(), *LOSSY.values(), image_file(RGB, "JPEG", exif=exif(6))]
    for file in files * count:
        damaged = bytearray(file[: rng.choice([len(file), rng.randrange(1, len(file))])])
        for _ in range(rng.randrange(1, 4)):  # mostly in the headers
            damaged[rng.randrange(min(len(damaged), rng.choice([40, 200, 10**6])))] = rng.randrange(256)
        statuses.add(server.send("POST", CHAT, showing(bytes(damaged)) | {"max_tokens": 1}).status)
    assert statuses == {200, 400}
