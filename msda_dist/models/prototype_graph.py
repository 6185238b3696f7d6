"""LtC-MSDA's classifier: two graph convolutions over class prototypes and images."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from msda_dist.losses.discrepancy import squared_distances


class PrototypeGraph(nn.Module):
    prototypes: Tensor
    """The running class means [domains · classes, width]."""
    seen: Tensor
    """1 for a prototype that has had an image. The others have no edges."""

    def __init__(self, width: int, classes: int, domains: int, sigma: float) -> None:
        super().__init__()
        self.sigma = sigma
        self.first, self.second = nn.Linear(width, width), nn.Linear(width, classes)
        self.register_buffer("prototypes", torch.zeros(domains * classes, width))
        self.register_buffer("seen", torch.zeros(domains * classes))

    def forward(self, features: Tensor) -> Tensor:
        """Edges lead only from prototypes to images, so no image changes another's logits."""
        images = self.scaled(features)
        return self.logits(self.prototypes, self.seen, images, bidirectional=False)[1]

    def scaled(self, features: Tensor) -> Tensor:
        """Scale features to a mean square of 1, so that one σ suits every backbone."""
        return F.normalize(features) * features.shape[1] ** 0.5

    def similarity(self, rows: Tensor, columns: Tensor) -> Tensor:
        return torch.exp(-squared_distances(rows, columns) / rows.shape[1] / (2 * self.sigma**2))

    def logits(
        self, prototypes: Tensor, seen: Tensor, images: Tensor, bidirectional: bool
    ) -> tuple[Tensor, Tensor]:
        """The prototypes' logits and the images'. A convolution averages a node's neighbours."""
        among = self.similarity(prototypes, prototypes) * seen
        across = self.similarity(images, prototypes) * seen

        def convolve(layer: nn.Linear, p: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
            sums, degrees = among @ p, among.sum(1, keepdim=True)
            if bidirectional:
                sums, degrees = sums + across.T @ x, degrees + across.sum(0)[:, None]
            for_images = (x + across @ p) / (1 + across.sum(1, keepdim=True))
            return layer(sums / degrees.clamp(min=1)), layer(for_images)

        p, x = convolve(self.first, prototypes, images)
        return convolve(self.second, p.relu(), x.relu())
