"""What ./run installs and builds against, on the machines that users own."""

import shutil

import pytest

from made_up_machine import CONDA, Machine, put_ggml, write


@pytest.fixture
def linux(tmp_path):
    machine = Machine(tmp_path, "Linux x86_64")
    machine.give_apt("ubuntu")
    return machine


@pytest.fixture
def nvidia(linux):
    linux.give_nvidia_card()
    linux.give_nvidia_driver()
    return linux


@pytest.fixture
def mac(tmp_path):
    """Homebrew is installed, with no package yet, and is not on the PATH."""
    machine = Machine(tmp_path, "Darwin arm64")
    machine.brew = machine.system / "opt/homebrew"
    put_ggml(tmp_path / "bottle", "Homebrew's", library="libggml.dylib")
    brew = f"""cd "{machine.brew}"
        [ "$1" = --prefix ] && pwd && exit
        shift
        for name; do mkdir -p opt/$name; done
        [ "$1" != ggml ] || cp -R "$HOME"/bottle/* opt/ggml"""
    machine.stand_in("brew", brew, machine.brew / "bin")
    return machine


def test_a_machine_without_a_gpu_installs_nothing_and_gets_no_warning(linux):
    linux.give_conda("micromamba")
    linux.stand_in("nvidia-smi", "echo NVIDIA-SMI has failed; exit 9")
    assert linux.run() == "CPU alone"
    assert not linux.calls("micromamba") and "warning" not in linux.messages


@pytest.mark.parametrize("conda", ["micromamba", "mamba", "conda"])
def test_an_nvidia_card_gets_cuda_from_any_conda_and_only_once(nvidia, conda):
    nvidia.give_conda(conda)
    assert nvidia.run() == "conda-forge's CUDA"
    assert "warning" not in nvidia.messages
    assert nvidia.run() == "conda-forge's CUDA"
    assert len(nvidia.calls(conda)) == 1 and "Compiling" not in nvidia.messages


def test_an_nvidia_card_gets_cuda_with_nothing_but_its_driver_and_python(nvidia):
    put_ggml(nvidia.home / "conda-forge/cuda", "conda-forge's CUDA", cuda_in="lib")
    installer = f'[ "$2" = pip ] && exit\nshift\nset -- --prefix "$@"\n{CONDA}'
    nvidia.stand_in("python", installer, nvidia.home / "venv/bin")
    nvidia.stand_in("python3", 'mkdir -p "$3" && cp -R "$HOME/venv/bin" "$3"')
    assert nvidia.run() == "conda-forge's CUDA"
    assert "py-rattler" in nvidia.calls("python -m pip")[0]


def test_wsl_gets_cuda_though_nvidia_smi_is_not_on_the_path(linux):
    write(linux.system / "dev/dxg", "")
    linux.give_nvidia_driver(folder=linux.system / "usr/lib/wsl/lib")
    linux.give_conda("conda")
    assert linux.run() == "conda-forge's CUDA"


@pytest.mark.parametrize(
    ("driver", "capability", "asked"),
    [("12.2", "6.1", "12.2"), ("13.0", "6.1", "12.9"), ("13.0", "12.0", "13.0")],
)
def test_the_cuda_that_is_asked_for_suits_both_driver_and_card(nvidia, driver, capability, asked):
    nvidia.give_nvidia_driver(driver, capability)
    nvidia.give_conda("micromamba")
    nvidia.run()
    assert nvidia.calls("asked") == [f"asked for CUDA {asked}"]


def test_an_installed_ggml_without_cuda_does_not_win_over_one_with_it(nvidia):
    put_ggml(nvidia.system / "usr/local", "Vulkan")
    nvidia.give_conda("micromamba")
    assert nvidia.run() == "conda-forge's CUDA"
    shutil.rmtree(nvidia.checkout / "build/ggml-cuda")
    put_ggml(nvidia.system / "usr", "CUDA", cuda_in="lib64", libraries="lib64")
    assert nvidia.run() == "CUDA"


@pytest.mark.parametrize(
    ("version", "expected"), [("0.21.0-1", "apt's CUDA"), ("0.9.4-2", "conda-forge's CUDA")]
)
def test_the_distributions_cuda_back_end_is_preferred_if_it_is_new_enough(nvidia, version, expected):
    nvidia.give_apt("debian", f"libggml-dev {version}\nlibggml0-backend-cuda {version}\n")
    nvidia.give_conda("micromamba")
    libraries = "lib/x86_64-linux-gnu"
    back_ends = f"{libraries}/ggml/backends0"
    package = put_ggml(nvidia.home / "usr", "apt's CUDA", cuda_in=back_ends, libraries=libraries)
    setting = f'set(GGML_BACKEND_DIR "{nvidia.system}/usr/{back_ends}")\n'
    write(package / libraries / "cmake/ggml/ggml-config.cmake", setting)
    nvidia.stand_in("apt-get", f'case $* in *backend-cuda*) cp -R "{package}" "{nvidia.system}" ;; esac')
    assert nvidia.run() == expected


def test_the_ggml_of_the_llama_server_on_the_path_is_found_through_a_link(nvidia):
    prefix = put_ggml(nvidia.home / "llama cpp", "the user's", cuda_in="bin")
    nvidia.stand_in("llama-server", folder=prefix / "bin")
    (nvidia.bin / "llama-server").symlink_to(prefix / "bin/llama-server")
    assert nvidia.run() == "the user's"


def test_a_build_tree_of_llama_cpp_is_named_with_the_command_that_installs_it(nvidia):
    tree = nvidia.home / "llama.cpp/build"
    write(tree / "CMakeCache.txt", "")
    write(tree / "bin/libggml-cuda.so", "")
    nvidia.stand_in("llama-server", folder=tree / "bin")
    nvidia.path.append(tree / "bin")
    assert nvidia.run() == "CPU alone"
    assert f'sudo cmake --install "{tree}" --prefix /usr/local' in nvidia.warning


@pytest.mark.parametrize("fault", ["no such package", "no back end in it"])
def test_without_a_cuda_build_the_card_gets_vulkan_and_a_warning_after_the_build(nvidia, fault):
    nvidia.give_conda("micromamba", with_cuda=False)
    if fault == "no back end in it":
        put_ggml(nvidia.home / "conda-forge/cuda", "conda-forge's Vulkan")
    assert nvidia.run() == "conda-forge's Vulkan"
    assert "Compiling" in nvidia.messages
    assert "no ggml 0.12 or later with CUDA could be installed" in nvidia.warning


@pytest.mark.parametrize("cuda", [None, "N/A", "11.4"])
@pytest.mark.parametrize(
    ("system", "command"),
    [("ubuntu", "ubuntu-drivers install"), ("debian", "amd64 nvidia-driver"), ("wsl", "wsl --shutdown")],
)
def test_a_missing_or_old_driver_is_named_with_this_systems_command(linux, cuda, system, command):
    linux.give_apt(system.replace("wsl", "ubuntu"))
    linux.give_nvidia_card()
    if system == "wsl":
        write(linux.system / "dev/dxg", "")
    if cuda:
        linux.give_nvidia_driver(cuda)
    linux.give_conda("conda")
    assert linux.run() == ("conda-forge's Vulkan" if cuda == "11.4" else "CPU alone")
    assert ("has CUDA 11.4" if cuda == "11.4" else "no driver") in linux.warning
    assert command in linux.warning


def test_none_builds_for_the_cpu_alone_and_ends_the_warning(nvidia):
    put_ggml(nvidia.system / "usr", "Vulkan")
    assert nvidia.run() == "Vulkan"
    assert nvidia.run(QUOLL_GGML="none") == "CPU alone"
    assert "warning" not in nvidia.messages


def test_an_amd_card_gets_vulkan(linux):
    write(linux.system / "sys/class/drm/card0/device/mem_info_vram_total", "")
    assert linux.run() == "CPU alone"
    assert "cannot use this machine's GPU" in linux.warning
    linux.give_conda("mamba")
    assert linux.run() == "conda-forge's Vulkan"


def test_a_named_ggml_that_is_too_old_or_static_is_refused(linux):
    old = put_ggml(linux.home / "old", "", "0.9.4")
    static = put_ggml(linux.home / "static", "", library="libggml.a")
    for prefix in (old, static):
        linux.run(status=1, QUOLL_GGML=prefix)
        assert "holds no shared ggml 0.12 or later" in linux.messages


def test_a_mac_gets_its_packages_and_ggml_from_homebrew_once(mac):
    assert mac.run() == "Homebrew's"
    packages, ggml = mac.calls("brew install")
    assert {"boost", "fmt", "openssl@3"} <= set(packages.split()) and ggml == "brew install ggml"
    assert (mac.checkout / "build/release/search-path").read_text() == str(mac.brew)
    assert mac.run() == "Homebrew's"
    assert len(mac.calls("brew install")) == 2 and "Compiling" not in mac.messages


def test_a_mac_without_homebrew_is_told_where_to_get_it(mac):
    shutil.rmtree(mac.brew)
    (mac.bin / "cmake").unlink()
    mac.run(status=1)
    assert "https://brew.sh" in mac.messages.splitlines()[-1]


@pytest.mark.parametrize(
    ("folder", "version", "header"),
    [
        ("0.21.1", "0.21.1", "old"),
        ("0.21.0_1", "0.21.0", "old"),
        ("0.21.0", "1.0.0", "old"),
        ("0.21.0", "0.21.0", "new"),
    ],
)
def test_an_upgraded_ggml_is_built_against_though_its_files_are_older(mac, folder, version, header):
    link = mac.brew / "opt/ggml"
    link.parent.mkdir()
    link.symlink_to(put_ggml(mac.brew / "Cellar/ggml/0.21.0", "old"))
    assert mac.run() == "old"
    link.unlink()
    link.symlink_to(put_ggml(mac.brew / "Cellar/ggml" / folder, header, version))
    assert mac.run() == header
    assert f"Rebuilding it with ggml {version} ({link.resolve()}/" in mac.messages
    assert "Compiling" in mac.messages


def test_a_named_ggml_stays_in_the_build_until_it_is_gone(linux):
    prefix = put_ggml(linux.home / "ggml", "named")
    assert linux.run(QUOLL_GGML=prefix) == "named"
    assert linux.run() == "named"
    shutil.rmtree(prefix)
    assert linux.run() == "CPU alone"
    assert "Rebuilding it with no ggml" in linux.messages


def test_a_checkout_that_has_moved_keeps_its_gpu(mac):
    mac.run()
    mac.checkout = mac.checkout.rename(mac.home / "moved")
    assert mac.run() == "Homebrew's"
