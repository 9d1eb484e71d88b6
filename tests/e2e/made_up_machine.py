"""A checkout of the set-up scripts on a made-up machine, with stand-ins for its package managers.

CMake and Ninja are real. They build a program that prints the ggml.h that it was built with.
"""

import os
import shutil
import subprocess

from harness import PATIENCE, ROOT

SCRIPTS = "run CMakePresets.json tools/setup.sh tools/ggml.sh tools/setup-ggml"
REAL_TOOLS = """bash cat chmod cksum cmake cp dirname env getconf grep head mkdir mktemp ninja readlink
    rm sed sh sort"""

PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(StandIn NONE)
set(QUOLL_GGML "" CACHE PATH "")
set(header "${PROJECT_SOURCE_DIR}/cpu.h")
if(QUOLL_GGML)
  set(header "${QUOLL_GGML}/include/ggml.h")
endif()
file(WRITE "${PROJECT_BINARY_DIR}/search-path" "$ENV{CMAKE_PREFIX_PATH}")
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/src/backend/ggml")
add_custom_command(OUTPUT src/backend/ggml/object DEPENDS "${header}" COMMENT Compiling VERBATIM
  COMMAND cp "${header}" src/backend/ggml/object)
add_custom_target(quoll DEPENDS src/backend/ggml/object)
file(COPY program/quoll DESTINATION .)
"""

APT_CACHE = 'grep -s "^$2 " "$HOME/offers" | sed "s/.* /  Candidate: /"'
CONDA = """
while [ "$1" != --prefix ]; do shift; done
case $3 in *"build='cuda*'"*) kind=cuda ;; *) kind=any ;; esac
echo "asked for CUDA $CONDA_OVERRIDE_CUDA" >>"$HOME/calls"
mkdir -p "${2%/*}" && cp -R "$HOME/conda-forge/$kind" "$2"
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def put_ggml(prefix, name, version="0.21.0", cuda_in=None, libraries="lib", library="libggml.so"):
    """Its files are older than any build, as a package's are."""
    files = {
        "include/ggml.h": name,
        f"{libraries}/{library}": "",
        f"{libraries}/cmake/ggml/ggml-version.cmake": f'set(PACKAGE_VERSION "{version}")\n',
    }
    if cuda_in:
        files[f"{cuda_in}/libggml-cuda.so"] = ""
    for path, text in files.items():
        os.utime(write(prefix / path, text), (1e9, 1e9))
    return prefix


class Machine:
    def __init__(self, home, uname):
        self.home = home
        self.checkout = home / "my quoll"
        self.system = home / "system"
        self.bin = home / "bin"
        self.path = [self.bin]
        (self.checkout / "tools").mkdir(parents=True)
        for name in SCRIPTS.split():
            shutil.copy(ROOT / name, self.checkout / name)
        write(self.checkout / "CMakeLists.txt", PROJECT)
        write(self.checkout / "cpu.h", "CPU alone")
        program = '#!/bin/sh\ncat "${0%/*}/src/backend/ggml/object"\n'
        write(self.checkout / "program/quoll", program).chmod(0o755)
        self.bin.mkdir()
        for name in REAL_TOOLS.split():
            (self.bin / name).symlink_to(shutil.which(name))
        self.stand_in("uname", f"case $1 in -s) echo {uname.split()[0]} ;; *) echo {uname} ;; esac")

    def stand_in(self, name, script="", folder=None):
        text = f'#!/bin/sh\necho {name} "$@" >>"$HOME/calls"\n{script}\n'
        write((folder or self.bin) / name, text).chmod(0o755)

    def calls(self, start):
        return [line for line in (self.home / "calls").read_text().splitlines() if line.startswith(start)]

    def give_apt(self, distribution, offers=""):
        """Every package that the build needs is installed."""
        write(self.system / "etc/os-release", f"ID={distribution}\n")
        write(self.home / "offers", offers)
        self.stand_in("dpkg-query", "echo install ok installed")
        self.stand_in("dpkg", "echo amd64")
        self.stand_in("id", "echo 0")
        self.stand_in("apt-cache", APT_CACHE)
        self.stand_in("apt-get")

    def give_nvidia_card(self):
        write(self.system / "sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de\n")
        write(self.system / "sys/bus/pci/devices/0000:01:00.0/class", "0x030000\n")

    def give_nvidia_driver(self, cuda="12.4", capability="8.6", folder=None):
        table = f"| NVIDIA-SMI 550.163.01   Driver Version: 550.163.01   CUDA Version: {cuda}   |"
        self.stand_in("nvidia-smi", f'if [ $# = 0 ]; then echo "{table}"; else echo {capability}; fi', folder)

    def give_conda(self, name, with_cuda=True):
        put_ggml(self.home / "conda-forge/any", "conda-forge's Vulkan")
        if with_cuda:
            put_ggml(self.home / "conda-forge/cuda", "conda-forge's CUDA", cuda_in="lib")
        self.stand_in(name, CONDA)

    def run(self, status=0, **variables):
        """Runs ./run, and returns what the program was built with. `messages` holds the other output."""
        env = {"HOME": self.home, "PATH": ":".join(map(str, self.path)), "QUOLL_SYSTEM_ROOT": self.system}
        result = subprocess.run(
            [self.checkout / "run"], env=env | variables, capture_output=True, text=True, timeout=PATIENCE
        )
        self.messages = result.stderr
        assert result.returncode == status, result.stderr
        return result.stdout

    @property
    def warning(self):
        """The one warning of the last run, which nothing may follow."""
        assert self.messages.count("warning: ") == 1, self.messages
        assert self.messages.splitlines()[-1].startswith("warning: "), self.messages
        return self.messages.splitlines()[-1]
