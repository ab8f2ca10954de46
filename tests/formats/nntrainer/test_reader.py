import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nnexport import flatbuffer
from nnexport.errors import DataError, Error, ExportWarning, FormatError, LimitError, NotSupportedError
from nnexport.files import write_files
from nnexport.formats import load
from nnexport.formats.nntrainer import ini_files
from nnexport.formats.nntrainer.order import graph_order
from nnexport.graph import DType, Graph, Quantization, Tensor
from nnexport.ops import Relu
from tests.layers.helpers import assert_close, noise, run, single

HEAD = "[Model]\nbatch_size = 2\n"
DENSE = HEAD + "[in]\ntype = input\ninput_shape = 1:1:3\n[fc]\ntype = fully_connected\nunit = 2\n"
WEIGHTS = np.arange(1, 9, dtype="<f4").tobytes()
COUNTERS = np.array([5, 500], "<u4").tobytes()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + DENSE,
        DENSE.replace("\n", "\r\n"),
        DENSE.replace("\n", "\r"),
        DENSE.rstrip(),
        DENSE.upper(),
        DENSE.replace(" = ", "\t=\t").replace("\n", " \n\n"),
        DENSE.replace("\nunit", "\n\t  unit").replace("\n[in", "\n  [ in "),
        DENSE.replace("\n", " ; é = [x]\n"),
        DENSE.replace("\n", "#note\n# more\n"),
        DENSE.replace("unit = 2", "unit = '2' # two").replace("= input\n", '= "input"\n'),
        DENSE.replace("unit = 2", "unit = \\\n  2"),
        DENSE.replace("\nunit = 2", " | unit = 2"),
        DENSE.replace("unit = 2", "unit = 9\nname = other\n[Model]\nepochs = 3\n[FC]\nunit = 2"),
        DENSE + "[DataSet]\nTrainData = absent.dat\n[Optimizer]\ntype = sgd\n",
    ],
)
def test_files_as_people_save_them(write, text):
    clean = [layer.tuples for layer in load(write(DENSE))]
    assert [layer.tuples for layer in load(write(text, "Other.INI"))] == clean


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", r"no \[Model\] section"),
        (HEAD, "has no layers"),
        (b"\xff\xfe[\x00", "not UTF-8"),
        (DENSE + "unit: 2", "line 9: cannot read 'unit: 2'"),
        (DENSE + "[next", "line 9: cannot read"),
        (DENSE + "[next]", "layer 'next': the key 'type' is missing"),
        (DENSE + "[FC]\ntype = dropout", "line 9: two layers are called 'fc'"),
        (DENSE + "unit =", r"layer 'fc' \(fully_connected\): the key 'unit' has no value"),
        (DENSE + "units = 2", r"layer 'fc' \(fully_connected\): unknown key 'units'; did you mean 'unit'"),
        (DENSE + "unit = 4000000000", "past the limit"),
        (DENSE + "input_layers = inn", "layer 'fc'.*no layer is called 'inn'; did you mean 'in'"),
        (DENSE + "input_layers = fc", "form a cycle: fc"),
        (DENSE + "[Model]\nbatchsize = 1", r"\[Model\]: unknown key 'batchsize'; did you mean 'batch_size'"),
        (DENSE + "[Model]\ninput_layers = fc", "name each of in once"),
        (DENSE + "[Model]\noutput_layers = fc\noutput_names = a,b", "does not match"),
        (HEAD + "[fc]\ntype = dropout", "it has no input"),
        (HEAD + "[b]\nbackbone = model.ini", "is its own backbone"),
        (HEAD + "[b]\nbackbone = absent.ini", "backbone 'b'.*absent.ini: cannot be read"),
        (HEAD + "[b]\nbackbone = a\0.ini", "line 4: cannot read"),
        (HEAD + "[b]\nbackbone = net.onnx", "name a .ini or .tflite file"),
    ],
)
def test_bad_files_name_the_place_and_the_cause(write, text, words):
    with pytest.raises(Error, match=f"model.ini: .*{words}"):
        load(write(text))


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.integers(0, len(DENSE)), st.integers(0, 3), st.text('[]=|\\\n"#:,(0 \x0c\x85é', max_size=3)))
)
@pytest.mark.filterwarnings("ignore::nnexport.errors.ExportWarning")
def test_damaged_text_gives_only_our_errors(write, edits):
    text = DENSE
    for start, length, replacement in edits:
        text = text[:start] + replacement + text[start + length :]
    try:
        assert len(load(write(text), random_weights=True).lower().outputs) > 0
    except Error as error:
        assert "model.ini" in str(error)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("unit = 3\n" + DENSE, "'unit' stands before the first section"),
        (DENSE + "[Model]\ntensor_format = NHWC", "always NCHW"),
        (HEAD + "[b]\nbackbone = inner.ini\ninput_shape = 4", "input_shape=4 has no effect; set it in inner.ini"),
    ],
)
def test_a_key_that_nntrainer_ignores_draws_a_warning(write, text, words):
    write(DENSE, "inner.ini")
    with pytest.warns(ExportWarning, match=words):
        load(write(text))


@pytest.mark.parametrize("tail", [b"", b"adam", COUNTERS, b"adam" + COUNTERS, b"adam" + bytes(64) + COUNTERS])
def test_every_tail_is_accepted(write, tail):
    write(WEIGHTS + tail, "model.bin")
    weight, bias = load(write(DENSE))["fc"].get_weights()
    assert (weight.tolist(), bias.tolist()) == ([[1, 2], [3, 4], [5, 6]], [7, 8])


@pytest.mark.parametrize(
    "data",
    [
        b"",
        WEIGHTS[:-1],
        WEIGHTS + bytes(16),
        WEIGHTS + WEIGHTS[:4],
        WEIGHTS + WEIGHTS[:8],
        WEIGHTS[:-4] + b"adam" + COUNTERS,
        WEIGHTS[:-12] + b"adam" + COUNTERS,
    ],
)
def test_the_bin_of_another_model_is_refused_with_both_sizes(write, data):
    write(data, "model.bin")
    with pytest.raises(FormatError, match=f"model.bin: has {len(data)} bytes, but the model's weights take 32"):
        load(write(DENSE))


def test_quantized_weights_are_refused(write):
    write(WEIGHTS, "model.bin")
    with pytest.raises(NotSupportedError, match=r"layer 'fc'.*stored as QINT8"):
        load(write(DENSE + "weight_dtype = qint8"))


def test_where_weights_come_from(write):
    ini = write(DENSE + "[Model]\nsave_path = 'best one.bin'")
    with pytest.raises(
        DataError, match=r"no weights were found at .*best one\.bin or .*model\.bin; .*--random-weights"
    ):
        load(ini).lower()
    assert load(ini, random_weights=True)["fc"].get_weights()[0].any()
    beside = write(WEIGHTS, "model.bin")
    with pytest.warns(ExportWarning, match=r"best one\.bin does not exist"):
        assert load(ini).source_files == [ini, beside]
    named = write(WEIGHTS, "best one.bin")
    assert load(ini).source_files == [ini, named]
    assert load(ini, weights=beside).source_files == [ini, beside]
    with pytest.warns(ExportWarning, match="random weights rather than"):
        assert load(ini, random_weights=True).source_files == [ini]
    with pytest.raises(FormatError, match="cannot be read"):
        load(ini, weights=ini.parent)


def test_readers_of_an_output_that_is_read_twice_are_visited_first(write):
    readers = "".join(f"[{name}]\ntype=dropout\ninput_layers=s({k})\n" for name, k in zip("abc", (0, 1, 1)))
    model = load(write(HEAD + "[s]\ntype=split\naxis=3\ninput_shape=2\n" + readers))
    assert [layer.name for layer in graph_order(model)] == ["s", "a", "c", "b"]


def test_a_deep_residual_stack_needs_no_recursion(write):
    blocks = (f"[n{i}]\ntype=negative\n[s{i + 1}]\ntype=addition\ninput_layers=s{i},n{i}\n" for i in range(2500))
    model = load(write(HEAD + "[s0]\ntype=input\ninput_shape=3\n" + "".join(blocks)))
    assert len(model.lower()) == len(graph_order(model)) - 1 == 5000


def test_backbones_nest_within_a_limit_and_may_not_repeat_names(write):
    write(DENSE, "level0.ini")
    for level in range(40):
        write(f"[b]\nbackbone = level{level}.ini", f"level{level + 1}.ini")
    model = load(write(HEAD + "[b]\nbackbone = level2.ini\ntrainable = false"))
    assert ([layer.node.trainable for layer in model], len(model.source_files)) == ([False, False], 4)
    with pytest.raises(LimitError, match="nesting"):
        load(write(HEAD + "[b]\nbackbone = level40.ini"))
    write(HEAD, "empty.ini")
    with pytest.raises(FormatError, match=r"empty\.ini: has no layers"):
        load(write(DENSE + "[b]\nbackbone = empty.ini"))
    with pytest.raises(FormatError, match="two layers are called 'in'"):
        load(write(DENSE + "[b]\nbackbone = level0.ini"))


def with_backbone(write, graph, shape):
    write(flatbuffer.write(graph).to_bytes(), "the net.tflite")
    return write(HEAD + f"[net]\nbackbone = the net.tflite\ninput_shape = {shape}\n[out]\ntype = negative")


@pytest.mark.parametrize("batch", [1, 3])
def test_a_tflite_backbone_is_spliced_in_and_survives_saving(write, tmp_path, batch):
    x = noise(batch, 5, 4, 3)
    inner = single("conv2d", "filters=2 | kernel_size=2 | data_format=channels_last", x)
    inner.add("flatten", "keep_rank=false")
    model = load(with_backbone(write, inner.lower(), "5:4:3"))
    expected = -run(inner, x)[0].reshape(batch, 1, 1, 24)
    assert_close(run(model, x), expected)
    assert model.source_files[-1].name == "the net.tflite"
    assert model.summary()[0].macs == 24 * 12
    write_files(ini_files(model, tmp_path / "copy.ini"))
    assert_close(run(load(tmp_path / "copy.ini"), x), expected)


def test_tflite_backbones_that_do_not_fit(write):
    inner = single("negative", "", noise(1, 5, 4, 3))
    with pytest.raises(Error, match="takes 5:4:3, not 3:5:4"):
        load(with_backbone(write, inner.lower(), "3:5:4"))
    with pytest.raises(NotSupportedError, match="batch of 1"):
        load(with_backbone(write, inner.lower(batch=2), "5:4:3"))
    quantized = Graph([Tensor("x", (1, 3), DType.INT8, Quantization.of(0.1))])
    quantized.outputs = quantized.add(Relu(), quantized.inputs, "y").outputs
    with pytest.raises(NotSupportedError, match="already quantized"):
        load(with_backbone(write, quantized, "3"))
