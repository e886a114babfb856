"""A tiny decoder with random weights, in each form that exporters give one, and the same in NumPy."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

VOCABULARY, HEADS, HEAD, LAYERS, POSITIONS = 61, 2, 8, 2, 700
WIDTH = HEADS * HEAD


def make_weights():
    random = np.random.default_rng(7)
    shapes = {"embedding": (VOCABULARY, WIDTH), "places": (POSITIONS, WIDTH), "head": (WIDTH, VOCABULARY)}
    shapes |= {f"{part}{layer}": (WIDTH, WIDTH) for layer in range(LAYERS) for part in "qkvo"}
    shapes |= {"cross": (WIDTH, WIDTH)}
    scales = {"embedding": 1, "places": 1, "head": 0.3}
    return {
        name: (random.standard_normal(shape) * scales.get(name, 0.5)).astype(np.float32)
        for name, shape in shapes.items()
    }


WEIGHTS = make_weights()


def softmax(scores):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def plain_logits(tokens, encoded=None):
    """For the token after one sequence, with no cache or padding."""
    w = {name: array.astype(np.float64) for name, array in WEIGHTS.items()}
    x = w["embedding"][tokens] + w["places"][: len(tokens)]
    if encoded is not None:
        x = x + (encoded @ w["cross"]).mean(0)
    for layer in range(LAYERS):
        q, k, v = ((x @ w[f"{part}{layer}"]).reshape(-1, HEADS, HEAD).swapaxes(0, 1) for part in "qkv")
        scores = np.where(np.tri(len(tokens)), q @ k.swapaxes(1, 2) / HEAD**0.5, -np.inf)
        x = np.tanh(x + (softmax(scores) @ v).swapaxes(0, 1).reshape(-1, WIDTH) @ w[f"o{layer}"])
    return x[-1] @ w["head"]


def plain_tokens(prompt, count, encoded=None, ends=()):
    tokens = list(prompt)
    while len(tokens) < len(prompt) + count and not (len(tokens) > len(prompt) and tokens[-1] in ends):
        tokens.append(int(plain_logits(tokens, encoded).argmax()))
    return tokens[len(prompt) :]


CACHES = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
CONSTANTS = {
    "zero": 0,
    "one": 1,
    "axis0": [0],
    "axis1": [1],
    "axes12": [1, 2],
    "split": [0, 0, HEADS, HEAD],
    "merge": [0, 0, WIDTH],
    "scale": np.float32(HEAD**-0.5),
    # A query that is padding sees nothing, and gets NaN.
    "hidden": np.float32(-np.inf),
}


def attention(form, layer, has_past):
    """From q, k and v [batch, length, width], the value `a` and the layer's presents."""
    past, present = ([f"{side}.{layer}.{part}" for part in ("key", "value")] for side in ("past", "present"))
    results, pasts = f'a{layer}, "{present[0]}", "{present[1]}"', f'"{past[0]}", "{past[1]}"'
    inputs = f"q{layer}_, k{layer}_, v{layer}_"
    if form == "group_query":
        return f"""{results} = com.microsoft.GroupQueryAttention<num_heads = {HEADS}, kv_num_heads = {HEADS}>(
            {inputs}, {pasts}, last, total32)"""
    if form.startswith("multi_head"):
        rest = (
            f'"", "", "", {pasts}, past_sequence_length' if "buffer" in form else f'"", mask32, "", {pasts}'
        )
        return f"{results} = com.microsoft.MultiHeadAttention<num_heads = {HEADS}, unidirectional = 1>({inputs}, {rest})"
    if form == "attention":
        return (
            f"{results} = Attention<q_num_heads = {HEADS}, kv_num_heads = {HEADS}>({inputs}, seen, {pasts})"
        )
    joins = [
        f'"{new}" = Concat<axis = -2>("{old}", {part}t#)' if has_past else f'"{new}" = Identity({part}t#)'
        for new, old, part in zip(present, past, "kv", strict=True)
    ]
    heads = [
        f"{part}r# = Reshape({part}#_, split)  {part}t# = Transpose<perm = [0, 2, 1, 3]>({part}r#)"
        for part in "qkv"
    ]
    rest = f"""turned# = Transpose<perm = [0, 1, 3, 2]>("{present[0]}")  products# = MatMul(qt#, turned#)
        scaled# = Mul(products#, scale)  scores# = Where(seen, scaled#, hidden)  p# = Softmax(scores#)
        mixed# = MatMul(p#, "{present[1]}")  back# = Transpose<perm = [0, 2, 1, 3]>(mixed#)
        a# = Reshape(back#, merge)"""
    return "\n".join([*heads, *joins, rest]).replace("#", str(layer))


def body(form, has_past, has_mask, has_positions, addend=None):
    before = 'shape = Shape<start = 2, end = 3>("past.0.key")  before = Squeeze(shape)'
    if form in ("group_query", "multi_head_buffer"):
        before = "shape = Shape<start = 1>(attention_mask)  all = Squeeze(shape)  before = Sub(all, count)"
    lines = [
        "counts = Shape<start = 1>(input_ids)  count = Squeeze(counts)",
        before if has_past else "before = Identity(zero)",
        """total = Add(before, count)  own = Range(before, total, one)  keys = Range(zero, total, one)
        column = Unsqueeze(own, axis1)""",
        # As onnxruntime-genai's mask, which fits several tokens or a cache, but not both.
        """square = LessOrEqual(own, column)  ones = Unsqueeze(total, axis0)  causal = Expand(square, ones)"""
        if form == "square_mask"
        else "causal = LessOrEqual(keys, column)",
        """flags = Cast<to = 9>(attention_mask)  kept = Unsqueeze(flags, axes12)  seen = And(causal, kept)
        lengths = ReduceSum<keepdims = 0>(attention_mask, axis1)  last64 = Sub(lengths, one)
        last = Cast<to = 6>(last64)  total32 = Cast<to = 6>(total)  mask32 = Cast<to = 6>(attention_mask)"""
        if has_mask
        else "seen = Identity(causal)",
        f"words = Gather(embedding, input_ids)  at = Gather(places, {'position_ids' if has_positions else 'own'})",
        f"sum = Add(words, at)  x0 = Add(sum, {addend})" if addend else "x0 = Add(words, at)",
    ]
    for layer in range(LAYERS):
        lines += [f"{part}{layer}_ = MatMul(x{layer}, {part}{layer})" for part in "qkv"]
        lines += [
            attention(form, layer, has_past),
            f"b{layer} = MatMul(a{layer}, o{layer})  c{layer} = Add(x{layer}, b{layer})",
            f"x{layer + 1} = Tanh(c{layer})",
        ]
    return "\n".join([*lines, f"logits = MatMul(x{LAYERS}, head)"])


def rename(graph, new_name):
    for value in [*graph.input, *graph.output]:
        value.name = new_name(value.name)
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new_name(name) for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                rename(attribute.g, new_name)


def finished(inputs, outputs, nodes):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>
        g ({", ".join(inputs)}) => ({", ".join(outputs)}) {{ {nodes} }}"""
    )
    for name, array in (WEIGHTS | CONSTANTS).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def presents(names=CACHES):
    return [
        f"float[batch, length, {VOCABULARY}] logits",
        *(f'float[?, ?, ?, ?] "present.{name}"' for name in names),
    ]


def pasts(head=HEAD):
    return [f'float[batch, {HEADS}, past_length, {head}] "past.{name}"' for name in CACHES]


def decoder(form, has_mask=True, has_positions=True, ids="int64[batch, length]"):
    """`form` is "concat", "square_mask", "attention", "group_query", "multi_head", "multi_head_buffer" or, for no
    cache, "none"."""
    has_past = form != "none"
    inputs = [f"{ids} input_ids"]
    inputs += ["int64[batch, total] attention_mask"] * has_mask + [
        "int64[batch, length] position_ids"
    ] * has_positions
    inputs += ["int32[1] past_sequence_length"] * (form == "multi_head_buffer")
    # onnxruntime-genai leaves the width of a head open.
    inputs += pasts("kv_cache_dim" if form == "group_query" else HEAD) * has_past
    model = finished(inputs, presents(CACHES * has_past), body(form, has_past, has_mask, has_positions))
    if form != "group_query":
        rename(model.graph, lambda name: name.replace("past.", "past_key_values."))
    return model


def merged_decoder():
    """As optimum merges two. Only the first branch reads the encoder's output, and only the other its cache."""
    names = [*CACHES, "0.encoder.key"]
    inputs = [
        "int64[batch, length] input_ids",
        f"float[batch, source, {WIDTH}] encoder_hidden_states",
        *pasts(),
        f'float[batch, 1, source_out, {WIDTH}] "past.0.encoder.key"',
        "bool[1] use_cache_branch",
    ]
    model = finished(inputs, presents(names), "")
    crossed = {
        False: 'wide = MatMul(encoder_hidden_states, cross)  "present.0.encoder.key" = Unsqueeze(wide, axis1)',
        True: """wide = Squeeze("past.0.encoder.key", axis1)
            "present.0.encoder.key" = Constant<value = float[0, 1, 1, 1] {}>()""",
    }
    branches = {}
    for key, has_past in (("then_branch", True), ("else_branch", False)):
        nodes = f"{crossed[has_past]}  mean = ReduceMean(wide, axis1)\n{body('concat', has_past, False, False, 'mean')}"
        # As traced with one token, the branch with a cache has no causal mask.
        nodes = nodes.replace("LessOrEqual(keys, column)", "Less(keys, total)") if has_past else nodes
        graph = onnx.parser.parse_graph(f"b () => ({', '.join(presents(names))}) {{ {nodes} }}")
        own = {name for node in graph.node for name in node.output}
        rename(graph, lambda name, own=own, key=key: f"{key}/{name}" if name in own else name)
        branches[key] = graph
    outputs = [value.name for value in model.graph.output]
    model.graph.node.append(helper.make_node("If", ["use_cache_branch"], outputs, **branches))
    return model
