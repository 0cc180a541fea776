"""A pretrained ImageNet network, frozen, that turns images into grids of features."""

import hashlib
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from detlab.files import SetupError

MOBILENET = "mobilenetv2_100.ra_in1k"
IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225])[:, None, None]


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def find_weights(name: str) -> Path:
    """The weight file: from the folder that `PS7_BACKBONE` names, or else from the hub."""
    if folder := os.environ.get("PS7_BACKBONE"):
        path = Path(folder, "model.safetensors" if name == MOBILENET else f"{name}.safetensors")
        if not path.is_file():
            raise SetupError(
                f"{path} is missing. Put the weights of timm/{name} there, or unset PS7_BACKBONE "
                "to download them."
            )
        return path

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(f"timm/{name}", "model.safetensors"), str):
        return Path(cached)
    try:  # the weights are public, and looking for a token makes Colab ask for a secret
        return Path(hf_hub_download(f"timm/{name}", "model.safetensors", token=False))
    except Exception as error:
        raise SetupError(
            f"Could not download timm/{name} from huggingface.co ({error}). Try again, or fetch "
            "its model.safetensors another way and name that file's folder in PS7_BACKBONE."
        ) from error


def to_pixels(images: Sequence[Image.Image], size: int) -> Tensor:
    """RGB images, each stretched to a square: (B, 3, size, size) uint8."""
    squares = [image.resize((size, size), Image.Resampling.BILINEAR) for image in images]
    return torch.from_numpy(np.array(squares)).permute(0, 3, 1, 2)


def normalise(pixels: Tensor) -> Tensor:
    """uint8 pixels on the scale that the network was trained with."""
    return (pixels / 255 - IMAGENET_MEAN.to(pixels.device)) / IMAGENET_STD.to(pixels.device)


def fold_batch_norms(network: nn.Module) -> None:
    """A frozen batch norm only scales and shifts, so the convolution before it can do that."""
    for parent in list(network.modules()):
        layers = list(parent.named_children())
        for (conv_name, conv), (norm_name, norm) in zip(layers, layers[1:], strict=False):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))


class Backbone:
    """Maps `size` x `size` images to one (B, D, size / stride, size / stride) grid per stride.

    With `stacked`, the finer grids are averaged down to the coarsest and all are joined into one.
    """

    def __init__(
        self,
        size: int = 224,
        strides: Sequence[int] = (32,),
        stacked: bool = False,
        name: str = MOBILENET,
    ):
        self.size, self.strides, self.stacked, self.name = size, tuple(strides), stacked, name
        self.weights = find_weights(name)
        self.device = best_device()

    def digest(self) -> str:
        """Changes whenever the features of an image would."""
        weights = hashlib.sha256(self.weights.read_bytes()).hexdigest()
        return f"{self.name} {weights} {self.size} {self.strides} {self.stacked}"

    def classifier(self) -> nn.Module:
        """A new, trainable copy of the whole pretrained network, with its ImageNet classifier."""
        return self._load()

    def trainable(self) -> nn.Module:
        """A new, trainable copy of the layers up to the last stride."""
        stages = [stride.bit_length() - 2 for stride in self.strides]  # stride 2 is stage 0
        return self._load(features_only=True, out_indices=stages)

    def _load(self, **options: object) -> nn.Module:
        import timm  # slow to import, and not needed once the features are cached

        with torch.random.fork_rng(devices=[]):  # a cold cache must not change a seeded run
            network = timm.create_model(self.name, **options)  # type: ignore[arg-type]
        try:
            saved = load_file(self.weights)
            network.load_state_dict({key: saved[key] for key in network.state_dict()})
        except (SafetensorError, KeyError, RuntimeError) as error:
            raise SetupError(
                f"{self.weights} is damaged, or is not timm/{self.name}. Delete it and download "
                f"it again. ({error!s:.200})"
            ) from error
        return network

    @cached_property
    def network(self) -> nn.Module:
        network = self.trainable().eval()
        fold_batch_norms(network)
        network.requires_grad_(False)
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> list[Tensor]:
        """(B, 3, H, W) uint8 pixels to float16 features on the CPU, one tensor per stride."""
        batch = normalise(pixels.to(self.device)).contiguous(memory_format=torch.channels_last)
        # float16 rather than bfloat16, which Colab's T4 lacks.
        with torch.autocast(self.device.type, torch.float16, enabled=self.device.type == "cuda"):
            grids = self.network(batch)
        if self.stacked:
            coarsest = grids[-1].shape[2:]
            grids = [torch.cat([F.adaptive_avg_pool2d(grid, coarsest) for grid in grids], dim=1)]
        return [grid.half().cpu() for grid in grids]

    def layer_table(self) -> str:
        """Each block's output shape and parameter count, measured on a blank image."""
        network = self.trainable().eval()
        stem = nn.Sequential(network.get_submodule("conv_stem"), network.get_submodule("bn1"))
        stages: dict[str, nn.Module] = {"convolution": stem}
        for stage in network.get_submodule("blocks").children():
            stages[f"block {len(stages)}: {len(list(stage.children()))} x bottleneck"] = stage
        x = torch.zeros(1, 3, self.size, self.size)
        rows = [f"{'layer':<26}{'channels':>9}{'grid':>12}{'stride':>8}{'parameters':>12}"]
        for title, layer in {"image": nn.Identity(), **stages}.items():
            x = layer(x)
            _, channels, height, width = x.shape
            count = sum(p.numel() for p in layer.parameters())
            grid = f"{height} x {width}"
            rows.append(f"{title:<26}{channels:>9}{grid:>12}{self.size // width:>8}{count:>12,}")
        return "\n".join(rows)


def ps7_backbone() -> Backbone:
    """One 7 x 7 grid of 416 channels. Whoever uses these settings shares PS7's cached features."""
    return Backbone(size=224, strides=(16, 32), stacked=True)
