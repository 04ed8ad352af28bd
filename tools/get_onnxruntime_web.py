"""Fetch the parts of onnxruntime-web that `wl.partitions(model, "onnxruntime-web")` runs. Needs npm."""

from npm_package import fetch

from webnn_lab.backend.provider_log import FILES, package_folder

PACKAGE = "onnxruntime-web@1.31.1"
SHA512 = "5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw=="


def main():
    target = package_folder() / "dist"
    if not all((target / name).exists() for name in FILES):
        target.mkdir(parents=True, exist_ok=True)
        with fetch(PACKAGE, SHA512) as package:
            for name in FILES:
                draft = target / f"{name}.part"
                draft.write_bytes(package.extractfile(f"package/dist/{name}").read())
                draft.replace(target / name)
    print(target.parent)


if __name__ == "__main__":
    main()
