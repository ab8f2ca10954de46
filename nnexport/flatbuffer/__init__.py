"""Graphs to TFLite bytes and back. The only user of the `tflite` and `flatbuffers` packages."""

from nnexport.flatbuffer.decoder import Data, StructureError
from nnexport.flatbuffer.inlining import called_subgraphs, inlined, read
from nnexport.flatbuffer.outlining import outlined
from nnexport.flatbuffer.reader import Contents, Subgraph, read_contents
from nnexport.flatbuffer.schema import builtin_codes
from nnexport.flatbuffer.shapes import resolved, with_static_shapes
from nnexport.flatbuffer.tensor_lists import gather_rows, growing_lists, write_rows_in_place
from nnexport.flatbuffer.writer import Serialized, write

__all__ = [
    "Contents",
    "Data",
    "Serialized",
    "StructureError",
    "Subgraph",
    "builtin_codes",
    "called_subgraphs",
    "gather_rows",
    "growing_lists",
    "inlined",
    "outlined",
    "read",
    "read_contents",
    "resolved",
    "with_static_shapes",
    "write",
    "write_rows_in_place",
]
