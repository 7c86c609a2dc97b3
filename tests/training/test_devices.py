"""Device selection in Cycles, torch and ONNX Runtime. Every GPU here is a stub."""

from types import SimpleNamespace

import pytest
import torch

from earthshine.blender_scenes.devices import choose_device
from earthshine.commands import doctor
from earthshine.common import devices
from earthshine.common.errors import UserError
from earthshine.inference.backends import onnx_backend
from earthshine.training.device import explain_out_of_memory
from earthshine.training.distributed import run_on_every_rank


def make_preferences(*device_types, outdated=()):
    devices = [
        SimpleNamespace(
            id=number,
            name=f"card {number}",
            type=device_type,
            use=True,
            meets_driver_requirement=device_type not in outdated,
        )
        for number, device_type in enumerate([*device_types, "CPU"])
    ]
    return SimpleNamespace(
        devices=devices,
        get_device_types=lambda _: [(name,) for name in ("NONE", "CUDA", "OPTIX", "HIP", "ONEAPI")],
        get_devices_for_type=lambda name: [item for item in devices if item.type in (name, "CPU")],
    )


@pytest.mark.parametrize(
    ("requested", "worker_index", "name"),
    [
        ("auto", 0, "card 2 (OPTIX)"),
        ("auto", 3, "card 3 (OPTIX)"),
        ("cuda", 0, "card 0 (CUDA)"),
    ],
)
def test_cycles_device_is_one_gpu_of_fastest_type(requested, worker_index, name):
    preferences = make_preferences("CUDA", "CUDA", "OPTIX", "OPTIX")
    device = choose_device(preferences, requested, worker_index)
    (used,) = (item for item in preferences.devices if item.use)
    assert (device.name, device.gpu_count) == (name, 2) and name == f"{used.name} ({used.type})"
    assert preferences.compute_device_type == used.type


@pytest.mark.slow
def test_render_logs_device_and_rejects_missing_gpu(run_cli, tmp_path):
    arguments = ["render", "boxsat", "-n", 1, "--window", 16, "-o", tmp_path]
    status, _, err = run_cli(*arguments, "--device", "metal")
    assert status == 2 and "no such GPU" in err
    assert "Cycles renders on the CPU" in run_cli(*arguments, "--device", "cpu")[2]


def test_cycles_device_skips_gpu_with_outdated_driver():
    assert (
        choose_device(make_preferences("CUDA", "OPTIX", outdated=["OPTIX"]), "auto", 0).name
        == "card 0 (CUDA)"
    )
    preferences = make_preferences("CUDA", "OPTIX", outdated=["CUDA", "OPTIX"])
    device = choose_device(preferences, "auto", 0)
    assert device.gpu_count == 0 and device.name.startswith("the CPU, because the driver")
    with pytest.raises(UserError, match="--device optix: the driver of card 1 is too old"):
        choose_device(preferences, "optix", 0)


@pytest.fixture
def unusable_driver(monkeypatch):
    """NVML counts two GPUs, and CUDA fails to initialize."""

    def initialize_cuda():
        raise RuntimeError("The NVIDIA driver on your system is too old\nPlease update it")

    create_ones = torch.ones
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", lambda: 0, raising=False)
    monkeypatch.setattr(torch.cuda, "_lazy_init", initialize_cuda)
    monkeypatch.setattr(
        torch,
        "ones",
        lambda *shape, device="cpu": (
            initialize_cuda() if torch.device(device).type == "cuda" else create_ones(*shape)
        ),
    )
    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # as Lightning's import sets it
    devices._warn_once.cache_clear()


def test_torch_device_auto_falls_back_on_unusable_driver(unusable_driver, caplog):
    ranks = []
    run_on_every_rank(ranks.append, devices=None)
    assert [(rank.count, rank.device.type) for rank in ranks] == [(1, "cpu")]
    assert not torch.cuda.is_available()  # or Lightning would initialize CUDA
    assert "Using the CPU" in caplog.text and "too old" in caplog.text
    report = doctor._check_training_device()
    assert report.startswith("torch on the CPU") and report.endswith("too old")


@pytest.mark.parametrize(("name", "cause"), [("cuda", "too old"), ("gpu", "auto, cpu, cuda")])
def test_train_rejects_unusable_device(
    unusable_driver, run_cli_expecting_error, dataset, tmp_path, name, cause
):
    assert cause in run_cli_expecting_error(
        "train", dataset.folder, "-o", tmp_path / "run", "--device", name
    )
    assert not (tmp_path / "run").exists()


def test_out_of_memory_error_names_settings():
    settings = SimpleNamespace(batch=64, cache_mb=4096.0)
    with (
        pytest.raises(UserError, match="batch=64 and cache_mb=4096"),
        explain_out_of_memory(settings),
    ):
        raise torch.OutOfMemoryError


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_doctor_names_provider_that_onnx_session_uses(monkeypatch):
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(
        onnx_backend._import_onnxruntime(), "get_available_providers", lambda: providers
    )
    assert doctor._check_onnx_runtime().startswith(
        "ONNX Runtime with CPUExecutionProvider, because CUDA"
    )
