"""The check that no test is skipped unseen, on the reports that CTest and pytest write."""

import subprocess
import sys

import pytest

from harness import ROOT

# What GoogleTest prints, and the properties that gtest_discover_tests sets.
CTEST_FILE = r"""
add_test(Kernels.Run true)
add_test(Kernels.Wide/avx printf "a_test.cc:7: Skipped\nNo such instructions\n[  SKIPPED ] Kernels.Wide\n")
set_tests_properties(Kernels.Wide/avx PROPERTIES SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")
add_test(Kernels.Off true)
set_tests_properties(Kernels.Off PROPERTIES DISABLED TRUE)
"""
PYTEST_FILE = """
import pytest
def test_runs(): pass
def test_data(): pytest.skip("the data is absent")
"""
SKIPS = [
    "Kernels.Off | disabled",
    "Kernels.Wide/avx | No such instructions",
    "test_made_up::test_data | the data is absent",
]


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    (folder / "CTestTestfile.cmake").write_text(CTEST_FILE)
    (folder / "test_made_up.py").write_text(PYTEST_FILE)
    subprocess.run(["ctest", "--output-junit", folder / "ctest.xml"], cwd=folder, check=True)
    subprocess.run([sys.executable, "-m", "pytest", "--junitxml=pytest.xml"], cwd=folder, check=True)
    return [folder / "ctest.xml", folder / "pytest.xml"]


def check(*arguments):
    """The exit status, and the skips that are shown."""
    command = [sys.executable, ROOT / "tools/check_skips.py", *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.returncode, [line.strip() for line in result.stdout.splitlines()[1:]]


def test_the_summary_names_each_skip_with_its_reason(reports):
    assert check(*reports) == (0, SKIPS)


@pytest.mark.parametrize(
    "allowed, unlisted",
    [
        (["# A comment", *SKIPS], []),
        (["Kernels.* | No such instructions", SKIPS[0]], SKIPS[2:]),
        (["Kernels.Wide/avx | Another reason", "Other.* | disabled", SKIPS[2]], SKIPS[:2]),
    ],
)
def test_a_skip_fails_unless_it_is_listed_with_its_reason(reports, tmp_path, allowed, unlisted):
    (tmp_path / "allowed").write_text("\n".join(allowed))
    assert check("--allowed", tmp_path / "allowed", *reports) == (1 if unlisted else 0, unlisted)


def test_a_missing_report_fails(reports, tmp_path):
    assert check(*reports, tmp_path / "absent.xml")[0] == 1
