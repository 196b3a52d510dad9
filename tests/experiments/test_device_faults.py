"""What a GPU does wrong, raised here by hand. test_cuda.py has what needs a device."""

import gc

import pytest
import torch

from oracle_repro import DeviceError, compare, load_method, prepare_noise
from oracle_repro.methods.oracle.method import ObjectiveGain, Oracle
from oracle_repro.metrics.miniature import MiniClip
from oracle_repro.models.state import checksum
from oracle_repro.precision import uses_tf32, without_tf32

NO_MEMORY = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
]
STICKY = [
    "CUDA error: an illegal memory access was encountered\nCompile with `TORCH_USE_CUDA_DSA`",
    "CUDA error: device-side assert triggered",
    "CUDA error: unspecified launch failure",
]
PLACES = [(Oracle, "run"), (ObjectiveGain, "measure"), (MiniClip, "measure_batch")]


@pytest.mark.parametrize("error", NO_MEMORY, ids=["torch", "cublas", "cudnn 8", "cudnn 9"])
def test_each_librarys_lack_of_memory_leads_to_recomputing(small, monkeypatch, error):
    def tight(self, job):
        if not job.model.denoiser.is_gradient_checkpointing:
            raise error
        return original(self, job)

    original = Oracle.run
    monkeypatch.setattr(Oracle, "run", tight)
    result = small(metrics=["saturation"], limit=2)
    assert (result.work.losses, result.expenses[1].recomputed) == ([], 2)


@pytest.mark.parametrize(("owner", "name"), PLACES)
def test_lack_of_memory_is_not_tried_again_in_a_wider_precision(small, monkeypatch, owner, name):
    def full(self, first, *_):
        dtypes.add(self.dtype if owner is MiniClip else first.model.dtype)
        raise NO_MEMORY[1]

    dtypes = set()
    monkeypatch.setattr(owner, name, full)
    try:
        reasons = {loss.reason for loss in small(metrics=["mini-clip"], limit=2).work.losses}
    except RuntimeError as error:  # without any of Oracle's images, the run stops
        reasons = {str(error)}
    assert dtypes == {torch.float32}
    assert [("Out of memory" in reason) for reason in reasons] == [True]


@pytest.mark.parametrize(("place", "text"), list(zip(PLACES, STICKY, strict=True)))
def test_a_failed_device_ends_the_run_at_once_and_it_resumes(small, monkeypatch, place, text):
    def fail(*_):
        calls.append(None)
        raise torch.AcceleratorError(text)

    calls = []
    with monkeypatch.context() as patch:
        patch.setattr(*place, fail)
        with pytest.raises(DeviceError, match="Start the command again"):
            small(metrics=["mini-clip"])
    result = small(metrics=["mini-clip"])
    assert (len(calls), result.work.losses, result.work.images < 8) == (1, [], True)


def test_a_failed_device_is_no_fault_of_a_plug_in(tmp_path):
    def unlucky(job):
        raise RuntimeError(STICKY[0])

    with pytest.raises(DeviceError):
        compare(models="mini-turbo", methods=unlucky, limit=2, store=tmp_path, progress=False)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.flatten()[1:],
        lambda x: x.flatten()[::2],
        lambda x: x[0, 0, 0, 0],
    ],
)
def test_a_checksum_sees_any_one_entry_change(dtype, view):
    weight = view(torch.arange(1, 46).view(1, 5, 3, 3).to(dtype))
    before = checksum(weight)
    for index in (0, -1):
        changed = weight.clone()
        assert checksum(changed) == before
        changed[(index,) * changed.ndim] += 1
        assert checksum(changed) != before


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("side", [8, 100, 256])
def test_a_checksum_sees_entries_that_only_change_places(dtype, side):
    weight = torch.randn(side, side, generator=torch.Generator().manual_seed(0)).to(dtype)
    swapped = weight[[*range(side // 2, side), *range(side // 2)]]
    moved = weight.flip(0), weight.flip(1), weight.roll(4), weight.T, weight.view(-1), swapped
    assert len(set(map(checksum, [weight, weight.clone(), *moved]))) == 1 + len(moved)


@pytest.mark.parametrize(
    "method",
    [
        "redraw(drafts=2, draft_steps=2)",
        "seed-pruning",
        "cfg-rejection",
        "attention-selection",
        "oracle(steps=2)",
        "initno(rounds=1, iterations=1, final_iterations=1)",
    ],
)
def test_no_tensor_waits_for_the_garbage_collector(mini, method):
    def call():
        prepare_noise(mini, "a ring and a cross", method, seed=0, num_inference_steps=8)

    method = load_method(method)
    call()
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        call()
        gc.collect()
        held = [tuple(x.shape) for x in gc.garbage if isinstance(x, torch.Tensor)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert held == []


@pytest.mark.parametrize("products", ["highest", "high", "medium"])
def test_tf32_is_off_inside_and_as_it_was_afterwards(products):
    def switches():
        backends = torch.backends
        return backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32, uses_tf32()

    torch.set_float32_matmul_precision(products)
    try:
        with without_tf32(torch.device("cuda")):
            assert switches() == (False, False, False)
        assert switches() == (True, products != "highest", True)
        assert torch.get_float32_matmul_precision() == products
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_scorer_that_resizes_takes_half_precision_previews(minis, scorers, dtype):
    method = load_method("redraw", drafts=2, draft_steps=2, scorer="hpsv2")
    noise = prepare_noise(minis("mini-sd3", dtype), "a ring", method, num_inference_steps=4)
    score = noise.traces[0][-1]
    assert score != torch.tensor(score).to(getattr(torch, dtype)).item()  # nor is it rounded
