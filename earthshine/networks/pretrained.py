"""Pretrained weights. Their one-time download is Earthshine's only internet access."""

import logging

import timm
from huggingface_hub import hf_hub_download, try_to_load_from_cache

from earthshine.common.errors import UserError

log = logging.getLogger(__name__)

_WEIGHTS_FILE_NAME = "model.safetensors"


def get_hub_address(backbone: str) -> str:
    return f"huggingface.co/{_get_hub_repository(backbone)}"


def find_cached_weights(backbone: str) -> str | None:
    """Return the path of the cached weights, or None. No server is contacted, even for updates."""
    path = try_to_load_from_cache(_get_hub_repository(backbone), _WEIGHTS_FILE_NAME)
    return path if isinstance(path, str) else None


def fetch_hub_weights(backbone: str) -> str:
    """Return the path of the weights, and download them unless they are cached."""
    if path := find_cached_weights(backbone):
        return path
    log.info("Downloading pretrained weights from %s", get_hub_address(backbone))
    try:
        return str(hf_hub_download(_get_hub_repository(backbone), _WEIGHTS_FILE_NAME))
    except Exception as error:  # the hub's client raises many exception types
        raise UserError(
            f"cannot get the weights of {backbone} from the model hub; download "
            f"{get_hub_address(backbone)} elsewhere and pass --set weights={_WEIGHTS_FILE_NAME}"
        ) from error


def _get_hub_repository(backbone: str) -> str:
    try:
        repository = getattr(timm.get_pretrained_cfg(backbone), "hf_hub_id", None)
    except RuntimeError:  # an unknown tag
        repository = None
    if not repository:
        raise UserError(f"backbone {backbone} has no pretrained weights; add --set weights=none")
    return str(repository)
