"""The devices that a target can compute on. A new one is a class that fits `Device`, and a row here."""

from torchkiln import plan
from torchkiln.audit.subject import Subject
from torchkiln.devices.cpu import Cpu
from torchkiln.devices.cuda.backend import Cuda
from torchkiln.devices.mps import Mps
from torchkiln.model.context import Context
from torchkiln.model.targets import Backend, Platform, Target
from torchkiln.plan.device import Device

ALL: dict[str, Device] = {"cpu": Cpu(), "cuda": Cuda(), "mps": Mps()}


def of(target: Target) -> Device:
    return ALL[target.backend]


def name_for(torch: Subject) -> Backend:
    """The device that a finished build computes on, as far as it is one of these."""
    features = torch.facts.features
    return "cuda" if features["USE_CUDA"] else "mps" if features["USE_MPS"] else "cpu"


def make_plan(
    ctx: Context,
    target: Target,
    host: Platform | None,
    overrides: plan.Overrides,
    fetched: plan.SourceSpec | None = None,
) -> plan.Plan:
    """Plan `target` for its own device."""
    return plan.make(ctx, of(target), target, host, overrides, fetched)
