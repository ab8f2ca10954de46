"""NNTrainer's models: an INI file of layers, and a .bin file of their weights."""

from nnexport.formats.nntrainer.reader import load_ini
from nnexport.formats.nntrainer.writer import ini_files

__all__ = ["ini_files", "load_ini"]
