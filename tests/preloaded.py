"""What the fork server of `warm.py` imports, once for all the processes that it starts.

Ray and DeepSpeed must stay out, because they read variables that the product sets first.
"""

import gc

import sklearn.cluster  # noqa: F401
import timm  # noqa: F401
import torch.distributed.launcher.api  # noqa: F401

import msda_dist.job.training  # noqa: F401

# Or each process would copy these objects' memory when its collector first visits them.
gc.freeze()
