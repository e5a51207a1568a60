"""Both stages of PromptCAL in a plain training loop, on scikit-learn's digits."""

import jax
import optax

import promptcal_jax as cal
from graphprompt import Benchmark, load_config

STAGE1_STEPS, STAGE2_STEPS = 450, 100

digits = Benchmark.load(load_config("promptcal/digits"))
shape = cal.ViTShape(width=48, depth=2, heads=3, mlp_width=192, patch_size=4, position_grid=2)
model = cal.PromptCALModel(cal.PromptedViT(shape), 128, head_bottleneck=32, head_outputs=128)


def forward(params: dict, batch: dict) -> dict[str, cal.Branch]:
    rows = batch["images"].reshape(-1, 8, 8, 3)  # an image's two views are adjacent rows
    return model.apply({"params": params}, digits.normalise(rows))


def embed(params: dict, images: jax.Array) -> jax.Array:
    return model.apply({"params": params}, images)["class"].h


def adamw(steps: int) -> optax.GradientTransformation:
    return optax.adamw(optax.warmup_cosine_decay_schedule(0, 2e-3, 30, steps))


warmup, affinity = adamw(STAGE1_STEPS), adamw(STAGE2_STEPS)


@jax.jit
def stage1_step(params: dict, moments: optax.OptState, batch: dict) -> tuple:
    def loss(params: dict) -> cal.Objective:
        return cal.warmup_objective(forward(params, batch), batch["labels"], self_temperature=0.2)

    grads, _ = jax.grad(loss, has_aux=True)(params)
    updates, moments = warmup.update(grads, moments, params)
    return optax.apply_updates(params, updates), moments


@jax.jit
def stage2_step(state: tuple, batch: dict, step: int) -> tuple:
    params, moments, teacher, memories = state

    def loss(params: dict) -> tuple[jax.Array, dict[str, cal.Memory]]:
        found = cal.affinity_objective(
            jax.random.key(step),
            forward(params, batch),
            forward(teacher, batch),
            memories,
            batch["labels"],
            neighbours=12,
            negatives=128,
            affinity_weight=0.6 * jax.numpy.minimum(step / (2 * digits.steps_per_epoch), 1),
            self_temperature=0.2,
        )
        return found.loss, found.memories

    grads, memories = jax.grad(loss, has_aux=True)(params)
    updates, moments = affinity.update(grads, moments, params)
    params = optax.apply_updates(params, updates)
    return params, moments, optax.incremental_update(params, teacher, 0.01), memories


def show(stage: str, params: dict) -> None:
    metrics = digits.evaluate(embed, params)
    print(stage, *(f"{key} {metrics[key]:.1%}" for key in ("all", "known", "new")))


params = jax.jit(model.init)(jax.random.key(0), jax.numpy.zeros((1, 8, 8, 3)))["params"]
moments = warmup.init(params)
for batch in digits.batches(0, STAGE1_STEPS):
    params, moments = stage1_step(params, moments, batch)
show("stage 1:", params)

memories = dict.fromkeys(["class", "prompt"], cal.empty_memory(512, shape.width))
state = params, affinity.init(params), params, memories
for step, batch in enumerate(digits.batches(STAGE1_STEPS, STAGE1_STEPS + STAGE2_STEPS)):
    state = stage2_step(state, batch, step)
show("stage 2:", state[0])
