"""Each image and video frame is read as it is stored, with its true time, or is named."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from earthshine import Camera, UserError
from earthshine.dataset_tools.image_sources import check_cameras, iter_input_images, list_inputs
from earthshine.imaging.image_io import read_image, to_float_image, write_image
from earthshine.inference.tracking.frame_sources import iter_timed_frames

CAMERA = Camera(width=64, height=48, fx=80, fy=80, cx=31.5, cy=23.5)
SHAPE = (48, 64)
NOISE = np.random.default_rng(0).integers(256, size=(*SHAPE, 3), dtype=np.uint8)
TICKS_WITH_GAP = [0, 1, 2, 3, 8, 9, 10, 11]
B_FRAMES = {"x264-params": "bframes=2:b-adapt=0:scenecut=0"}


def write_video(path, frames, codec="libx264", pixel_format="yuv420p", options=None, rotation=0):
    """Write `frames`, a mapping from the time in tenths of a second to a frame."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=10, options=options or {})
        encoder, first = stream.codec_context, next(iter(frames.values()))
        encoder.width, encoder.height, encoder.pix_fmt = first.width, first.height, pixel_format
        if rotation:
            stream.set_display_rotation(rotation)
        for tick, frame in frames.items():
            frame.pts, frame.time_base = tick, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def make_frames(ticks, shape=SHAPE):
    """Return frames whose gray level is 20 times their tick."""
    images = {tick: np.full((*shape, 3), 20 * tick, np.uint8) for tick in ticks}
    return {tick: av.VideoFrame.from_ndarray(image, "rgb24") for tick, image in images.items()}


def list_samples(path):
    return [
        sample
        for name, file in list_inputs([path]).items()
        for sample in iter_input_images(name, file, CAMERA)
    ]


def write_images(directory, names):
    for name in names:
        write_image(directory / name, NOISE)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".tif", ".png", ".webp"])
def test_read_image_ignores_orientation_tag(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    pixels_16_bit = NOISE[..., 0].astype(np.uint16) * 257
    for pixels in [NOISE] if suffix == ".webp" else [NOISE, pixels_16_bit]:
        Image.fromarray(pixels).save(tmp_path / f"a{suffix}", exif=exif, lossless=True)
        assert np.array_equal(read_image(tmp_path / f"a{suffix}").squeeze(), pixels)


@pytest.mark.parametrize(
    "content",
    [
        b"P5 2 1 4000\n" + np.array([4000, 1000], ">u2").tobytes(),
        b"P5 2 1 100\n" + bytes([100, 25]),
        b"P2 2 1 100\n100 25\n",
        b"P2 2 1 1000\n1000 250\n",
    ],
)
def test_read_image_scales_pgm_by_its_maximum(tmp_path, content):
    (tmp_path / "a.pgm").write_bytes(content)
    assert to_float_image(read_image(tmp_path / "a.pgm"), 1).ravel() == pytest.approx(
        [1, 0.25], abs=0.004
    )


@pytest.mark.parametrize("pixels", [NOISE[..., 0].astype(kind) for kind in ("float32", "int32")])
def test_iter_input_images_rejects_unknown_white_level(tmp_path, pixels):
    Image.fromarray(pixels).save(tmp_path / "counts.tif")
    Image.fromarray(pixels.astype("float32") / 255).save(tmp_path / "scaled.tif")
    counts, scaled = list_samples(tmp_path)
    assert scaled.load()[0].max() == 1
    with pytest.raises(UserError, match=f"{pixels.dtype} values from 0 to 255"):
        counts.load()


@pytest.mark.parametrize("name", ["stack.tif", "animation.png", "animation.webp"])
def test_read_image_names_further_frames(tmp_path, caplog, name):
    first, second = Image.fromarray(NOISE), Image.fromarray(~NOISE)
    first.save(tmp_path / name, save_all=True, append_images=[second], lossless=True)
    assert np.array_equal(read_image(tmp_path / name), NOISE) and "only the first" in caplog.text


@pytest.mark.parametrize(("dtype", "big_tiff"), [("u1", False), ("<u2", True), (">u2", False)])
def test_iter_input_images_yields_each_tiff_page(tmp_path, caplog, dtype, big_tiff):
    name = "stack.TIF"
    pages = [np.roll(NOISE[..., 0], shift, axis=0).astype(dtype) for shift in range(3)]
    first, *others = map(Image.fromarray, pages)
    first.save(
        tmp_path / name, save_all=True, append_images=others, tiffinfo={274: 3}, big_tiff=big_tiff
    )
    samples = list_samples(tmp_path)
    assert [sample.name for sample in samples] == [f"{name}#00000{index}" for index in range(3)]
    assert (
        np.array_equal([sample.load()[0][..., 0] for sample in samples], pages) and not caplog.text
    )


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "options"),
    [
        ("a.avi", "libx264", "yuv420p", B_FRAMES),
        ("a.avi", "mpeg4", "yuv420p", {"bf": "2"}),
        ("a.avi", "mjpeg", "yuvj420p", None),
        ("a.mp4", "libx264", "yuv420p", B_FRAMES),
        ("a.mkv", "libx264", "yuv420p", B_FRAMES),
        ("a.ts", "libx264", "yuv420p", B_FRAMES),
    ],
)
def test_video_has_true_timestamps(tmp_path, caplog, name, codec, pixel_format, options):
    write_video(tmp_path / name, make_frames(TICKS_WITH_GAP), codec, pixel_format, options)
    samples = list_samples(tmp_path / name)
    assert [10 * sample.time for sample in samples] == pytest.approx(TICKS_WITH_GAP)
    assert [sample.load()[0].mean() / 20 for sample in samples] == pytest.approx(
        TICKS_WITH_GAP, abs=0.15
    )
    assert not caplog.text


@pytest.mark.parametrize("pixel_format", ["gray12le", "gray16le", "gbrp12le", "yuv444p12le"])
def test_video_keeps_bit_depth(tmp_path, pixel_format):
    ramp = np.linspace(0, 0.05, np.prod(SHAPE)).reshape(SHAPE)  # 13 levels at 8 bits
    frame = av.VideoFrame.from_ndarray(np.round(ramp * 65535).astype(np.uint16), "gray16le")
    (sample,) = list_samples(write_video(tmp_path / "a.mkv", {0: frame}, "ffv1", pixel_format))
    float_image = to_float_image(sample.load()[0], 1)[..., 0]
    assert len(np.unique(float_image)) > 150 and np.abs(float_image - ramp).max() < 0.001


@pytest.mark.parametrize(("color_range", "expected"), [("MPEG", 16), ("JPEG", 30)])
def test_video_follows_its_color_range(tmp_path, color_range, expected):
    planes = np.concatenate([np.full(SHAPE, 30, np.uint8), np.full((24, 64), 128, np.uint8)])
    frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
    frame.color_range = av.video.reformatter.ColorRange[color_range]
    options = {"color_range": color_range.lower()}
    (sample,) = list_samples(write_video(tmp_path / "a.mkv", {0: frame}, "ffv1", options=options))
    assert sample.load()[0].mean() == pytest.approx(expected, abs=1.5)


def test_video_frames_of_another_size_are_unreadable(tmp_path):
    parts = [make_frames(range(3)), make_frames(range(3, 6), (96, 128))]
    content = b"".join(write_video(tmp_path / "part.ts", part).read_bytes() for part in parts)
    (tmp_path / "joined.ts").write_bytes(content)
    samples = list_samples(tmp_path / "joined.ts")
    assert len(samples) == 6 and all(sample.load()[0].shape[:2] == SHAPE for sample in samples[:3])
    for sample in samples[3:]:
        with pytest.raises(UserError, match="128x96 but the camera is 64x48"):
            sample.load()


def test_video_rotation_is_named_and_not_applied(tmp_path, caplog):
    frames = {0: av.VideoFrame.from_ndarray(NOISE, "rgb24")}
    (sample,) = list_samples(write_video(tmp_path / "a.mov", frames, "png", "rgb24", rotation=180))
    assert np.array_equal(sample.load()[0], NOISE) and "180°" in caplog.text


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_truncated_video_is_named(tmp_path, caplog, name):
    frames = {tick: av.VideoFrame.from_ndarray(NOISE, "rgb24") for tick in range(20)}
    path = write_video(tmp_path / name, frames, "ffv1")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert 8 <= len(list_samples(path)) <= 11 and "of its 2.00 s" in caplog.text


def test_incomplete_video_frame_is_skipped(tmp_path, caplog):
    frames = {tick: av.VideoFrame.from_ndarray(NOISE, "rgb24") for tick in range(3)}
    path = write_video(tmp_path / "a.avi", frames, "mjpeg", "yuvj420p")
    content = path.read_bytes()
    path.write_bytes(content[: content.rindex(b"\xff\xd9") - 100])  # within the last JPEG
    assert len(list_samples(path)) == 2 and "incomplete frame" in caplog.text


def test_damaged_video_frame_keeps_its_index(tmp_path):
    path = write_video(tmp_path / "a.avi", make_frames(range(3)), "png", "rgb24")
    head, *images = path.read_bytes().split(b"IHDR")
    path.write_bytes(head + b"IHDR" + images[0] + b"XXXX" + images[1] + b"IHDR" + images[2])
    first, damaged, last = iter_timed_frames(path, CAMERA, None)
    assert (first.time, last.time, last.name) == (0, 0.2, "a.avi#000002")
    with pytest.raises(UserError, match="damaged"):
        damaged.load()


def test_iter_timed_frames_needs_dt_for_raw_stream(tmp_path):
    path = write_video(tmp_path / "a.h264", make_frames(range(3)))
    assert [sample.time for sample in iter_timed_frames(path, CAMERA, 0.5)] == [0, 0.5, 1]
    with pytest.raises(UserError, match="--dt"):
        next(iter_timed_frames(path, CAMERA, None))


def test_iter_timed_frames_starts_sequence_at_each_video_and_time_reset(tmp_path, caplog):
    path = write_video(tmp_path / "a.ts", make_frames(range(2)))
    (tmp_path / "b.ts").write_bytes(path.read_bytes() * 2)
    assert [sample.sequence for sample in iter_timed_frames(tmp_path, CAMERA, None)] == [
        0,
        0,
        1,
        1,
        2,
        2,
    ]
    assert "backward at b.ts#000002" in caplog.text


@pytest.mark.parametrize(
    "stems",
    [
        ["1.0", "1.25", "1.5", "1.75"],
        ["t9.5", "t9.75", "t10", "t10.25"],
        ["0.05", "0.10", "0.15"],
        ["cam2.8", "cam2.9", "cam2.10", "cam2.11"],
        ["a9", "A10", "a11"],
    ],
)
def test_iter_timed_frames_sorts_names_numerically(tmp_path, caplog, stems):
    write_images(tmp_path, names := [f"{stem}.bmp" for stem in stems])
    assert [
        sample.name for sample in iter_timed_frames(tmp_path, CAMERA, 1)
    ] == names and not caplog.text


def test_iter_timed_frames_names_gap_and_skipped_video(tmp_path, caplog):
    write_images(tmp_path, [f"{number}.png" for number in (1, 2, 3, 7, 8)])
    write_video(tmp_path / "preview.mp4", make_frames([0]))
    assert len(list(iter_timed_frames(tmp_path, CAMERA, 1))) == 5
    assert "gap before 7.png" in caplog.text and "preview.mp4" in caplog.text


def test_list_inputs_uses_or_names_each_file(tmp_path, caplog):
    directory = tmp_path / "input"
    write_images(tmp_path, ["input/a.png", "input/.cache/a.png", "elsewhere/b.png"])
    write_video(directory / "clip.mp4", make_frames(range(2)))
    (directory / "linked").symlink_to(tmp_path / "elsewhere")
    (directory / "loop").symlink_to(directory)
    (directory / "broken.png").symlink_to(tmp_path / "nowhere.png")
    for name in ("frame.fits", "camera.json"):
        (directory / name).write_text("{}")
    names = [sample.name for sample in list_samples(directory)]
    assert names == ["a.png", "broken.png", "clip.mp4#000000", "clip.mp4#000001", "linked/b.png"]
    assert "frame.fits" in caplog.text and "loop" in caplog.text
    assert "camera.json" not in caplog.text


def test_check_cameras_reads_camera_file_once_per_job(tmp_path, caplog):
    write_images(tmp_path, ["a.png", "b.png"])
    (tmp_path / "camera.json").write_text(CAMERA.model_dump_json()[:-1] + ', "owner": "lab"}')
    check_cameras(list_inputs([tmp_path]), None)
    assert caplog.text.count("owner") == 1
    (tmp_path / "camera.json").write_text("{}")
    with pytest.raises(UserError, match="lacks width"):
        check_cameras(list_inputs([tmp_path]), None)
