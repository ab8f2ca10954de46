import io
import zipfile

import numpy as np
import pytest

from nnexport import limits
from nnexport.datasets import columns, open_dataset
from nnexport.errors import DataError, Error, FormatError, LimitError
from tests.datasets.models import graph_of, read, records, values, write_npy, write_npz

X, GRAPH = records(9, 3, 5), graph_of((1, 3, 5))


class Marker:
    """Leaves a file behind if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def header(shape):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return stream.getvalue()


def test_nothing_is_unpickled(tmp_path):
    objects = np.full(X.shape, Marker(tmp_path / "unpickled"))
    for path in (write_npy(tmp_path / "x.npy", objects), write_npz(tmp_path / "x.npz", x=objects)):
        with pytest.raises(FormatError, match="pickled objects"):
            open_dataset(path, GRAPH)
    assert len(open_dataset(write_npz(tmp_path / "y.npz", x=X, notes=objects), GRAPH)) == 9
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(("shape", "message"), [((10**12, 3, 5), "cut short"), ((-1, 3, 5), "declares the shape")])
def test_a_declared_shape_is_checked_before_anything_is_allocated(shape, message, tmp_path):
    (tmp_path / "x.npy").write_bytes(header(shape) + X.tobytes())
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.write(tmp_path / "x.npy", "x.npy")
    for name in ("x.npy", "x.npz"):
        with pytest.raises(FormatError, match=message):
            open_dataset(tmp_path / name, GRAPH)


def test_the_unpacked_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", limits.UNPACKED_BYTES._replace(most=500))
    with pytest.raises(LimitError, match="unpacked bytes"):
        open_dataset(write_npz(tmp_path / "x.npz", x=X), GRAPH)


def test_a_members_name_is_never_a_path(tmp_path):
    outside = write_npy(tmp_path / "outside.npy", -X)
    (tmp_path / "in").mkdir()
    with zipfile.ZipFile(tmp_path / "in" / "x.npz", "w") as archive:
        archive.writestr("../outside.npy", header(X.shape) + X.tobytes())
    np.testing.assert_array_equal(read(tmp_path / "in" / "x.npz", GRAPH), X)
    np.testing.assert_array_equal(np.load(outside), -X)


def test_an_archive_is_unpacked_once(tmp_path):
    dataset = open_dataset(write_npz(tmp_path / "x.npz", x=X), GRAPH)
    (tmp_path / "x.npz").unlink()
    np.testing.assert_array_equal(values(dataset), X)


def test_fortran_order_in_several_strips(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "PIECE_BYTES", 150)
    np.testing.assert_array_equal(read(write_npy(tmp_path / "x.npy", np.asfortranarray(X)), GRAPH), X)


def test_a_file_that_shrinks_while_in_use(tmp_path):
    dataset = open_dataset(write_npy(tmp_path / "x.npy", X), GRAPH)
    write_npy(tmp_path / "x.npy", X[:2])
    with pytest.raises(FormatError, match="cut short while in use"):
        values(dataset)


def test_one_array_cannot_feed_two_inputs(tmp_path):
    with pytest.raises(DataError, match=r"x\.npy: has 1 input, but the model takes 2"):
        open_dataset(write_npy(tmp_path / "x.npy", X), graph_of((1, 3, 5), (1, 2)))


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_damaged_files_give_only_our_errors(suffix, tmp_path):
    path = write_npy(tmp_path / "x.npy", X) if suffix == ".npy" else write_npz(tmp_path / "x.npz", x=X)
    whole, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for length in range(0, len(whole), 13):
        path.write_bytes(whole[:length])
        with pytest.raises(Error):
            read(path, GRAPH)
    for position in [*range(128), *range(-80, 0)]:
        damaged = bytearray(whole)
        damaged[position] ^= int(random.integers(1, 256))
        path.write_bytes(damaged)
        try:
            read(path, GRAPH)
        except Error:
            refused += 1
    assert refused > 100
