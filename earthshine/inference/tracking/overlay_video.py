"""The overlay video of the tracked poses, encoded frame by frame."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from earthshine.common.errors import UserError
from earthshine.common.outputs import FileClaim
from earthshine.geometry.array_ops import Array

_MIN_FRAME_RATE_HZ = 5
_MAX_FRAME_RATE_HZ = 60
_BITS_PER_PIXEL = 1


class OverlayVideoWriter:
    """An MP4 encoder. Its methods raise `av.FFmpegError` if the file cannot be written."""

    def __init__(self, path: Path) -> None:
        self._container = av.open(str(path.absolute()), "w", format="mp4")
        self._stream: av.VideoStream | None = None
        self._first_frame: tuple[Array, float] | None = None

    def add_frame(self, image: Array, time_s: float) -> None:
        """Add an (H, W, 3) RGB image. The first is buffered until the second gives the rate."""
        if self._first_frame is None:
            self._first_frame = image, time_s
            return
        if self._stream is None:
            self._start_stream(*self._first_frame, time_s)
        self._encode_frame(image)

    def finish_file(self) -> None:
        """Flush the encoder and write the index, without which the file is unplayable."""
        if self._first_frame and self._stream is None:
            self._start_stream(*self._first_frame, np.inf)
        if self._stream:
            self._container.mux(self._stream.encode(None))
        self._container.close()

    def close(self) -> None:
        with suppress(av.FFmpegError):
            self._container.close()

    def _start_stream(self, image: Array, first_time_s: float, second_time_s: float) -> None:
        rate = 1 / max(second_time_s - first_time_s, 1e-9)
        rate = min(max(rate, _MIN_FRAME_RATE_HZ), _MAX_FRAME_RATE_HZ)
        stream = self._container.add_stream("mpeg4", Fraction(rate).limit_denominator(1001))
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.height, codec.width = (side // 2 * 2 for side in image.shape[:2])
        codec.bit_rate = round(_BITS_PER_PIXEL * rate * codec.width * codec.height)
        self._stream = stream
        self._encode_frame(image)

    def _encode_frame(self, image: Array) -> None:
        assert self._stream
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")
        self._container.mux(self._stream.encode(frame))


@contextmanager
def open_overlay_video(claim: FileClaim, path: Path) -> Iterator[OverlayVideoWriter]:
    """Yield an encoder for `path`, which is published only if it is playable.

    The frames so far are also published if the block is interrupted or fails for another reason.
    """
    video = OverlayVideoWriter(claim.get_staging_path(path))
    try:
        try:
            yield video
        except av.FFmpegError:
            raise
        except BaseException:
            with suppress(av.FFmpegError, OSError, UserError):
                video.finish_file()
                claim.publish_files([path])
            raise
        video.finish_file()
    except av.FFmpegError as error:
        raise UserError(
            f"cannot write {path}: {error.strerror}; free some space, or add --no-overlay"
        ) from error
    finally:
        video.close()


def is_mp4_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8)[4:] == b"ftyp"
