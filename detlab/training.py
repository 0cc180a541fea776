"""The training loop that every detector here shares."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from detlab.bars import tqdm
from detlab.boxes import Objects
from detlab.files import SetupError


@dataclass(frozen=True)
class Recipe:
    epochs: int
    learning_rate: float  # the peak: the rate warms up to it, then falls to almost nothing
    batch_size: int = 32
    weight_decay: float = 0.05
    min_steps: int = 0  # a small data set needs more epochs than a large one


def padded(objects: Objects, images: int) -> tuple[Tensor, Tensor]:
    """Boxes (N, M, 4) and labels (N, M) to train on, padded with the label -1."""
    objects = objects[~objects.difficult]
    counts = objects.image.bincount(minlength=images).tolist()
    boxes = pad_sequence(list(objects.boxes.split(counts)), batch_first=True)
    labels = pad_sequence(list(objects.labels.split(counts)), batch_first=True, padding_value=-1)
    return boxes, labels


def shuffled_batches(items: int, batch_size: int) -> Iterator[Tensor]:
    """Endless full batches of indices, in a new order each epoch."""
    while True:
        yield from torch.randperm(items).split(batch_size)[: items // batch_size]


def fit(
    model: nn.Module,
    loss_of: Callable[[Tensor], Tensor],
    items: int,
    recipe: Recipe,
    after_step: Callable[[int], None] | None = None,
) -> list[float]:
    """Train with AdamW, and return each step's loss. The model is left in evaluation mode.

    `loss_of` gets the indices of one batch, out of `items`. `after_step` gets the steps done.
    """
    batch_size = min(recipe.batch_size, items)
    steps = max(recipe.epochs * (items // batch_size), recipe.min_steps, 2)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=recipe.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, recipe.learning_rate, total_steps=steps, pct_start=0.15
    )
    batches = shuffled_batches(items, batch_size)
    losses: list[float] = []
    with tqdm(range(steps), desc="training", unit="step") as bar:
        for step in bar:
            model.train()
            loss = loss_of(next(batches))
            losses.append(loss.item())
            if not math.isfinite(losses[-1]):
                raise SetupError(
                    f"The loss became {losses[-1]} at step {step + 1}. Does your code divide 0 by "
                    "0, or take the root or the logarithm of a negative number?"
                )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            bar.set_postfix(loss=f"{losses[-1]:.2f}", refresh=False)
            if after_step:
                after_step(step + 1)
    model.eval()
    return losses
