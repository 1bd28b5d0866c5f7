import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def data(db):
    """A frame with numbers, factors, clusters and a response of each family. It is also the table t."""
    generator = np.random.default_rng(0)
    n = 1500
    frame = pd.DataFrame({"a": generator.normal(size=n), "b": generator.uniform(size=n), "shop": np.arange(n) // 10})
    frame["f"] = generator.choice(["p", "q", "r"], n)
    frame["g"] = generator.choice(["u", "v"], n)
    eta = frame.a / 2 - frame.b + (frame.f == "q") + generator.normal(size=n // 10)[frame.shop] / 2
    frame["y"] = eta + generator.normal(size=n) * (0.5 + frame.b)
    frame["won"] = (generator.logistic(size=n) < eta).astype(int)
    frame["visits"] = generator.poisson(np.exp(eta))
    db.execute("CREATE TABLE t AS FROM frame")
    return frame
