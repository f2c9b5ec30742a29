import pickle

import numpy as np
import pytest
import safetensors.torch
import torch

from prcnn_jax.core.errors import InputError
from prcnn_jax.nets.tensors import read_tensors

FORMATS = ["zip.pth", "legacy.pth", "zip.bin", "flat.safetensors"]


def save(tensors, path):
    if path.suffix == ".safetensors":
        safetensors.torch.save_file({k: v.contiguous().clone() for k, v in tensors.items()}, path)
    else:
        torch.save(tensors, path, _use_new_zipfile_serialization=path.stem != "legacy")
    return path


@pytest.fixture
def tensors():
    whole = torch.arange(2400.0).reshape(40, 60)
    return {
        "whole": whole,
        "view": whole[3:, 1::2].T,
        "parameter": torch.nn.Parameter(whole / 7),
        "half": whole.half(),
        "bfloat": whole.bfloat16(),
        "scalar": torch.tensor(3),
    }


@pytest.mark.parametrize("name", FORMATS)
def test_reads_what_pytorch_saved(tmp_path, tensors, name):
    found = read_tensors(save(tensors, tmp_path / name))
    assert found.keys() == tensors.keys()
    for key, tensor in tensors.items():
        np.testing.assert_array_equal(found[key].astype(np.float32), tensor.detach().float())


def test_reads_the_weights_of_a_training_checkpoint(tmp_path):
    torch.save({"epoch": 3, "state_dict": {"module.a": torch.ones(2)}}, tmp_path / "a.pth")
    assert list(read_tensors(tmp_path / "a.pth")) == ["a"]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.999])
def test_a_cut_file_is_refused(tmp_path, tensors, name, kept):
    path = save(tensors, tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name}.*again"):
        read_tensors(path)


@pytest.mark.parametrize("write", [torch.save, lambda x, path: path.write_bytes(pickle.dumps(x))])
def test_no_code_from_the_file_runs(tmp_path, write):
    marker = tmp_path / "ran"

    class Touch:
        def __reduce__(self):
            return open, (str(marker), "w")

    write({"a": Touch()}, tmp_path / "a.pth")
    with pytest.raises(InputError, match="state_dict"):
        read_tensors(tmp_path / "a.pth")
    assert not marker.exists()


def test_a_missing_or_foreign_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no weights file.*a\.pth"):
        read_tensors(tmp_path / "a.pth")
    (tmp_path / "a.npz").touch()
    with pytest.raises(InputError, match=r"\.safetensors"):
        read_tensors(tmp_path / "a.npz")
