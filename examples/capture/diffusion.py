"""Trains a diffusion transformer of the shape of DiT-XL/2 on random latents, with DDP and autocast.

It is an ordinary torchrun script, and knows nothing of hopcast.
"""

import argparse
import copy
import itertools
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

CHANNELS = 4
PATCH_SIDE = 2
CLASSES = 1000
NOISE_LEVELS = 1000
HEAD_DIM = 72
AVERAGE_DECAY = 0.9999


class Block(nn.Module):
    """The noise level and the class shift, scale and gate each half of it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.qkv = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width))
        self.modulation = nn.Linear(width, 6 * width)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = self.modulation(condition).unsqueeze(1).chunk(6, -1)
        heads = self.qkv(self.norm(x) * (1 + scale) + shift).unflatten(-1, (3, -1, HEAD_DIM))
        q, k, v = heads.permute(2, 0, 3, 1, 4).unbind(0)
        x = x + gate * self.output(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + mlp_gate * self.mlp(self.norm(x) * (1 + mlp_scale) + mlp_shift)


class DiffusionTransformer(nn.Module):
    def __init__(self, width: int, layers: int, side: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(CHANNELS, width, PATCH_SIDE, stride=PATCH_SIDE)
        self.register_buffer("positions", torch.randn((side // PATCH_SIDE) ** 2, width))
        self.levels = nn.Embedding(NOISE_LEVELS, width)
        self.classes = nn.Embedding(CLASSES, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))
        self.output = nn.Linear(width, CHANNELS * PATCH_SIDE**2)

    def forward(self, latents: Tensor, levels: Tensor, classes: Tensor) -> Tensor:
        x = self.patches(latents).flatten(2).transpose(1, 2) + self.positions
        condition = F.silu(self.levels(levels) + self.classes(classes))
        for block in self.blocks:
            x = block(x, condition)
        return F.fold(self.output(x).transpose(1, 2), latents.shape[-2:], PATCH_SIDE, stride=PATCH_SIDE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"layers": 28, "width": 1152, "side": 64, "micro-batch": 16}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    dist.init_process_group("nccl")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)

    model = DiffusionTransformer(options.width, options.layers, options.side).to(device)
    average = copy.deepcopy(model).requires_grad_(False)
    trained = nn.parallel.DistributedDataParallel(model, device_ids=[device.index])
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    signal_shares = torch.cumprod(1 - torch.linspace(1e-4, 0.02, NOISE_LEVELS, device=device), 0)

    for step in itertools.count():
        latents = torch.randn(options.micro_batch, CHANNELS, options.side, options.side, device=device)
        classes = torch.randint(CLASSES, (options.micro_batch,), device=device)
        levels = torch.randint(NOISE_LEVELS, (options.micro_batch,), device=device)
        noise = torch.randn_like(latents)
        signal = signal_shares[levels].view(-1, 1, 1, 1)
        with torch.autocast("cuda", torch.bfloat16):
            loss = F.mse_loss(trained(signal.sqrt() * latents + (1 - signal).sqrt() * noise, levels, classes), noise)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            for averaged, weight in zip(average.parameters(), model.parameters(), strict=True):
                averaged.lerp_(weight, 1 - AVERAGE_DECAY)
        mean_loss = loss.detach()
        dist.all_reduce(mean_loss, dist.ReduceOp.AVG)
        if dist.get_rank() == 0:
            print(f"step {step}: loss {mean_loss.item():.3f}")


if __name__ == "__main__":
    main()
