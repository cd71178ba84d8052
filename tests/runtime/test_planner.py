"""The planner, on arrays whose reads are recorded."""

import threading
import time
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphfill.runtime.budget import Budget
from graphfill.runtime.planned import packs, sweep, task
from graphfill.runtime.planned import planner as planning
from graphfill.runtime.planned.planner import MIN_TASKS, Planner
from graphfill.runtime.sparse import merge_arrays

NODES, BATCH, ROW_BYTES = 4096, 64, 32
ROWS = np.arange(NODES * 8, dtype=np.float32).reshape(NODES, 8)
NEXT = np.random.default_rng(0).permutation(NODES)


@pytest.fixture(autouse=True)
def short_spans(monkeypatch):
    monkeypatch.setattr(sweep, "SPAN_BYTES", (8192, 8192))
    monkeypatch.setattr(planning, "SWEEP_RATE", 1)


def recorded(array):
    """A source, and the ids of each read that reaches it."""
    reads = []

    def take(ids):
        reads.append(ids)
        return array[ids]

    return packs.Source(len(array), array[0].nbytes, take, merge_arrays), reads


def planner(folder, memory, disk=0, samples=1 << 30):
    return Planner(Budget(1, folder, disk), memory, disk, samples, enough=disk)


def ids_of(step, count=BATCH):
    return np.random.default_rng(step).integers(NODES, size=count)


def task_threads():
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        if not (alive := [t for t in threading.enumerate() if t.name == "graphfill-task"]):
            break
        time.sleep(0.01)
    return alive


@settings(max_examples=25, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 200), st.integers(0, 2)), max_size=25),
    st.sampled_from([0, 5000, 1 << 20]),
    st.sampled_from([0, 20_000]),
    st.sampled_from([0, 20_000, 1 << 30]),
)
def test_any_tasks_get_what_plain_reads_give(tmp_path_factory, shapes, memory, disk, samples):
    (rows, _), (lists, _) = recorded(ROWS), recorded(NEXT)

    def load(step):
        count, hops = shapes[step]
        ids = ids_of(step, count)
        for _ in range(hops):
            ids = task.read_lists(lists, ids)
        task.expect([rows], ids[::2])
        reads = ids, ids[::2], ids[1::2]  # the last is not planned
        return [task.read_rows([rows], each)[0].tolist() for each in reads]

    steps = range(len(shapes))
    planned = planner(tmp_path_factory.mktemp("packs"), memory, disk, samples).map(load, steps, 2)
    assert list(planned) == list(map(load, steps))


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_sweep_serves_as_many_steps_as_the_room_holds(tmp_path, monkeypatch, on_disk):
    room, (rows, reads), held = 20 * BATCH * ROW_BYTES, recorded(ROWS), []
    add = packs.Room.add

    def watched(self, memory, disk):
        add(self, memory, disk)
        held.append(self.size - self.memory - self.disk)

    monkeypatch.setattr(packs.Room, "add", watched)
    sizes = (0, room) if on_disk else (room * 4 // 3, 0)
    list(planner(tmp_path, *sizes).map(lambda n: task.read_rows([rows], ids_of(n)), range(96), 2))
    spans = NODES * ROW_BYTES // 8192
    assert len(reads) == 6 * spans
    assert all(np.ptp(ids) < NODES // spans for ids in reads)
    assert 0.75 * room <= max(held) <= room and not list(tmp_path.iterdir())


def test_each_hop_takes_one_sweep_for_many_tasks(tmp_path):
    lists, reads = recorded(NEXT)

    def load(step):
        return task.read_lists(lists, task.read_lists(lists, ids_of(step)))

    list(planner(tmp_path, 1 << 20).map(load, range(100), 2))
    groups, hops, spans = 2, 2, NEXT.nbytes // 8192  # the first group tells the size of a task
    assert len(reads) == groups * hops * spans


def test_tasks_past_the_memory_for_samples_are_sampled_twice_and_share_one_sweep(tmp_path):
    (rows, reads), calls = recorded(ROWS), []

    def load(step):
        calls.append(step)
        return task.read_rows([rows], ids_of(step))

    list(planner(tmp_path, 1 << 20, samples=20 * BATCH * 40).map(load, range(50), 2))
    assert len(calls) == 50 + 40 and len(reads) == NODES * ROW_BYTES // 8192


def test_batches_are_not_made_before_their_turn(tmp_path):
    rows, made = recorded(ROWS)[0], []

    def load(step):
        task.read_rows([rows], ids_of(step))
        made.append(step)

    for step, _ in enumerate(planner(tmp_path, 1 << 20).map(load, range(50), 2)):
        assert max(made) <= step + 4


def test_a_map_may_run_inside_another_that_fills_the_room(tmp_path):
    rows, shared = recorded(ROWS)[0], planner(tmp_path, 10_000, 10_000)

    def load(step):
        return task.read_rows([rows], ids_of(step))[0].sum()

    for _ in shared.map(load, range(20), 2):
        assert list(shared.map(load, range(4), 2)) == list(map(load, range(4)))


def test_a_map_that_recurs_inside_another_is_swept_for_once(tmp_path):
    (rows, _), (others, reads) = recorded(ROWS), recorded(ROWS)
    shared = planner(tmp_path, 1 << 20)

    def validate(chunk):
        return task.read_rows([others], ids_of(chunk))[0].tolist()

    for _ in shared.map(lambda n: task.read_rows([rows], ids_of(n)), range(5), 2):
        assert list(shared.map(validate, range(4), 2)) == [
            ROWS[ids_of(n)].tolist() for n in range(4)
        ]
    assert len(reads) == NODES * ROW_BYTES // 8192


def test_a_map_that_is_left_early_ends_its_threads(tmp_path):
    rows = recorded(ROWS)[0]
    steps = planner(tmp_path, 50_000).map(
        lambda n: task.read_rows([rows], ids_of(n)), range(999), 2
    )
    assert len(list(islice(steps, 5))) == 5
    steps.close()
    assert not task_threads()


def test_errors_of_a_task_and_of_a_sweep_reach_the_caller(tmp_path):
    rows, done = recorded(ROWS)[0], []

    def load(step):
        return task.read_rows([rows], ids_of(step)), 1 / (step - 2 * MIN_TASKS)

    with pytest.raises(ZeroDivisionError):
        done.extend(planner(tmp_path, 1 << 20).map(load, range(20), 2))
    assert len(done) == 2 * MIN_TASKS
    broken = packs.Source(NODES, 8, NEXT[:10].take, merge_arrays)
    for read in (task.read_lists, lambda source, ids: task.read_rows([source], ids)):
        with pytest.raises(IndexError):
            list(
                planner(tmp_path, 0).map(lambda n, read=read: read(broken, ids_of(n)), range(9), 2)
            )
    assert not task_threads()
