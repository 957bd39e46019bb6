"""The only modules that import a framework. Each is imported only when it is used."""


def missing(method: str, framework: str, package: str) -> ImportError:
    return ImportError(f"{method} needs {framework}. Install it with `pip install {package}`, or use to_numpy().")
