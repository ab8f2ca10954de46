"""Files that are broken, odd or hostile. Each gives one of our errors, or the right model."""

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest

import nnexport
from nnexport.errors import Error, FormatError, LimitError, NotSupportedError
from tests.command import run
from tests.formats.keras.helpers import SEQUENCE, SUFFIXES, both_formats, build, save

KERNEL = "model_weights/first/first/kernel"


@pytest.fixture(scope="module")
def model():
    first, last = keras.layers.Dense(4, name="first"), keras.layers.Dense(3, name="last")
    return build(keras, lambda x: last(keras.layers.ReLU(name="relu")(first(x))), SEQUENCE)


@pytest.fixture(scope="module")
def contents(model, tmp_path_factory):
    return {suffix: save(model, tmp_path_factory.mktemp("saved"), suffix).read_bytes() for suffix in SUFFIXES}


@pytest.fixture(scope="module")
def expected(model):
    return exported(model)


@pytest.fixture
def h5(contents, tmp_path):
    (path := tmp_path / "model.h5").write_bytes(contents[".h5"])
    return path


@pytest.fixture
def members(contents, tmp_path):
    (path := tmp_path / "source.keras").write_bytes(contents[".keras"])
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def exported(source):
    return nnexport.export(source, check=False).data


def packed(folder, members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path := folder / "model.keras", "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def assert_refused(path, words, error=FormatError):
    with pytest.raises(error, match=words) as caught:
        exported(path)
    assert str(caught.value).startswith(f"{path}: ")


@both_formats
@pytest.mark.parametrize("share", [0, 0.001, 0.1, 0.5, 0.999])
def test_a_truncated_file_is_one_line_and_status_2(contents, suffix, share, tmp_path):
    (path := tmp_path / f"model{suffix}").write_bytes(contents[suffix][: int(share * len(contents[suffix]))])
    assert "damaged" in run(f"export {path} -o {tmp_path}/out.tflite", status=2).error
    assert list(tmp_path.iterdir()) == [path]


def test_no_changed_byte_of_an_archive_changes_the_model(contents, expected, tmp_path):
    data, path, refused = contents[".keras"], tmp_path / "model.keras", 0
    for position in [*range(0, len(data), 211), *range(len(data) - 200, len(data))]:
        path.write_bytes(data[:position] + bytes([data[position] ^ 0x41]) + data[position + 1 :])
        try:
            assert exported(path) == expected
        except Error:
            refused += 1
    assert refused > 100


def test_damage_on_which_the_hdf5_library_would_never_return(h5):
    data = bytearray(h5.read_bytes())
    first_text = data.index(b"GCOL") + 16
    data[first_text : first_text + 16] = bytes(16)
    h5.write_bytes(data)
    assert_refused(h5, "is damaged where it keeps its texts")


def test_the_content_counts_and_not_the_suffix(contents, expected, tmp_path):
    for name, suffix in (("größe 1.KERAS", ".h5"), ("model.hdf5", ".keras")):
        (tmp_path / name).write_bytes(contents[suffix])
        assert exported(tmp_path / name) == expected


def test_weights_alone(model, tmp_path):
    model.save_weights(path := tmp_path / "model.weights.h5")
    assert_refused(path, "holds no model.*rather than save_weights")


@pytest.mark.parametrize(
    ("attributes", "error", "words"),
    [
        ({"backend": "theano"}, NotSupportedError, "is from Theano"),
        ({"keras_version": "1.2.2"}, NotSupportedError, "Keras version 1.2.2"),
        ({"keras_version": "4.0.0"}, NotSupportedError, "Keras version 4.0.0"),
        ({"model_config": 3}, FormatError, "model_config is not text"),
        ({"model_config": "{"}, FormatError, "not valid JSON"),
    ],
)
def test_odd_attributes(h5, attributes, error, words):
    with h5py.File(h5, "r+") as file:
        file.attrs.update(attributes)
    assert_refused(h5, words, error)


def test_bilinear_upsampling_of_early_releases(tmp_path):
    path = save(build(keras, keras.layers.UpSampling2D(interpolation="bilinear"), (3, 4, 2)), tmp_path, ".h5")
    with h5py.File(path, "r+") as file:
        file.attrs["keras_version"] = "2.2.4"
    assert_refused(path, "Keras 2.2.4 interpolates half a pixel away", NotSupportedError)


def virtual(file, other):
    layout = h5py.VirtualLayout((6, 4), "f4")
    layout[:] = h5py.VirtualSource(other, "kernel", (6, 4))
    file.create_virtual_dataset(KERNEL, layout)


def bomb(file, other):
    dataset = file.create_dataset(KERNEL, (16, 2**20), "f4", chunks=(1, 2**20), compression="gzip")
    dataset[0] = 0
    for row in range(1, 16):
        dataset.id.write_direct_chunk((row, 0), dataset.id.read_direct_chunk((0, 0))[1])


KERNELS = {
    "is a link": lambda file, other: file.update({KERNEL: h5py.ExternalLink(other, "kernel")}),
    "'kernel' is a link": lambda file, other: file.update({KERNEL: h5py.SoftLink("/model_weights")}),
    "stored in another file": virtual,
    "is stored in another": lambda file, other: file.create_dataset(KERNEL, (6, 4), "f4", external=[(other, 0, 96)]),
    "needs an HDF5 plug-in": lambda file, other: file.create_dataset(KERNEL, data=np.ones((6, 4)), compression="lzf"),
    "is missing": lambda file, other: file.create_group(KERNEL),
    "holds no numbers": lambda file, other: file.create_dataset(KERNEL, data="text"),
    "kernel' holds no numbers": lambda file, other: file.create_dataset(KERNEL, (6, 4), "f4"),
    "past the limit": lambda file, other: file.create_dataset(KERNEL, (2**20, 2**20), "f4"),
    "would unpack to 67,108,864": bomb,
    r"layer 'first'.* has shape \[4, 6\]": lambda file, other: file.create_dataset(KERNEL, data=np.ones((4, 6))),
    "layer 'first'.* holds NaN": lambda file, other: file.create_dataset(KERNEL, data=np.full((6, 4), np.nan)),
    "layer 'first'.* holds infinity": lambda file, other: file.create_dataset(KERNEL, data=np.full((6, 4), 1e300)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("words", KERNELS)
def test_an_odd_weight(h5, words, tmp_path):
    with h5py.File(other := str(tmp_path / "other.h5"), "w") as file:
        file["kernel"] = np.ones((6, 4), np.float32)
    with h5py.File(h5, "r+") as file:
        del file[KERNEL]
        KERNELS[words](file, other)
    assert_refused(h5, words, Error)


def test_weights_as_other_tools_store_them(h5, expected):
    """Compressed, big-endian and doubles, with the list of names split as a long one is."""
    with h5py.File(h5, "r+") as file:
        values = file.pop(KERNEL)[:]
        file.create_dataset(KERNEL, data=values.astype(">f8"), compression="gzip", shuffle=True)
        attributes = file["model_weights/first"].attrs
        for index, name in enumerate(attributes.pop("weight_names")):
            attributes[f"weight_names{index}"] = np.array([name.encode()])
    assert exported(h5) == expected


@pytest.mark.parametrize(
    ("names", "words"),
    [(["first/kernel"], "has 1 weights where"), (["first/bias", "first/other"], "in the place of its kernel")],
)
def test_a_wrong_list_of_weights(h5, names, words):
    with h5py.File(h5, "r+") as file:
        file["model_weights/first"].attrs["weight_names"] = names
    assert_refused(h5, words)


def test_other_members_of_an_archive_are_never_unpacked(members, expected, tmp_path):
    (folder := tmp_path / "inner").mkdir()
    odd = {"../escaped": b"1", str(tmp_path / "absolute"): b"2", "assets/../config.json": b"3"}
    path = packed(folder, odd | members, zipfile.ZIP_DEFLATED)
    before = set(tmp_path.rglob("*"))
    assert exported(path) == expected
    assert set(tmp_path.rglob("*")) == before


def test_odd_archives(members, tmp_path):
    assert_refused(packed(tmp_path, {f"model/{name}": data for name, data in members.items()}), "without metadata")
    assert_refused(packed(tmp_path, members, zipfile.ZIP_BZIP2), "another method")
    assert_refused(packed(tmp_path, members | {"model.weights.h5": b"text"}), "is damaged")
    assert_refused(packed(tmp_path, members | {"metadata.json": b"{}"}), "lacks 'keras_version'")


@pytest.mark.parametrize("name", ["config.json", "model.weights.h5"])
def test_a_zip_bomb(members, name, tmp_path):
    path = packed(tmp_path, members | {name: members[name] + b" " * 2**25}, zipfile.ZIP_DEFLATED)
    assert_refused(path, "would unpack to 33,5", LimitError)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_configuration_that_an_editor_saved(members, expected, encoding, tmp_path):
    text = json.dumps(json.loads(members["config.json"]), indent="\t", sort_keys=True).replace("\n", "\r\n")
    assert exported(packed(tmp_path, members | {"config.json": text.encode(encoding)})) == expected


def nested(depth, repeats=1):
    """Each level calls the one within it `repeats` times."""
    entry = {"class_name": "Identity", "name": "inner", "config": {"trainable": True}}
    start = {"class_name": "InputLayer", "name": "x", "config": {"batch_shape": [None, 2]}, "inbound_nodes": []}
    for _ in range(depth):
        calls = [{"args": [["inner", call - 1, 0] if call else ["x", 0, 0]], "kwargs": {}} for call in range(repeats)]
        last = ["inner", repeats - (entry["class_name"] == "Identity"), 0]
        config = {"layers": [start, entry | {"inbound_nodes": calls}], "input_layers": ["x", 0, 0]}
        entry = {"class_name": "Functional", "name": "inner", "config": config | {"output_layers": last}}
    return json.dumps(entry)


TEXTS = {
    "not valid JSON": b"\xff{",
    "malformed": b"[]",
    "lacks 'config'": b"{}",
    "more than 32 levels": b"[" * 100_000,
    "33 levels of nesting": nested(40),
    "layers is past the limit": nested(30, repeats=2),
}


@pytest.mark.parametrize("words", TEXTS)
def test_a_configuration_that_is_no_model(members, words, tmp_path):
    assert_refused(packed(tmp_path, members | {"config.json": TEXTS[words]}), words, Error)


READ = "layers.3.inbound_nodes.0.args.0.config.keras_history"


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("layers.1.config.novelty", 2, "layer 'first' .*novelty=2 is not supported"),
        ("layers.1.config.novelty", 0, "novelty=0 is not supported"),
        ("layers.0.config.novelty", True, "layer 'x0' .*novelty=True"),
        ("layers.1.inbound_nodes.0.kwargs.novelty", "on", "novelty=on"),
        ("novelty", 2, "novelty=2"),
        ("layers.1.module", "os", "is a custom layer"),
        ("layers.1.config.activation", {"class_name": "function", "module": "os", "config": "relu"}, "'os.relu'"),
        ("layers.1.config.units", 4_000_000_000, "past the limit"),
        ("layers.1.config.units", "many", "unit=many"),
        ("layers.1.config.use_bias", False, "has 2 weights where the built-in layer has kernel"),
        ("layers.0.config.batch_shape", [None, -1], "is not a shape"),
        ("layers.0.config.batch_shape", [None, 5.0, "6"], "is not a shape"),
        ("layers.0.config.batch_shape", None, "does not state its input's rank"),
        ("layers.0.config.dtype", "string", "dtype=string"),
        ("layers.2.name", "first", "two layers are called 'first'"),
        ("layers.2.name", "a\nb", "is not a name"),
        (READ, ["absent", 0, 0], "no layer is called 'absent'"),
        (READ, ["last", 0, 0], "part of a cycle"),
        (READ, ["relu", 1, 0], "never computed"),
        (READ, ["relu", 0, 1], "has no output 1"),
    ],
)
def test_an_edited_configuration(members, path, value, words, tmp_path):
    root = json.loads(members["config.json"])
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    owner = root["config"]
    for key in parents:
        owner = owner[key]
    owner[last] = value
    assert_refused(packed(tmp_path, members | {"config.json": json.dumps(root)}), words, Error)
