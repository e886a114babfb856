"""Random graphs of convolutions, norms, attention and quantised products, judged element by element.

`plans` chooses a few of the `layers`, which add nodes to a `graph`, with weights and inputs from `data`. Each
node is evaluated as it is added, by `operators`, in the float64 arithmetic of `bounds`. `judge` holds an
engine to the result. `python tests/python/judge_numeric_graphs.py FIRST COUNT` tries any range of seeds.
"""
