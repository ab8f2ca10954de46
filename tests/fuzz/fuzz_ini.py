"""Any INI text gives our error, or a model that exports and survives saving.

python -m tests.fuzz.fuzz_ini /tmp/ini -max_total_time=300

Put more models into the folder first, to start from more layer types.
"""

from tests.fuzz.harness import EXAMPLES, SMALL, fuzz  # isort: skip

from math import prod

import nnexport


def attempt(path):
    model = nnexport.load(path)
    rows = model.summary()
    if sum(row.parameters + row.macs // 100 + sum(map(prod, row.output_shapes)) for row in rows) > SMALL:
        return
    model.randomize_weights()
    try:
        file = nnexport.export(model).data
    except nnexport.Error as error:
        assert error.exit_status == 2, error  # a failed check means that we made a wrong file
        return
    nnexport.export(model, saved := path.with_name("saved.ini"))
    assert nnexport.export(saved, check=False).data == file


if __name__ == "__main__":
    fuzz(attempt, [(EXAMPLES / "digits.ini").read_bytes()], ".ini")
