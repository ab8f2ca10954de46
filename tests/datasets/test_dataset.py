import tracemalloc

import numpy as np
import pytest

from nnexport.datasets import open_dataset
from nnexport.errors import DataError, FormatError, UsageError
from tests.datasets.models import graph_of, read, records, values, write_folder, write_hdf5, write_npy, write_npz

X = records(23, 2, 3, 4)
GRAPH = graph_of((1, 2, 3, 4))


def listed(folder):
    write_folder(folder / "raw files", X, ".bin")
    lines = "".join(f"  raw files/r{number}.bin \r\n" for number in range(len(X)))
    (folder / "list.txt").write_text(f"# records\r\n{lines}\r\n", encoding="utf-8-sig")
    return folder / "list.txt"


FORMS = {
    "array": lambda _: X,
    "with batch axis": lambda _: X[:, None],
    "float64": lambda _: X.astype(np.float64),
    "fortran": lambda _: np.asfortranarray(X),
    "mapping": lambda _: {"a": X, "other": X[:2]},
    "list": lambda _: list(X),
    "nested lists": lambda _: X.tolist(),
    "generator": lambda _: (record for record in X),
    "function of lists": lambda _: lambda: ([record[None]] for record in X),
    "generator of mappings": lambda _: ({"x": record} for record in X),
    "uneven batches": lambda _: iter([X[:10], X[10:20], X[20:]]),
    "npy": lambda folder: write_npy(folder / "é x.npy", X),
    "npy as text path": lambda folder: str(write_npy(folder / "x.npy", X)),
    "npy big-endian": lambda folder: write_npy(folder / "x.npy", X.astype(">f8")),
    "npy fortran": lambda folder: write_npy(folder / "x.npy", np.asfortranarray(X)),
    "npy misnamed": lambda folder: write_npy(folder / "x.npy", X).rename(folder / "x.NPZ"),
    "npz by name": lambda folder: write_npz(folder / "x.npz", a=X, x=-X),
    "npz x": lambda folder: write_npz(folder / "x.npz", x=X, clip=np.arange(3)),
    "npz only array": lambda folder: write_npz(folder / "x.npz", images=X, labels=np.arange(23)),
    "npz recorded": lambda folder: write_npz(folder / "x.npz", input_0=X, output_0=-X),
    "npz fortran": lambda folder: write_npz(folder / "x.npz", x=np.asfortranarray(X.astype(">f4"))),
    "hdf5": lambda folder: write_hdf5(folder / "x.h5", X[:, None]),
    "hdf5 big-endian": lambda folder: write_hdf5(folder / "x.data", X.astype(">f8")),
    "hdf5 raw": lambda folder: write_hdf5(folder / "x.hdf5", X, raw=True),
    "folder of npy": lambda folder: write_folder(folder / "d", X, ".npy"),
    "folder of raw": lambda folder: write_folder(folder / "d", X, ".bin"),
    "list file": listed,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_records_in_order_each_time(form, tmp_path):
    dataset = open_dataset(FORMS[form](tmp_path), GRAPH)
    assert len(dataset) == 23
    for _ in range(2):
        np.testing.assert_array_equal(values(dataset), X, strict=True)
    plain = open_dataset(X, GRAPH)
    np.testing.assert_array_equal(dataset.hashes, plain.hashes)
    np.testing.assert_array_equal(values(dataset.sample(5)), values(plain.sample(5)))
    np.testing.assert_array_equal(values(dataset.split()[0]), values(plain.split()[0]))


@pytest.mark.parametrize("shape", [(5, 6), (5, 1, 6), (5, 1, 1, 6), (5, 1, 1, 1, 6)])
def test_axes_of_length_one_may_be_left_out(shape):
    x = records(5, 6)
    np.testing.assert_array_equal(read(x.reshape(shape), graph_of((1, 1, 1, 6))), x.reshape(5, 1, 1, 6))


def test_an_array_may_be_a_single_record(tmp_path):
    for data in (X[0], write_npy(tmp_path / "x.npy", X[0])):
        np.testing.assert_array_equal(read(data, GRAPH), X[:1])


def test_records_are_packed_into_batches_and_the_last_is_filled():
    dataset = open_dataset(X[:7], graph_of((5, 2, 3, 4)))
    assert (len(dataset), dataset.batch, dataset.feed_count) == (7, 5, 2)
    np.testing.assert_array_equal(list(dataset), [[X[:5]], [X[[5, 6, 5, 6, 5]]]])


@pytest.mark.parametrize("shape", [(), (6,), (4, 6)])
@pytest.mark.parametrize("form", ["array", "list", "hdf5", "raw hdf5", ".npy", ".bin"])
def test_inputs_without_a_batch_axis_take_whole_records(shape, form, tmp_path):
    x = records(7, *shape)
    if form[0] == ".":
        data = write_folder(tmp_path / "d", x, form)
    else:
        data = {"array": x, "list": list(x)}.get(form)
        data = write_hdf5(tmp_path / "x.h5", x, raw="raw" in form) if data is None else data
    dataset = open_dataset(data, graph_of(shape))
    assert len(dataset) == 7
    np.testing.assert_array_equal(np.array([feed[0] for feed in dataset.feeds()]), x, strict=True)


def test_split_holds_out_the_lowest_fifth_whatever_the_order():
    dataset = open_dataset(X, GRAPH)
    fit, held = dataset.split()
    assert (len(fit), len(held)) == (18, 5)
    assert held.hashes.max() < fit.hashes.min()
    assert {row.tobytes() for part in (fit, held) for row in values(part)} == {row.tobytes() for row in X}
    reverse = open_dataset(X[::-1], GRAPH)
    np.testing.assert_array_equal(values(reverse.split()[1]), values(held)[::-1])
    np.testing.assert_array_equal(values(reverse.split()[0].sample(50)), values(fit.sample(50)))
    np.testing.assert_array_equal(values(fit.split()[1].sample(9)), values(dataset.sample(9))[5:])


def test_split_holds_out_at_most_a_thousand():
    assert len(open_dataset(records(6000, 2), graph_of((1, 2))).split()[1]) == 1000


def test_equal_records_stay_on_one_side():
    fit, held = open_dataset(np.repeat(X[:7], 3, axis=0), GRAPH).split()
    assert (len(fit), len(held)) == (15, 6)
    for pair in ([0] + [1] * 9, [1] + [0] * 9):
        assert sorted(map(len, open_dataset(X[pair], GRAPH).split())) == [1, 9]


@pytest.mark.parametrize("data", [X[:1], X[[0] * 9], np.stack([X[0] * 0, X[0] * -0.0])])
def test_nothing_is_held_out_without_two_different_records(data):
    dataset = open_dataset(data, GRAPH)
    assert dataset.split() == (dataset, None)


def test_labels_follow_their_records():
    sample = open_dataset({"x": X, "y": np.arange(23)}, GRAPH).split()[0].sample(6)
    (block,) = sample.blocks()
    np.testing.assert_array_equal(block.inputs[0][:, 0], X[block.labels])


def test_an_open_dataset_passes_through_only_if_it_fits():
    dataset = open_dataset(X, GRAPH)
    assert open_dataset(dataset, GRAPH) is dataset
    with pytest.raises(DataError, match="opened for inputs"):
        open_dataset(dataset, graph_of((1, 24)))
    with pytest.raises(UsageError, match="already open"):
        open_dataset(dataset, GRAPH, "scale=2")
    with pytest.raises(UsageError, match="sample of 0"):
        dataset.sample(0)


def test_source_files_lists_all_that_is_read(tmp_path):
    assert open_dataset(X, GRAPH).source_files == []
    files = open_dataset(listed(tmp_path), GRAPH).sample(2).source_files
    assert set(files) == {path for path in tmp_path.rglob("*") if path.is_file()}
    for path in (write_npz(tmp_path / "x.npz", x=X), write_hdf5(tmp_path / "x.h5", X)):
        assert open_dataset(path, GRAPH).source_files == [path]


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.h5", "x.bin", "x.txt"])
@pytest.mark.parametrize("content", [None, b"", b"\0\xff" * 40, b"some words"])
def test_a_file_that_is_not_data_is_named(name, content, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises((FormatError, DataError), match=name):
        open_dataset(tmp_path / name, GRAPH)


@pytest.mark.parametrize("form", ["npy", "fortran", "hdf5", "folder", "generator"])
def test_memory_does_not_grow_with_the_records(form, tmp_path):
    def peak(count):
        x, path = records(count, 64, 1024), tmp_path / str(count)
        data = {
            "npy": lambda: write_npy(path.with_suffix(".npy"), x),
            "fortran": lambda: write_npy(path.with_suffix(".npy"), np.asfortranarray(x)),
            "hdf5": lambda: write_hdf5(path, x),
            "folder": lambda: write_folder(path, x, ".bin"),
            "generator": lambda: iter(x),
        }[form]()
        tracemalloc.start()
        try:
            fit, _ = open_dataset(data, graph_of((1, 64, 1024))).split()
            assert sum(1 for _ in fit.feeds()) == count * 4 // 5
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(200) < peak(50) + 4e6  # the larger set has 39 MB more
