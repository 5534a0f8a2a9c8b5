"""Check an installed wheel and train with it. It needs only NumPy, and also tries torch and
LightGBM beside lossext if they are there."""

import platform
import subprocess
import sys
import sysconfig
from importlib.metadata import files, version
from importlib.util import find_spec

import numpy as np

import lossext

installed = {path.name for path in files("lossext")}
assert "site-packages" in lossext.__file__, lossext.__file__
assert {"py.typed", "threads.pyi", "LICENSE", "libgomp.txt"} <= installed
assert not [name for name in installed if name.endswith(".c") or "elementary" in name]
assert version("lossext") == lossext.__version__
assert lossext.runtime_info()["openmp"]
if platform.machine() in ("x86_64", "AMD64") and "--native" not in sys.argv:
    assert {"baseline", "avx2", "avx512"} <= {path.parent.name for path in files("lossext")}
if sysconfig.get_config_var("Py_GIL_DISABLED"):
    assert not sys._is_gil_enabled()

rng = np.random.default_rng(0)
labels = rng.integers(0, 21, 4000)
words = np.where(rng.random((4000, 8)) < 0.7, labels[:, None], rng.integers(0, 999, (4000, 8)))
for dtype in (np.float32, np.float64):
    table, loss = np.zeros((999, 21), dtype), lossext.CrossEntropyLoss()
    optimizer = lossext.optim.Adagrad(table, lr=1)
    for _ in range(10):
        logits = lossext.embedding_bag(words, table)
        value, gradient = loss.value_and_grad(logits, labels)
        optimizer.step(lossext.embedding_bag_backward(gradient, words, table))
    plain = np.log(np.exp(logits).sum(1)) - logits[np.arange(4000), labels]
    np.testing.assert_allclose(value, plain.mean(), rtol=1e-5)
    assert value < 0.5, value
half = rng.normal(size=1000).astype(np.float16)
np.testing.assert_allclose(lossext.MSELoss()(half, 0), np.mean(half.astype(float) ** 2), rtol=1e-6)

# Two OpenMP runtimes that disagree end the process once both have started their threads.
OURS = "lossext.set_num_threads(2); assert lossext.MSELoss()(numpy.ones(2**20), 3) == 4"
THEIRS = {
    "torch": "torch.set_num_threads(2); assert torch.ones(2**22).sum() == 2**22",
    "lightgbm": "x = numpy.arange(2e4); data = lightgbm.Dataset(x[:, None], x); "
    "lightgbm.train({'num_threads': 2, 'verbose': -1}, data, 3)",
}
for library in filter(find_spec, THEIRS):
    for order in (f"lossext, {library}", f"{library}, lossext"):
        code = f"import numpy, {order}; {OURS}; {THEIRS[library]}; {OURS}"
        subprocess.run([sys.executable, "-P", "-c", code], check=True, timeout=600)
        print(f"Ran after `import {order}`.")
print(f"Trained with NumPy {np.__version__} and {lossext.runtime_info()}")
