"""Run by the interpreter under test. Prints the CPU seconds of one call of each case."""

import json
import time
import timeit

import torch

torch.manual_seed(0)
tiny, vector, square = torch.randn(4), torch.randn(2**16), torch.randn(512, 512)
images, weight = torch.randn(8, 32, 32, 32), torch.randn(32, 32, 3, 3)
layers = torch.nn.Conv2d(32, 16, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(16 * 30 * 30, 10)
model = torch.nn.Sequential(*layers)
optimizer = torch.optim.Adam(model.parameters())


def training_step():
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(images), torch.arange(8)).backward()
    optimizer.step()


def chain(values):
    for _ in range(50):
        values = (values * 0.5 + 1).tanh()
    return values


leaf = torch.randn(4, requires_grad=True)
small = torch.nn.Sequential(*(layer for _ in range(20) for layer in (torch.nn.Linear(8, 8), torch.nn.ReLU()))).eval()
row, heads = torch.randn(1, 8), torch.randn(1, 4, 256, 64)
traced, scripted = torch.jit.trace(small, row), torch.jit.script(small)

CASES = {
    "1000 adds of 4 numbers": lambda: [tiny + tiny for _ in range(1000)],
    "1000 views of 4 numbers": lambda: [tiny.view(2, 2) for _ in range(1000)],
    "autograd through 150 tiny operators": lambda: chain(leaf).sum().backward(),
    "a traced model of 40 layers": lambda: traced(row),
    "a scripted model of 40 layers": lambda: scripted(row),
    "add": lambda: vector + vector,
    "sum": square.sum,
    "exp": vector.exp,
    "softmax": lambda: square.softmax(1),
    "sort": vector.sort,
    "matmul": lambda: square @ square,
    "attention": lambda: torch.nn.functional.scaled_dot_product_attention(heads, heads, heads),
    "conv2d": lambda: torch.conv2d(images, weight),
    "training step": training_step,
}


def seconds(case):
    timer = timeit.Timer(case, timer=time.process_time)
    timer.timeit(3)  # TorchScript optimises a graph in its first calls.
    number = max(1, round(0.03 / max(timer.timeit(3) / 3, 1e-6)))
    return min(timer.repeat(5, number)) / number


print(json.dumps({name: seconds(case) for name, case in CASES.items()}))
