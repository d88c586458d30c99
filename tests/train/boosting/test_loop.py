"""The loop: early stopping, callbacks, continuing a model, checkpoints and interruption."""

import gc
import os
import signal
import weakref
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

import treemill as tm
from tests.ingest.engine import on_workers
from tests.train.sweep import assert_same_model, combination
from tests.train.tables import binned, fit, fit_on_workers, raw_scores, table
from treemill.train.boosting import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:No tree has a split")
ROWS = table(rows=700)
TRAIN, VALID = ROWS[:400], ROWS[400:]
OVERFITTING = {"learning_rate": 0.5, "min_data_in_leaf": 3, "num_leaves": 12}


def scripted(values, higher_is_better=False):
    remaining = iter(values)

    def script(scores, data):
        return next(remaining)

    script.higher_is_better = higher_is_better
    return script


@pytest.mark.parametrize(
    ("values", "options", "best", "trained"),
    [
        ([5, 4, 4, 4, 1], {}, 2, 4),
        ([5, 6, 4, 6, 3, 6, 6, 1], {}, 5, 7),
        ([5, 4, 3, 4], {}, 3, 4),
        ([5, 4.95, 4.92, 1], {"early_stopping_min_delta": 0.1}, 1, 3),
        ([5, 4.95, 4.85, 4.8, 4.8, 1], {"early_stopping_min_delta": 0.1}, 3, 5),
        ([np.inf, 5, np.inf, np.inf, 1], {}, 2, 4),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_early_stopping_keeps_the_best_round(values, options, best, trained, sign):
    metric = [scripted(sign * np.array(values), higher_is_better=sign < 0), "l2"]
    stopping = {"early_stopping_round": 2, "num_iterations": len(values), **options}
    model = fit(TRAIN, VALID, metric=metric, **stopping)
    assert (model.rounds, len(model.history["valid"]["l2"])) == (best, trained)
    assert model.fingerprint == fit(TRAIN, num_iterations=best).fingerprint


@pytest.mark.parametrize(("objective", "metric"), [("regression", "l2"), ("binary", "auc")])
def test_early_stopping_watches_the_first_set(device, objective, metric):
    rows = table(objective, 700)
    sets = {"held": rows[400:], "seen": rows[:400]}
    settings = {"objective": objective, "metric": metric, "num_iterations": 60, **OVERFITTING}
    model = fit(rows[:400], sets, device=device, early_stopping_round=5, **settings)
    curve = np.array(model.history["held"][metric]) * (-1 if metric == "auc" else 1)
    assert 1 < model.rounds == curve.argmin() + 1 == len(curve) - 5
    assert model.metrics["held"][metric] == abs(curve.min())


def test_two_validation_shards_give_one_stopping_round():
    valid = VALID.but(y=np.where(np.arange(300) < 150, VALID.y, VALID.y * 0.3))
    settings = {"num_iterations": 60, "early_stopping_round": 4}
    early, whole, late = (fit(TRAIN, v, **settings) for v in (valid[150:], valid, valid[:150]))
    assert early.rounds < whole.rounds < late.rounds
    for model in fit_on_workers((1, 1), TRAIN, valid, **settings):
        assert_same_model(model, whole)


def test_early_stopping_refuses_a_metric_that_is_no_number():
    with pytest.raises(tm.DataError, match="'script' is NaN in round 1"):
        fit(TRAIN, VALID, metric=scripted([2, np.nan, 1, 1, 1]), early_stopping_round=2)


def test_early_stopping_needs_a_validation_set():
    with pytest.raises(tm.ConfigError, match="needs a validation set"):
        fit(TRAIN, early_stopping_round=3)


def test_callbacks_see_every_round_and_can_stop(device):
    seen = []

    def note(round):
        seen.append((round.number, round.metrics["valid"]["l2"], round.model.fingerprint))
        return len(seen)  # Only True stops.

    callbacks = [lambda round: round.number == 2, note]
    model = fit(TRAIN, VALID, device=device, num_iterations=9, callbacks=callbacks)
    curve = model.history["valid"]["l2"]
    assert seen == [(n, curve[n], model.first_rounds(n + 1).fingerprint) for n in range(3)]
    assert_same_model(model, fit(TRAIN, VALID, num_iterations=3))


def test_a_callback_runs_on_one_worker_and_stops_all():
    seen = []
    models = fit_on_workers((1, 1), TRAIN, callbacks=lambda r: seen.append(r.model) or r.number > 0)
    assert [model.rounds for model in (*seen, *models)] == [1, 2, 2, 2]


def test_ctrl_c_ends_training_and_leaves_the_data_usable(device):
    data, rounds = binned(TRAIN, device=device), []

    @contextmanager
    def progress(title, total):
        def advance(done, status):
            rounds.append(done)
            if sum(rounds) == 3:
                os.kill(os.getpid(), signal.SIGINT)

        yield advance

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            tm.Train(num_iterations=10**9).run_in(tm.Context(progress=progress), data)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert tm.Train(num_iterations=5).run(data).fingerprint == fit(TRAIN).fingerprint


def test_a_signal_gets_through_in_the_middle_of_a_long_round():
    rows, held = table(rows=4000, columns=50, outputs=1000), []

    def objective(scores, data):
        held.append(scores)
        pair = scores - data.labels, scores + 1
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
        return pair

    long = {"multi_strategy": "one_output_per_tree", "num_leaves": 4000, "min_data_in_leaf": 1}
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fit(rows, objective=objective, **long)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert not held[0][:, -1].any()  # The round's last tree was never grown.


def test_training_frees_its_arrays_without_the_garbage_collector():
    held = []

    def watch(scores, data):
        held.append(weakref.ref(scores.base))
        return 0

    gc.disable()
    try:
        fit(TRAIN, VALID, objective="quantile", metric=watch, callbacks=lambda round: None)
        assert held and held[0]() is None
    finally:
        gc.enable()


def test_five_rounds_saved_and_five_more_are_ten(device, tmp_path):
    settings = {"device": device, "bagging_fraction": 0.6, "num_leaves": 8}
    fit(TRAIN, VALID, **settings).save(tmp_path / "five")
    numbers = []
    note = {"callbacks": lambda round: numbers.append(round.number)}
    continued = fit(TRAIN, VALID, init_model=tmp_path / "five", **note, **settings)
    assert_same_model(continued, fit(TRAIN, VALID, num_iterations=10, **settings))
    assert numbers == [5, 6, 7, 8, 9]


def plain_run(seed):
    run = combination(seed, most_rows=1000)
    for option in (
        "callbacks",
        "category_statistics",
        "early_stopping_round",
        "early_stopping_min_delta",
        "num_iterations",
    ):
        run.settings.pop(option, None)
    run.settings["num_leaves"] = min(run.settings["num_leaves"], 20)
    return run


@pytest.mark.parametrize("seed", range(26))
def test_any_model_continues_as_if_it_had_not_stopped(seed):
    run = plain_run(seed)
    start = fit(run.train, run.train, num_iterations=2, **run.settings)
    continued = fit(run.train, run.valid, num_iterations=2, init_model=start, **run.settings)
    assert_same_model(continued, fit(run.train, run.valid, num_iterations=4, **run.settings))


def test_early_stopping_never_cuts_into_the_initial_model():
    start = fit(TRAIN, VALID, num_iterations=40, **OVERFITTING)
    assert np.argmin(start.history["valid"]["l2"]) < 30
    model = fit(TRAIN, VALID, init_model=start, early_stopping_round=2, learning_rate=3)
    assert (model.fingerprint, len(model.history["valid"]["l2"])) == (start.fingerprint, 42)


def test_a_model_continues_on_rows_that_lack_a_class():
    rows = table("multiclass")
    start = fit(rows, objective="multiclass", max_bin=2, multi_strategy="multi_output_tree")
    model = fit(
        rows.but(y=np.maximum(rows.y, 1)), objective="multiclass", max_bin=2, init_model=start
    )
    assert (model.classes, model.rounds, model.forest.width) == ((0, 1, 2), 10, 3)
    assert (raw_scores(model, rows.x)[:, 0] < raw_scores(start, rows.x)[:, 0]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_bin": 20}, r"Bin\(like=model\)"),
        ({"objective": "poisson"}, "cannot continue"),
        ({"multi_strategy": "one_output_per_tree"}, "one kind of leaf"),
    ],
)
def test_a_model_that_does_not_fit_is_not_continued(change, message):
    rows = table("poisson", outputs=2)
    with pytest.raises(tm.ConfigError, match=message):
        fit(rows, init_model=fit(rows), **change)


def test_labels_may_be_renamed_but_not_swapped_when_a_model_continues():
    data = binned(table(outputs=2))
    stage = tm.Train(num_iterations=1, init_model=tm.Train(num_iterations=1).run(data))
    assert stage.run(replace(data, schema=replace(data.schema, labels=("y0", "new")))).rounds == 2
    with pytest.raises(tm.ConfigError, match="labels 'y0', 'y1', and these are 'y1', 'y0'"):
        stage.run(replace(data, schema=replace(data.schema, labels=("y1", "y0"))))


class Saves:
    """Checkpoints after every round."""

    def __init__(self, state=None):
        self.state, self.saved = state, []

    def load(self):
        return self.state

    def due(self):
        return True

    def save(self, state):
        self.saved.append(state)


def with_saves(stage, data, state=None):
    saves = Saves(state)
    return stage.run_in(tm.Context(checkpoints=saves), data), saves.saved


def test_every_checkpoint_resumes_to_the_same_model_and_stopping_round(device):
    data = binned(TRAIN, VALID, device=device)
    stage = tm.Train(early_stopping_round=3, bagging_fraction=0.7, **OVERFITTING)
    expected, states = with_saves(stage, data)
    assert len(states) == expected.rounds + 2
    for done, state in enumerate(states, 1):
        model, later = with_saves(stage, data, state)
        assert_same_model(model, expected)
        assert later == states[done:]


@pytest.mark.parametrize("seed", range(13))
def test_a_checkpoint_resumes_on_another_number_of_workers(seed):
    run = plain_run(seed)
    start, max_bin = fit(run.train, run.valid, **run.settings), run.settings.pop("max_bin")
    stage = tm.Train(num_iterations=3, init_model=start if seed % 2 else None, **run.settings)
    expected, states = with_saves(stage, binned(run.train, run.valid, max_bin=max_bin))

    def resume(collective):
        data = binned(run.train, run.valid, max_bin=max_bin, collective=collective, shares=(1, 2))
        saves = Saves(states[0])
        model = stage.run_in(tm.Context(collective=collective, checkpoints=saves), data)
        assert_same_model(model, expected)
        return saves.saved

    assert on_workers(2, resume) == [states[1:], []]


def test_an_unusable_checkpoint_is_dropped_with_a_warning():
    data, stage = binned(TRAIN, VALID), tm.Train(num_iterations=3, num_leaves=4)
    expected, (state, _) = with_saves(stage, data)
    foreign = with_saves(tm.Train(num_iterations=3, seed=1), data)[1][0]
    for wrong in (b"", state[:-40], state.replace(b"checkpoint 2", b"checkpoint 3"), foreign):
        with pytest.warns(tm.TreemillWarning, match="The checkpoint .* starts afresh"):
            assert_same_model(with_saves(stage, data, wrong)[0], expected)


def test_a_checkpoint_with_any_number_changed_never_crashes():
    rows = table(categories=(9,))
    data, stage = binned(rows, rows), tm.Train(num_iterations=3, min_data_per_group=5)
    state, rng = with_saves(stage, data)[1][1], np.random.default_rng(0)
    document, arrays = checkpoint.CHECKPOINT_FILE.loads(state, "It", lambda *parts: parts)
    with pytest.warns(tm.TreemillWarning, match="damaged"):
        for name in ("tree_starts", "category_starts", "categories", "feature", "right") * 12:
            name = f"model/{name}"
            changed = arrays[name].copy()
            changed[rng.integers(len(changed))] = rng.choice([-2, -1, 0, 1, 5, 70, 2**31 - 1])
            altered = checkpoint.CHECKPOINT_FILE.dumps(document, {**arrays, name: changed})
            model = with_saves(stage, data, altered)[0]
            model.validate()
            assert model.rounds == 3
