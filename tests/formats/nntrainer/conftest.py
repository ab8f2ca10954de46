import pytest


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes into a folder whose name is as awkward as people's are."""
    folder = tmp_path / "my modèls #1"
    folder.mkdir()

    def write(content, name="model.ini"):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return write
