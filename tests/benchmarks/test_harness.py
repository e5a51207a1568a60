import numpy as np
import pytest

from benchmarks.__main__ import rows
from benchmarks.cases import CASES
from benchmarks.harness import Timing, measure


def timing(seconds, output=1.0):
    return Timing(np.array(seconds), 9.0, None, [output, output])


def test_ratios_are_taken_turn_by_turn():
    sides = {"ours": timing([1, 4, 9]), "scikit-learn": timing([2, 16, 12], 1.005)}
    ours, peer = rows(CASES["kmeans"], sides)
    assert (ours[3], peer[3]) == ("", "0.50 (0.38–0.62)")
    taps = {"all taps": timing([3]), "late taps": timing([2.5]), "λ = 0": timing([2])}
    assert [row[3] for row in rows(CASES["mobilenet_taps"], taps)] == ["1.50", "1.25", ""]


@pytest.mark.parametrize("output", [1.02, np.nan])
def test_a_peer_with_another_result_stops_the_benchmark(output):
    with pytest.raises(SystemExit, match="differs"):
        list(rows(CASES["kmeans"], {"ours": timing([1]), "scikit-learn": timing([1], output)}))


@pytest.mark.slow
def test_both_sides_of_a_small_case_run_and_agree():
    small = {"count": 1000, "width": 8}
    sides = {name: side._replace(options=small) for name, side in CASES["kmeans"].sides.items()}
    ours, peer = measure(sides, 2).values()
    assert ours.outputs == pytest.approx(peer.outputs, rel=0.1)
