"""Compiles Triton kernels to machine code for an H100, with no GPU. Run by test_cuda.py.

It needs a process of its own, because Triton either interprets or compiles.
"""

import sys

import torch
import triton
from torch.distributions import kl_divergence
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import evidential_math as em
from evidential_math.kernels import cuda, fused
from evidential_math.kernels.evaluate import Input

POINTERS = {torch.float32: "*fp32", torch.float64: "*fp64", torch.int64: "*i64"}


def compile_instead(backend, signature):
    def launch(inputs, gradients, values, rows, classes):
        function = cuda.Kernel(signature).function
        types = dict.fromkeys(function.arg_names, "i32") | {"values": POINTERS[signature.dtype]}
        for i, slot in enumerate(signature.slots):
            types |= {name: POINTERS[slot.dtype] for name in (f"x{i}", f"g{i}") if name in types}
        sizes = cuda.tile(classes)
        source = ASTSource(function, types | dict.fromkeys(sizes, "constexpr"), sizes)
        ptx = (kernel := triton.compile(source, GPUTarget("cuda", 90, 32), cuda.OPTIONS)).asm["ptx"]
        assert kernel.asm["cubin"]
        assert ".target sm_90" in ptx
        for approximate in ".approx", "div.full", ".ftz.f32":
            assert approximate not in ptx.replace("cvt.rmi.ftz.f32", ""), approximate
        print("compiled")
        return torch.zeros(())

    return launch


def calls(dtype):
    def x(*shape):
        return torch.ones(5, *shape, dtype=dtype, requires_grad=True)

    labels = torch.zeros(5, dtype=torch.long)
    nig, gamma = em.NormalInverseGamma(x(), x(), x(), x()), em.Gamma(x(), x())
    head = em.Dirichlet._from_inputs([Input(x(10), "exp")])
    yield lambda: em.inner_loss(nig, x(), entropy_weight=0.1)
    yield lambda: em.outer_loss(em.Dirichlet(x(1000)), labels, entropy_weight=0.1)
    yield lambda: em.inner_loss(head, labels, reduction="none")
    yield lambda: em.inner_loss(gamma, labels, sample_weight=x())
    raw = torch.ones(5000, 4, dtype=dtype, requires_grad=True)
    yield lambda: em.methods.Amini2020()(
        em.nn.NormalInverseGammaHead(None)(raw), raw[:, 0].detach()
    )
    yield lambda: em.methods.Sensoy2018()(head, labels, epoch=1)
    yield em.Dirichlet(x(10)).entropy
    for q, y in (nig, x()), (gamma, labels), (head, labels), (em.Dirichlet(x(3)), x(3)):
        for loss in em.inner_loss, em.outer_loss:
            for options in {}, {"entropy_weight": 0.1}, {"base": "squared"}:
                yield lambda loss=loss, q=q, y=y, options=options: loss(q, y, **options)
        yield lambda q=q: kl_divergence(q, q)
        yield lambda q=q: q.log_prob(q.sample())
        yield q.entropy


if __name__ == "__main__":
    fused._kernel = compile_instead
    everything = "--all" in sys.argv
    for dtype, few in (torch.float32, slice(3)), (torch.float64, slice(3, 4)):
        for call in list(calls(dtype))[slice(None) if everything else few]:
            call()
