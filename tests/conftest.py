import os
import resource
import shlex
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, settings

from recsys_emb import FileError, SettingError, memory
from recsys_emb.apps.cli import main
from recsys_emb.core.ops import jit
from recsys_emb.features import vectors

ROOT = Path(__file__).resolve().parents[1]
collect_ignore = ["simulated_gpu.py", "distributed/two_ranks.py", "distributed/sharded_fits.py"]  # run as processes
collect_ignore_glob = ["conftest.py", "*/conftest.py"]  # as modules with doctests, their names would clash
torch.backends.cudnn.allow_tf32 = False  # with it, a GPU's LSTM is good to only three digits
os.environ.pop("RECSYS_EMB_TOKEN", None)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("RECSYS_EMB_REFERENCE", ROOT.parent / "shared")) / "data"
    if not folder.is_dir():
        pytest.skip("the real data is absent: set RECSYS_EMB_REFERENCE")
    return folder


@pytest.fixture(scope="session")
def language_model():
    """The name of a small real one, which is downloaded once."""
    name = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        vectors._load(name)
    except SettingError as error:
        pytest.skip(str(error))
    return name


@pytest.fixture(scope="session")
def sample():
    return ROOT / "data"


@pytest.fixture(scope="session")
def clubs():
    """120 users in 4 clubs of 10 items. User u has 7 of club u % 4's items, and item i is in club i // 10."""
    random = np.random.default_rng(0)
    rows = [(user, user % 4 * 10 + item) for user in range(120) for item in random.permutation(10)[:7]]
    return pd.DataFrame(rows, columns=["user_id", "item_id"])


@pytest.fixture(params=["kernels", "plain", "cuda"])
def device(request, monkeypatch, set_threads):
    """Each way that the work is done: CPU kernels, the GPU's code run on the CPU, and a real GPU."""
    if request.param == "kernels":
        set_threads(2)
    if request.param == "plain":
        monkeypatch.setattr(jit, "use_kernel", lambda tensor: False)
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return torch.device("cuda" if request.param == "cuda" else "cpu")


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(content.encode(encoding) if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def full_disk():
    """Within it no file can grow past 10 kB, and the error must say so."""

    @contextmanager
    def full_disk():
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        with pytest.raises(FileError, match=r"Cannot write.*too large"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, before[1]))
            try:
                yield
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return full_disk


@pytest.fixture
def free_memory(monkeypatch):
    """Sets how many bytes the machine seems to have free, for work of any size."""
    monkeypatch.setattr(memory, "SURELY_FREE", 0)
    return lambda size: monkeypatch.setattr(memory, "available", lambda: size)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command line in a folder of its own, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(line))
        assert stopped.value.code == status
        return capsys.readouterr()

    return run
