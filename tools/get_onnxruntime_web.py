"""Fetch the parts of onnxruntime-web that `wl.partitions(model, "onnxruntime-web")` runs. Needs npm."""

import base64
import hashlib
import io
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from webnn_lab.runtime.provider_log import FILES, package_folder

PACKAGE = "onnxruntime-web@1.31.1"
SHA512 = "5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw=="


def main():
    target = package_folder() / "dist"
    if not all((target / name).exists() for name in FILES):
        if not shutil.which("npm"):
            sys.exit("npm is needed to fetch onnxruntime-web.")
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["npm", "pack", "--silent", PACKAGE], cwd=folder, check=True, stdout=subprocess.DEVNULL)
            data = next(Path(folder).glob("*.tgz")).read_bytes()
        if base64.b64encode(hashlib.sha512(data).digest()).decode() != SHA512:
            sys.exit(f"{PACKAGE} does not have the expected checksum.")
        target.mkdir(parents=True, exist_ok=True)
        with tarfile.open(fileobj=io.BytesIO(data)) as package:
            for name in FILES:
                draft = target / f"{name}.part"
                draft.write_bytes(package.extractfile(f"package/dist/{name}").read())
                draft.replace(target / name)
    print(target.parent)


if __name__ == "__main__":
    main()
