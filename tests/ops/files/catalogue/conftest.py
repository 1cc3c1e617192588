import pytest

from combk.ops.files.catalogue.reader import read_catalogue
from combk.ops.files.reading import ReadOptions, SideFiles


@pytest.fixture
def read(tmp_path):
    """Save a catalogue and read it. Each keyword is one of the `--catalogue-` options."""

    def save_and_read(content, known=(), reading=None, **options):
        path = tmp_path / "catalogue"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        files = SideFiles(str(path), **{f"catalogue_{name}": value for name, value in options.items()})
        return read_catalogue(files, reading or ReadOptions(), known=known)

    return save_and_read
