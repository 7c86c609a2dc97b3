"""Small caches and batch builders, with photometry that shows the geometry."""

import numpy as np
import torch
from helpers import CAMERAS, IDEAL_PHOTOMETRY

from earthshine.common.settings import apply_overrides
from earthshine.data_pipeline.batch_builder import BatchBuilder
from earthshine.data_pipeline.cached_samples import iter_image_samples
from earthshine.data_pipeline.crop_compositor import CropCompositor
from earthshine.data_pipeline.sample_cache import SampleCache
from earthshine.data_pipeline.sample_spec import choose_sample_spec
from earthshine.data_pipeline.sample_stream import SampleStream
from earthshine.data_pipeline.sources import SampleChunk, choose_targets, open_readers, read_sources
from earthshine.dataset_tools.samples import ImageSample
from earthshine.imaging.background_bank import BackgroundBank
from earthshine.randomizers.recipe import Recipe

CPU = torch.device("cpu")
SILHOUETTE_PHOTOMETRY = apply_overrides(IDEAL_PHOTOMETRY, ["environment=1", "exposure=1e4"])
UNCHANGED_PHOTOMETRY = apply_overrides(IDEAL_PHOTOMETRY, ["metering=fixed", "exposure=1"])


def create_builder(chunks, targets, data_spec, crop_size=192, is_single_object=False):
    """Return a builder that shows render passes as silhouettes, and images unchanged."""
    rng = np.random.default_rng(0)
    sample_spec = choose_sample_spec(data_spec, crop_size, 1, is_single_object)
    cache = SampleCache([SampleStream(chunks, rng)], sample_spec, CPU, max_megabytes=100)
    backgrounds = BackgroundBank(rng, 1, 32, 1, Recipe().environment, (1.2, 5))
    compositor = CropCompositor(SILHOUETTE_PHOTOMETRY, UNCHANGED_PHOTOMETRY, backgrounds)
    return BatchBuilder(cache, targets, data_spec, compositor)


def load_builder(dataset, data_spec, crop_size=192, relight=True):
    """Return `create_builder` of a dataset's training frames."""
    readers = open_readers([dataset])
    targets = choose_targets(readers)
    (source,) = read_sources(readers, targets, None, relight)
    return create_builder(source.training, targets, data_spec, crop_size, source.is_single_object)


def create_image_chunk(targets, *annotation_lists, camera=CAMERAS["plain"]):
    """Return a chunk with one gray image for each list of annotations."""
    image = np.full((camera.height, camera.width), 128, np.uint8)
    images = [
        ImageSample("gray", camera, lambda: (image, camera), annotations)
        for annotations in annotation_lists
    ]
    return SampleChunk(
        sum(map(len, annotation_lists)), lambda spec: iter_image_samples(images, targets, spec)
    )


def build_cyclic_batch(builder, count, crop_size):
    """Return `count` crops that go through the cached samples in order."""
    indices = np.arange(count) % builder.cache.count
    return builder.build_batch(indices, crop_size, np.random.default_rng(0))


def project_anchor_points(batch, points_body):
    """Return the crop pixels (B, P, 2) of `points_body` (P, 3) of each anchor."""
    body_to_pixel = (batch.homographies @ batch.body_to_camera[:, 0, :3]).numpy()
    projected = points_body @ body_to_pixel[..., :3].swapaxes(1, 2) + body_to_pixel[:, None, :, 3]
    return projected[..., :2] / projected[..., 2:]
