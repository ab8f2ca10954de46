import subprocess
from xml.etree import ElementTree

import nnexport
from nnexport.report.dot import dot_text
from tests.report.models import AWKWARD, awkward_graph


def drawn(dot, text):
    svg = ElementTree.fromstring(subprocess.run([dot, "-Tsvg"], input=text.encode(), capture_output=True).stdout)
    edges = [group for group in svg.iter() if group.get("class") == "edge"]
    return [element.text for element in svg.iter() if element.tag.endswith("}text")], len(edges)


def test_graphviz_draws_names_as_text(program):
    texts, edges = drawn(program("dot"), dot_text(awkward_graph(), AWKWARD))
    plain = AWKWARD.replace("\n", " ")
    assert (texts.count(plain), texts.count(f"<{plain}>"), edges) == (2, 2, 2)


def test_ops_show_their_options_and_constants(scratch, program):
    texts, _ = drawn(program("dot"), dot_text(nnexport.load("digits.ini").lower(), "digits"))
    assert {"CONV_2D", "conv2", "padding=SAME", "stride_h=2", "float32[24, 3, 3, 12]"} <= set(texts)
