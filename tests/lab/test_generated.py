"""The generator of programs, the recorder of the corpus, and the prior that learns from it."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import toolkit as tk
from toolkit.compiler.schedules.space import ScheduleSpace
from toolkit.features.statistics import NAMES, loop_statistics
from toolkit.lab import corpus, first_guess, transfer
from toolkit.lab.datasets import folder, load_datasets, read_json
from toolkit.lab.heuristic.suite import TEST, TRAINING
from toolkit.lab.programs.families import FAMILIES
from toolkit.lab.programs.generator import generate
from toolkit.lab.programs.regions import REGIONS
from toolkit.lab.programs.tasks import recorded_task
from toolkit.models.nest_costs import Examples
from toolkit.models.pretrained import SHIPPED, for_programs, load_prior
from toolkit.search import favourites
from toolkit.search.portfolio import Portfolio
from toolkit.search.unseen import Unseen


@pytest.fixture(scope="module")
def programs():
    return load_datasets("generated", "*avx512-0")


def statistic(task, name, **knobs):
    return loop_statistics(task.space, task.space.points([task.completed(knobs)]))[0, NAMES.index(name)]


def test_programs_repeat_for_a_seed_and_run_as_plain_python():
    made = [generate(seed, work=300) for seed in range(80)]
    assert made[7] == generate(7, work=300) and len({program.source for program in made}) == 80
    assert {program.family for program in made} == {family.__name__ for family in FAMILIES}
    for program in (program for program in made if "int" not in program.dtype and len(program.source) < 400):
        if sum(np.prod(array["shape"]) for array in program.arrays) < 3000:
            program.function(*(arguments := program.example()))
            assert all(np.isfinite(value).all() for value in arguments)


def test_regions_of_every_family_run_as_plain_numpy():
    made = [generate(seed, work=2000, region=True) for seed in range(40)]
    assert {program.family for program in made} == {family.__name__ for family in REGIONS}
    for program in made:
        result = program.function(*(arguments := program.example()))
        results = () if result is None else result if isinstance(result, tuple) else (result,)
        assert all(np.isfinite(value).all() for value in (*arguments, *results))


def test_a_recording_resumes_and_its_rows_show_their_source(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPLAB_DATASETS", str(tmp_path))
    monkeypatch.setattr(corpus, "ROUNDS", (range(23, 24),))  # a program with few schedules
    assert corpus.record_corpus()
    (path,) = (tmp_path / "generated").iterdir()
    before = path.read_bytes()
    assert corpus.record_corpus() and path.read_bytes() == before
    (shard,) = load_datasets("generated")
    assert all(trial.ok for trial in shard.trials) and len(shard.compile_seconds) == len(shard.trials) > 5
    assert "lanes(" in shard.source(shard.trials[0].config)


def test_the_corpus_is_large_sound_and_apart_from_the_policys_programs():
    files = list((folder() / "generated").iterdir())
    shards = [(name, shard) for path in files for name, shard in read_json(path)["shards"].items()]
    seeds = {int(name.rpartition("-")[2]) for name, _ in shards}
    assert len(seeds) >= 1000 and not seeds & {*TRAINING, *TEST, *corpus.UNSEEN_SEEDS}
    assert sum(row[-2] == "ok" for _, shard in shards for row in shard["rows"]) >= 60_000
    assert sum(path.stat().st_size for path in files) < 25e6 and SHIPPED.stat().st_size < 3e6


@pytest.mark.parametrize("name", ["hard/attention", "hard/three_mm"])
def test_random_search_finds_the_hard_spaces_hard(name):
    table = tk.load_dataset(name)
    speeds = table.optimum / np.array([trial.seconds for trial in table.trials])
    assert len(speeds) == len(table.compile_seconds) >= 15_000 and speeds.min() > 0
    assert np.random.default_rng(0).choice(speeds, (2000, 100)).max(axis=1).mean() < 0.8


def test_each_nest_of_a_pipeline_is_an_example_of_its_own(programs):
    shard = next(shard for shard in programs if len(shard.space.summaries) > 1 and len(shard.space.forms) > 1)
    examples = Examples.of([shard])
    assert examples.groups.max() + 1 == len(shard.space.nests) and np.isfinite(examples.costs).all()
    model, extract = for_programs(load_prior(), shard.space)
    nanoseconds = 2 ** model.predict(extract(shard.space, shard.space.points([shard.trials[0].config])))
    assert 0.2 < 1e-9 * nanoseconds[0] / sum(shard.trials[0].parts) < 5


def test_a_prior_of_generated_programs_orders_the_templates(programs):
    templates = load_datasets("corpus", "*-1-*")
    for model, least in [(None, 0.7), (Ridge(), 0.4)]:
        prior = tk.train_prior(programs[:120], model)
        assert np.mean([transfer.prior_marks(prior, table)["spearman"] for table in templates]) > least


def test_the_statistics_see_gathers_masks_and_shared_loads():
    def task_of(family, has):
        made = next(p for p in map(generate, range(200)) if p.family == family and has in p.source)
        return recorded_task({"program": dataclasses.asdict(made)})

    assert statistic(task_of("masked", "while"), "exits") == 1
    assert statistic(task_of("indirect", "[i, p]]"), "gathers") > 0
    grid = tk.kernels.jacobi_2d.task(*tk.kernels.jacobi_2d.example(m=512, n=512))
    assert statistic(grid, "shared_loads", rows=1) == 0 < statistic(grid, "shared_loads", rows=4)
    assert statistic(grid, "aliased_streams", rows=4) > 0


def test_a_suggestion_beats_most_of_a_space():
    table = tk.load_dataset("convolution")
    seconds = table.trials[table.row(favourites.best_of(table.space, load_prior(), 3))].seconds
    assert seconds < np.quantile([trial.seconds for trial in table.trials], 0.1)


def test_a_knob_leaves_the_rule_of_thumb_only_if_that_promises_more_than_the_toll():
    recorded = tk.load_dataset("corpus/matmul-1-float32-native").space
    space = ScheduleSpace(recorded.summaries, recorded.target)

    class Unrolling:
        def __init__(self, gain):
            self.gain = gain

        def predict(self, features):
            return -self.gain * (features[:, NAMES.index("unroll")] == 2)

    assert favourites.favourite(space, Unrolling(favourites.TOLL / 2)) == space.default
    assert favourites.favourite(space, Unrolling(1.0))["unroll"] == 2


def test_first_trials_that_are_chosen_together_differ_more_than_the_best_scored():
    recorded, rng = tk.load_dataset("corpus/matmul-1-float32-native").space, np.random.default_rng(0)
    space = ScheduleSpace(recorded.summaries, recorded.target)
    portfolio, none = Portfolio(space, load_prior(), rng), space.points([])
    together = portfolio.picks(none, np.zeros(0), none, Unseen(space, rng), 8)
    best = portfolio.points[np.argsort(portfolio.score(portfolio.points))[:8]]

    def tiles(points):
        return {(config["vector"], config["rows"], config["vectors"]) for config in space.configs(points)}

    assert len(set(space.keys(together))) == 8 and len(tiles(together)) > len(tiles(best))


def test_a_first_guess_is_raced_against_a_long_search(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPLAB_DATASETS", str(tmp_path))
    assert corpus.record_round("unseen", 0, [23], lambda: str(SHIPPED), np.inf)
    shares = first_guess.first_guesses(load_datasets("unseen"))
    rungs = shares[["suggestion", "eight trials", *first_guess.RUNGS.values()]].to_numpy()
    assert rungs.shape == (1, 6) and 0 < rungs.min() <= rungs.max() == 1


def test_a_loss_is_split_by_its_causes_and_no_rung_counts_as_a_gain():
    rungs = {"suggestion": 0.25, "best tiles": 0.5, "best vector loop": 0.4, "long search": 1.0, "fastest": 1.0}
    losses = first_guess.losses_by_cause(pd.DataFrame([rungs])).iloc[0]
    assert np.exp(losses).to_dict() == pytest.approx({"tiles": 2, "vector loop": 1, "form": 2, "noise": 1})


def test_a_prior_gets_the_features_that_it_was_fitted_on():
    table = tk.load_dataset("matmul")

    def positions(space, points):
        return points.astype(float)

    points, seconds = table.space.listed(), np.array([trial.seconds for trial in table.trials])
    fitted = tk.Ranker().fit(positions(table.space, points), seconds)
    run = tk.tune(table, tk.Guided(features=positions, pretrained=fitted), trials=6, seed=0, progress=False)
    assert table.optimum / run.best.seconds > 0.8
    with pytest.raises(tk.LooplabError, match="fitted on 2 features"):
        tk.tune(table, tk.Guided(pretrained=tk.Ranker().fit(points[:, :2], seconds)), trials=3, progress=False)
    with pytest.raises(tk.LooplabError, match="gives 11 and 15 features"):
        searcher = tk.Guided(features=positions, history=[table, tk.load_dataset("stencil")])
        tk.tune(table, searcher, trials=3, progress=False)


@pytest.mark.parametrize("name", ["num_class", "num_classes"])
def test_a_ranker_refuses_several_classes(name):
    with pytest.raises(tk.LooplabError, match="num_class"):
        tk.Ranker(params={name: 3}).fit(np.eye(4), [1, 2, 3, 4])
