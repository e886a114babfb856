"""Small text encoders, with their masks and poolings in the spellings that exporters write."""

from dataclasses import dataclass

import numpy as np
from onnx import numpy_helper
from support import parse_model

WORDS, WIDTH, HEADS, LONGEST = 50, 16, 2, 96

CONSTANTS = """float zero = {0}, float one = {1}, float half = {0.5}, float low = {-3.4028235e38},
    float deep = {-10000}, float mild = {-4}, float tiny = {1e-9}, float step = {0.05}, uint8 middle = {128},
    int64 nought = {0}, int64 unit = {1}, int64[1] first = {0}, int64[1] second = {1}, int64[1] third = {2},
    int64[1] last = {-1}, int64[2] inner = {1, 2}, int64[2] outer = {1, 3}, int64[1] heads = {2},
    int64[1] narrow = {8}, int64[1] width = {16}"""
PRELUDE = """inf = Div(one, zero)  hidden = Neg(inf)  batch = Shape<end = 1>(mask)  length = Shape<start = 1>(mask)
    weights = Cast<to = 1>(mask)  kept = Cast<to = 9>(mask)  key_weights = Unsqueeze(weights, inner)
    keys = Unsqueeze(kept, inner)  queries = Unsqueeze(kept, outer)  both = And(queries, keys)
    gaps = Sub(one, key_weights)  row_weights = Unsqueeze(weights, third)  rows = Unsqueeze(kept, third)
    count = Squeeze(length)  positions = Range(nought, count, unit)  column = Unsqueeze(positions, second)
    earlier = LessOrEqual(positions, column)  causal = And(earlier, keys)  offsets = Sub(positions, column)
    distances = Abs(offsets)  slopes_last = Gather(relative, distances)  slopes = Transpose<perm = [2,0,1]>(slopes_last)
    split = Concat<axis = 0>(batch, length, heads, narrow)  joined = Concat<axis = 0>(batch, length, width)
    all_rows = Mul(batch, length)  flat = Concat<axis = 0>(all_rows, width)
    square = Concat<axis = 0>(batch, second, length, length)  expanded = Expand(keys, square)"""

SOFTMAX = "@p = Softmax<axis = -1>(@t)  @mixed = MatMul(@p, @v)"
GUARDED = (
    """@w = Softmax<axis = -1>(@t)  @nan = IsNaN(@w)  @p = Where(@nan, zero, @w)  @mixed = MatMul(@p, @v)"""
)
ADDED = f"@t = Add(@s, bias)  {SOFTMAX}"
# What is done once, and what each layer does; `@` stands for the layer.
MASKS = {
    "lowest": ("bias = Mul(gaps, low)", ADDED),
    "ten_thousand": ("bias = Mul(gaps, deep)", ADDED),
    "infinite": ("bias = Where(keys, zero, hidden)", ADDED),
    "guarded": ("bias = Where(expanded, zero, hidden)", f"@t = Add(@s, bias)  {GUARDED}"),
    "filled": ("", f"@t = Where(keys, @s, low)  {SOFTMAX}"),
    "queries_too": ("bias = Where(both, zero, low)", ADDED),
    "position_bias": ("bias = Mul(gaps, low)", f"@b = Add(@s, slopes)  @t = Add(@b, bias)  {SOFTMAX}"),
    "causal": ("bias = Where(causal, zero, low)", ADDED),
    "causal_unmasked": (
        """sees = ReduceMax(causal, last)  blind = Not(sees)  shown = Or(causal, blind)
        bias = Where(shown, zero, low)""",
        ADDED,
    ),
    "operator": ("", "@mixed = Attention(@q, @k, @v, expanded)"),
    "causal_operator": ("", "@mixed = Attention<is_causal = 1>(@q, @k, @v, expanded)"),
    # With these two, no row may be skipped.
    "mild": ("bias = Mul(gaps, mild)", ADDED),
    "blind_queries": ("bias = Where(both, zero, hidden)", ADDED),
}
MEAN = """total = ReduceSum<keepdims = 0>(weighted, second)  tokens = ReduceSum(weights, second)
    divisor = Max(tokens, tiny)  y = Div(total, divisor)"""
POOLINGS = {
    "first": "token = Gather<axis = 1>(states, nought)  y = MatMul(token, head)",
    "mean": f"spread = Expand(row_weights, joined)  weighted = Mul(states, spread)  {MEAN}",
    "mean_by_where": f"weighted = Where(rows, states, zero)  {MEAN}",
    "sum_by_product": "across = Unsqueeze(weights, second)  y = MatMul(across, states)",
    "largest": "filled = Where(rows, states, low)  y = ReduceMax(filled, second)",
    "last": """marks = Cast<to = 7>(kept)  places = Mul(marks, positions)  end = ReduceMax(places, second)
        y = GatherND<batch_dims = 1>(states, end)""",
    # These two read masked rows.
    "states": "y = Identity(states)",
    "plain_mean": "y = ReduceMean(states, second)",
}
PRODUCTS = {
    "plain": "$y = MatMul($x, $w)",
    "flat": "$y_x = Reshape($x, flat)  $y_y = Gemm($y_x, $w)  $y = Reshape($y_y, joined)",
    "sequence_first": """$y_x = Transpose<perm = [1,0,2]>($x)  $y_y = MatMul($y_x, $w)
        $y = Transpose<perm = [1,0,2]>($y_y)""",
    "weight_only": "$y_w = DequantizeLinear($w_codes, $w_step)  $y = MatMul($x, $y_w)",
    "static": """$y_q = QuantizeLinear($x, step, middle)  $y_x = DequantizeLinear($y_q, step, middle)
        $y_w = DequantizeLinear($w_codes, $w_step)  $y = MatMul($y_x, $y_w)""",
    "dynamic": """$y_q, $y_step, $y_zero = DynamicQuantizeLinear($x)  $y_i = MatMulInteger($y_q, $w_codes, $y_zero)
        $y_f = Cast<to = 1>($y_i)  $y_by = Mul($y_step, $w_step)  $y = Mul($y_f, $y_by)""",
}


@dataclass(frozen=True)
class Encoder:
    mask: str = "lowest"
    pooling: str = "mean"
    product: str = "plain"
    shape: str = "b,n"
    """Of the inputs."""
    outputs: str = "float[] y"

    def _product(self, y, x, w):
        return PRODUCTS[self.product].replace("$y", y).replace("$x", x).replace("$w", w)

    def _layer(self, x):
        projections = [
            f"""{self._product(f"@{name}_rows", x, f"@w{name}")}  @{name}_split = Reshape(@{name}_rows, split)
            @{name} = Transpose<perm = [0,2,1,3]>(@{name}_split)"""
            for name in "qkv"
        ]
        return f"""{" ".join(projections)}  @kt = Transpose<perm = [0,1,3,2]>(@k)  @dots = MatMul(@q, @kt)
            @s = Mul(@dots, half)  {MASKS[self.mask][1]}  @merging = Transpose<perm = [0,2,1,3]>(@mixed)
            @merged = Reshape(@merging, joined)  {self._product("@o", "@merged", "@wo")}  @active = Gelu(@o)
            @sum = Add({x}, @active)  @out = LayerNormalization(@sum, gains, shifts)"""

    def model(self, **changes):
        """The keywords are functions that change the weights of those names in place."""
        layers = self._layer("start").replace("@", "a_") + " " + self._layer("a_out").replace("@", "b_")
        model = parse_model(
            f"""g (int64[{self.shape}] ids, float[{self.shape}] mask) => ({self.outputs}) <{CONSTANTS}> {{
            {PRELUDE}  {MASKS[self.mask][0]}  words = Gather(table, ids)  where = Gather(placed, positions)
            embedded = Add(words, where)  start = LayerNormalization(embedded, gains, shifts)  {layers}
            states = Identity(b_out)  {POOLINGS[self.pooling]} }}""",
            opset=23,
        )
        rng = np.random.default_rng(0)
        shapes = {"table": (WORDS, WIDTH), "placed": (LONGEST, WIDTH), "relative": (LONGEST, HEADS)}
        weights = {name: rng.standard_normal(shape) for name, shape in shapes.items()}
        weights |= {"gains": rng.uniform(0.5, 1.5, WIDTH), "shifts": rng.uniform(-0.2, 0.2, WIDTH)}
        for name in ["head", *(f"{layer}_w{role}" for layer in "ab" for role in "qkvo")]:
            weights[name] = rng.standard_normal((WIDTH, WIDTH)) / 4
            weights[f"{name}_step"] = np.array(np.abs(weights[name]).max() / 63)
            weights[f"{name}_codes"] = np.round(weights[name] / weights[f"{name}_step"]).astype(np.int8)
        for name, change in changes.items():
            change(weights[name])
        for name, array in weights.items():
            stored = array if array.dtype == np.int8 else array.astype(np.float32)
            model.graph.initializer.append(numpy_helper.from_array(stored, name))
        return model


def feed_for(mask, seed=0):
    """No masked position has a word that another has, nor the last word."""
    mask = np.asarray(mask, np.float32)
    ids = np.random.default_rng(seed).integers(1, WORDS - 1, mask.shape)
    return {"ids": np.where(mask == 0, 0, ids), "mask": mask}


def random_mask(rng, batch, length):
    """Each sequence is padded in a way of its own."""
    positions = np.arange(length)
    ways = [
        lambda: positions < rng.integers(1, length + 1),
        lambda: positions >= rng.integers(length),
        lambda: rng.random(length) < rng.random(),
        lambda: np.ones(length),
        lambda: np.zeros(length),
        lambda: rng.choice([0, 0, 1, 1, 1, 0.5], length),
    ]
    return np.stack([ways[rng.integers(len(ways))]() for _ in range(batch)])
