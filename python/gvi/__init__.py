"""Generalized Variational Inference: a loss, plus a divergence from the prior, over a family.

`Regressor` and `Classifier` fit tables, as the gvi command does. `Loss`, `Divergence` and
`NaturalGradient` go in a PyTorch training loop, and `Posterior` serves what it learned.
`sample_nuts` and `fit` take a model of your own.
"""

import torch as _torch

from . import _built

# This must come before the extension loads, since a mismatch would crash there.
if _torch.__version__ != _built.TORCH:
    raise ImportError(
        f"gvi was built against PyTorch {_built.TORCH}, but this is PyTorch {_torch.__version__}. "
        "Build gvi again from its source: pip install --force-reinstall --no-cache-dir --no-deps"
    )
try:
    from ._core import NumericalError
except ImportError as error:
    raise ImportError(
        f"gvi was built against another build of PyTorch {_built.TORCH}, or in another "
        f"environment, and cannot load here ({error}). Build it again from its source"
    ) from error

from ._comparison import LeaveOneOut
from ._estimators import Classifier, Regressor, load
from ._messages import GviNotice, GviWarning
from ._natural import NaturalGradient
from ._own import Fit, compare, fit, sample_nuts
from ._pieces import Divergence, Loss
from ._posterior import Posterior
from ._predictive import Predictive
from ._program import Parameters

__version__ = _built.VERSION
__all__ = [
    "Classifier",
    "Divergence",
    "Fit",
    "GviNotice",
    "GviWarning",
    "LeaveOneOut",
    "Loss",
    "NaturalGradient",
    "NumericalError",
    "Parameters",
    "Posterior",
    "Predictive",
    "Regressor",
    "compare",
    "fit",
    "load",
    "sample_nuts",
]
