"""The result of `graphprompt plan`. These are typed dicts, so `--json` prints them as they are."""

from typing import TypedDict


class Collectives(TypedDict):
    """All collectives of one kind, such as all-reduce, in one step.

    Attributes:
        calls: How many run.
        bytes: The total size of their results on one device.
        largest: The size of the largest result, in bytes.
    """

    calls: int
    bytes: int
    largest: int


class StagePlan(TypedDict):
    """What one stage's training step costs on one device.

    The FLOPs and the time are None if the compiler refused the step as too large.

    Attributes:
        fits: Whether the step compiled and stays within the device's memory.
        memory_bytes: The state, batch, temporaries and code. For a refused step, this is the amount
            that the compiler's message names, or None.
        flops: The compiler's count, which includes a loop's body only once.
        flops_all_devices: `flops` times the number of devices.
        optimal_seconds: The compiler's lower bound on the step's time, if it gives one.
        collective_bytes: The total size of the results of all collectives.
        collectives: The collectives by kind.
    """

    fits: bool
    memory_bytes: int | None
    flops: float | None
    flops_all_devices: float | None
    optimal_seconds: float | None
    collective_bytes: int
    collectives: dict[str, Collectives]


class DevicePlan(TypedDict):
    """Whether a config's training fits a set of devices.

    Attributes:
        memory_limit_bytes: The memory of one device.
        batch_size: The global batch, over all devices.
        assumptions: Sentences that say which sizes of the data had to be assumed.
        stages: A plan for each stage that has epochs.
        fits: Whether every stage fits.
        suggestions: If a stage does not fit, sets of overrides that were compiled and do fit.
    """

    devices: int
    device_kind: str
    memory_limit_bytes: int
    model: str
    batch_size: int
    precision: str
    image_size: int
    classes: int
    assumptions: list[str]
    stages: dict[str, StagePlan]
    fits: bool
    suggestions: list[list[str]]
    jax_version: str


class Plan(DevicePlan):
    """A plan for a TPU topology such as "v5e:4x8". JAX shows some chips as two devices."""

    topology: str
    chips: int
