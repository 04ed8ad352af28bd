"""What the proposal costs on a 30-layer decoder: nodes in each style, and compute_shapes at sizes not seen before."""

import itertools

from common import MODELS, print_environment, race

import webnn_lab as wl


def main():
    print_environment()
    model = wl.load(MODELS["llama30_torchscript"])
    print(f"ONNX: {sum(model.operators.values())} nodes; today's WebNN: {len(wl.convert(model).nodes)}")
    for style in ("minimal", "literal"):
        graph = wl.convert(model, target="proposal", style=style)
        feeds = (wl.make_feeds(graph, {"past": past}) for past in range(1, 17))
        unseen = iter([{name: x.shape for name, x in each.items()} for each in itertools.islice(feeds, 16)])
        methods = {
            m: lambda m=m, g=graph, u=unseen: g.compute_shapes(next(u), method=m) for m in ("formula", "interpreter")
        }
        formula, interpreter = race(methods, 7).values()
        times = f"by formula {1e3 * formula:.2f} ms, by interpreter {1e3 * interpreter:.0f} ms"
        print(f"{style}: {len(graph.nodes)} nodes; {times}: {interpreter / formula:.0f} times faster")


if __name__ == "__main__":
    main()
