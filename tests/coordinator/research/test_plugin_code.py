"""Which files stand behind a plug-in."""

from coordinator.research.experiment.plugin_code import _sources


def test_whatever_a_script_imports_from_beside_it_counts_and_nothing_else_does(tmp_path):
    imported = {
        "script.py": "import numpy, first as one\ndef later():\n    from loose.part import x\n    import broken\n",
        "first.py": "from package import (\n    inner,\n)\n",
        "package/__init__.py": "",
        "package/inner.py": "import second\n",
        "second.py": "import script\n",
        "loose/part.py": "x = 1\n",
        "broken.py": "class (:\n",
    }
    for name, code in (imported | {"unused.py": "", "x.py": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(code)
    assert _sources("__main__", tmp_path / "script.py") == {tmp_path / name for name in imported}
