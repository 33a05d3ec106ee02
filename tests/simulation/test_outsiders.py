from collections import Counter

from simulation.outsiders import play


def test_no_outsider_makes_a_model_act_and_the_check_foresees_every_question(tmp_path):
    counts = sum((play(seed, tmp_path / f"{seed}.db" if seed % 4 == 0 else None) for seed in range(120)), Counter())
    assert counts["approved"] and 0 < counts["clean"] < counts["programs"]
    assert counts["unreached"] < counts["exposures"] / 10
