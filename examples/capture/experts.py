"""Trains a stack of expert layers, whose tokens reach their experts by all-to-all.

It is an ordinary torchrun script, and knows nothing of hopcast. The sizes of its messages depend on the router.
"""

import argparse
import itertools
import os

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed._functional_collectives import all_to_all_single_autograd


def exchange(rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
    return all_to_all_single_autograd(rows, received, sent, dist.group.WORLD)


class ExpertLayer(nn.Module):
    """Each rank holds one expert."""

    def __init__(self, hidden: int, top_k: int) -> None:
        super().__init__()
        self.top_k = top_k
        self.router = nn.Linear(hidden, dist.get_world_size(), bias=False)
        self.expert = nn.Sequential(
            nn.Linear(hidden, 4 * hidden, bias=False), nn.GELU(), nn.Linear(4 * hidden, hidden, bias=False)
        )

    def forward(self, x: Tensor) -> Tensor:
        weights, choices = self.router(x).softmax(-1).topk(self.top_k)
        order = choices.flatten().argsort()
        sent = torch.bincount(choices.flatten(), minlength=dist.get_world_size())
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent)
        sent_counts, received_counts = sent.tolist(), received.tolist()
        tokens = order // self.top_k
        results = self.expert(exchange(x[tokens], sent_counts, received_counts))
        returned = exchange(results, received_counts, sent_counts)
        return x.index_add(0, tokens, returned * weights.flatten()[order, None])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"layers": 8, "hidden": 4096, "top-k": 2, "tokens": 8192}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    layers = [ExpertLayer(options.hidden, options.top_k) for _ in range(options.layers)]
    model = nn.Sequential(*layers).to("cuda", torch.bfloat16)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    for step in itertools.count():
        x = torch.randn(options.tokens, options.hidden, device="cuda", dtype=torch.bfloat16, requires_grad=True)
        loss = model(x).square().mean()
        loss.backward()
        for layer in layers:
            dist.all_reduce(layer.router.weight.grad, dist.ReduceOp.AVG)
        optimizer.step()
        optimizer.zero_grad()
        if dist.get_rank() == 0:
            print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
