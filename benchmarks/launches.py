"""Counting a step's kernel launches, eager or compiled, without a GPU.

Inductor lowers and fuses each graph as it would for this CPU, and its kernels are counted in place
of being built. A reduction counts twice, since a GPU splits a long one. The graph then runs
eagerly, out of the counter's sight.
"""

import copy

import torch
from torch._dynamo.backends.registry import register_backend
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor import config
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.scheduler import NopKernelSchedulerNode
from torch.utils._python_dispatch import _disable_current_modes

from msda_dist.conformance.counting import CollectiveCounter

BACKEND = "count_kernels"
_calls = []
"""The kernels of each graph that has been called."""


class _Counter(CollectiveCounter):
    @classmethod
    def ignore_compile_internals(cls):
        """Under any other dispatch mode, Dynamo runs a function eagerly."""
        return True


class _Fused(BaseException):
    """It carries the number of kernels out of Inductor."""


def _stop_after_fusion(nodes):
    launched = [node for node in nodes if not isinstance(node, NopKernelSchedulerNode)]
    raise _Fused(sum(_launches(node) for node in launched))


def _launches(node):
    if node.is_extern():
        return int(type(node.node).__name__ != "MultiOutput")  # That only names a result.
    return 1 + node.is_reduction()


def _counted(graph, inputs, **options):
    eager, kernels = copy.deepcopy(graph), 0
    with config.patch(_post_fusion_custom_pass=_stop_after_fusion, fx_graph_cache=False):
        try:
            compile_fx_inner(graph, inputs, **options)
        except _Fused as fused:
            (kernels,) = fused.args

    def run(*arguments):
        _calls.append(kernels)
        with _disable_current_modes():
            return eager(*arguments)

    return make_boxed_func(run)


@register_backend(name=BACKEND)
def _backend(graph, inputs):
    with torch._functorch.config.patch(enable_autograd_cache=False):
        return compile_fx(graph, inputs, inner_compile=_counted)


def count_launches(step):
    """The launches of `step()`, which has run before, and its calls of compiled graphs."""
    _calls.clear()
    with _Counter() as counter:
        step()
    return counter.operations + sum(_calls), len(_calls)


def count_collectives(step):
    with torch.compiler.set_stance("force_eager"), CollectiveCounter() as counter:
        step()
    return counter.collectives
