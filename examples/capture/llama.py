"""Trains a Llama on random tokens with FSDP2 or DDP, and optionally tensor and pipeline parallelism.

It is an ordinary torchrun script, and knows nothing of hopcast. By default it has the shape of Llama 3.1 8B.
"""

import argparse
import itertools
import os
from contextlib import nullcontext

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    loss_parallel,
    parallelize_module,
)


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * angles).flatten(-2).type_as(x)


class Attention(nn.Module):
    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__()
        self.head_dim = options.hidden // options.heads
        self.q = nn.Linear(options.hidden, options.hidden, bias=False)
        self.k = nn.Linear(options.hidden, options.kv_heads * self.head_dim, bias=False)
        self.v = nn.Linear(options.hidden, options.kv_heads * self.head_dim, bias=False)
        self.o = nn.Linear(options.hidden, options.hidden, bias=False)

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        q, k, v = (project(x).unflatten(-1, (-1, self.head_dim)) for project in (self.q, self.k, self.v))
        q, k, v = (each.transpose(1, 2) for each in (rotate(q, angles), rotate(k, angles), v))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return self.o(mixed.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__()
        self.gate = nn.Linear(options.hidden, options.ffn_hidden, bias=False)
        self.up = nn.Linear(options.hidden, options.ffn_hidden, bias=False)
        self.down = nn.Linear(options.ffn_hidden, options.hidden, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.silu(self.gate(x)) * self.up(x))


class Layer(nn.Module):
    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__()
        self.attention_norm = nn.RMSNorm(options.hidden)
        self.attention = Attention(options)
        self.ffn_norm = nn.RMSNorm(options.hidden)
        self.ffn = FeedForward(options)

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x), angles)
        return x + self.ffn(self.ffn_norm(x))


class Stage(nn.Module):
    """One stage of the pipeline, which without one is the whole model."""

    def __init__(self, options: argparse.Namespace, stage: int) -> None:
        super().__init__()
        is_last = stage == options.pp - 1
        self.embedding = nn.Embedding(options.vocab, options.hidden) if stage == 0 else nn.Identity()
        self.layers = nn.ModuleList(Layer(options) for _ in range(options.layers // options.pp))
        self.norm = nn.RMSNorm(options.hidden) if is_last else nn.Identity()
        self.output = nn.Linear(options.hidden, options.vocab, bias=False) if is_last else nn.Identity()
        pairs = options.hidden // options.heads // 2
        frequencies = 500_000 ** -(torch.arange(pairs, device="cuda") / pairs)
        angles = torch.outer(torch.arange(options.seq_len, device="cuda"), frequencies)
        self.angles = torch.polar(torch.ones_like(angles), angles).unsqueeze(1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.embedding(x)
        for layer in self.layers:
            x = layer(x, self.angles)
        return self.output(self.norm(x))


def split_tensors(model: Stage, mesh: DeviceMesh) -> None:
    """Tensor parallelism, with the sequence split between its blocks."""
    for layer in model.layers:
        plan = {
            "attention_norm": SequenceParallel(),
            "attention": PrepareModuleInput(input_layouts=(Shard(1), None), desired_input_layouts=(Replicate(), None)),
            "attention.[qkv]": ColwiseParallel(),
            "attention.o": RowwiseParallel(output_layouts=Shard(1)),
            "ffn_norm": SequenceParallel(),
            "ffn": PrepareModuleInput(input_layouts=(Shard(1),), desired_input_layouts=(Replicate(),)),
            "ffn.gate": ColwiseParallel(),
            "ffn.up": ColwiseParallel(),
            "ffn.down": RowwiseParallel(output_layouts=Shard(1)),
        }
        parallelize_module(layer, mesh, plan)
    if isinstance(model.embedding, nn.Embedding):
        parallelize_module(model.embedding, mesh, RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1)))
    if isinstance(model.output, nn.Linear):
        output = ColwiseParallel(input_layouts=Shard(1), output_layouts=Shard(-1), use_local_output=False)
        parallelize_module(model, mesh, {"norm": SequenceParallel(), "output": output})


def shard(model: Stage, mesh: DeviceMesh, reshards: bool) -> None:
    precision = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    if isinstance(model.embedding, nn.Embedding):
        fully_shard(model.embedding, mesh=mesh, mp_policy=precision, reshard_after_forward=reshards)
    for layer in model.layers:
        fully_shard(layer, mesh=mesh, mp_policy=precision, reshard_after_forward=reshards)
    if isinstance(model.output, nn.Linear):
        # The backward pass needs these again at once.
        fully_shard([model.norm, model.output], mesh=mesh, mp_policy=precision, reshard_after_forward=False)
    fully_shard(model, mesh=mesh, mp_policy=precision)


def loss_of(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    shape = {"layers": 32, "hidden": 4096, "ffn-hidden": 14336, "heads": 32, "kv-heads": 8, "vocab": 128256}
    layout = {"seq-len": 8192, "micro-batch": 1, "micro-batches": 1, "tp": 1, "pp": 1, "replicas": 1}
    for name, default in {**shape, **layout}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--ddp", action="store_true", help="replicate the model, instead of sharding it")
    parser.add_argument("--no-reshard", action="store_true", help="keep gathered weights until the backward pass")
    parser.add_argument("--checkpoint", action="store_true", help="recompute each layer")
    return parser.parse_args()


def main() -> None:
    options = read_options()
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    shards = dist.get_world_size() // (options.pp * options.replicas * options.tp)
    sizes = {"pp": options.pp, "dp_replicate": options.replicas, "dp_shard": shards, "tp": options.tp}
    mesh = init_device_mesh("cuda", tuple(sizes.values()), mesh_dim_names=tuple(sizes))
    stage = mesh["pp"].get_local_rank()

    with torch.device("meta"):
        model = Stage(options, stage)
    if options.tp > 1:
        split_tensors(model, mesh["tp"])
    if options.checkpoint:
        model.layers = nn.ModuleList(checkpoint_wrapper(layer) for layer in model.layers)
    if not options.ddp:
        data_mesh = mesh["dp_replicate", "dp_shard"] if options.replicas > 1 else mesh["dp_shard"]
        shard(model, data_mesh, reshards=not options.no_reshard)
    model.to_empty(device="cuda")
    for weight in model.parameters():
        nn.init.normal_(weight, std=0.02)
    trained = (
        nn.parallel.DistributedDataParallel(model, process_group=mesh["dp_shard"].get_group()) if options.ddp else model
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
    if options.pp > 1:
        own = PipelineStage(trained, stage, options.pp, torch.device("cuda"), group=mesh["pp"].get_group())
        schedule = Schedule1F1B(own, options.micro_batches, loss_fn=loss_of)

    for step in itertools.count():
        tokens = torch.randint(options.vocab, (options.micro_batches * options.micro_batch, options.seq_len + 1)).cuda()
        inputs, targets = tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()
        losses: list[Tensor] = []
        with loss_parallel() if options.tp > 1 else nullcontext():
            if options.pp > 1:
                schedule.step(*([inputs] if stage == 0 else []), target=targets, losses=losses, return_outputs=False)
            for index in range(options.micro_batches if options.pp == 1 else 0):
                rows = slice(index * options.micro_batch, (index + 1) * options.micro_batch)
                accumulates = options.ddp and index + 1 < options.micro_batches
                with trained.no_sync() if accumulates else nullcontext():
                    with torch.autocast("cuda", torch.bfloat16, enabled=options.ddp):
                        losses.append(loss_of(trained(inputs[rows]), targets[rows]))
                    losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
        if losses and dist.get_rank() == dist.get_world_size() - 1:
            print(f"step {step}: loss {losses[-1].item():.3f}")


if __name__ == "__main__":
    main()
