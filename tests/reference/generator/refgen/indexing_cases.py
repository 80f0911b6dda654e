"""Recipes for slices, repeats, reads and writes by index, products and `einsum`."""

import math

import torch
from torch import Tensor

from .case import Bounds, Case, Config, Tensors, Tolerance, prefixed
from .cookbook import Cookbook
from .draw import Draw
from .ops import op_case

RECIPES = Cookbook()
_FAR = 2**40
_EQUATIONS = {
    "matmul": "ij,jk->ik",
    "batched": "bhqd,bhkd->bhqk",
    "implicit": "kj,ij",
    "outer": "i,j->ji",
    "hadamard": "ij,ij->ij",
    "dot": "i,i",
    "sum": "ijk->j",
    "trace": "ii",
    "diagonals": "iji,jj->ij",
    "chain": "bi,oij,bj->bo",
    "two_inner": "aijb,jic->cba",
    "lone_label": "ij,jk->k",
}


def _plain(kind: str, config: Config, tolerance: Tolerance | None = None, **inputs: Tensor) -> Case:
    """A case without gradients."""
    return Case(kind, config, prefixed("input", inputs), tolerance)


@RECIPES.add("{}_{}", "hardsigmoid relu6 elu", "plain kinks")
def activation(d: Draw, kind: str, variant: str) -> Case:
    config = {"alpha": d.real(0.5, 2.0)} if kind == "elu" else {}
    kinks = (-1e4, -3.0, -1e-6, 0.0, 3.0, 6.0, 1e4)
    x = d.among(kinks, d.wide()) if variant == "kinks" else d.normal(d.small(), d.wide(), std=4.0)
    return op_case(d, kind, config, x=x)


@RECIPES.add("{}_{}", "slice slice_scatter", "plain step negative beyond empty")
def sliced(d: Draw, kind: str, variant: str) -> Case:
    x = d.normal(d.small(), d.medium() + 2, 2)
    start, end, step = {
        "plain": (1, 4, 1),
        "step": (1, x.shape[1], d.randint(2, 3)),
        "negative": (-6, -1, 2),
        "beyond": (-_FAR, _FAR, 3),
        "empty": (4, 2, 2),
    }[variant]
    config = {"dim": -2, "start": start, "end": end, "step": step}
    source = {"source": d.normal(*x[:, start:end:step].shape)} if kind != "slice" else {}
    return op_case(d, kind, config, x=x, **source)


@RECIPES.add("repeat_{}", "plain new_axes size0")
def repeat(d: Draw, variant: str) -> Case:
    counts = {"plain": [2, 1, 3], "new_axes": [2, 1, 1, 2, 2], "size0": [1, 0, 2]}[variant]
    return op_case(d, "repeat", {"repeats": counts}, x=d.normal(d.small(), 2, d.small()))


@RECIPES.add("repeat_interleave_{}", "number counts")
def repeat_interleave(d: Draw, variant: str) -> Case:
    x = d.normal(2, d.medium(), d.small())
    if variant == "number":
        return op_case(d, "repeat_interleave", {"dim": 1, "repeats": d.small()}, x=x)
    counts = d.among((0, 1, 3), x.shape[1]).long()
    return op_case(d, "repeat_interleave", {"dim": 1, "repeats": None}, x=x, counts=counts)


@RECIPES.add("roll_{}", "forward backward around")
def roll(d: Draw, variant: str) -> Case:
    size = d.medium()
    shift = {"forward": 2, "backward": -size - 1, "around": size}[variant]
    return op_case(d, "roll", {"dim": 1, "shift": shift}, x=d.normal(2, size, 2))


@RECIPES.add("pad_reflect_{}", "plain widest one_side")
def pad_reflect(d: Draw, variant: str) -> Case:
    size = d.medium()
    before, after = {"plain": (2, 1), "widest": (size - 1, size - 1), "one_side": (0, 3)}[variant]
    return op_case(d, "pad_reflect", {"before": before, "after": after}, x=d.normal(2, 2, size))


@RECIPES.add("chunk_{}", "even short fewer size0")
def chunk(d: Draw, variant: str) -> Case:
    size, chunks = {"even": (6, 3), "short": (7, 3), "fewer": (6, 4), "size0": (0, 3)}[variant]
    return op_case(d, "chunk", {"dim": 1, "chunks": chunks}, x=d.normal(d.small(), size))


@RECIPES.add("prod_{}", "last several zeros size0")
def prod(d: Draw, variant: str) -> Case:
    x = d.nonzero(3, d.small(), 0 if variant == "size0" else d.medium()) * 0.6
    if variant == "zeros":
        x[0, :, 1] = 0.0
        x[1, :, [0, 3]] = 0.0
    several = variant == "several"
    return op_case(d, "prod", {"dims": [2, 0] if several else [-1], "keepdim": several}, x=x)


def _writes(d: Draw, distinct: bool, rows: int, size: int, count: int) -> Tensor:
    if distinct:
        return torch.tensor([d.sample(range(size), count) for _ in range(rows)])
    return d.indices(size, rows, size + count)


@RECIPES.add("scatter_{}", "plain smaller number")
@RECIPES.add("scatter_{}", "repeats integers")
def scatter(d: Draw, variant: str) -> Case:
    """PyTorch gives an overwritten value a gradient too, so repeats have only a result."""
    rows, size = d.small() + 1, d.medium()
    distinct = variant in ("plain", "smaller")
    index = _writes(d, distinct, rows - (variant == "smaller"), size, 3)
    config: Config = {"dim": 1, "value": d.quarters(-8, 8) if variant == "number" else None}
    if variant == "number":
        return op_case(d, "scatter", config, x=d.normal(rows, size), index=index[:, :4])
    if variant == "integers":
        x, source = d.indices(9, rows, size), d.indices(2**52, *index.shape) - 2**51
        return _plain("scatter", config, x=x, index=index, source=source)
    inputs = {"x": d.normal(rows, size), "index": index, "source": d.normal(*index.shape)}
    return (
        op_case(d, "scatter", config, **inputs) if distinct else _plain("scatter", config, **inputs)
    )


@RECIPES.add("scatter_add_{}", "repeats first_axis integers")
def scatter_add(d: Draw, variant: str) -> Case:
    rows, size = d.small(), d.medium()
    index = _writes(d, False, rows, size, 3)
    if variant == "integers":
        x, source = d.indices(9, rows, size), d.indices(2**48, *index.shape) - 2**47
        return _plain("scatter_add", {"dim": 1}, x=x, index=index, source=source)
    x, source = d.normal(rows + 1, size), d.normal(*index.shape)
    if variant == "first_axis":
        x, index, source = x.T, index.T, source.T
    config = {"dim": 0 if variant == "first_axis" else -1}
    return op_case(d, "scatter_add", config, x=x, index=index, source=source)


def _indices(d: Draw, variant: str, shape: tuple[int, ...]) -> Tensors:
    """Without repeats, unless the variant is named so."""
    rows, columns = torch.tensor(d.permutation(shape[0])), torch.tensor(d.permutation(shape[1]))
    return {
        "rows": {"index0": rows[:2]},
        "pairs": {"index0": rows[:2] - shape[0], "index1": columns[:2]},
        "broadcast": {"index0": rows[:2, None], "index1": columns[:3] - shape[1]},
        "repeats": {"index0": d.indices(2, 3, 3), "index1": d.indices(2, 3)},
        "mask": {"mask0": d.mask(*shape)},
        "row_mask": {"mask0": d.mask(*shape[:2])},
        "mixed": {"index0": rows[0], "mask1": d.mask(shape[1])},
        "nothing": {"mask0": torch.zeros(shape[0], dtype=torch.int64)},
    }[variant]


@RECIPES.add("index_{}", "rows pairs broadcast repeats mask row_mask mixed nothing")
def index(d: Draw, variant: str) -> Case:
    x = d.normal(d.small(), d.medium(), 3)
    return op_case(d, "index", {}, x=x, **_indices(d, variant, x.shape))


@RECIPES.add("index_put_{}_{}", "rows broadcast row_mask mixed nothing", "values number")
@RECIPES.add("index_put_{}_{}", "repeats row_mask", "accumulate")
def index_put(d: Draw, variant: str, kind: str) -> Case:
    x = d.normal(d.small(), d.medium(), 3)
    inputs = {"x": x} | _indices(d, variant, x.shape)
    value = d.quarters(-8, 8) if kind == "number" else None
    if value is None:
        shape = {"rows": (2, 1, 3), "broadcast": (2, 3, 3), "repeats": (3, 3, 1)}.get(variant, (3,))
        inputs["source"] = d.normal(*shape)
    return op_case(d, "index_put", {"accumulate": kind == "accumulate", "value": value}, **inputs)


@RECIPES.add("masked_select")
def masked_select(d: Draw) -> Case:
    size = d.medium()
    return op_case(d, "masked_select", {}, x=d.normal(d.small(), 1, size), mask=d.mask(2, size))


@RECIPES.add("einsum_{}", " ".join(_EQUATIONS))
def einsum(d: Draw, variant: str) -> Case:
    equation = _EQUATIONS[variant]
    sizes = {letter: d.randint(2, 4) for letter in equation}
    terms = equation.split("->")[0].split(",")
    xs = {f"x{i}": d.normal(*(sizes[letter] for letter in term)) for i, term in enumerate(terms)}
    return op_case(d, "einsum", {"equation": equation}, **xs)


@RECIPES.add("einsum_{}", "dots dots_implicit dots_summed broadcast size0")
def einsum_shapes(d: Draw, variant: str) -> Case:
    n = d.small()
    equation, left, right = {
        "dots": ("...ij, ...jk -> i...k", (2, 1, 3, n), (4, n, 2)),
        "dots_implicit": ("b...,...A", (3, n), (2, n, 4)),
        "dots_summed": ("...i,...i->i", (2, 3, n), (3, n)),
        "broadcast": ("bij,bjk->bik", (1, 3, n), (2, 1, 4)),
        "size0": ("ij,jk->ik", (n, 0), (0, 2)),
    }[variant]
    return op_case(d, "einsum", {"equation": equation}, x0=d.normal(*left), x1=d.normal(*right))


@RECIPES.add("{}_{}", "any all", "rows size0")
def logic(d: Draw, kind: str, variant: str) -> Case:
    x = d.among((0.0, -2.0, math.nan), 4, d.medium() if variant == "rows" else 0)
    x[0], x[1] = 0.0, math.nan
    return _plain(kind, {"dims": [1], "keepdim": d.flag()}, x=x)


@RECIPES.add("{}", "isinf full_like")
def like(d: Draw, kind: str) -> Case:
    config = {"value": d.quarters(-8, 8)} if kind == "full_like" else {}
    return _plain(kind, config, x=d.among((-math.inf, math.inf, math.nan, 3e38, 0.0), 2, d.wide()))


@RECIPES.add("{}", "floor_divide remainder")
def division(d: Draw, kind: str) -> Case:
    a = torch.cat([d.indices(41, d.wide(), 1) - 20, torch.tensor([[2**52 + 1], [-(2**52) - 1]])])
    return _plain(kind, {}, x=a, other=torch.tensor([-7, -2, -1, 1, 3, 10]))


@RECIPES.add("linspace_{}", "plain size1 size0")
def linspace(d: Draw, variant: str) -> Case:
    steps = {"plain": d.wide(), "size1": 1, "size0": 0}[variant]
    config = {"start": d.real(1, 5), "end": d.real(-5, -1), "steps": steps}
    # The result is f32 in either precision.
    return _plain("linspace", config, Tolerance(Bounds(1e-6, 1e-6), Bounds(1e-6, 1e-6)))
