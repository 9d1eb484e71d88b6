"""The check that keeps the folders' includes pointing one way."""

from check_includes import wrong_includes


def test_an_include_from_a_later_or_unlisted_folder_is_found(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("add_subdirectory(src/low)\nadd_subdirectory(src/high)\n")
    files = {
        "high/right.cc": "low/a.h",
        "low/right.cc": "low/a.h",
        "low/deep/upward.h": "high/b.h",
        "low/sly.cc": "low/../high/b.h",
        "stray/unlisted.cc": "low/a.h",
    }
    for name, included in files.items():
        (tmp_path / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "src" / name).write_text(f'#include <vector>\n#include "{included}"\n')
    found = [fault.split()[0] for fault in wrong_includes(tmp_path)]
    assert found == ["src/low/deep/upward.h", "src/low/sly.cc", "src/stray/unlisted.cc"]
