"""Textures like printed matter: pictures, text, stripes and high-contrast graphics."""

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np

from earthshine.common.color import convert_srgb_to_linear, sample_everyday_color
from earthshine.geometry.array_ops import Array, to_float32
from earthshine.imaging.textures import TEXTURE_SIDE_PX, generate_fractal_noise

_PAGE_SIDE_PX = 256
_PAGE_COUNT = 64
_ATLAS_SIDE_PAGES = 8
_SRGB_TO_LINEAR = to_float32(convert_srgb_to_linear(np.arange(256) / 255))
_LETTERS = list("ABCDEFGHIKLMNOPRSTUWaabcdeeefghiiklmnnooprrsstttuwy0123456789    ")

_Color = tuple[float, ...]


def generate_print_atlas() -> Array:
    """Return 8-bit sRGB (side, side, 3): all pages in a grid."""
    pages = [_generate_page(index) for index in range(_PAGE_COUNT)]
    rows = np.reshape(pages, (-1, _ATLAS_SIDE_PAGES, *pages[0].shape))
    return np.vstack([np.hstack(list(row)) for row in rows])


def generate_collage(seed: int) -> Array:
    """Return linear albedo (side, side, RGB): overlapping pages on a plain surface."""
    rng, side = np.random.default_rng(seed), TEXTURE_SIDE_PX
    canvas = _draw_plain(rng, side)
    for page_side in np.sort(side * np.exp(rng.uniform(-2, -0.2, rng.integers(3, 24))))[::-1]:
        page = _generate_page(int(rng.integers(_PAGE_COUNT)))
        page = page[: rng.integers(_PAGE_SIDE_PX // 2, _PAGE_SIDE_PX), :, rng.permutation(3)]
        scale = page_side / _PAGE_SIDE_PX
        if scale < 0.6:  # bilinear minification would alias
            page, scale = cv2.pyrDown(page), 2 * scale
        transform = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), scale)
        transform[:, 2] = rng.uniform(0, side, 2) - transform[:, :2] @ page.shape[1::-1] / 2
        cv2.warpAffine(page, transform, (side, side), canvas, borderMode=cv2.BORDER_TRANSPARENT)
    return cv2.LUT(canvas, _SRGB_TO_LINEAR)


@cache
def _generate_page(index: int) -> Array:
    rng = np.random.default_rng(index)
    page = _draw_picture(rng, _PAGE_SIDE_PX) if index % 3 else _draw_plain(rng, _PAGE_SIDE_PX)
    for side in np.sort(rng.integers(32, 200, rng.integers(1, 6)))[::-1]:
        panel = _PANEL_DRAWERS[rng.integers(len(_PANEL_DRAWERS))](rng, int(side))
        panel = panel[: rng.integers(side // 3, side + 1)]
        top, left = rng.integers(_PAGE_SIDE_PX + 1 - np.array(panel.shape[:2]))
        page[top : top + len(panel), left : left + side] = panel
    for _ in range(rng.integers(4)):
        origin = rng.integers((-40, 20), _PAGE_SIDE_PX - 20).tolist()
        _draw_text_line(rng, page, origin, np.exp(rng.uniform(-0.7, 0.7)), _sample_ink(rng))
    return page


def _draw_plain(rng: np.random.Generator, side: int) -> Array:
    return np.full((side, side, 3), _sample_ink(rng), np.uint8)


def _draw_picture(rng: np.random.Generator, side: int) -> Array:
    """Return regions with fractal borders and shading, which have a photograph's statistics."""
    picture = np.full((side, side, 3), _sample_ink(rng), np.float32)
    shading = generate_fractal_noise(rng, side, rng.uniform(1.2, 2))[..., None]
    for _ in range(rng.integers(2, 5)):
        field = generate_fractal_noise(rng, side, rng.uniform(1.4, 3))[..., None]
        opacity = ((field - rng.uniform(0, 1.2)) * np.exp(rng.uniform(0, 3.5))).clip(0, 1)
        shading = np.rot90(shading)
        color = np.float32(_sample_ink(rng)) * (1 + rng.uniform(0, 0.3) * shading)
        picture += opacity * (color - picture)
    return picture.clip(0, 255).astype(np.uint8)


def _draw_paragraph(rng: np.random.Generator, side: int) -> Array:
    panel, line_height = _draw_plain(rng, side), int(rng.integers(6, 20))
    ink = (20, 20, 20) if panel.mean() > 110 else (235, 235, 235)
    for baseline in range(line_height, side, line_height):
        _draw_text_line(rng, panel, [2, baseline], line_height / 36, ink)
    return panel


def _draw_cells(rng: np.random.Generator, side: int) -> Array:
    """Return a grid or stripes of a few colours, like a keyboard, a bar code or a logo."""
    colors = [_sample_ink(rng) for _ in range(3)] if rng.random() < 0.5 else [[15] * 3, [235] * 3]
    shape = rng.choice([1, 4, 7, 12]), rng.integers(4, 20)
    cells = np.array(colors, np.uint8)[rng.integers(len(colors), size=shape)]
    return cv2.resize(cells, (side, side), interpolation=cv2.INTER_NEAREST)


def _draw_shapes(rng: np.random.Generator, side: int) -> Array:
    """Return filled and outlined ellipses of many sizes."""
    panel = _draw_plain(rng, side)
    for size in np.sort(0.06 * side / rng.uniform(0.08, 1, rng.integers(3, 30)))[::-1]:
        center, extent = rng.uniform(0, side, 2), size * np.exp(rng.normal(0, 0.4, 2))
        box = (center.tolist(), extent.tolist(), rng.uniform(0, 180))
        cv2.ellipse(panel, box, _sample_ink(rng), int(rng.choice([-1, -1, 2])), cv2.LINE_AA)
    return panel


def _draw_text_line(
    rng: np.random.Generator, image: Array, origin: list[int], scale: float, ink: _Color
) -> None:
    text = "".join(rng.choice(_LETTERS, int(rng.uniform(4, 12) / scale)))
    font, thickness = int(rng.integers(5)), max(1, round(scale * rng.uniform(1, 4)))
    cv2.putText(image, text, origin, font, scale, ink, thickness, cv2.LINE_AA)


def _sample_ink(rng: np.random.Generator) -> _Color:
    return tuple(255 * channel for channel in sample_everyday_color(rng))


_PANEL_DRAWERS: tuple[Callable[[np.random.Generator, int], Array], ...] = (
    _draw_picture,
    _draw_paragraph,
    _draw_cells,
    _draw_shapes,
)
