import jax
import numpy as np

from graphprompt.tools.planning.collectives import count_collectives


def counted(function, *shape, dtype=np.float32):
    lowered = jax.pmap(function, "i").lower(jax.ShapeDtypeStruct((4, *shape), dtype))
    return count_collectives(lowered.as_text("hlo"))


def test_each_kind_counts_the_bytes_of_its_results_on_one_device():
    def function(x):
        return (
            jax.lax.psum(x, "i"),
            jax.lax.psum(x[0].astype("bfloat16"), "i"),
            jax.lax.all_gather(x > 0, "i"),
            jax.lax.all_to_all(x, "i", 0, 1, tiled=True),
            jax.lax.psum_scatter(x, "i", tiled=True),
            jax.lax.ppermute(x[:2], "i", [(i, 3 - i) for i in range(4)]),
        )

    assert counted(function, 8, 5) == {
        "all-reduce": {"calls": 2, "bytes": 170, "largest": 160},
        "all-gather": {"calls": 1, "bytes": 160, "largest": 160},
        "all-to-all": {"calls": 1, "bytes": 160, "largest": 160},
        "reduce-scatter": {"calls": 1, "bytes": 40, "largest": 40},
        "collective-permute": {"calls": 1, "bytes": 40, "largest": 40},
    }


def test_loops_count_every_turn_and_conditions_every_branch():
    total = jax.jit(lambda x: jax.lax.psum(x, "i"))

    def repeat(turns, body):
        return lambda x: jax.lax.fori_loop(0, turns, lambda _, x: body(x), x)

    def function(x):
        x = jax.lax.cond(x[0] > 0, repeat(3, repeat(5, total)), total, x)
        return jax.lax.while_loop(lambda x: x[0] < 9, total, x)

    assert counted(function, 2) == {"all-reduce": {"calls": 17, "bytes": 136, "largest": 8}}


def test_a_program_without_collectives_has_none():
    assert counted(lambda x: x + 1, 2) == {}
