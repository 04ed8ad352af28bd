"""How long the explorer's table takes to answer on a 30-layer decoder, in the kernel."""

import statistics
import time

from common import MODELS, print_environment

import webnn_lab as wl


def main():
    print_environment()
    explorer = wl.explore(MODELS["llama30_torchscript"])
    table, answered = explorer.table, []
    table.list.observe(lambda change: answered.append(time.perf_counter()), "options")
    actions = {
        "a new size": lambda turn: setattr(explorer.controls["seq"], "value", 10 + turn),
        "opening or closing a scope": lambda turn: setattr(table.list, "index", 2),
        "a search": lambda turn: setattr(explorer.search, "value", f"layers.{turn} matmul"),
        "a new size during a search": lambda turn: setattr(explorer.controls["past"], "value", 10 + turn),
    }
    for name, action in actions.items():
        to_table, in_all = [], []
        for turn in range(30):
            answered.clear()
            start = time.perf_counter()
            action(turn)
            in_all.append(1e3 * (time.perf_counter() - start))
            to_table.append(1e3 * (answered[0] - start))
        median, whole = statistics.median(to_table), statistics.median(in_all)
        print(f"{name}: the table in {median:.1f} ms (at worst {max(to_table):.1f}), with the trace {whole:.0f} ms")


if __name__ == "__main__":
    main()
