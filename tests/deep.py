"""Healthy graphs of many nodes, with room for a faulty one."""

import numpy as np
from zoos import graph_model, node, tensor, value

ROW = np.zeros((4, 16), np.float32)


def layers(source, prefix, count, seed=0):
    """Three nodes a layer. Gives the nodes, their weights and the last output."""
    random, nodes, weights = np.random.default_rng(seed), [], []
    for index in range(count):
        name = f"{prefix}{index}"
        weights.append(tensor(random.normal(0, 0.3, (16, 16)).astype(np.float32), f"{name}.w"))
        weights.append(tensor(random.normal(0, 0.3, 16).astype(np.float32), f"{name}.b"))
        nodes.append(node("MatMul", [source, f"{name}.w"], [f"{name}.product"], f"{name}.matmul"))
        nodes.append(node("Add", [f"{name}.product", f"{name}.b"], [f"{name}.sum"], f"{name}.add"))
        nodes.append(node("Tanh", [f"{name}.sum"], [source := f"{name}.out"], f"{name}.tanh"))
    return nodes, weights, source


def deep_model(middle=(), constants=(), opset=19, count=10):
    """`middle` leads from "before" to "after", both like ROW."""
    front, front_weights, last = layers("x", "front", count)
    back, back_weights, end = layers("after", "back", count, seed=1)
    middle = middle or [node("Identity", ["before"], ["after"])]
    nodes = [*front, node("Neg", [last], ["before"]), *middle, *back, node("Neg", [end], ["y"])]
    return graph_model(nodes, [value("x", ROW)], [value("y", ROW)], [*front_weights, *constants, *back_weights], opset)
