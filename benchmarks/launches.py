"""Counting a step's kernel launches, eager or compiled, without a GPU.

Inductor lowers and fuses each graph as it would for this CPU, and its kernels are counted in place
of being built. A reduction counts twice, since a GPU splits a long one. The graph then runs
eagerly, out of the counter's sight.
"""

import copy
from contextlib import suppress

import torch
from torch._dynamo.backends.registry import register_backend
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor import config
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.scheduler import NopKernelSchedulerNode
from torch.profiler import profile, record_function

from msda_dist.conformance.counting import CollectiveCounter

BACKEND = "count_kernels"
_MARK = "kernels:"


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
        with record_function(f"{_MARK}{kernels}"):
            return eager(*arguments)

    return make_boxed_func(run)


@register_backend(name=BACKEND)
def _backend(graph, inputs):
    with torch._functorch.config.patch(enable_autograd_cache=False):
        return compile_fx(graph, inputs, inner_compile=_counted)


def count_launches(step):
    """The launches of `step()`, which has run before, and its calls of compiled graphs."""
    with profile() as trace:
        step()
    launches = calls = 0
    pending = [event for event in trace.events() if event.cpu_parent is None]
    while pending:
        event = pending.pop()
        if event.name.startswith(_MARK):
            launches, calls = launches + int(event.name.removeprefix(_MARK)), calls + 1
        elif event.name.startswith("aten::") and not _is_composite(event.name):
            launches += not _is_free(event.name)
        else:
            pending += event.cpu_children
    return launches, calls


def _overloads(name):
    packet = getattr(torch.ops.aten, name.removeprefix("aten::"))
    return [getattr(packet, overload) for overload in packet.overloads()]


def _is_composite(name):
    """Such an operation only calls others."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    with suppress(RuntimeError):
        return _overloads(name)[0].has_kernel_for_dispatch_key(key)
    return False


def _is_free(name):
    return _overloads(name)[0].is_view or name.startswith("aten::empty")


def count_collectives(step):
    with CollectiveCounter() as counter:
        step()
    return counter.collectives
