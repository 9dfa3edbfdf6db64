"""Two real processes, on NCCL where there are two GPUs and else on gloo."""

import json

import pytest

from tests.images import run_python, write_folder


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = write_folder(tmp_path_factory.mktemp("images"), {"cat": 8, "dog": 7, "emu": 8})
    cache = tmp_path_factory.mktemp("cache")
    return json.loads(run_python("-m", "tests.data.two_ranks", folder, cache, ranks=2).splitlines()[-1])


def test_ranks_share_the_data_and_never_the_draws(ranks):
    assert ranks[0]["cached"] == ranks[1]["cached"] == 50_000
    first, second = (rank["loaders"] for rank in ranks)
    for name in first:
        assert len({*first[name]["draws"], *second[name]["draws"]}) == 4, name
        assert len(set(first[name]["steps"])) == len(set(second[name]["steps"])) == 1, name
        for ours, theirs in zip(first[name]["indices"], second[name]["indices"], strict=True):
            if name == "wrap whole":
                assert ours == theirs == list(range(23))
                continue
            filled_up = name in ("sampler train", "custom train")  # with the draw's first sample, on either rank
            assert len(set(ours) & set(theirs)) <= filled_up, name
            if name.endswith("test"):
                assert sorted(ours + theirs) == list(range(23))
            else:
                assert first[name]["steps"] == second[name]["steps"], name
            if name.endswith("train"):
                assert set(ours + theirs) == set(range(23))
                assert first[name]["indices"][0] != first[name]["indices"][1]


def test_nothing_is_guessed(ranks):
    assert all("needs shard=" in message for rank in ranks for message in rank["unsaid"])
    assert all("none to divide" in rank["indivisible"] for rank in ranks)
    for case in ("unlike", "unlike seeds"):
        assert sum("must draw alike on all ranks" in rank[case] for rank in ranks) == 1
    assert ranks[0]["alone"] == list(range(23))


def test_a_weighted_sampler_follows_the_seed(ranks):
    for first in (0, 3):
        once, again, other = ranks[0]["weighted"][first : first + 3]
        assert once == again != other
        assert once != ranks[1]["weighted"][first]


def test_rank_zeros_state_resumes_all_ranks_or_is_refused(ranks):
    for name, (want, got) in ranks[1]["resumed"].items():
        assert ("mid-epoch" in got) if name.startswith("unseeded") else got == want, name
    assert all(got == want for want, got in ranks[0]["resumed"].values())
