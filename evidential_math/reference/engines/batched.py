"""Trains all members as one computation, with an axis of members on every tensor."""

import copy
import operator
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from ..members import Member
from ..plan import Objective, Plan
from .base import Unsupported, adopt, split_head
from .order import orders
from .replay import Replay
from .vetting import RefusingHooks, attributes, require_alike, require_plain

_STEPS = 32  # a CUDA graph holds as many whole epochs as have this many steps, and at least one
_INDICES = 1 << 22  # of examples, shuffled and sent to the device at a time


class Batched:
    def __init__(self, members: Sequence[Member], plan: Plan) -> None:
        for member in members:
            require_plain(member, plan)
        require_alike(members)
        self._members, self._plan, device = members, plan, members[0].device
        # An `Objective` treats each example by itself, so it is spared what vmap costs the host.
        splits = [type(plan.loss) is Objective and split_head(m.model) for m in members]
        bodies = [s[0] if s else m.model for s, m in zip(splits, members, strict=True)]
        self._head = splits[0][1] if splits[0] else None
        self._template = bodies[0]

        trained = [{k: p for k, p in b.named_parameters() if p.requires_grad} for b in bodies]
        fixed = [
            {k: x for k, x in (*b.named_parameters(), *b.named_buffers()) if k not in trained[0]}
            for b in bodies
        ]
        if any(p.dtype != members[0].dtype for p in trained[0].values()):
            raise Unsupported("the model's parameters differ in their dtype")
        self._shapes = {name: p.shape for name, p in trained[0].items()}
        rows = [torch.cat([p.detach().flatten() for p in own.values()]) for own in trained]
        self._weights = torch.stack(rows).requires_grad_()
        self._fixed = {k: torch.stack([own[k].detach() for own in fixed]) for k in fixed[0]}
        self._x = torch.stack([member.x for member in members])
        self._y = torch.stack([member.y for member in members])
        self._rows = torch.arange(len(members), device=device).unsqueeze(-1)
        self._rehearse()

        for i in range(len(members)):
            adopt(list(trained[i].values()), self._weights[i])
            for name, x in fixed[i].items():
                x.data = self._fixed[name][i]
        self._weights.grad = torch.zeros_like(self._weights)
        cuda = device.type == "cuda"
        # As a tensor, so that a captured graph sees it change.
        self._rate = torch.tensor(plan.learning_rate, dtype=torch.float32, device=device)
        self._optimizer = torch.optim.Adam(
            [self._weights],
            self._rate,
            weight_decay=plan.weight_decay,
            fused=True,
            capturable=cuda,
        )
        self._replay = Replay() if cuda else operator.call

    def train(self, epochs: range) -> None:
        (members, n), device = self._x.shape[:2], self._x.device
        span = max(1, _STEPS // -(-n // self._plan.batch_size))
        chunk = span * max(1, _INDICES // (span * members * n))
        for start in range(0, len(epochs), chunk):
            some = epochs[start : start + chunk]
            order = torch.stack([orders(m.order_key, some, n) for m in self._members], 1).to(device)
            rates = torch.from_numpy(self._plan._rates(some)).float().to(device)
            for part in zip(order.split(span), rates.split(span), strict=True):
                self._replay(self._epochs, *part)

    def _epochs(self, orders: Tensor, rates: Tensor) -> None:
        """Some epochs, each with its order [members, n] and its learning rate."""
        assert self._weights.grad is not None
        for order, rate in zip(orders, rates, strict=True):
            self._rate.copy_(rate)
            for batch in order.split(self._plan.batch_size, 1):
                self._weights.grad.copy_(self._gradient(batch, self._fixed))
                self._optimizer.step()

    def _gradient(self, batch: Tensor, fixed: dict[str, Tensor]) -> Tensor:
        """Each member's gradient, for the rows of its data that ``batch`` lists."""

        def forward(tensors: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
            output = torch.func.functional_call(self._template, tensors, (x,))
            return output if self._head else self._plan.loss(output, y).mean()

        parts = self._weights.split([shape.numel() for shape in self._shapes.values()], 1)
        pairs = zip(self._shapes.items(), parts, strict=True)
        tensors = {name: part.view(len(part), *shape) for (name, shape), part in pairs}
        x, y = self._x[self._rows, batch], self._y[self._rows, batch]
        result = torch.vmap(forward)(tensors | fixed, x, y)
        if self._head:
            result = self._plan.loss(self._head(result), y).flatten(1).mean(1)
        return torch.autograd.grad(result.sum(), self._weights)[0]

    def _rehearse(self) -> None:
        """Require the gradients that the members have by themselves.

        vmap itself refuses randomness and branches on values. The members' copies go first, so that
        a model that keeps a state is found before that state has changed.
        """
        size = min(self._plan.batch_size, self._x.shape[1])
        batch = torch.arange(size, device=self._x.device).expand(len(self._members), -1)
        try:
            with warnings.catch_warnings(), self._members[0].noise(0):
                warnings.filterwarnings("error", "There is a performance drop")  # vmap would loop
                alone = [self._own_gradient(member, size) for member in self._members]
                together = self._gradient(batch, {k: x.clone() for k, x in self._fixed.items()})
        except Unsupported:
            raise
        except Exception as error:  # if the model itself is at fault, the loop will show it
            raise Unsupported(f"vmap cannot batch the model: {error}") from error
        for mine, theirs in zip(together, alone, strict=True):
            if torch.linalg.norm(mine - theirs) > 1e-3 * torch.linalg.norm(theirs):
                raise Unsupported("vmap gives the members other gradients than they have alone")

    def _own_gradient(self, member: Member, size: int) -> Tensor:
        model = copy.deepcopy(member.model)  # a forward pass may update buffers
        before = attributes(model)
        with RefusingHooks():
            loss = self._plan.loss(model(member.x[:size]), member.y[:size]).mean()
        if attributes(model) != before:
            raise Unsupported("the model keeps a state outside its parameters and buffers")
        trained = [p for p in model.parameters() if p.requires_grad]
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, trained)])
