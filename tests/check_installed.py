"""Check an installed wheel and train with it, with nothing but NumPy."""

from importlib.metadata import files, version

import numpy as np

import lossext

installed = {path.name for path in files("lossext")}
assert "site-packages" in lossext.__file__, lossext.__file__
assert {"py.typed", "threads.pyi", "LICENSE", "libgomp.txt"} <= installed
assert not [name for name in installed if name.endswith(".c") or "elementary" in name]
assert version("lossext") == lossext.__version__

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
print(f"Trained with NumPy {np.__version__} and {lossext.runtime_info()}")
