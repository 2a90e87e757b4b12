"""Other libraries' heads and losses, from a raw output to a batch mean. `bench` installs them."""

import importlib
import importlib.util
import sys

import torch


def _torch_uncertainty(name):
    """One module, without its packages' ``__init__``, which import Lightning and torchvision."""
    for package in (
        "torch_uncertainty",
        "torch_uncertainty.utils",
        f"torch_uncertainty.{name.split('.')[0]}",
    ):
        if package not in sys.modules:
            sys.modules[package] = importlib.util.module_from_spec(
                importlib.util.find_spec(package)
            )
    return importlib.import_module(f"torch_uncertainty.{name}")


def _bare(head, layer):
    setattr(head, layer, torch.nn.Identity())
    return head


def _installed(**peers):
    return {
        name.replace("_", "-"): make()
        for name, make in peers.items()
        if importlib.util.find_spec(name)
    }


def amini():
    def edl_pytorch():
        edl = importlib.import_module("edl_pytorch")
        head = _bare(edl.NormalInvGamma(1, 1), "dense")
        return lambda raw, y: edl.evidential_regression(head(raw), y.unsqueeze(-1), lamb=0.01)

    def torch_uncertainty():
        kind = _torch_uncertainty("layers.distributions").NormalInverseGammaLinear
        head = _bare(kind(torch.nn.Linear, 1, in_features=1), "base_layer")
        family = _torch_uncertainty("utils.distributions").NormalInverseGamma
        loss = _torch_uncertainty("losses.regression").DERLoss(0.01)
        return lambda raw, y: loss(family(**head(raw)), y.unsqueeze(-1))

    return _installed(edl_pytorch=edl_pytorch, torch_uncertainty=torch_uncertainty)


def sensoy():
    def edl_pytorch():
        edl = importlib.import_module("edl_pytorch")
        head = _bare(edl.Dirichlet(1, 2), "dense")
        return lambda raw, y: edl.evidential_classification(head(raw), y, lamb=1.0)

    def torch_uncertainty():  # with 1 + relu, which is cheaper than 1 + softplus
        return _torch_uncertainty("losses.classification").DECLoss(reg_weight=1.0, loss_type="mse")

    return _installed(edl_pytorch=edl_pytorch, torch_uncertainty=torch_uncertainty)
