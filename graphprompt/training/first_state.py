"""Builds a stage's first state, with the given weights in it even if its `init` ignores them."""

import jax
from flax.traverse_util import flatten_dict
from jaxtyping import PRNGKeyArray

from graphprompt.runtime.devices import to_host
from graphprompt.runtime.errors import UserError
from graphprompt.training.task import Stage, Tree, variables_of


def first_state(stage: Stage, key: PRNGKeyArray, given: Tree, *, must_fit: bool = True) -> Tree:
    """Runs `stage.init`. With `must_fit`, a given weight that matches no variable is an error."""

    def with_given(key: PRNGKeyArray, given: Tree) -> Tree:
        state = stage.init(key, given)
        own, arrays = flatten_dict(variables_of(state)), flatten_dict(given)
        fitting = [path for path in arrays if path in own and own[path].shape == arrays[path].shape]
        if must_fit and (lost := sorted(arrays.keys() - fitting)):
            raise UserError(
                f"{type(stage).__name__}.init would discard the pretrained weights, such as "
                f'{"/".join(lost[0])}. Keep the encoder\'s parameters under "backbone", or take '
                "them from `given` yourself."
            )
        # Swapping by identity also replaces other references to an array, such as a teacher's.
        swaps = {id(own[path]): arrays[path] for path in fitting}
        return jax.tree.map(lambda array: swaps.get(id(array), array), state)

    init = jax.jit(stage.init)
    program = init.trace(key, given).jaxpr.jaxpr
    used = {id(x) for step in program.eqns for x in step.invars} | {*map(id, program.outvars)}
    is_ignored = bool(given) and used.isdisjoint(map(id, program.invars[1:]))
    return to_host((jax.jit(with_given) if is_ignored else init)(key, given))
