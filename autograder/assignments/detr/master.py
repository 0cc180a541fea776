# %% [markdown]
# # Lab: DETR, detection as set prediction
#
# The right answer to a photo is a **set**: these three objects, in no particular order. PS7's
# detector never produced one. It made a heap of overlapping guesses, and a rule that we wrote,
# non-maximum suppression (NMS), cut the heap down. [DETR](https://arxiv.org/abs/2005.12872), the
# *detection transformer*, makes the network do that itself:
#
# 1. A fixed team of **object queries** looks at the photo. Each reports one object, or nothing.
# 2. In training, each object is matched to **exactly one** query. All the others should stay
#    silent, even one whose box is nearly perfect.
# 3. The queries can see each other, so they can learn to agree on who speaks.
#
# You will build a small DETR, see what its queries look at, and measure the price of the idea: it
# learns slowly. The two training runs take about two minutes each on a CPU.
#
# | | you write | points |
# | --- | --- | --- |
# | exercise 1 | `attend` | {{attention}} |
# | exercise 2 | `spatial_prior` | {{prior}} |
# | exercise 3 | `matching_cost` | {{cost}} |
# | exercise 4 | `hungarian_match` | {{matching}} |
# | exercise 5 | `set_loss` | {{loss}} |
# | result | nothing more: together they reach {{pass_mark}} mAP | {{map}} |
#
# Run the cells from the top. In each exercise, replace `raise NotImplementedError()` with your code,
# run that cell, and run the check below it. **PS7's rules hold here too:**
#
# - An answer that uses `torchvision`, `timm` or `transformers` earns nothing.
# - Leave your inputs unchanged, and take sizes from them: hidden tests use other sizes.
# - Name no device. Create a tensor where your input is, as with `torch.zeros_like(x)`.
# - You may add cells, helper functions, imports and prints, and call your earlier answers. Besides
#   Python's own modules, an answer may use PyTorch, NumPy, SciPy, einops, Pillow, Matplotlib, tqdm
#   and IPython.
#
# **What is graded.** The grader runs your cells from the top, without the data, so an answer cannot
# use a variable such as `train`. It grades each answer as it stood at its check. A later version takes
# its place if that passes the checks too, and scratch work costs nothing. An answer that fails a
# visible check does not earn full marks.

# %% tags=["setup"]

# %%
from collections.abc import Callable

import torch
import torch.nn.functional as F
from PIL.Image import Image
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from detlab import plots
from detlab.backbone import best_device, ps7_backbone, to_pixels
from detlab.boxes import Detections, corners_to_xywh
from detlab.checks import Checks
from detlab.detr import pictures
from detlab.detr.checks import EXERCISES
from detlab.detr.detector import (
    Guesses,
    LearningCurve,
    detections_of,
    grid_boxes,
    guess,
    pairwise_giou,
    training_batch,
)
from detlab.features import features_of
from detlab.metrics import evaluate
from detlab.plots import busy_images
from detlab.results import report
from detlab.training import Recipe, fit, padded
from detlab.voc import load_split

SEED = 0
PASS_MARK = 0.20
OFF_LIMITS = ["torchvision", "timm", "transformers"]

checks = Checks(globals(), EXERCISES, OFF_LIMITS)
print("Running on:", best_device())
pictures.diagram()

# %% [markdown]
# The top row is the whole detector, and it ends without NMS. The bottom row exists only in
# training. Shapes use these letters:
#
# | B | N | Q | M | C |
# | --- | --- | --- | --- | --- |
# | images in a batch | cells of the feature grid | queries | objects in an image | classes |
#
# ## 1. The data
#
# {{data}} We use the same frozen features as PS7, so any difference in the result is the
# detector's doing. A transformer reads the 7 × 7 grid as a list of N = 49 **tokens**, one per cell.
#
# In the exercises a box is always its **centre and size**, `(x, y, w, h)`, in fractions of the
# image: `(0.5, 0.5, 1, 1)` is the whole photo. Images hold different numbers of objects, so each
# list is filled up at its end with **padding**, whose label is −1.

# %%
train, val = load_split("train"), load_split("val")
backbone = ps7_backbone()
(train_features,) = features_of(train, backbone)
(val_features,) = features_of(val, backbone)
train_corners, train_labels = padded(train.objects.scaled(1 / train.sizes), len(train))

examples = busy_images(train, 3)
plots.show_images(train, examples)
print("their labels:", train_labels[examples, :5].tolist())

# %% [markdown]
# ## 2. Attention
#
# A convolution always reads the same few neighbours. **Attention** lets the reader choose. Each
# reader has a *query* vector $q$, which says what it wants. Each token offers a *key* $k$, which says
# what it has, and a *value* $v$, which it hands over. Reader $i$ gets a weighted mean of the values:
#
# $$s_{ij} = \frac{q_i \cdot k_j}{\sqrt{d}} + b_{ij} \qquad
# a_{ij} = \frac{e^{s_{ij}}}{\sum_{j'} e^{s_{ij'}}} \qquad \text{mixed}_i = \sum_j a_{ij} \, v_j$$
#
# $d$ is the length of a query or key. Dot products grow with it, and without the $\sqrt{d}$ the
# softmax would start out saturated. The **bias** $b$ lets us say where to look, which section 3 uses.
#
# *On paper:* $q = (1, 1, 1, 1)$, the keys are $(0, 0, 0, 0)$ and $(1, 1, 0, 0)$, and there is no
# bias. The scores are 0 and $2 / \sqrt{4} = 1$, so the weights are 0.27 and 0.73. If the values are
# 0 and 10, the reader gets 7.3.
#
# ### Exercise 1: `attend` ({{attention}} points)
#
# Return the weights too, so that we can draw them. `...` stands for any leading axes, or none. Scores
# may be in the hundreds, where `exp` overflows. Gradients must reach the queries, keys and values.
#
# *Useful:* `@` multiplies over the last two axes, `transpose(-2, -1)` swaps them, and `softmax`.


# %% nbgrader={"grade_id": "attention_answer", "solution": true}
def attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """
    Args:
        queries: (..., Q, d).
        keys: (..., N, d).
        values: (..., N, v).
        bias: any shape that broadcasts to (..., Q, N).

    Returns:
        mixed: (..., Q, v).
        weights: (..., Q, N). Each query's weights sum to 1.
    """
    ### BEGIN SOLUTION
    agreement = queries @ keys.transpose(-2, -1) / queries.shape[-1] ** 0.5
    weights = (agreement + bias).softmax(dim=-1)
    return weights @ values, weights
    ### END SOLUTION


# %% nbgrader={"grade_id": "attention", "grade": true, "points": 15}
checks.check("attention")

# %% [markdown]
# ## 3. Object queries
#
# An **object query** is a learned vector, the same for every photo. Think of it as one member of a
# search party. It attends to the tokens, takes in what it finds, and finally reports a class and a box.
#
# In the original DETR, that vector is all that a query has. At first it attends evenly to the whole
# photo, so all queries see the same blur, and it takes them very long to learn where to look. We
# borrow a remedy from DETR's successors ([SMCA](https://arxiv.org/abs/2101.07448),
# [DAB-DETR](https://arxiv.org/abs/2201.12329)). Each query carries a **reference box**
# $(x, y, w, h)$, and its attention to the cell at $(c_x, c_y)$ gets the bias
#
# $$b = -2 \left[ \left(\frac{c_x - x}{w}\right)^2 + \left(\frac{c_y - y}{h}\right)^2 \right]$$
#
# The softmax turns that into a Gaussian bump with the box's shape. It is only a **prior**: a key
# that fits well enough still wins from far away.
#
# *On paper:* for the box `(0.5, 0.5, 0.4, 0.2)`, the bias is 0 at the centre. At $(0.7, 0.5)$, on its
# right edge, it is $-2 \cdot 0.5^2 = -0.5$. At $(0.5, 0.7)$, just as far away but outside, it is $-2$.
#
# ### Exercise 2: `spatial_prior` ({{prior}} points)
#
# Compute the bias for every box and every cell, **without Python loops** over either. Sizes are above 0.
#
# *Useful:* broadcasting. `boxes[..., None, :2]` has the shape `(..., Q, 1, 2)`.


# %% nbgrader={"grade_id": "prior_answer", "solution": true}
def spatial_prior(boxes: Tensor, cells: Tensor) -> Tensor:
    """
    Args:
        boxes: (..., Q, 4) holding x, y, w, h.
        cells: (N, 2), each cell's centre (x, y).

    Returns:
        (..., Q, N).
    """
    ### BEGIN SOLUTION
    away = (cells - boxes[..., None, :2]) / boxes[..., None, 2:]
    return -2 * away.square().sum(dim=-1)
    ### END SOLUTION


# %% nbgrader={"grade_id": "prior", "grade": true, "points": 10}
checks.check("prior")

# %% [markdown]
# Here are your two functions together. The query is all zeros, so only the prior speaks.

# %%
some_boxes = torch.tensor([[0.2, 0.3, 0.3, 0.3], [0.7, 0.5, 0.2, 0.8], [0.5, 0.6, 0.9, 0.6]])
tokens = train_features[examples[0]].float().flatten(1).T  # (N, 416)
prior = spatial_prior(some_boxes, grid_boxes(7, 7, 1)[:, :2])
mixed, looked = attend(torch.zeros_like(tokens[:3]), tokens, tokens, prior)
pictures.show_attention_maps(
    train.image(examples[0]), looked.reshape(3, 7, 7), some_boxes, ["small", "tall", "large"]
)

# %% [markdown]
# ## 4. The transformer
#
# This is written for you, on top of your two functions. Read it beside the diagram.
#
# - `Attention` runs four **heads** side by side, each with its own queries, keys and values. We scale
#   the prior differently for each, so that head 0 looks closely and head 3 takes in the surroundings.
# - The **encoder** lets the cells attend to each other. Attention knows nothing of order, so each
#   token first gets an encoding of its position.
# - In each **decoder** layer the queries look at the photo (*cross-attention*), then at each other
#   (*self-attention*). That second step lets a query find out that its object is
#   taken. The layer ends by correcting each box, which becomes the next layer's reference.
#
# There are Q = 16 queries, so this detector can never find more than 16 objects in a photo.


# %%
WIDTH, HEADS = 96, 4


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def feed_forward() -> nn.Module:
    return nn.Sequential(nn.LayerNorm(WIDTH), mlp(WIDTH, 2 * WIDTH, WIDTH))


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x: Tensor, bias: Tensor, source: Tensor | None = None) -> tuple[Tensor, ...]:
        """`x` plus what it reads from `source`, or else from itself; and the weights."""
        readers = self.norm(x)
        source = readers if source is None else source
        q, k, v = (
            part.unflatten(-1, (HEADS, -1)).transpose(1, 2)  # (B, heads, tokens, d)
            for part in (self.query(readers), self.key(source), self.value(source))
        )
        mixed, weights = attend(q, k, v, bias)
        return x + self.out(mixed.transpose(1, 2).flatten(2)), weights


class DecoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.look, self.confer, self.think = Attention(), Attention(), feed_forward()

    def forward(self, queries: Tensor, tokens: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        queries, weights = self.look(queries, prior, tokens)
        queries, _ = self.confer(queries, queries.new_zeros(1))
        return queries + self.think(queries), weights


class Detr(nn.Module):
    def __init__(self, in_channels: int, num_classes: int, guided: bool = True):
        """Without `guided` there is no prior, and all queries start from the same box."""
        super().__init__()
        self.narrow = nn.Sequential(
            nn.Dropout2d(0.2), nn.Conv2d(in_channels, WIDTH, 1, bias=False), nn.BatchNorm2d(WIDTH)
        )
        self.cell_position, self.box_position = mlp(2, WIDTH, WIDTH), mlp(4, WIDTH, WIDTH)
        self.encoder, self.encoder_think = Attention(), feed_forward()
        self.decoder = nn.ModuleList(DecoderLayer() for _ in range(3))
        self.token_norm, self.query_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.classify, self.correct = nn.Linear(WIDTH, num_classes), mlp(WIDTH, WIDTH, 4)
        nn.init.constant_(self.classify.bias, -4.5)  # every score starts near 0.01
        for parameter in list(self.correct.parameters())[-2:]:  # and every correction at 0
            nn.init.zeros_(parameter)

        self.queries = nn.Parameter(torch.randn(16, WIDTH))
        references = grid_boxes(4, 4, 0.35) if guided else grid_boxes(1, 1, 0.35).repeat(16, 1)
        self.references = nn.Buffer(references)
        self.strength = nn.Buffer(guided * torch.logspace(2, -2, HEADS, base=2)[:, None, None])

    def forward(self, features: Tensor) -> Guesses:
        B, _, H, W = features.shape
        neighbourhoods = grid_boxes(H, W, 0.4).to(features.device)
        cells = neighbourhoods[:, :2]
        tokens = self.narrow(features).flatten(2).mT + self.cell_position(4 * cells - 2)
        tokens, _ = self.encoder(tokens, self.strength * spatial_prior(neighbourhoods, cells))
        tokens = self.token_norm(tokens + self.encoder_think(tokens))  # (B, N, WIDTH)

        queries, reference = self.queries.repeat(B, 1, 1), self.references.repeat(B, 1, 1)
        logits, boxes = [], []
        for layer in self.decoder:
            prior = self.strength * spatial_prior(reference, cells)[:, None]  # (B, heads, Q, N)
            queries, weights = layer(queries + self.box_position(4 * reference - 2), tokens, prior)
            findings = self.query_norm(queries)
            logits.append(self.classify(findings))
            boxes.append((reference.logit(eps=1e-4) + self.correct(findings)).sigmoid())
            reference = boxes[-1].detach()
        return Guesses(torch.stack(logits), torch.stack(boxes), weights.unflatten(-1, (H, W)))


# %% [markdown]
# ## 5. The cost of a pair
#
# The network gives 16 guesses, and the labels list perhaps two objects. Which guess should be
# compared with which object? "The first with the first" would punish a perfect answer for coming in
# another order. So we first ask how badly each query $i$ would do as the detector of each object $j$:
#
# $$\text{cost}_{ij} = -6 \, p_i(\text{class of } j) + 5 \, \lVert \text{box}_i - \text{box}_j \rVert_1
# - 2 \, \text{GIoU}_{ij}$$
#
# - $p$ is the **sigmoid** of the query's logit for that class. Each class has its own yes or no, and
#   "no object" is a no to them all.
# - The L1 distance is the **sum** of the four absolute differences in x, y, w and h.
# - L1 takes a slip of 0.1 equally lightly for a bus and for a bottle. *Generalised IoU* does not
#   depend on size. It is the IoU, minus the share of the two boxes' enclosing rectangle that neither
#   covers, so it runs from 1 down to −1 and still tells near from far when boxes do not touch. It is
#   computed for you.
#
# The class term matters more than it seems. Of two queries with equally good boxes, the more
# confident one gets the object and is told to grow more confident still, and the other is told to be
# quiet. That is how a tie becomes one detection.
#
# *On paper:* a logit of 0, the boxes `(0.5, 0.5, 0.4, 0.2)` and `(0.5, 0.5, 0.8, 0.4)`, whose GIoU is
# 0.25. The cost is $-6 \cdot 0.5 + 5 \cdot 0.6 - 2 \cdot 0.25 = -0.5$.
#
# ### Exercise 3: `matching_cost` ({{cost}} points)
#
# Compute it for the whole batch, **without Python loops** over images, queries or objects. The columns
# of padding may hold any number, but the label −1 must not cause an error.
#
# *Useful:* `gather`, or indexing with tensors; `clamp`; broadcasting, or `torch.cdist`.


# %% nbgrader={"grade_id": "cost_answer", "solution": true}
def matching_cost(
    logits: Tensor, boxes: Tensor, true_labels: Tensor, true_boxes: Tensor, giou: Tensor
) -> Tensor:
    """
    Args:
        logits: (B, Q, C).
        boxes: (B, Q, 4) holding x, y, w, h.
        true_labels: (B, M) int64, with -1 for padding. M is at least 1.
        true_boxes: (B, M, 4) holding x, y, w, h.
        giou: (B, Q, M), of each box with each true box.

    Returns:
        (B, Q, M). Lower is better.
    """
    ### BEGIN SOLUTION
    wanted = true_labels.clamp(min=0)[:, None].expand_as(giou)
    probability = logits.sigmoid().gather(2, wanted)
    distance = torch.cdist(boxes, true_boxes, p=1)
    return -6 * probability + 5 * distance - 2 * giou
    ### END SOLUTION


# %% nbgrader={"grade_id": "cost", "grade": true, "points": 20}
checks.check("cost")

# %% [markdown]
# ## 6. Hungarian matching
#
# Now give each object a query of its own, so that the **total** cost is lowest.
#
# | cost | dog | cat |
# | --- | --- | --- |
# | query 0 | 1 | 2 |
# | query 1 | 3 | 9 |
# | query 2 | 8 | 7 |
#
# *On paper:* both animals like query 0 best, and only one can have it. Taking the cheapest pair
# first gives it the dog, and leaves query 2 for the cat: $1 + 7 = 8$. Giving it the cat, and query 1
# the dog, costs $2 + 3 = 5$. We write that as `[1, 0, -1]`: each query's object, or −1 for none.
#
# Five objects and 16 queries can be paired in over half a million ways. The **Hungarian algorithm**
# and its descendants find the best in cubic time. `rows, columns = linear_sum_assignment(matrix)`,
# from SciPy, solves one matrix of any shape, and returns the chosen pairs as two NumPy arrays.
#
# ### Exercise 4: `hungarian_match` ({{matching}} points)
#
# A loop over the images is fine. The tensors are on the CPU and carry no gradient.
#
# - Padding is not an object: it gets no query, and its costs must not sway the others' choice.
# - An image may have no objects. It may also have more than Q, and then some go unmatched.
# - Costs may be negative. Equally cheap matchings may go either way.


# %% nbgrader={"grade_id": "matching_answer", "solution": true}
def hungarian_match(cost: Tensor, true_labels: Tensor) -> Tensor:
    """
    Args:
        cost: (B, Q, M).
        true_labels: (B, M). In each row the objects come first, then any padding (-1).

    Returns:
        (B, Q) int64: each query's object, as a position from 0 to M - 1, or -1 for none.
    """
    ### BEGIN SOLUTION
    assigned = torch.full(cost.shape[:2], -1).numpy()
    for image, count in enumerate((true_labels >= 0).sum(dim=1).tolist()):
        winners, objects = linear_sum_assignment(cost.numpy()[image, :, :count])
        assigned[image, winners] = objects
    return torch.from_numpy(assigned)
    ### END SOLUTION


# %% nbgrader={"grade_id": "matching", "grade": true, "points": 20}
checks.check("matching")

# %% [markdown]
# This is the matching at the very first step of training. The queries know nothing yet, and their
# boxes are their references, whose centres are the white dots.

# %%
real = train_labels[examples[0]] >= 0
its_labels = train_labels[examples[0]][None, real]
its_boxes = corners_to_xywh(train_corners[examples[0]][None, real])
start, no_idea = grid_boxes(4, 4, 0.35)[None], torch.full((1, 16, len(train.classes)), -4.5)
costs = matching_cost(no_idea, start, its_labels, its_boxes, pairwise_giou(start, its_boxes))
pictures.show_matching(
    train, examples[0], start[0], costs[0], hungarian_match(costs, its_labels)[0]
)

# %% [markdown]
# ## 7. The set loss
#
# The matching only decides who is compared with whom, and no gradient flows through it. The loss
# does the teaching. Shuffle the objects or the queries, and the matching follows them, so the loss
# stays the same: it is a loss between **sets**. With P matched pairs in the whole batch,
#
# $$L = \frac{1}{\max(P, 1)} \Big[ \; 2 \sum_{\text{all logits}} \text{BCE}(\text{logit}, t)
# \; + \; 5 \sum_{\text{pairs}} \lVert \text{box} - \text{true box} \rVert_1
# \; + \; 2 \sum_{\text{pairs}} (1 - \text{GIoU}) \; \Big]$$
#
# BCE is the binary cross-entropy, $-t \log p - (1 - t) \log (1 - p)$. The **target** $t$ is 0 for
# every class of every query, with one exception: for a matched query and its object's class, it is
# the pair's GIoU, or 0 if that is negative. As in PS7, a score thus learns to rate its own box.
#
# Notice what is missing. PS7 left alone a good box that was not chosen. Here it is pushed to 0 like
# any background, and that pressure does the work of NMS.
#
# *On paper:* one class and two queries, both with logit 0, where the BCE is $\ln 2$ for any target.
# One is matched, with an L1 distance of 0.6 and a GIoU of 0.25. So
# $L = 2 \cdot 2 \ln 2 + 5 \cdot 0.6 + 2 \cdot 0.75 = 7.27$.
#
# ### Exercise 5: `set_loss` ({{loss}} points)
#
# - Gradients must reach `logits`, `boxes` and `giou`, but **not through the target**. Otherwise the
#   network could please an unsure score by spoiling its box.
# - A batch may have no pairs at all, and logits may be as large as ±100.
#
# *Useful:* `(assigned >= 0).nonzero(as_tuple=True)`, `detach`, and
# `F.binary_cross_entropy_with_logits` with `reduction="sum"`.


# %% nbgrader={"grade_id": "loss_answer", "solution": true}
def set_loss(
    logits: Tensor,
    boxes: Tensor,
    true_labels: Tensor,
    true_boxes: Tensor,
    giou: Tensor,
    assigned: Tensor,
) -> Tensor:
    """
    Args:
        logits, boxes, true_labels, true_boxes, giou: as in `matching_cost`.
        assigned: (B, Q), as from `hungarian_match`.

    Returns:
        A scalar tensor, of shape ().
    """
    ### BEGIN SOLUTION
    image, query = (assigned >= 0).nonzero(as_tuple=True)
    partner = assigned[image, query]
    overlap = giou[image, query, partner]
    target = torch.zeros_like(logits)
    target[image, query, true_labels[image, partner]] = overlap.detach().clamp(min=0)
    naming = F.binary_cross_entropy_with_logits(logits, target, reduction="sum")
    distance = (boxes[image, query] - true_boxes[image, partner]).abs().sum()
    return (2 * naming + 5 * distance + 2 * (1 - overlap).sum()) / max(len(partner), 1)
    ### END SOLUTION


# %% nbgrader={"grade_id": "loss", "grade": true, "points": 20}
checks.check("loss")

# %% [markdown]
# ## 8. Training
#
# One step is: guess, cost, match, loss. Every decoder layer's guesses are matched and scored, not
# only the last one's. These **auxiliary losses** give the early layers a lesson of their own. We get
# them by treating three layers' guesses about B images as one batch of 3B.


# %%
def train_detr(
    features: Tensor,
    corners: Tensor,
    labels: Tensor,
    num_classes: int,
    recipe: Recipe,
    guided: bool = True,
    watch: Callable[..., None] = lambda model, epochs, last: None,
) -> tuple[Detr, list[float]]:
    torch.manual_seed(SEED)
    model = Detr(features.shape[1], num_classes, guided).to(best_device())

    def loss_of(rows: Tensor) -> Tensor:
        x, its_labels, its_boxes = training_batch(
            features[rows], corners[rows], labels[rows], model
        )
        guesses, layers = model(x), len(model.decoder)
        logits, boxes = guesses.logits.flatten(0, 1), guesses.boxes.flatten(0, 1)
        true_labels, true_boxes = its_labels.repeat(layers, 1), its_boxes.repeat(layers, 1, 1)
        giou = pairwise_giou(boxes, true_boxes)
        with torch.no_grad():
            cost = matching_cost(logits, boxes, true_labels, true_boxes, giou)
            assigned = hungarian_match(cost.cpu(), true_labels.cpu()).to(x.device)
        return set_loss(logits, boxes, true_labels, true_boxes, giou, assigned)

    epoch = max(1, len(features) // recipe.batch_size)  # in steps
    losses = fit(model, loss_of, len(features), recipe, lambda n: watch(model, n / epoch, False))
    watch(model, len(losses) / epoch, True)
    return model, losses


# %%
RECIPE = Recipe(epochs=20, learning_rate=0.004, weight_decay=0.1, min_steps=90)
training_set = train_features, train_corners, train_labels, len(train.classes)

curve = LearningCurve(val, val_features)
model, losses = train_detr(*training_set, RECIPE, watch=curve)
plots.show_losses({"set loss": losses})

# %% [markdown]
# ## 9. Detecting, with no NMS
#
# There is no step left to write. We take the last layer's boxes and scores, and keep the best.
# Expect misses, as with PS7's 7 × 7 grid, but few duplicates.

# %%
guesses = guess(model, val_features)
detections = detections_of(guesses).scaled(val.sizes)
unseen = busy_images(val, 9)
plots.show_images(val, unseen[:6], detections)

# %% [markdown]
# ### What the queries attend to
#
# Each row shows a photo and its three most confident queries, with their cross-attention in the last
# layer. Remember that some of this focus is our prior. Look for a query that sits on an object that
# is already taken. What is its score?

# %%
pictures.show_attention(val, unseen[:3], guesses)

# %% [markdown]
# Those maps are means over the four heads. Here are one query's heads apart. The prior alone would
# give a smooth bump on the box, so whatever is lopsided or patchy comes from the learned keys.

# %%
pictures.show_heads(val, unseen[0], guesses)

# %% [markdown]
# How has the team shared out the work? Each square below is the frame of a photo. The dots are the
# centres of one query's confident boxes over all of `val`, and the cross is where it starts. Nobody
# told a query what size of object to take. Have some specialised?

# %%
pictures.show_territories(guesses, model.references)

# %% [markdown]
# ## 10. How slowly it learns
#
# The original DETR trained for 500 epochs on COCO's 118,000 photos. We have minutes, so ours is not
# the original. Every change but the first comes from work that set out to speed DETR up:
#
# | | DETR, 2020 | this lab |
# | --- | --- | --- |
# | size | 6 + 6 layers of width 256, 100 queries, a fine-tuned ResNet | 1 + 3 layers of width 96, 16 queries, frozen features |
# | a query is | a learned vector | that and a reference box, which each layer corrects |
# | attention | free to look anywhere | biased by a spatial prior |
# | scores | a softmax with a "no object" class; target 1 | a sigmoid for each class; target GIoU |
#
# The heart is unchanged: queries, one-to-one matching, L1 and GIoU, auxiliary losses, and no NMS.
#
# What did the guidance buy? Let us train again with no prior, and with every query starting from the
# same box, so that it must find its own place. All else stays as it is.

# %%
unguided_curve = LearningCurve(val, val_features)
unguided, _ = train_detr(*training_set, RECIPE, guided=False, watch=unguided_curve)
report("DETR without a spatial prior", unguided_curve.plain[-1], val, "set prediction")
pictures.show_learning({"guided": curve, "unguided": unguided_curve})
pictures.show_attention(val, unseen[:1], guess(unguided, val_features[: unseen[0] + 1]))

# %% [markdown]
# The last row of pictures is the unguided model's attention, all of it learned. Now read the curves.
#
# - **Solid against dotted.** The dotted lines add NMS, purely as a test. What it gains is what the
#   detector still loses to duplicates. If you can hardly tell the lines apart, the matching has done
#   its job.
# - **Guided against unguided.** How many epochs does each need to reach 30%? Has either stopped
#   improving? Even the unguided model keeps our small size and our scores, so this gap is only a part
#   of what separates us from the original.
# - **Against PS7.** On VOC 2007, PS7's grid detector gets about 40% from these same features in 12
#   epochs, with about a quarter of the computation of one run here. Its cells are told which object is
#   theirs, and that never changes. A query's object can change from one epoch to the next.
#
# One caution: the early points are taken while the learning rate is still high. A run that is planned
# to end there scores more: on VOC 2007, about 30% in 4 epochs.
#
# So why did DETR matter? It has no rule for duplicates to tune, and no NMS to delete one of two people
# who really do overlap. And its recipe of queries, matching and a set loss fits any set of things:
# masks, poses, or tracks in a video.
#
# ## 11. The result ({{map}} points)
#
# Your guided detector must reach **{{pass_mark}} mAP** on all of `val`, with no NMS. The grader does not
# read the number below. It trains the original model again with your five answers.


# %%
def detect_photo(photo: Image) -> Detections:
    """The whole detector, from pixels to boxes in fractions of the photo."""
    (features,) = backbone(to_pixels([photo], backbone.size))
    return detections_of(guess(model, features))


evaluation = evaluate(detections, val.objects)
plots.show_ap(evaluation.ap(), evaluation.curves, val.classes)
report("DETR", evaluation.map, val, "set prediction", detect_photo)

# %% nbgrader={"grade_id": "map", "grade": true, "points": 15}
checks.pass_mark(evaluate(detections, val.objects).map, PASS_MARK)

# %% [markdown]
# **To explore,** ungraded. Predict each outcome before you train.
#
# - Drop the class term from your cost. How much does NMS gain now?
# - Delete the line that calls `self.confer`, so that queries cannot see each other. With only 16 of
#   them, it matters less than you might expect. How else could they avoid duplicates?
# - With a GPU, train for 100 epochs. Does the unguided model catch up, or do both run out of data?
#
# ## 12. Hand in
#
# Undo any experiments in your five answers. Choose *Runtime → Restart session and run all*, and read
# the summary below. Then download the notebook as an `.ipynb` file, and upload it where your course
# asks for it. Hidden tests try your answers on other inputs, and ask only for what this notebook states.

# %%
checks.summary()
