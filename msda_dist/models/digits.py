"""Two networks for small images, trained from scratch. Both take any input size from 8 px."""

import torch.nn.functional as F
from torch import Tensor, nn

from msda_dist.randomness import keyed_uniform


class KeyedNet(nn.Module):
    """A network whose dropout follows each row's key, and so does not depend on the rank count."""


class DigitsCnn(KeyedNet):
    """The network of the Digit-Five benchmark."""

    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            _convolution(3, 64, 5, nn.MaxPool2d(3, 2, 1)),
            _convolution(64, 64, 5, nn.MaxPool2d(3, 2, 1)),
            _convolution(64, 128, 5),
        )
        self.first, self.second = _linear(8192, 3072), _linear(3072, 2048)

    def forward(self, images: Tensor, keys: Tensor | None) -> Tensor:
        hidden = self.first(_resized(self.convolutions(images), 8).flatten(1))
        if self.training and keys is not None:
            hidden = hidden * (keyed_uniform(keys, "dropout", hidden.shape[1]) >= 0.5) * 2
        return self.second(hidden)


class SmallCnn(nn.Module):
    """A tenth of the arithmetic of `DigitsCnn`, for CPUs."""

    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            _convolution(3, 32, 3, nn.MaxPool2d(2)),
            _convolution(32, 64, 3, nn.MaxPool2d(2)),
            _convolution(64, 64, 3, nn.MaxPool2d(2)),
        )
        self.linear = _linear(256, 128)

    def forward(self, images: Tensor) -> Tensor:
        return self.linear(_resized(self.convolutions(images), 2).flatten(1))


def _convolution(inputs: int, outputs: int, kernel: int, *after: nn.Module) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True), *after)


def _linear(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU())


def _resized(maps: Tensor, side: int) -> Tensor:
    return maps if maps.shape[2:] == (side, side) else F.adaptive_avg_pool2d(maps, side)
