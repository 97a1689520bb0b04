"""Entry points are read as the standard library reads them."""

import sys
from importlib.metadata import distributions

from trunkline import plugins

DECLARED = """\
[console_scripts]
shout = other:main

[trunkline.fronts]
# old = gone:serve
shout=voice.loud:serve
  whisper = voice.soft : Front.serve [quiet, faint]\r

[trunkline.engines]
acp = usurper:Engine
"""


def test_every_installed_entry_point_is_found_and_the_first_of_a_name_wins(tmp_path):
    for package, text in {
        "voice-1.dist-info": DECLARED,
        "old.egg-info": "[trunkline.tools]\nx = y:z",
    }.items():
        (tmp_path / package).mkdir()
        (tmp_path / package / "entry_points.txt").write_text(text)
    (tmp_path / "bare-1.dist-info").mkdir()
    (tmp_path / "file.egg-info").touch()
    path = [str(tmp_path / "absent"), *sys.path, str(tmp_path)]

    expected = {}
    for entry in (it for package in distributions(path=path) for it in package.entry_points):
        if entry.group.startswith("trunkline."):
            expected.setdefault(entry.group, {}).setdefault(entry.name, f"{entry.module}:{entry.attr}")
    assert plugins.entry_points(path) == expected
    assert expected["trunkline.fronts"]["whisper"] == "voice.soft:Front.serve"
    assert expected["trunkline.engines"]["acp"].startswith("trunkline_acp.")
