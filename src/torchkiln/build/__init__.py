"""From a target to a wheel: plan, toolchain, configure gate, compile, finish."""
