"""The image models in PyTorch, other than ResNet-18."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from torch_gpt2 import Block
from workloads import MOBILENET_BLOCKS


def _conv_norm(
    inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1
) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def _relu6(x: Tensor) -> Tensor:
    return F.relu6(x, inplace=True)


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, expansion: int, outputs: int, stride: int) -> None:
        super().__init__()
        hidden = inputs * expansion
        self.expand = _conv_norm(inputs, hidden) if expansion > 1 else None
        self.depthwise = _conv_norm(hidden, hidden, 3, stride, hidden)
        self.project = _conv_norm(hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        h = x if self.expand is None else _relu6(self.expand(x))
        h = self.project(_relu6(self.depthwise(h)))
        return h.add_(x) if h.shape == x.shape else h


class MobileNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = _conv_norm(3, 32, 3, 2)
        self.blocks = nn.Sequential(*(InvertedResidual(*sizes) for sizes in MOBILENET_BLOCKS))
        self.last = _conv_norm(64, 256)
        self.head = nn.Linear(256, 10)

    def forward(self, images: Tensor) -> Tensor:
        h = _relu6(self.last(self.blocks(_relu6(self.stem(images)))))
        logits: Tensor = self.head(F.adaptive_avg_pool2d(h, 1).flatten(1))
        return logits


def _unet_block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1),
        nn.GroupNorm(8, outputs),
        nn.SiLU(),
        nn.Conv2d(outputs, outputs, 3, padding=1),
        nn.GroupNorm(8, outputs),
        nn.SiLU(),
    )


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down1 = _unet_block(3, 32)
        self.down2 = _unet_block(32, 64)
        self.middle = _unet_block(64, 128)
        self.doubling = nn.ConvTranspose2d(128, 64, 2, stride=2)
        self.up2 = _unet_block(64 + 64, 64)
        self.up1 = _unet_block(64 + 32, 32)
        self.out = nn.Conv2d(32, 3, 1)

    def forward(self, images: Tensor) -> Tensor:
        full = self.down1(images)
        half = self.down2(F.avg_pool2d(full, 2))
        h = self.doubling(self.middle(F.avg_pool2d(half, 2)))
        h = F.interpolate(self.up2(torch.cat([h, half], 1)), scale_factor=2)
        output: Tensor = self.out(self.up1(torch.cat([h, full], 1)))
        return output


class Vit(nn.Module):
    def __init__(self, side: int) -> None:
        super().__init__()
        self.class_token = nn.Parameter(torch.zeros(1, 1, 192))
        self.positions = nn.Parameter(torch.zeros((side // 4) ** 2 + 1, 192))
        self.patches = nn.Conv2d(3, 192, 4, stride=4)
        self.blocks = nn.Sequential(*(Block(192, causal=False) for _ in range(4)))
        self.norm = nn.LayerNorm(192)
        self.head = nn.Linear(192, 10)

    def forward(self, images: Tensor) -> Tensor:
        patches = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.class_token.expand(len(images), 1, -1), patches], 1) + self.positions
        logits: Tensor = self.head(self.norm(self.blocks(x)[:, 0]))
        return logits
