import pytest

from nnexport.errors import PropertyError
from nnexport.schemes import parse_scheme


def test_a_scheme_prints_what_was_stated_and_reads_back():
    scheme = parse_scheme(" Mixed|QERROR_RATIO = .25 | effort=fast")
    assert str(scheme) == "mixed | qerror_ratio=0.25 | effort=fast"
    assert parse_scheme(str(scheme)) == scheme


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("int4", "weights=int4"),
        ("float32", "leave the scheme out"),
        ("int8,effort=fast", "join the name and each key"),
        ("int88", "did you mean 'int8'"),
        ("int8 | granularty=layer", "did you mean 'granularity'"),
        ("int8 | qerror_ratio=0.5", "qerror_ratio"),
        ("mixed | qerror_ratio=1.5", "qerror_ratio=1.5"),
        ("uint8 | granularity=channel", "one scale for each tensor"),
        ("int8 | max_percentile=90", "add ranges=percentile"),
        ("int8 | ranges=percentile | min_percentile=50 | max_percentile=10", "swap them"),
        ("mixed | side=front", "add solver=bisection"),
        ("mixed | max_bytes=100 | qerror_ratio=0.1", "no effect with max_bytes"),
        ("mixed | solver=pattern | qerror_ratio=0.1", "does not search"),
    ],
)
def test_a_key_that_is_wrong_or_could_do_nothing_is_an_error(text, message):
    with pytest.raises(PropertyError, match=message):
        parse_scheme(text)
