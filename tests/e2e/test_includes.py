"""The check that keeps the folders' includes pointing one way."""

from check_includes import wrong_includes


def test_an_include_from_a_folder_that_is_not_below_is_found(tmp_path):
    right = {"engine/reply/a.cc": "chat/a.h", "chat/a.cc": "chat/a.h", "server/api/a.cc": "server/http/a.h"}
    wrong = {
        "base/sly.cc": "base/../engine/b.h",
        "chat/sideways.cc": "sampling/b.h",
        "server/http/upward.h": "server/options.h",
        "stray/unlisted.cc": "base/a.h",
    }
    for name, included in (right | wrong).items():
        (tmp_path / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "src" / name).write_text(f'#include <vector>\n#include "{included}"\n')
    assert [fault.split()[0] for fault in wrong_includes(tmp_path)] == [f"src/{name}" for name in wrong]
