"""Decoding a video with PyAV, with the file's own timestamps and bit depth."""

import logging
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import av
import numpy as np

from earthshine.common import limits
from earthshine.common.errors import UserError
from earthshine.geometry.array_ops import Array

log = logging.getLogger(__name__)

_DURATION_TAG = re.compile(r"(\d+):(\d+):(\d+\.?\d*)")
_MAX_MISSING_FRAMES = 1.5  # by which a complete video may fall short of its declared duration


class VideoFrame(NamedTuple):
    time: float | None
    """Seconds since the first frame. None in a raw stream, or if the frame cannot be decoded."""
    load: Callable[[], Array]
    """Returns (H, W, 1) or (H, W, RGB), as uint8 or uint16. Raises `UserError` if it is damaged."""


def read_frames(path: Path) -> Iterator[VideoFrame]:
    """Yield the frames in presentation order, unrotated. Raises `UserError` if there is none."""
    try:
        # A playlist with a video's extension must not open URLs.
        with av.open(
            str(path.absolute()),
            container_options={"protocol_whitelist": "file"},
        ) as container:
            yield from _read_stream(container, _select_stream(container, path), path)
    except av.FFmpegError as error:
        raise UserError(
            f"{path}: it cannot be decoded ({error.strerror}); expected a video"
        ) from error


def _select_stream(container: Any, path: Path) -> Any:
    cover = av.stream.Disposition.attached_pic
    streams = [stream for stream in container.streams.video if cover not in stream.disposition]
    if not streams or streams[0].codec_context is None:
        raise UserError(f"{path}: it has no video stream that can be decoded; expected a video")
    if len(streams) > 1:
        log.warning("%s has %d video streams, and only the first is used", path, len(streams))
    codec = streams[0].codec_context
    limits.require_within_limit(
        limits.MAX_PIXELS, codec.width * codec.height, "pixels", path, "scale it down"
    )
    codec.options = {"max_pixels": str(limits.MAX_PIXELS)}
    return streams[0]


def _read_stream(container: Any, stream: Any, path: Path) -> Iterator[VideoFrame]:
    period = 1 / (stream.guessed_rate or stream.average_rate or 1)
    has_times = not container.format.flags & av.format.Flags.no_timestamps.value
    start = None
    time = -period
    end = 0.0
    frame_count = 0
    for frame in _decode_packets(container, stream, path):
        if frame is None:
            yield VideoFrame(None, partial(_raise_damaged, path))
            continue
        # AVI stores no presentation times: a frame is due when the packet that releases it is.
        ticks = frame.dts if container.format.name == "avi" else frame.pts
        time = time + period if ticks is None else ticks * stream.time_base
        if start is None:
            start = time
            if frame.rotation:
                message = "%s: its display rotation of %d° is not applied; calibrate it as stored"
                log.warning(message, path, frame.rotation)
        end = max(end, float(time - start + max(period, frame.duration * stream.time_base)))
        frame_count += 1
        yield VideoFrame(
            float(time - start) if has_times else None, partial(_convert_frame, frame, path)
        )
    if not frame_count:
        raise UserError(f"{path}: no frame can be decoded; expected a video")
    if end < (duration := _get_duration(container, stream)) - _MAX_MISSING_FRAMES * period:
        message = "%s ends after %d frames, at %.2f s of its %.2f s"
        log.warning(message, path, frame_count, end, duration)


def _decode_packets(container: Any, stream: Any, path: Path) -> Iterator[Any]:
    """Yield each decoded frame, and None for a packet that the decoder rejects."""
    # A transport stream also flags intact packets where two recordings are joined.
    is_flag_reliable = container.format.name != "mpegts"
    for packet in container.demux(stream):
        if packet.is_corrupt and is_flag_reliable:  # MJPEG would be filled with stale pixels
            log.warning("%s: skipped an incomplete frame at byte %s", path, packet.pos)
            continue
        try:
            yield from packet.decode()
        except av.FFmpegError:
            yield None


def _get_duration(container: Any, stream: Any) -> float:
    """Return the duration in seconds that the file's header declares, or 0."""
    if container.format.name == "avi":  # FFmpeg shortens `duration` to the bytes that are there
        return float(stream.frames * stream.time_base)
    if stream.duration:
        return float(stream.duration * stream.time_base)
    # Matroska has it as a tag, HH:MM:SS.nnn, which is an end time.
    if match := _DURATION_TAG.fullmatch(stream.metadata.get("DURATION", "")):
        hours, minutes, seconds = map(float, match.groups())
        return 3600 * hours + 60 * minutes + seconds - (stream.start_time or 0) * stream.time_base
    return 0


def _convert_frame(frame: Any, path: Path) -> Array:
    if frame.is_corrupt:
        _raise_damaged(path)
    pixel_format = frame.format
    is_high_depth = max(component.bits for component in pixel_format.components) > 8
    if pixel_format.name.startswith("gray"):
        return np.atleast_3d(frame.to_ndarray(format="gray16le" if is_high_depth else "gray"))
    return frame.to_ndarray(format="rgb48le" if is_high_depth else "rgb24")


def _raise_damaged(path: Path) -> NoReturn:
    raise UserError(f"{path}: a frame is damaged, and cannot be decoded")
