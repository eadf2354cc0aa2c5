import sys
from types import SimpleNamespace

import pytest
import yaml

from cascade.cli.main import main


@pytest.fixture
def cascade(monkeypatch, capsys):
    """Runs the command in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["cascade", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        captured = capsys.readouterr()
        return SimpleNamespace(status=ended.value.code or 0, out=captured.out, err=captured.err)

    return run


@pytest.fixture
def config(tiny, tmp_path):
    drafters = [{"type": "transformer", "model": tiny(error=0.05)}, {"type": "ngram"}]
    (tmp_path / "c.yaml").write_text(yaml.dump({"target": tiny(), "drafters": drafters}))
    return tmp_path / "c.yaml"
