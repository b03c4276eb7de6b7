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


CASES = {
    "1000 adds of 4 numbers": lambda: [tiny + tiny for _ in range(1000)],
    "add": lambda: vector + vector,
    "sum": square.sum,
    "exp": vector.exp,
    "softmax": lambda: square.softmax(1),
    "sort": vector.sort,
    "matmul": lambda: square @ square,
    "conv2d": lambda: torch.conv2d(images, weight),
    "training step": training_step,
}


def seconds(case):
    timer = timeit.Timer(case, timer=time.process_time)
    case()
    number = max(1, round(0.03 / max(timer.timeit(3) / 3, 1e-6)))
    return min(timer.repeat(5, number)) / number


print(json.dumps({name: seconds(case) for name, case in CASES.items()}))
