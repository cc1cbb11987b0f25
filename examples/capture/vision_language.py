"""Fine-tunes a vision-language model of LLaVA's kind with FSDP2: a frozen ViT-L, a projector and a 7B language model.

It is an ordinary torchrun script, and knows nothing of hopcast.
"""

import argparse
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from llama import Stage
from torch import Tensor, nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.utils.data import DataLoader, Dataset, DistributedSampler

IMAGE_SIDE = 336
PATCH_SIDE = 14
PATCHES = (IMAGE_SIDE // PATCH_SIDE) ** 2
IMAGE_TOKEN = 0
IGNORED = -100


class Conversations(Dataset[tuple[Tensor, Tensor]]):
    """Each has one image, whose patches take the place of the first tokens."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options

    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        tokens = torch.randint(IMAGE_TOKEN + 1, self.options.vocab, (self.options.seq_len,))
        tokens[:PATCHES] = IMAGE_TOKEN
        return torch.rand(3, IMAGE_SIDE, IMAGE_SIDE), tokens


class VisionTower(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, PATCH_SIDE, stride=PATCH_SIDE)
        self.positions = nn.Parameter(torch.zeros(PATCHES, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, width // 64, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)
            for _ in range(layers)
        )

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(images).flatten(2).transpose(1, 2) + self.positions
        for layer in self.layers:
            x = layer(x)
        return x


class VisionLanguageModel(nn.Module):
    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__()
        self.vision = VisionTower(options.vision_width, options.vision_layers).requires_grad_(False)
        self.projector = nn.Sequential(
            nn.Linear(options.vision_width, options.hidden), nn.GELU(), nn.Linear(options.hidden, options.hidden)
        )
        self.language = Stage(options, 0)

    def forward(self, images: Tensor, tokens: Tensor) -> Tensor:
        x = self.language.embedding(tokens)
        x[tokens == IMAGE_TOKEN] = self.projector(self.vision(images)).flatten(0, 1)
        for layer in self.language.layers:
            x = layer(x, self.language.angles)
        logits = self.language.output(self.language.norm(x))
        targets = tokens.masked_fill(tokens == IMAGE_TOKEN, IGNORED)
        return F.cross_entropy(logits[:, :-1].flatten(0, 1).float(), targets[:, 1:].flatten(), ignore_index=IGNORED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    language = {"layers": 32, "hidden": 4096, "ffn-hidden": 11008, "heads": 32, "kv-heads": 32, "vocab": 32064}
    rest = {"vision-layers": 24, "vision-width": 1024, "seq-len": 2048, "micro-batch": 2}
    for name, default in {**language, **rest}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.set_defaults(pp=1)
    options = parser.parse_args()
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")

    # The model is built on the host, and each part moves to the GPU as it is sharded.
    model = VisionLanguageModel(options)
    precision = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    for part in (model.vision, *model.language.layers, model):
        fully_shard(part, mp_policy=precision)
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=2e-5)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 1000)
    data = Conversations(options)
    loader = DataLoader(data, options.micro_batch, sampler=DistributedSampler(data), num_workers=2, pin_memory=True)

    for step, (images, tokens) in enumerate(loader):
        loss = model(images.cuda(non_blocking=True), tokens.cuda(non_blocking=True))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if dist.get_rank() == 0:
            print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
