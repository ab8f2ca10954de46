import h5py
import numpy as np
import pytest

from nnexport.datasets import open_dataset
from nnexport.errors import DataError, FormatError
from nnexport.graph import DType, Quantization
from tests.datasets.models import graph_of, read, records, write_hdf5

A, B = records(12, 1, 3), records(12, 1, 2, 4)
GRAPH = graph_of((1, 3), (1, 2, 4))


@pytest.mark.parametrize("raw", [False, True])
def test_records_and_inputs_come_in_numeric_order(raw, tmp_path):
    path = write_hdf5(tmp_path / "x.h5", A, B, raw=raw)
    np.testing.assert_array_equal(read(path, GRAPH, position=0), A[:, 0])
    np.testing.assert_array_equal(read(path, GRAPH, position=1), B[:, 0])


def test_booleans(tmp_path):
    path = write_hdf5(tmp_path / "x.h5", A > 0)
    np.testing.assert_array_equal(read(path, graph_of((1, 3), dtype=DType.BOOL)), A[:, 0] > 0, strict=True)


def test_raw_bytes_for_a_quantized_input_are_stored_values_or_floats(tmp_path):
    graph = graph_of((1, 3), dtype=DType.INT8, quantization=Quantization.of(0.5, -2))
    assert read(write_hdf5(tmp_path / "q.h5", np.int8([[-2, 0, 7]]), raw=True), graph).tolist() == [[0, 1, 4.5]]
    np.testing.assert_array_equal(read(write_hdf5(tmp_path / "f.h5", A, raw=True), graph), A[:, 0])


@pytest.mark.parametrize(
    ("raw", "member", "value", "message"),
    [
        (False, "10/1", None, "record 10: has 1 input, but the model takes 2"),
        (False, "3", None, "record 3: the HDF5 member '3' is missing"),
        (False, "stray", A[0], "record 12: the HDF5 member '12' is missing"),
        (False, "4", A[0], "record 4: .* wrong kind"),
        (False, "11/1", A[0], r"record 11: input 'b' has shape \[1, 3\]"),
        (False, "2/0", h5py.Empty("f4"), r"record 2: input 'a' has shape \[0\]"),
        (False, "2/0", np.array([b"a", b"b", b"c"]), "record 2: input 'a' holds bytes8 values"),
        (False, "5/0", np.float32([0, np.nan, 0]), "record 5: input 'a' has NaN"),
        (True, "7/1", np.zeros(31, np.uint8), "record 7: has 31 bytes, but 32 are needed for input 'b'"),
    ],
)
def test_a_bad_record_is_named(raw, member, value, message, tmp_path):
    path = write_hdf5(tmp_path / "x.h5", A, B, raw=raw)
    with h5py.File(path, "a") as file:
        file["value"].pop(member, None)
        if value is not None:
            file["value"][member] = value
    with pytest.raises(DataError, match=rf"x\.h5: {message}"):
        read(path, GRAPH)


def test_no_records(tmp_path):
    with pytest.raises(DataError, match="no records"):
        open_dataset(write_hdf5(tmp_path / "x.h5"), GRAPH)


@pytest.mark.parametrize("raw", [False, True])
def test_a_vast_declared_dataset_is_not_read(raw, tmp_path):
    path = write_hdf5(tmp_path / "x.h5", A, raw=raw)
    with h5py.File(path, "a") as file:
        del file["value/0/0"]
        file.create_dataset("value/0/0", (10**6, 10**6), "f4", chunks=(10, 10))
    with pytest.raises(DataError, match="record 0"):
        open_dataset(path, graph_of((1, 3)))


@pytest.mark.parametrize("way", ["value", "value/1", "value/1/0", "soft", "virtual", "external storage"])
def test_nothing_leads_to_another_file(way, tmp_path):
    other, path = str(write_hdf5(tmp_path / "other.h5", A)), write_hdf5(tmp_path / "x.h5", A)
    with h5py.File(path, "a") as file:
        del file[way if way.startswith("value") else "value/1/0"]
        if way == "soft":
            file["door"] = h5py.ExternalLink(other, "value")
            file["value/1/0"] = h5py.SoftLink("/door/1/0")
        elif way == "virtual":
            layout = h5py.VirtualLayout((1, 3), "f4")
            layout[:] = h5py.VirtualSource(other, "value/1/0", (1, 3))
            file.create_virtual_dataset("value/1/0", layout)
        elif way == "external storage":
            file.create_dataset("value/1/0", (1, 3), "f4", external=[(other, 0, 12)])
        else:
            file[way] = h5py.ExternalLink(other, way)
    with pytest.raises(FormatError, match=r"never (followed|opened)"):
        read(path, graph_of((1, 3)))


def test_a_truncated_file(tmp_path):
    whole = write_hdf5(tmp_path / "x.h5", A, B).read_bytes()
    for length in range(8, len(whole), 997):
        (tmp_path / "x.h5").write_bytes(whole[:length])
        with pytest.raises(FormatError, match="not a valid HDF5 file"):
            read(tmp_path / "x.h5", GRAPH)
