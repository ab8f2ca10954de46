from enum import Enum
from typing import Annotated, NamedTuple

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nnexport.errors import PropertyError
from nnexport.properties import (
    BOOL,
    EXTENSION,
    FLOAT,
    FRACTION,
    INTEGER,
    POSITIVE,
    TEXT,
    choice,
    enum_of,
    extensions,
    fields,
    integer,
    json_schema,
    keyword_strings,
    list_of,
    load_properties,
    load_strictly,
    pair_of,
    real,
    split_items,
    stated_keys,
    string_pairs,
)


class Ripeness(Enum):
    GREEN = 1
    RIPE = 2


class Fruit(NamedTuple):
    count: Annotated[int, POSITIVE, "How many"]
    weight: Annotated[float, FLOAT, "In grams"] = 0.5
    fresh: Annotated[bool, BOOL, "Picked today"] = True
    size: Annotated[tuple[int, int], pair_of(POSITIVE), "Height and width"] = (1, 1)
    ripeness: Annotated[Ripeness, enum_of(Ripeness), "Its state"] = Ripeness.GREEN
    marks: Annotated[tuple[int, ...], list_of(INTEGER.extended(lambda n: n < 0)), "Grades"] = ()
    label: Annotated[str | None, TEXT, "Free text"] = None
    origin: Annotated[str, choice("Near", "Far"), EXTENSION, "Where it grew"] = "Near"


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("COUNT = 7", "count", 7),
        ("count=+7|", "count", 7),
        ("count==7", "count", 7),
        ("count\t7", "count", 7),
        ("count=7.0", "count", 7),
        ("count=2 | count=7", "count", 7),
        ("weight=1e-7", "weight", 1e-7),
        ("weight=.25f", "weight", 0.25),
        ("fresh=False", "fresh", False),
        ("size=[3, 2]", "size", (3, 2)),
        ("size=3,\t2", "size", (3, 2)),
        ("size=3", "size", (3, 3)),
        ("ripeness=RiPe", "ripeness", Ripeness.RIPE),
        ("marks=1,2 | marks=3,-4,", "marks", (3, -4)),
        ("label=Big One", "label", "BigOne"),
        ("origin=far", "origin", "Far"),
    ],
)
def test_spellings(text, key, value):
    assert load_strictly(["count=1", text], Fruit) == Fruit(1)._replace(**{key: value})


@pytest.mark.parametrize(
    "text",
    [
        *("count=3abc", "count=-1", "count=0", "count=3.9", "count=1e2", "count=0x10", "count=1_0", "count=٣"),
        *("count=1 0", "size=3 3", "size=[3][3]", "count=x | count=3", "count=" + "9" * 5000),
        *("weight=nan", "weight=inf", "weight=1e39", "weight=1,5", "fresh=1", "size=1,2,3", "marks=1,,2"),
        *("", "|count=1", "count=1||fresh=true", "count=", "=3", "count", "count=3=4", "ripeness=blue", 3),
    ],
    ids=lambda text: str(text)[:20],
)
def test_what_would_be_misread_is_refused(text):
    with pytest.raises(PropertyError):
        load_properties([text], Fruit(1))


def test_unused_items_come_back_cleaned_in_order_and_case():
    props, unused = load_properties(["Zest = [1, 2] | count=2", "peel=Thin"], Fruit)
    assert (props, unused) == (Fruit(2), ["Zest=1,2", "peel=Thin"])


def test_an_instance_supplies_what_the_strings_leave_out():
    assert load_properties("fresh=false", Fruit(4, 2.0))[0] == Fruit(4, 2.0, False)


def test_errors_name_key_value_and_remedy():
    with pytest.raises(PropertyError, match="count=0: expected a positive integer"):
        load_properties("count=0", Fruit)
    with pytest.raises(PropertyError, match="the key 'count' is missing"):
        load_properties([], Fruit)
    with pytest.raises(PropertyError, match="unknown key 'Cuont'; did you mean 'count'"):
        load_strictly("Cuont=1", Fruit)


@pytest.mark.parametrize(
    ("kind", "good", "bad", "words"),
    [
        (integer(1, 3), "3", "4", "an integer from 1 to 3"),
        (integer(high=3), "-9", "4", "an integer of at most 3"),
        (FRACTION, "1", "1.01", "a number from 0 to 1"),
        (real(0, 1, exclusive=True), "0.5", "1", "a number strictly between 0 and 1"),
        (real(high=0, exclusive=True), "-1", "0", "a number below 0"),
        (pair_of(FLOAT, one_for_both=False), "1,2", "1", "two comma-separated values, each a number"),
    ],
)
def test_ranges(kind, good, bad, words):
    assert (kind.show(kind.read(good)), kind.expects) == (good, words)
    with pytest.raises(ValueError):
        kind.read(bad)


def test_printing_leaves_out_empty_values_and_idle_extensions():
    assert string_pairs(Fruit(2, 1e-7)) == [
        ("count", "2"),
        ("weight", "1e-07"),
        ("fresh", "true"),
        ("size", "1,1"),
        ("ripeness", "green"),
    ]
    assert extensions(Fruit(2, marks=(1,))) == []
    assert extensions(Fruit(2, marks=(1, -1), origin="Far")) == ["marks=1,-1", "origin"]


@settings(derandomize=True, deadline=None)
@given(
    st.builds(
        Fruit,
        count=st.integers(1, 2**32),
        weight=st.floats(-3e38, 3e38),
        fresh=st.booleans(),
        size=st.tuples(st.integers(1, 99), st.integers(1, 99)),
        ripeness=st.sampled_from(Ripeness),
        marks=st.lists(st.integers(-99, 99)).map(tuple),
        label=st.none() | st.text("abXY09_/.", min_size=1),
        origin=st.sampled_from(["Near", "Far"]),
    )
)
def test_printed_properties_read_back_exactly(fruit):
    assert load_strictly(" | ".join(f"{key}={text}" for key, text in string_pairs(fruit)), Fruit) == fruit


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*Fruit._fields, *"=|, []\t\n-+.e019", "true", "é"])).map("".join))
def test_any_text_loads_or_gives_our_error(text):
    try:
        props = load_strictly(text, Fruit(1))
    except PropertyError as error:
        assert "\n" not in str(error)
    else:
        assert props.count > 0


def test_keywords_meet_the_same_checks_as_strings():
    strings = keyword_strings({"count": 2, "size": (3, 4), "fresh": False, "ripeness": Ripeness.RIPE, "label": None})
    assert load_strictly(strings, Fruit) == Fruit(2, 0.5, False, (3, 4), Ripeness.RIPE)
    with pytest.raises(PropertyError, match="cannot hold"):
        keyword_strings({"label": "a|count=3"})


def test_stated_keys_and_items():
    assert stated_keys(["A=1|b=2", "a=3"]) == {"a", "b"}
    assert split_items("A = x y") == [("A", "xy")]


def test_description_and_schema_derive_from_the_declaration():
    size = fields(Fruit)["size"]
    assert (size.type_name, size.default_text, size.help) == ("integer pair", "1,1", "Height and width")
    schema = json_schema(Fruit)
    defaults = {key: entry["default"] for key, entry in schema["properties"].items() if "default" in entry}
    assert defaults == {"weight": 0.5, "fresh": True, "size": [1, 1], "ripeness": "green", "origin": "Near"}
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid({"count": 1, **defaults})
    assert not any(map(validator.is_valid, [{}, {"count": 0}, {"count": 1, "x": 1}, {"count": 1, "size": [1, 2, 3]}]))


def test_a_faulty_declaration_is_named():
    class Plain(NamedTuple):
        unit: int

    with pytest.raises(PropertyError, match=r"Plain\.unit is not a property"):
        fields(Plain)
    with pytest.raises(PropertyError, match="dict is not a property tuple"):
        fields({})
