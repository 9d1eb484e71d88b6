"""Installs conda-forge's packages where there is no conda: from_conda_forge.py PREFIX SPEC..."""

import asyncio
import sys

import rattler


async def create(prefix: str, specs: list[str]) -> None:
    machine = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    try:
        asyncio.run(create(sys.argv[1], sys.argv[2:]))
    except Exception as error:  # rattler's have no base class of their own
        sys.exit(f"{' '.join(sys.argv[2:])} could not be installed from conda-forge: {error}")
