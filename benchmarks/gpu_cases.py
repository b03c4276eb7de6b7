"""Run by the interpreter under test. Prints the losses of a short training, and the GPU time of each case."""

import json
import statistics

import numpy
import torch
from torch import nn
from torch.nn import functional

STEPS, CALLS, ROUNDS = 50, 20, 25


def losses(dtype):
    """NumPy draws every number, so that two releases of torch start from the same ones."""
    random = numpy.random.RandomState(0)
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.GELU(), nn.AvgPool2d(2), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(16 * 7 * 7, 64), nn.LayerNorm(64), nn.Tanh(), nn.Linear(64, 10))
    model.to("cuda", dtype)
    for parameter in model.parameters():
        parameter.data.copy_(torch.from_numpy(random.normal(0, 0.2, parameter.shape)))
    images = torch.from_numpy(random.normal(size=(256, 3, 16, 16))).to("cuda", dtype)
    labels = torch.from_numpy(random.randint(10, size=256)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    found = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return found


def replay(graph):
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return 1000 * start.elapsed_time(end)


def microseconds(case):
    """A graph leaves out the host's share of a call, and needs no CUPTI, which a wheel on a CPU base lacks."""
    case()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            case()
    return statistics.median(replay(graph) for _ in range(ROUNDS)) / CALLS


torch.backends.cudnn.allow_tf32 = False
torch.manual_seed(0)
square = torch.randn(4096, 4096, device="cuda")
vector, half = square.flatten(), square.bfloat16()
images, weight = torch.randn(64, 64, 56, 56, device="cuda").half(), torch.randn(64, 64, 3, 3, device="cuda").half()
rows = torch.randint(4096, (4096,), device="cuda")
heads = half.view(8, 16, 2048, 64)
CASES = {
    "add": lambda: square + square,
    "gelu": lambda: functional.gelu(square),
    "sum": square.sum,
    "softmax": lambda: square.softmax(1),
    "layer_norm": lambda: functional.layer_norm(square, [4096]),
    "cumsum": lambda: vector.cumsum(0),
    "sort": vector.sort,
    "topk": lambda: square.topk(16),
    "index_select": lambda: square.index_select(0, rows),
    "matmul, bfloat16": lambda: half @ half,
    "conv2d, float16": lambda: torch.conv2d(images, weight),
    "attention, bfloat16": lambda: functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True),
}
answer = {"torch": torch.__version__, "gpu": torch.cuda.get_device_name()}
answer["losses"] = {name: losses(getattr(torch, name)) for name in ("float64", "float32")}
print(json.dumps(answer | {"microseconds": {name: microseconds(case) for name, case in CASES.items()}}))
